"""The user's line that made a loader's dataset. It stands for the stages that lie inside a library."""

from __future__ import annotations

import linecache
import re
from contextlib import suppress
from typing import Any

from simloader.capture.inspection.source_lines import building_sites, statement_at

_ASSIGNED = re.compile(r"\s*([\w.]+)\s*=")
_ARGUMENT_LINES = 2  # of the call that builds the loader, within which its dataset is named


def dataset_line(loader: Any, built_at: str) -> str:
    """Empty unless one line fits: the only one that calls its class, or the one whose result the loader is given."""
    with suppress(Exception):
        sites = set(building_sites(type(loader.dataset).__name__))
        if len(sites) > 1:
            file, _, number = built_at.rpartition(":")
            line = int(number)
            words = re.findall(r"[\w.]+", "".join(linecache.getlines(file)[line - 1 : line - 1 + _ARGUMENT_LINES]))
            inline = {
                site for site in sites if site[0] == file and statement_at(*site)[0] == statement_at(file, line)[0]
            }
            named = {site: _ASSIGNED.match(linecache.getline(*site)) for site in sites if site[0] == file}
            sites = inline or {site for site, name in named.items() if name and name[1] in words}
        if len(sites) == 1:
            return "{}:{}".format(*sites.pop())
    return ""
