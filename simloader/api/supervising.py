"""Turns a failure of the probe's pipeline into the public error."""

from collections.abc import Iterator
from contextlib import contextmanager

from simloader.errors import HangError, PipelineError
from simloader.hangs.program_failures import HANGS
from simloader.masking import mask
from simloader.probe.session import Keep, new_supervisor
from simloader.probe.supervisor import JobFailed, Progress, Supervisor


@contextmanager
def supervising(hang_after_s: float, progress: Progress, keep: Keep | None = None) -> Iterator[Supervisor]:
    try:
        with new_supervisor(hang_after_s, progress, keep) as supervisor:
            yield supervisor
    except JobFailed as failure:
        error_type = HangError if isinstance(failure.finding, HANGS) else PipelineError
        raise error_type(mask(failure.finding.sentence), failure.finding.code) from None
