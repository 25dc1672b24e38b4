"""Progress of work whose only measure is how many batches it has simulated."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from simloader.engine.batch_counter import listening
from simloader.errors import InputError, quote
from simloader.scenario.units import plural
from simloader.views.progress import Report, show_progress_if_slow

_USUAL_BATCHES = 30_000  # by which work of unknown length is shown as half done
_REDRAW_S = 0.1


def check_progress(progress: object) -> None:
    if not isinstance(progress, bool) and not callable(progress):
        raise InputError(f"progress: {quote(progress)} is not True, False or a function of (text, share done).")


@contextmanager
def watching(progress: bool | Report, task: str, batches: int | None = None) -> Iterator[None]:
    """`batches` is how many the work takes, where that is known."""
    check_progress(progress)
    if progress is False:
        yield
        return
    done, due_s = 0, 0.0

    def note(more: int) -> None:
        nonlocal done, due_s
        done += more
        if (now_s := time.monotonic()) >= due_s:
            due_s = now_s + _REDRAW_S
            share = min(1.0, done / (batches or done + _USUAL_BATCHES))
            report(f"{task}: {plural(done, 'batch')} simulated", share)

    with show_progress_if_slow(progress) as report, listening(note):
        report(task, 0.0)
        yield
