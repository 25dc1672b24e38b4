"""A place from which a setting may come, and how to write another value there."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from simloader.capture.inspection.setting_sources.values import UNKNOWN
from simloader.masking import mask

# Kinds of lead
COMMAND = "command"  # a flag or an override in the user's command
VARIABLE = "variable"  # of the environment
FILE = "file"  # a literal, an argument that is left out, or a value in a configuration or a shell script
EXPRESSION = "expression"  # the user's own code on the way to the loader, which a literal can always replace
WORKERS = "workers"  # it is worked out from the number of workers
FIXED = "fixed"  # by a library, or out of the user's reach
OVERRIDDEN = "overridden"  # a flag of the program's that does not reach the loader
LAUNCH = "launch"  # the command alone, for a setting that only simloader can change

_LONGEST_LINE = 300
# Code may work a setting out from anything, and changing --batch-size to get more workers would do harm.
_NAMES = {
    "num_workers": r"(?<!net)work|^n?_?w$|(^|[_-])j$|job|proc|thread|cpu|core|loader|reader",
    "prefetch_factor": r"prefetch",
    "persistent_workers": r"persist|keep_?work",
    "pin_memory": r"(^|[^a-z])pin",
    "in_order": r"in_?order",
    "multiprocessing_context": r"context|start_?method",
}
_OTHER_NAMES = r"batch|^-*bs?$|gpu|cuda|device|world|rank|node|epoch|seed|slurm_|omp_num|pbs_"
SETTINGS = tuple(_NAMES)


class Lead(NamedTuple):
    """To change it, `text[start:end]` is replaced by `template`, with the value in place of `{}`."""

    kind: str
    name: str = ""  # as the user knows it: "-j", "data.num_workers", "NUM_WORKERS"
    value: Any = UNKNOWN  # that it has now
    file: str = ""
    line: int = 0
    text: str = ""  # that line, or else the command
    start: int = 0
    end: int = 0
    template: str = "{}"
    opener: str = ""  # written once, before all that is added at this place
    separator: str = ""  # between two things that are added there
    formula: str = "x"
    computed_at: str = ""  # the code that the formula stands for, and where it is
    remark: str = ""
    workers_name: str = ""  # of the parameter that gives a shared line its workers, which may be none
    key: str = ""  # the program's name for it
    is_certain: bool = True  # False on a branch that may not have been taken


def in_line(file: str, line: int, text: str, span: tuple[int, int], **fields: Any) -> Lead:
    """A line that holds a secret, or a whole file's worth, is named and not kept."""
    text = text.rstrip("\r\n")
    if len(text) > _LONGEST_LINE or mask(text) != text:
        text, span = "", (0, 0)
    return Lead(FILE, file=file, line=line, text=text, start=span[0], end=span[1])._replace(**fields)


def is_named_otherwise(name: str) -> bool:
    last = name.lower().rpartition(".")[2]
    return "worker" not in last and bool(re.search(_OTHER_NAMES, last))


def is_named_for(setting: str, name: str) -> bool:
    return bool(re.search(_NAMES[setting], name.lower().rpartition(".")[2])) and not is_named_otherwise(name)


def is_about(setting: str, lead: Lead) -> bool:
    """Whether changing it can be taken to change this setting, and nothing else."""
    if lead.kind in (EXPRESSION, WORKERS, FIXED) or is_named_for(setting, lead.key):
        return True
    is_passed_on = lead.formula.replace("int(", "").strip("()") == "x"
    is_flag = setting == "num_workers" and bool(lead.name)
    return is_flag and is_passed_on and not is_named_otherwise(lead.key)
