"""A short run under the recorder, for the faults that raise no error."""

import os
import time
from collections.abc import Iterable
from typing import Any

from simloader.probe.channel import Channel
from simloader.probe.pipeline import Pipeline, WorkerInit
from simloader.probe.recorder.hooks import Recorder
from simloader.probe.recorder.journal import Orders
from simloader.scenario.schema import Loader
from simloader.trace.recording import RecordedRank, read_process

_LIMIT_BYTES = 2**26


def inspect_pipeline(
    pipeline: Pipeline, settings: Loader, tasks: Iterable[Any] | None, seconds: float, channel: Channel
) -> RecordedRank | None:
    """None where the recorder does not know this torch, or is in use already."""
    folder = channel.scratch / "inspection"
    folder.mkdir()
    # The supervisor's cores: loading OpenMP may have bound this process to one.
    cores = sorted(os.sched_getaffinity(os.getppid())) if hasattr(os, "sched_getaffinity") else []
    if Recorder.installed is not None:
        return None
    recorder = Recorder(Orders(str(folder), "", _LIMIT_BYTES, is_thorough=True), cores)
    try:
        recorder.install()
    except (ImportError, AttributeError, NotImplementedError):
        return None
    try:
        indices = {} if tasks is None else {"batch_sampler" if pipeline.is_batched else "sampler": tasks}
        channel.beat()
        deadline_s = None
        for number, _ in enumerate(
            pipeline.loader(settings, WorkerInit(channel.scratch, pipeline.worker_init), **indices)
        ):
            channel.beat()
            deadline_s = deadline_s or time.monotonic() + seconds
            if number + 1 >= settings.num_workers and time.monotonic() > deadline_s:
                break
    finally:
        recorder.uninstall()
    channel.rest()
    return next((rank for process in folder.iterdir() for rank in read_process(process)), None)
