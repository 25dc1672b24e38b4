"""The probe's schedule: which passes to run, in what state of the page cache, and when to stop."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

import psutil

from simloader.capture.config import INSPECT, STAGES, TIME
from simloader.capture.requests import PipelineFacts, RunPass, StandIn, TestSplit
from simloader.errors import InputError
from simloader.hangs.failure_causes import DatasetRaised
from simloader.probe import pagecache
from simloader.probe.causes_request import causes_request
from simloader.probe.machine import resident_bytes, time_fresh_gigabyte, time_reference_work
from simloader.probe.supervisor import JobFailed, Supervisor
from simloader.scenario.keys import MAX_WORKERS
from simloader.scenario.typical import FILES_PER_WORKER
from simloader.scenario.units import format_seconds, plural
from simloader.trace import rows
from simloader.trace.recording import Host, RecordedRank
from simloader.trace.rows import FetchRow, PassRow

# Shares of the budget
STEP_SHARE = 0.2
_SLICE = 0.04
_LONG_SLICE = 0.06  # for a crowd, or beside a step
_FIRST_SLICE = 0.08
_FIRST_SLICE_OF_STREAM = 0.2  # long enough to meet a second refill
_INSPECTION = 0.06
_STAGES = 0.13
_LARGEST_CROWD = 0.4  # what the smallest pass of the largest crowd may take
_LEAST_INSPECTION_S = 0.5
# How many of a lone worker's batches must fit in the budget
_BATCHES_IN_BUDGET = 12  # to keep to it
_BATCHES_FOR_REFINING = 25  # for the passes that only refine the model
_BATCHES_FOR_INLINE = 8  # for a pass without workers
_CLOSING_PASSES = 5
_ROUND_OVERRUN = 0.75  # another round is begun if this share of it fits
_LEAST_ROUNDS = 3
_MOST_BATCHES = 3000
_OVERFILL = 4  # workers a core, in the larger crowd
_MEMORY_SHARE = 0.5  # of what is free, and of shared memory, that a crowd may take
_SHM_SHARE = _DESCRIPTOR_SHARE = 0.8
_SPLIT_TEST_S = 2.0  # at least; it usually takes a tenth of that
_NOTABLE_WAIT = 0.1  # of a sample's time, from which a second reading is tried
_CACHED_WAIT = 0.4  # of the first reading's waiting, below which the second came from a cache
_UNHINDERED = 0.1  # of a sample's time: where a crowd adds less, a smaller one meets no limit either
_MOST_EVICTED_FILES = 2000
# How much longer than asked this step takes shows how long the loop waits for a core on waking.
_NAP = StandIn(2e-4)
_DOINGS = {
    rows.INSPECT: "Looking for silent faults",
    rows.STAGES: "Sampling the stages of a sample",
    rows.COMPETE: "Timing the step beside busy workers",
    rows.STEP: "Timing the step alone",
}
_MOST_SAMPLED_WORKERS = 4
_TASKS_A_WORKER = 4  # that the sampler draws in the smallest pass


class Aim(NamedTuple):
    """How much a measurement must settle."""

    pace_s: float  # The passes are as long as for a budget of at most this.
    error: float  # Once the rounds agree this well, more would change nothing.
    is_thorough: bool  # It also measures what matters only at other batch sizes, in a cold cache, or to futile crowds.


FOR_ANY_QUESTION = Aim(math.inf, 0.01, True)
FOR_SETTINGS = Aim(4.0, 0.04, False)


@dataclass
class _Pass:
    number: int
    purpose: str
    cache: str
    round: int
    measured: RecordedRank
    files: list[list[str]]  # by fetch

    @property
    def fetches(self) -> list[FetchRow]:
        return self.measured.fetches

    def is_like(self, other: "_Pass") -> bool:
        return (self.purpose, self.cache) == (other.purpose, other.cache)

    @property
    def came_from_disk(self) -> bool:
        return any(epoch.came_from_disk for epoch in self.measured.epochs)


def _per_sample(fetches: Iterable[FetchRow], part: str) -> float:
    pairs = [(getattr(fetch, part), fetch.samples) for fetch in fetches]
    return float(sum(value for value, _ in pairs) / max(1, sum(samples for _, samples in pairs)))


def _waits_notably(fetches: list[FetchRow]) -> bool:
    return _per_sample(fetches, "wait_s") > _NOTABLE_WAIT * _per_sample(fetches, "wall_s")


class Schedule:
    """`budget_s` is for the passes, and `whole_s` is what the progress counts towards."""

    def __init__(
        self, supervisor: Supervisor, pipeline: PipelineFacts, host: Host, budget_s: float, whole_s: float, aim: Aim
    ) -> None:
        self._supervisor = supervisor
        self._pipeline = pipeline
        self._host = host
        self._budget_s = budget_s
        self._whole_s = whole_s
        self._aim = aim
        self._pace_s = min(budget_s, aim.pace_s)
        self._began_s = time.monotonic()
        self._passes: list[_Pass] = []
        self._files: set[str] = set()
        self._round = self._samples_taken = 0
        self._found = "warm"
        self._batch_s = 0.0  # a lone worker's
        self._lone = 1  # the workers of a pass that has no crowd
        self._crowd_counts: list[int] = []
        self._can_evict = self._has_warned = False

    @property
    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began_s

    @property
    def _is_hurried(self) -> bool:
        """The least batches outlast a pass, so one that would only confirm the others is left out."""
        return not self._aim.is_thorough and 2 * self._batch_s > _SLICE * self._pace_s

    def measure(self) -> dict[str, Any]:
        """Run the passes, and return fields of the CalibrationRow. Rounds interleave the settings."""
        pipeline = self._pipeline
        first, facts = self._run_first_pass()
        if not first.fetches:
            raise InputError(f"{pipeline.name} gave no batch. Check the paths that it reads, and drop_last.")
        self._batch_s = fmean(fetch.wall_s for fetch in first.fetches)
        self._boot_s = first.fetches[0].start_s - first.measured.epochs[0].start_s
        if self._batch_s * _BATCHES_IN_BUDGET > self._budget_s:
            self._warn_of_overrun(f"A batch takes {format_seconds(self._batch_s)}")
        self._find_cache(first)
        facts |= self._time_step() if pipeline.has_step else {}
        # Now, before batches that were loaded or received there have left their mark.
        facts["process_memory_bytes"] = resident_bytes(self._supervisor.pids[0])
        crowds, fresh_gigabyte_s = self._crowds(first) if self._lone else [], []
        if pipeline.is_iterable and not pipeline.reader and crowds:
            facts |= self._find_most_workers(crowds[-1])
            crowds = sorted({min(workers, facts.get("most_workers", workers)) for workers in crowds} - {1})
        self._crowd_counts, reference_s = crowds, [time_reference_work()]
        closing_s = _CLOSING_PASSES * max(_SLICE * self._pace_s, 2 * self._batch_s)
        while True:
            began_s = self._elapsed_s
            self._run_round(crowds, competes=facts.get("device") == "cpu")
            fresh_gigabyte_s.append(time_fresh_gigabyte())
            reference_s.append(time_reference_work())
            round_s = self._elapsed_s - began_s
            self._round += 1
            # Early, as it takes longer where memory grows, and the rounds must make room for that.
            if self._round == 1 and crowds:
                self._inspect(min(crowds[-1], 4 if pipeline.is_iterable else 2))
            if self._round == 1:
                # A sampling thread that must wait for a core gets it at system calls, and would overrate them.
                pairs = int(self._host.cores) // 2 // len(self._supervisor.pids)
                workers = max(1, min(crowds[0], pairs, _MOST_SAMPLED_WORKERS)) if crowds else self._lone
                self._run(workers, self._found_cache(), _STAGES, prefetch=1, purpose=rows.STAGES)
            if self._is_tight() or self._elapsed_s + _ROUND_OVERRUN * round_s + closing_s > self._budget_s:
                break
        if self._lone and not pipeline.reader:
            facts |= self._test_split(first, crowds)
            self._report("Running experiments on the dataset")
            staged = next(each.measured for each in self._passes if each.purpose == rows.STAGES)
            facts |= self._supervisor.ask(causes_request(staged))
        self._run_last_passes(first, crowds)
        for each in self._passes:
            self._supervisor.launch.add(PassRow(each.number, each.purpose, each.cache))
        fetched = [sum(fetch.samples for fetch in each.fetches) for each in self._passes]
        return facts | {
            "found_cache": self._found,
            "fresh_gigabyte_s": fmean(fresh_gigabyte_s),
            "reference_s": fmean(reference_s),
            "distinct_samples": max(fetched) if pipeline.is_iterable else min(sum(fetched), self._samples_taken),
            "can_evict": pagecache.CAN_EVICT or not self._files or self._found == "cold",
            "measured_s": self._elapsed_s,
        }

    def _run_first_pass(self) -> tuple[_Pass, dict[str, Any]]:
        """A dataset that uses the accelerator works only in the loop's own process, which is no failure."""
        pipeline, error = self._pipeline, "its tensors are on the accelerator, which a worker cannot read"
        share = _FIRST_SLICE_OF_STREAM if pipeline.is_iterable else _FIRST_SLICE
        if pipeline.settings["num_workers"] or not pipeline.is_on_device:
            try:
                return self._run(1, "cold", share, prefetch=1), {}
            except JobFailed as failure:
                error = failure.finding.error if isinstance(failure.finding, DatasetRaised) else ""
                if pipeline.settings["num_workers"] or "CUDA" not in error:
                    raise
        self._lone = 0
        return self._run(0, "cold", share), {"most_workers": 0, "most_workers_error": error}

    def _warn_of_overrun(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._supervisor.progress(f"{reason}, so measuring will outlast the budget.", None)

    def _report(self, text: str) -> None:
        self._supervisor.progress(text, min(1.0, self._elapsed_s / self._whole_s))

    def _time_step(self) -> dict[str, Any]:
        self._report("Timing the training step")
        request = self._supervisor.step_request(self._whole_s * STEP_SHARE / 2)
        return dict(self._supervisor.ask(request).facts)

    def _run(
        self,
        workers: int,
        cache: str,
        share: float = _SLICE,
        prefetch: int = 2,
        purpose: str = rows.LOAD,
        least_batches: int = 0,
        **details: Any,
    ) -> _Pass:
        """`details` are fields of the request."""
        pipeline = self._pipeline
        if self._elapsed_s > self._budget_s + 1:
            self._warn_of_overrun("The passes that a prediction needs are taking long")
        plain = {"persistent_workers": False, "pin_memory": False, "in_order": True}
        # Each worker's first batch is dearer, so it takes two to learn anything. A shard is seen whole.
        least_batches = max(least_batches, 2 * workers, 2)
        if purpose == rows.STAGES:
            least_batches = 1  # The other workers' batches are recorded as the pass ends.
        if pipeline.loads_whole_shards:
            least_batches = max(least_batches, (pipeline.shard_samples or 0) // pipeline.settings["batch_size"] + 1)
        item_samples = pipeline.settings["batch_size"] if pipeline.is_batched else 1
        # Reading a sample twice would make a cold pass warm.
        most_samples = (cache == "cold" and pipeline.samples) or math.inf
        if self._is_hurried and purpose in (rows.LOAD, rows.STAGES) and 3 * self._batch_s > share * self._pace_s:
            # The least batches outlast the pass, and stopping would wait for as many more.
            most_samples = min(most_samples, max(least_batches, 3) * item_samples)
        request = RunPass(
            number=self._supervisor.next_number(),
            settings=pipeline.settings | plain | {"num_workers": workers, "prefetch_factor": prefetch},
            detail={rows.INSPECT: INSPECT, rows.STAGES: STAGES}.get(purpose, TIME),
            seconds=share * self._pace_s,
            least_batches=least_batches,
            most_batches=None if purpose == rows.INSPECT else _MOST_BATCHES,
            most_samples=most_samples,
            splits=purpose == rows.SPLIT,
            **details,
        )
        self._report(_DOINGS.get(purpose) or f"Measuring with {plural(workers, 'worker')}")
        done, measured, files = self._supervisor.run_pass(request)
        self._samples_taken = done.samples_taken
        self._files.update(name for names in files for name in names)
        self._passes.append(_Pass(request.number, purpose, cache, self._round, measured, files))
        return self._passes[-1]

    def _repeat(
        self, earlier: _Pass, workers: int, cache: str, most_fetches: float = math.inf, prefetch: int = 2
    ) -> _Pass:
        """Read again what a pass has read."""
        fetches = int(min(len(earlier.fetches), most_fetches))
        return self._run(workers, cache, prefetch=prefetch, repeats=(earlier.number, fetches))

    def _find_cache(self, first: _Pass) -> None:
        """Cold is what came from a disk, or what got much quicker on a second reading."""
        is_cold = self._can_evict = first.came_from_disk and pagecache.CAN_EVICT
        if is_cold or _waits_notably(first.fetches):
            # As the first, so that the two compare, unless a batch is so slow that the hand-over cannot disturb it.
            again = self._repeat(first, self._lone, "warm", prefetch=1 + self._is_hurried)
            shared = min(len(first.fetches), len(again.fetches))
            # A stream's first fetch is a refill like the later ones. Any other holds what is done only once.
            start = int(shared > 1 and not self._pipeline.is_iterable)
            before, after = first.fetches[start:shared], again.fetches[start:shared]
            has_vanished = _per_sample(after, "wait_s") < _CACHED_WAIT * _per_sample(before, "wait_s")
            is_cold = is_cold or (_waits_notably(before) and has_vanished)
        first.cache = self._found = "cold" if is_cold else "warm"

    def _crowds(self, first: _Pass) -> list[int]:
        """Worker counts that fill the cores and that overfill them, as far as memory and the budget allow."""
        host = self._host
        cores = max(2, round(host.cores))
        batch_bytes = max((sum(fetch.shape[1:]) for fetch in first.fetches if fetch.shape), default=0) + 1
        worker_bytes = max((look.private_bytes for look in first.measured.vitals), default=0) + 4 * batch_bytes
        room = [MAX_WORKERS, _MEMORY_SHARE * min(psutil.virtual_memory().available, host.memory_bytes) / worker_bytes]
        if host.shm_bytes:
            room.append((_SHM_SHARE * host.shm_bytes / batch_bytes - 2) / 2)
        # Three batches for each worker, were they to run no faster together than the cores allow
        worker_cpu_s = 3 * fmean(fetch.cpu_s for fetch in first.fetches) + self._boot_s
        room.append(max(2 * cores, _LARGEST_CROWD * self._budget_s * host.cores / worker_cpu_s))
        if sampler_s := first.measured.sampler_s:
            room.append(_LARGEST_CROWD * self._budget_s / (_TASKS_A_WORKER * sampler_s))
        ranks = len(self._supervisor.pids)
        if limit := self._pipeline.open_files:
            # Every tensor of a batch that has arrived early holds a descriptor, in each of a worker's two slots.
            tensors = max((fetch.shape[0] for fetch in first.fetches if fetch.shape), default=0)
            free = _DESCRIPTOR_SHARE * (limit - self._pipeline.used_files)
            room.append(ranks * int(free / (FILES_PER_WORKER + 2 * tensors)))
        if not self._aim.is_thorough and 2 * _OVERFILL * self._batch_s > _LARGEST_CROWD * self._pace_s / 2:
            room += [] if _waits_notably(first.fetches) else [cores]
        most = max(1, int(min(room)))
        # All ranks of the node run each pass together.
        return sorted({-(-min(workers, most) // ranks) for workers in (cores, _OVERFILL * cores)} - {1})

    def _find_most_workers(self, wanted: int) -> dict[str, Any]:
        """WebDataset, for one, raises in a worker that gets no shard. That limits the workers, and is no failure."""
        working, failing, error, workers = max(1, self._pipeline.settings["num_workers"]), wanted + 1, "", wanted
        while working < workers:
            try:
                self._run(workers, self._found_cache(), _LONG_SLICE, step=_NAP)
                working = workers
            except JobFailed as failure:
                if not isinstance(failure.finding, DatasetRaised):
                    raise
                failing, error = workers, failure.finding.error
            workers = (working + failing) // 2
        return {"most_workers": working, "most_workers_error": error} if error else {}

    def _found_cache(self) -> str:
        """Put the cache back as it was found, where that can be done, and tell the state that it is in."""
        if self._found == "warm":
            return "warm"
        if self._can_evict and pagecache.evict(self._files, self._supervisor.launch.live_folder):
            return "cold"
        has_unread = not self._pipeline.is_iterable and self._samples_taken < (self._pipeline.samples or math.inf)
        return "cold" if has_unread else "warm"

    def _run_round(self, crowds: list[int], competes: bool) -> None:
        if competes and crowds:
            self._run(crowds[0], self._found_cache(), _LONG_SLICE, purpose=rows.COMPETE, step=True)
        for workers in reversed(crowds) if self._is_hurried else crowds:
            crowd = self._run(
                workers, self._found_cache(), _LONG_SLICE if workers > self._host.cores else _SLICE, step=_NAP
            )
            if crowd.cache == "cold":
                self._repeat(crowd, workers, "warm")
            lone_s, crowd_s = (_per_sample(each.fetches, "wall_s") for each in (self._passes[0], crowd))
            if self._is_hurried and crowd_s < lone_s * (1 + _UNHINDERED):
                break
        if not (self._is_hurried and self._is_tight()):
            # With one slot a lone worker is idle during each hand-over, and with two it is busy.
            self._run(self._lone, self._found_cache(), prefetch=1 if self._round % 2 else 2)

    def _is_tight(self) -> bool:
        if not self._aim.is_thorough:  # The first pass, with its lone worker, counts as a round.
            lone = [each for each in self._passes if each.measured.loader.num_workers == self._lone]
            costs_s = [
                _per_sample(each.fetches[1:] or each.fetches, "cost_s") for each in lone if each.is_like(lone[0])
            ]
            return len(costs_s) > 1 and stdev(costs_s) / math.sqrt(len(costs_s)) < self._aim.error * fmean(costs_s)
        if self._round < _LEAST_ROUNDS:
            return False
        loads = [each for each in self._passes[1:] if each.purpose == rows.LOAD]
        costs_s = [
            _per_sample((fetch for each in loads if each.round == number for fetch in each.fetches), "wall_s")
            for number in range(self._round)
        ]
        settled_s = costs_s[1:] if self._round > _LEAST_ROUNDS else costs_s
        return stdev(settled_s) / math.sqrt(self._round) < self._aim.error * fmean(costs_s)

    def _test_split(self, first: _Pass, crowds: list[int]) -> dict[str, Any]:
        self._report("Testing which samples each worker gets")
        sample_s = _per_sample(first.fetches, "wall_s")
        seconds = _SPLIT_TEST_S + 3 * (self._boot_s + first.fetches[0].wall_s) + 20 * sample_s
        return dict(self._supervisor.ask(TestSplit(max(crowds, default=2), seconds)))

    def _run_last_passes(self, first: _Pass, crowds: list[int]) -> None:
        """Passes that refine the model. A slow pipeline does without those that matter least to it."""
        pipeline = self._pipeline
        is_quick = max(self._batch_s * _BATCHES_FOR_REFINING, self._boot_s * _BATCHES_IN_BUDGET) < self._budget_s
        is_quick &= self._aim.is_thorough
        if is_quick and pipeline.is_batched and pipeline.settings["batch_size"] > 1:
            self._run(self._lone, self._found_cache(), prefetch=1, purpose=rows.SPLIT)
        if is_quick and self._found == "warm" and self._files and pagecache.CAN_EVICT:
            self._measure_cold(first, crowds)
        # Last, because touching the dataset in the loop's process may spoil it for workers forked later.
        # A slow loader that mostly waits is never better off without workers.
        mostly_waits = _per_sample(first.fetches, "wait_s") > _per_sample(first.fetches, "cpu_s")
        may_lose_workers = not self._would_spoil and not (self._is_hurried and mostly_waits)
        if self._batch_s * _BATCHES_FOR_INLINE < self._budget_s and (self._aim.is_thorough or may_lose_workers):
            self._run(0, self._found_cache(), 2 * _SLICE)

    @property
    def _would_spoil(self) -> bool:
        """Loading in the loop's process keeps files open there, which the workers of a check would share."""
        opens = _per_sample(self._passes[0].fetches, "opens")
        return bool(self._pipeline.settings["num_workers"] and self._files and opens < 1 / 2)

    def compete_in_program(self, least_steps: int) -> None:
        """The program's own step, beside busy workers and alone. It comes last, as the program may end over it."""
        workers = min(self._crowd_counts[:1], default=self._lone)
        runs = [(rows.COMPETE, workers)] if workers else []
        runs += [(rows.STEP, 0)] if self._pipeline.settings["num_workers"] and not self._would_spoil else []
        with suppress(InputError, JobFailed):
            for purpose, count in runs:
                each = self._run(count, self._found, _LONG_SLICE, 2, purpose, least_steps, in_program=True)
                self._supervisor.launch.add(PassRow(each.number, each.purpose, each.cache))

    def _inspect(self, workers: int) -> None:
        """Look for silent faults in a pass of its own, so that looking disturbs nothing that is measured."""
        # A stream shows what it repeats only as it goes on.
        share = _INSPECTION * (2 if self._pipeline.is_iterable else 1)
        self._run(workers, "warm", max(share, _LEAST_INSPECTION_S / self._pace_s), purpose=rows.INSPECT)

    def _measure_cold(self, first: _Pass, crowds: list[int]) -> None:
        """Evict what the first pass read and read it again, which also puts it back."""
        files, fetches = self._files, len(first.fetches)
        if len(files) > _MOST_EVICTED_FILES and not self._pipeline.is_iterable:
            # Putting back many small files takes longer than the measurement, so only those that it needs go.
            fetches = 2 * max(crowds, default=_OVERFILL)
            files = {name for names in first.files[:fetches] for name in names}
        live_folder = self._supervisor.launch.live_folder
        for workers in (self._lone, *crowds[-1:]):
            if not pagecache.evict(files, live_folder):
                break
            if not (again := self._repeat(first, workers, "cold", fetches)).came_from_disk:
                again.cache = "warm"
                break
        pagecache.restore(live_folder)
