"""Where a trial begins in each Python process of the program, before any of its own code."""

from __future__ import annotations

import json
import os
import sys

from simloader.capture.config import RecorderConfig
from simloader.capture.trial import guard, native_writers, trackers
from simloader.capture.trial.ledger import ALIVE_FILE


def begin(config_text: str) -> bool:
    """False in a process that a surviving service starts after the trial."""
    config = RecorderConfig(**json.loads(config_text))
    own = guard.Guard(config)
    if own.is_over:
        # Without the live folder nothing could stop this process, or undo what it does.
        if os.uname().nodename != config.host or (not os.path.exists(config.live_folder) and _is_running(config)):
            print(
                "simloader: this process is on another machine or in another container than simloader, so it was "
                "stopped. Start simloader there: srun simloader tune -- python train.py",
                file=sys.stderr,
            )
            os._exit(2)
        return False
    own.install()
    native_writers.watch(own)
    trackers.switch_off(config.live_folder)
    guard.active = own
    return True


def _is_running(config: RecorderConfig) -> bool:
    return os.path.exists(os.path.join(config.trial_folder, ALIVE_FILE))
