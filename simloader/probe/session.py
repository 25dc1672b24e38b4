"""A recording, a child that holds the pipeline, and a supervisor over both, for as long as an experiment lasts."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from simloader.probe import pagecache
from simloader.probe.child_process import ChildProcess
from simloader.probe.jobs import Job, Source, StepSource, holds_objects
from simloader.probe.launch_folder import Launch
from simloader.probe.supervisor import Progress, Supervisor, scratch_folder


class Keep(NamedTuple):
    """Where a recording that outlasts the session goes."""

    path: Path
    force: bool


@contextmanager
def new_supervisor(hang_after_s: float, progress: Progress, keep: Keep | None = None) -> Iterator[Supervisor]:
    """A recording that is to be kept stays only if the block ends its launch."""
    with scratch_folder() as scratch, ExitStack() as stack:
        path, force = keep or (scratch / "recording", False)
        launch = Launch(path, sys.argv, force, live_folder=scratch)
        stack.callback(pagecache.restore, str(scratch))
        stack.callback(launch.abandon_unless_ended)
        supervisor = Supervisor(launch, hang_after_s, progress)
        stack.callback(supervisor.close)
        yield supervisor


def fork_lacks_device(source: Source, step: StepSource, uses_device: bool) -> bool:
    """A job with the caller's objects is forked, and cannot then use the accelerator. `uses_device`: it has to."""
    if not holds_objects(source, step):
        return False
    from simloader.capture.inspection.contents import is_on_device
    from simloader.probe.step_source import has_accelerator

    return has_accelerator() and (uses_device or is_on_device(source.dataset))


def holding_pipeline(
    supervisor: Supervisor, source: Source, step: StepSource, listing_s: float, uses_device: bool = False
) -> AbstractContextManager[None]:
    """Within the block some process answers the supervisor. `listing_s` is how long a reader may list files."""
    # Once a live step has run here, autograd may have threads, and then refuses to work in a fork.
    if not (uses_device and step.is_live) and not fork_lacks_device(source, step, uses_device):
        return _in_child(supervisor, source, step, listing_s)
    from simloader.probe.own_process import in_own_process

    return in_own_process(supervisor, source, step, listing_s)


@contextmanager
def _in_child(supervisor: Supervisor, source: Source, step: StepSource, listing_s: float) -> Iterator[None]:
    supervisor.progress("Importing torch and opening the data", 0.0)
    child = ChildProcess(source, step, Job(supervisor.address, supervisor.launch.config(), listing_s))
    try:
        supervisor.watch(child)
        yield
    finally:
        child.end()
