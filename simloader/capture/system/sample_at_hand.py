"""Tells the watchdog which sample a process is at, and which error it is handling. A stack shows neither."""

from __future__ import annotations

import json
import os
import sys
import traceback
from contextlib import suppress
from types import FrameType

from simloader.capture.system.failure_facts import sample_among
from simloader.masking import mask

MARK = "\nAt hand: "
_LONGEST = 160


def write_sample_at_hand(descriptor: int, _signal: int, frame: FrameType | None) -> None:
    """A signal's handler. Python runs it between two instructions, so a call that never returns stays silent."""
    with suppress(Exception):
        frames = [each for each, _ in traceback.walk_stack(frame)][::-1]
        starts = [at for at, each in enumerate(frames) if each.f_code.co_name == "_worker_loop"]
        sample, error = sample_among(frames[starts[-1] if starts else 0 :]), sys.exc_info()[1]
        handled = f"{type(error).__name__}: {error}".partition("\n")[0] if error and sample else ""
        os.write(descriptor, f"{MARK}{json.dumps([mask(each)[:_LONGEST] for each in (sample, handled)])}\n".encode())
