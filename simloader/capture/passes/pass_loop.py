"""The loop of a pass. It only drives a loader: the meter measures it as it would any other."""

from __future__ import annotations

import gc
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

from simloader.capture.config import INSPECT, PASS_MARK, TIME, WATCH, PassMark
from simloader.capture.inspection.contents import with_own_containers
from simloader.capture.meter.loop_meter import epoch_of
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.passes.tasks import Tasks
from simloader.capture.passes.training_step import Step, copy_rates
from simloader.capture.requests import RunPass, TimeStep
from simloader.capture.system.vitals import look_from_outside, memory_of_worker

Beat = Callable[[bool], None]  # a sign of life; True just before a step that may compile the model
_LEAST_STEPS = 7  # the first, those that warm up, and some to time
_MOST_STEPS = 300
_WARM_UP_STEPS = 3  # any of which may compile the model
# An inspection goes on, for up to so many times its length, while a worker's own memory grows this fast.
_LONGEST_INSPECTION = 4
_GROWING_BYTES_PER_S = 1e6


class _Limit:
    """When an epoch of a pass has gone on for long enough."""

    def __init__(self, request: RunPass) -> None:
        self._request = request
        self._began_s = time.monotonic()
        self._deadline_s: float | None = None
        self._copied_bytes: list[int] = []

    def is_reached(self, batches: int, iterator: Any) -> bool:
        request, now_s = self._request, time.monotonic()
        if self._deadline_s is None:
            # Workers that take seconds to start must not use up the time that is meant for their batches.
            self._deadline_s = max(self._began_s + request.seconds, now_s + request.seconds / 2)
        if request.detail == INSPECT:
            self._prolong_while_growing(iterator, now_s)
        most_batches = request.most_batches or math.inf
        return batches >= request.least_batches and (now_s >= self._deadline_s or batches >= most_batches)

    def _prolong_while_growing(self, iterator: Any, now_s: float) -> None:
        assert self._deadline_s is not None
        half_s, sizes_bytes = self._request.seconds / 2, self._copied_bytes
        if now_s >= self._deadline_s - (0 if sizes_bytes else half_s) and len(sizes_bytes) < 2 * _LONGEST_INSPECTION:
            sizes_bytes.append(memory_of_worker(iterator._workers[0].pid)[1])
            if len(sizes_bytes) < 2 or sizes_bytes[-1] - sizes_bytes[-2] > _GROWING_BYTES_PER_S * half_s:
                self._deadline_s = now_s + half_s


def run_pass(
    loader: DataLoader[Any], request: RunPass, step: Step | None, beat: Beat, probes: int | None = None
) -> Any:
    """Returns the last batch."""
    mark = PassMark(request.number, request.detail, probes, step.cuda_device if step else None)
    last: list[Any] = []
    for _ in pass_batches(loader, request, mark, step, beat, last):
        pass
    return last[0] if last else None


def pass_batches(
    loader: DataLoader[Any], request: RunPass, mark: PassMark, step: Step | None, beat: Beat, last: list[Any]
) -> Iterator[None]:
    """Pauses at each batch, which is then in `last`. Nothing else holds it, so the time to free it can be told."""
    if multiprocessing.active_children():
        gc.collect()  # an iterator that the user's code abandoned would be collected in each new worker, noisily
    vars(loader)[PASS_MARK] = mark
    for _ in range(request.epochs):
        last.clear()  # so that no epoch pays for freeing a batch of the one before
        yield from _run_epoch(loader, request, step, beat, last)


def endless_batches(pipeline: Pipeline, settings: dict[str, Any]) -> Iterator[Any]:
    """Of a pipeline that feeds the loop beside the one that is measured."""
    request = RunPass(-1, settings)
    loader = pipeline.loader(settings, **Tasks(pipeline, settings).indices_for(request))
    vars(loader)[PASS_MARK] = PassMark(request.number, WATCH)
    while True:
        batches = DataLoader.__iter__(loader)
        yield next(batches)  # An empty stream raises here, and does not spin.
        yield from batches


def _run_epoch(
    loader: DataLoader[Any], request: RunPass, step: Step | None, beat: Beat, last: list[Any]
) -> Iterator[None]:
    limit = _Limit(request)
    iterator: Any = DataLoader.__iter__(loader)  # A subclass's own may wrap the iterator that the meter is on.
    epoch = epoch_of(iterator)
    if epoch is None:
        raise RuntimeError("the meter could not watch this loader")
    for batches in count(1):
        try:
            arrived = next(iterator)
        except StopIteration:
            break
        began_s = time.monotonic()
        last[:] = [arrived]
        del arrived
        epoch.free_s = time.monotonic() - began_s
        if step is not None:
            beat(request.step is True and batches <= _WARM_UP_STEPS)
            step(last[0])
        yield
        beat(False)
        if limit.is_reached(batches, iterator):
            if request.detail == TIME and loader.num_workers == loader.prefetch_factor == 1:
                epoch.log.rows.append(look_from_outside(0, iterator._workers[0].pid))
            break
    left_s = time.monotonic()
    epoch.leave()
    del iterator  # Workers stop when their iterator is destroyed.
    if step is not None:
        step.finish()
    epoch.end("dropped", left_s)
    epoch.log.flush()


class _Copies(IterableDataset[Any]):
    """A step may pop from its batch or move it in place, so each gets one of its own."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __iter__(self) -> Any:
        while True:
            copied = self._batch
            with suppress(Exception):  # One that cannot be copied serves every step.
                copied = with_own_containers(copied)
            yield copied


def time_step(step: Step, batch: Any, request: TimeStep, beat: Beat) -> dict[str, Any]:
    """Returns what the passes' rows do not tell, as fields of a CalibrationRow."""

    def run(number: int, source: Any, seconds: float) -> None:
        loader = DataLoader(_Copies(source), batch_size=None, collate_fn=lambda copied: copied)
        extent: dict[str, Any] = {"seconds": seconds, "least_batches": _LEAST_STEPS, "most_batches": _MOST_STEPS}
        run_pass(loader, RunPass(number, {}, step=True, **extent), step, beat)

    was_on_cuda = step.cuda_device is not None
    run(request.number, batch, request.seconds)
    facts: dict[str, Any] = {"device": step.device, "precision": step.precision}
    if (device := step.cuda_device) is None:
        return facts
    if not was_on_cuda:  # Its own first call initialized CUDA, when it was too late to read the device's clock.
        run(request.again_number, batch, request.seconds / 2)
    if rates := copy_rates(batch, device):
        run(request.pinned_number, pin_memory(with_own_containers(batch)), request.seconds / 2)
    return facts | rates
