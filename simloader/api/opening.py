"""From whatever a user names to a run that can be shown."""

import os
from typing import Any

from simloader.api.run import Run
from simloader.api.simulating import simulate

# The environment variable through which the command tells the app what to open, as JSON
OPEN_AT_START = "SIMLOADER_APP_OPEN"


def open_run(source: str | os.PathLike[str], **settings: Any) -> Run:
    """The run of a scenario file or of a built-in example, with `settings` changed. This never runs code."""
    return simulate(source, **settings)
