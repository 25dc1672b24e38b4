"""Lets a spawned worker end quietly when it is simloader that leaves its loader in mid-epoch.

Unlike a forked worker, it shuts its interpreter down. If the thread that sends its batches is inside torch at that
moment, the process aborts, and the loop prints a traceback.
"""

import atexit
import multiprocessing
import threading
import time
from traceback import StackSummary

from simloader.capture.system.thread_stacks import other_tops, stack_of

_LONGEST_WAIT_S = 3.0  # torch terminates a worker after five
_GLANCE_S = 0.01


def end_quietly() -> None:
    """Call it in a worker."""
    if multiprocessing.get_start_method(allow_none=True) == "spawn":
        atexit.register(_await_feeders)


def _await_feeders() -> None:
    """Until each has ended, or is stuck at a full pipe that the loop no longer reads."""
    deadline_s = time.monotonic() + _LONGEST_WAIT_S
    for feeder in (thread for thread in threading.enumerate() if thread.name == "QueueFeederThread"):
        glances_at_pipe = 0
        while feeder.is_alive() and glances_at_pipe < 2 and time.monotonic() < deadline_s:
            feeder.join(_GLANCE_S)
            glances_at_pipe = glances_at_pipe + 1 if _is_at_pipe(feeder) else 0


def _is_at_pipe(feeder: threading.Thread) -> bool:
    """Writing to it, or waiting for its turn to."""
    frames = stack_of(other_tops().get(feeder.ident or 0))
    summaries = StackSummary.extract((frame, frame.f_lineno) for frame in frames)
    return any(frame.name == "send_bytes" or frame.line == "wacquire()" for frame in summaries)
