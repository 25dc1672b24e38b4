"""Answers the probe's requests, in the process that holds the pipeline."""

from __future__ import annotations

import gc
import io
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from simloader.capture import requests
from simloader.capture.config import PassMark
from simloader.capture.inspection.contents import is_on_device
from simloader.capture.meter.device_clock import own_device
from simloader.capture.passes.experiments.causes import find_causes
from simloader.capture.passes.pass_loop import pass_batches, run_pass, time_step
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.passes.sample_check import compare_samples, test_split
from simloader.capture.passes.tasks import Tasks, every_other_small, shuffle_cpu_s
from simloader.capture.passes.training_step import Step, copy_rates, stand_in_step
from simloader.capture.requests import BadInput, Failed, Heartbeat, PassDone, PipelineFacts, StandIn, StepDone
from simloader.capture.system.failure_facts import open_files_limit, probe_failure_of
from simloader.capture.system.forkserver import preloads_scripts, start_server
from simloader.errors import InputError, UnreadableDataError

_HEARTBEAT_S = 0.2
_ENOUGH_PICKLE_BYTES = 2**20
_TESTED_SAMPLES = 4  # of a map-style dataset
StepMaker = Callable[["int | None"], Step]  # from the batch size, where the loader makes the batches


class ProbeServer:
    """A recorder must be active, since the passes leave their measurements in its recording."""

    def __init__(
        self, connection: Any, open_pipeline: Callable[[], tuple[Pipeline, StepMaker | None]], probes: int | None = None
    ) -> None:
        """`probes` is the number of the program's own loader, if the pipeline is one."""
        self._probes = probes
        self._connection = connection
        self._open_pipeline = open_pipeline
        self._beat_due_s = 0.0
        self._batch: Any = None
        self.is_cancelled = False  # set from another thread, to end a pass at its next batch
        self.facts: dict[str, Any] = {}  # fields of the CalibrationRow that the host process knows

    def serve(self) -> requests.RunPass | None:
        """Until the probe hangs up, sends None, or asks for a pass that the program's own loop is to run."""
        warnings.filterwarnings("ignore", message="This DataLoader will create")
        answers: dict[type, Callable[[Any], Any]] = {
            requests.Open: self._open,
            requests.RunPass: self._run_pass,
            requests.TimeStep: self._time_step,
            requests.GiveBatch: lambda _: pickle.dumps(self._batch),
            requests.Finish: self._finish,
            requests.TestSplit: lambda request: self._experiment(test_split, request, _TESTED_SAMPLES),
            requests.FindCauses: lambda request: find_causes(
                self._pipeline, self._settings, request, self._probes is not None, lambda: self._beat(False)
            ),
            requests.CompareSamples: lambda request: self._experiment(
                compare_samples, request, 4 * max(request.workers) + _TESTED_SAMPLES
            ),
        }
        while True:
            try:
                request = self._connection.recv()
            except (EOFError, OSError):
                return None
            if request is None:
                self._connection.close()
                return None
            if isinstance(request, requests.RunPass) and request.in_program:
                return request
            try:
                answer = answers[type(request)](request)
            except BaseException as error:
                answer = _answer_to(error)
            self._send(answer)

    def lend_batches(self, request: requests.RunPass, may_go_on: Callable[[], bool]) -> Iterator[Any]:
        """Those of a pass, for the program's loop. The probe gets its answer when the loop asks for one more."""
        device = own_device() if self.facts.get("device") == "cuda" else None
        mark, last = PassMark(request.number, request.detail, self._probes, device), list[Any]()
        try:
            for _ in pass_batches(self._loader_for(request), request, mark, None, self._beat, last):
                if not may_go_on():
                    raise InputError("The program's training has too few steps left. Give it more.")
                yield last.pop()
        except Exception as error:
            self._send(_answer_to(error))
        else:
            self._send(PassDone(self._tasks.samples_taken))

    def _send(self, message: Any) -> None:
        with suppress(OSError):  # The probe is gone, and the next `recv` says so.
            self._connection.send(message)

    def _beat(self, is_first_step: bool) -> None:
        if self.is_cancelled:
            raise KeyboardInterrupt
        if is_first_step or time.monotonic() >= self._beat_due_s:
            self._beat_due_s = 0.0 if is_first_step else time.monotonic() + _HEARTBEAT_S
            self._send(Heartbeat(is_first_step))

    def _open(self, request: requests.Open) -> PipelineFacts:
        pipeline, make_step = self._open_pipeline()
        self._pipeline = pipeline
        settings = self._settings = {**pipeline.settings, **request.changes}
        pipeline.check(settings)
        self._step = make_step(settings["batch_size"] if pipeline.is_batched else None) if make_step else None
        self._tasks = Tasks(pipeline, settings)
        # A full collection that is nearly due would run in every forked worker, and pass for the cost of some sample.
        gc.collect()
        facts = PipelineFacts(
            settings=settings,
            name=pipeline.name,
            is_iterable=pipeline.is_iterable,
            is_batched=pipeline.is_batched,
            samples=pipeline.count_samples(),
            has_step=self._step is not None,
            is_on_device=is_on_device(pipeline.dataset),
            open_files=open_files_limit(),
            used_files=len(list(Path("/dev/fd").glob("*"))),
        )
        if (reader := pipeline.reader) is None:
            return facts
        return facts._replace(
            reader=reader.describe(), shard_samples=reader.shard_samples, loads_whole_shards=reader.loads_whole_shards
        )

    def _loader_for(self, request: requests.RunPass) -> Any:
        settings = request.settings
        if settings["num_workers"] and settings["start_method"] == "forkserver" and (start_s := start_server()):
            self.facts["server_start_s"] = start_s
        loader = self._pipeline.loader(settings, **self._tasks.indices_for(request))
        if request.splits and loader.batch_sampler is not None:
            vars(loader)["batch_sampler"] = every_other_small(loader.batch_sampler)
        return loader

    def _run_pass(self, request: requests.RunPass) -> PassDone:
        step = self._step if request.step is True else None
        if isinstance(request.step, StandIn):
            step = stand_in_step(request.step)
        self._batch = run_pass(self._loader_for(request), request, step, self._beat, self._probes)
        return PassDone(self._tasks.samples_taken)

    def _experiment(self, run: Callable[..., Any], request: Any, samples: int) -> Any:
        indices = None if self._pipeline.is_iterable else self._tasks.some_indices(samples)
        return run(self._pipeline, self._settings, request, indices, lambda: self._beat(False))

    def _time_step(self, request: requests.TimeStep) -> StepDone:
        assert self._step is not None
        return StepDone(time_step(self._step, self._batch, request, self._beat))

    def _finish(self, _: requests.Finish) -> dict[str, Any]:
        pipeline = self._pipeline
        samples = pipeline.reader.count_samples() if pipeline.reader else pipeline.count_samples()
        is_cuda_program = self._probes is not None and self.facts.get("device") == "cuda"
        if is_cuda_program and (device := own_device()) is not None:
            self.facts |= copy_rates(self._batch, device)
        return {
            **self.facts,
            "samples": samples,
            **(pipeline.reader.facts() if pipeline.reader else {}),
            "wrapper": pipeline.wrapper,
            "shuffle_cpu_s": shuffle_cpu_s(pipeline, samples) if samples and not pipeline.is_iterable else 0.0,
            "pickle_bytes": _pickle_bytes(pipeline.dataset),
            "server_preloads": preloads_scripts(),
        }


def _answer_to(error: BaseException) -> BadInput | Failed:
    if isinstance(error, (InputError, UnreadableDataError)):
        # From a worker it comes with that worker's traceback in front.
        return BadInput(str(error).strip().rpartition(f"{type(error).__name__}: ")[2])
    return Failed(probe_failure_of(error))


class _Sink(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes >= _ENOUGH_PICKLE_BYTES:
            raise BufferError
        return super().write(content)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return 0 if isinstance(value, torch.Tensor) else None  # tensors go by shared memory


def _pickle_bytes(dataset: object) -> int | None:
    """The size of what a spawned worker is sent, as far as that matters; None if it cannot be sent."""
    try:
        _Pickler(sink := _Sink()).dump(dataset)
    except BufferError:
        return _ENOUGH_PICKLE_BYTES
    except Exception:
        return None
    return sink.tell()
