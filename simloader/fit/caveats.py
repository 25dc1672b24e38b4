"""What a fitted scenario's user should know about its measurement: the kinds, and the table of their detectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simloader.fit import thresholds
from simloader.fit.fetches import total_of
from simloader.fit.loading import Loading
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding, SavedFinding
from simloader.trace.recording import RecordedRank
from simloader.trace.replay import Replay
from simloader.trace.rows import CalibrationRow


@dataclass(frozen=True)
class OneSetting(Finding):
    workers: int
    waits_for_storage: bool
    is_iterable: bool

    @property
    def sentence(self) -> str:
        unseen = ["how much slower CPU work gets when more workers crowd the cores"]
        if self.waits_for_storage:
            unseen.insert(0, "whether the storage slows down with more workers (it is assumed not to)")
        if not self.workers:
            unseen.append("what starting workers and sending batches cost (typical times are assumed)")
        if self.is_iterable:
            unseen.append(
                "how many shards there are, and whether each worker reads the others' samples to discard them"
            )
        unseen.append("which part of a batch's cost does not depend on its size")
        setting = plural(self.workers, "worker")
        return f"A run with {setting} alone does not show {'; or '.join(unseen)}. `simloader calibrate` measures these."


@dataclass(frozen=True)
class TooFewSteps(Finding):
    @property
    def sentence(self) -> str:
        return "Too few steps were recorded to time them. Give the step time (--step-time)."


@dataclass(frozen=True)
class TimeElsewhere(Finding):
    elsewhere_s: float

    @property
    def sentence(self) -> str:
        return (
            f"The program spent {format_seconds(self.elsewhere_s)} outside this loader's epochs (validating, saving), "
            "which predictions leave out."
        )


@dataclass(frozen=True)
class ItemsAreSamples(Finding):
    @property
    def sentence(self) -> str:
        return "This DataLoader has batch_size=None, so each of its items counts as one sample."


@dataclass(frozen=True)
class ItemsAreBatches(Finding):
    samples: int

    @property
    def sentence(self) -> str:
        return (
            "This DataLoader has batch_size=None, so each of its items was counted as a batch of "
            f"{plural(self.samples, 'sample')}, by its first dimension."
        )


@dataclass(frozen=True)
class StepUnseen(Finding):
    @property
    def sentence(self) -> str:
        return "A prefetch thread hid the loop, so its step was not timed. Give the step time (--step-time)."


@dataclass(frozen=True)
class ThreadsShareGil(Finding):
    are_workers: bool  # or else one prefetch thread loads beside the loop

    @property
    def sentence(self) -> str:
        if self.are_workers:
            return (
                "This loader's workers are threads, which share one GIL with the loop. The model takes them for "
                "processes, so more of them will gain less than predicted where loading runs Python code."
            )
        return (
            "A prefetch thread loads beside the loop, and the two share one GIL. The model does not know that, so it "
            "is too fast where both run Python code."
        )


@dataclass(frozen=True)
class FeedsAllRanks(Finding):
    ranks: int

    @property
    def sentence(self) -> str:
        return (
            f"This one loader feeds all {self.ranks} ranks (Accelerate's dispatch_batches), so its batches and "
            "workers are those of the whole job."
        )


@dataclass(frozen=True)
class FixedWorkers(Finding):
    CODE = "fixed-workers"
    workers: int

    @property
    def sentence(self) -> str:
        return (
            f"The dataset was built for {plural(self.workers, 'worker')}, which simloader cannot change. With another "
            "number it may repeat or skip samples, so change the number in the dataset too."
        )


@dataclass(frozen=True)
class FailsWithMoreWorkers(Finding):
    workers: int
    error: str

    @property
    def sentence(self) -> str:
        if not self.workers:
            return f"The dataset works only without workers, so only num_workers=0 was measured: {self.error}"
        return f"With more than {plural(self.workers, 'worker')} the dataset fails, so tune stops there: {self.error}"


@dataclass(frozen=True)
class WrapperLeftOut(Finding):
    wrapper: str

    @property
    def sentence(self) -> str:
        return (
            f"The DataLoader inside this {self.wrapper} was measured. What the {self.wrapper} itself does to each "
            "batch was not: to include it, name the whole program (simloader calibrate -- python train.py)."
        )


@dataclass(frozen=True)
class NoOptimizerSeen(Finding):
    @property
    def sentence(self) -> str:
        return (
            "No step of a torch optimizer was seen, so it is not certain that this is the loader that trains. "
            "--loader N names another."
        )


@dataclass(frozen=True)
class ForkServerStart(Finding):
    start_s: float

    @property
    def sentence(self) -> str:
        return (
            f"The fork server took {format_seconds(self.start_s)} to start. A program pays that once, before its "
            "first batch, and the prediction leaves it out."
        )


@dataclass(frozen=True)
class CannotEvict(Finding):
    @property
    def sentence(self) -> str:
        return "This system cannot drop files from its cache, so no cold read was measured."


@dataclass(frozen=True)
class WithoutProc(Finding):
    @property
    def sentence(self) -> str:
        return (
            "This system lacks some of Linux's /proc, so waiting for a core was estimated from the number of workers, "
            "and memory, busy threads and bytes read may be missing."
        )


@dataclass(frozen=True)
class UnknownLength(Finding):
    seen_samples: int

    @property
    def sentence(self) -> str:
        return (
            f"The dataset does not tell its length, so an epoch is taken to be what was seen: "
            f"{plural(self.seen_samples, 'sample')}. Times for a whole epoch mean nothing until you give its length "
            "(--samples)."
        )


@dataclass(frozen=True)
class FilesPassedOver(Finding):
    files: int
    example: str

    @property
    def sentence(self) -> str:
        return f"The built-in reader skipped {plural(self.files, 'file')}. For one, {self.example}."


@dataclass(frozen=True)
class DataOutgrowsCache(Finding):
    @property
    def sentence(self) -> str:
        return (
            "The samples that were read came from the page cache, but all of the data does not fit there: "
            "most reads of a real epoch will be cold."
        )


@dataclass(frozen=True)
class PossibleRefill(Finding):
    extra_s: float

    @property
    def sentence(self) -> str:
        return (
            f"A worker's first batch took {format_seconds(self.extra_s)} longer than the others, and no second such "
            "batch was seen. If that happens again for each shard, predictions are too fast: measure for longer "
            "(--budget)."
        )


@dataclass(frozen=True)
class StepDevice(Finding):
    device: str

    @property
    def sentence(self) -> str:
        if self.device.startswith("cuda"):
            return "Timing on CUDA is untested: it has not yet been run on a real GPU. Check its figures."
        where = "the CPU, where it competes with the workers" if self.device == "cpu" else self.device.upper()
        return f"The step was timed on {where}."


@dataclass(frozen=True)
class ModelPrecision(Finding):
    precision: str

    @property
    def sentence(self) -> str:
        if self.precision != "float32":
            return f"The model trained under autocast, in {self.precision}."
        return (
            "The model trained in float32. If yours uses mixed precision, its step is shorter: give --autocast "
            "bfloat16."
        )


@dataclass(frozen=True)
class NothingPinned(Finding):
    @property
    def sentence(self) -> str:
        return (
            "pin_memory=True had no effect, as torch found no accelerator here, so the loader counts as unpinned. "
            "That is no reason to switch it off where there is one."
        )


class Fitted(NamedTuple):
    scenario: Scenario
    rank: RecordedRank
    facts: CalibrationRow
    loading: Loading
    replay: Replay | None  # of the program's own epochs
    knows_length: bool
    has_steps: bool


def may_hide_queueing(rank: RecordedRank) -> bool:
    """Without the kernel's counter, waiting that is not far longer than the computing may be for a core."""
    epochs = [epoch for each in (rank, *rank.passes) for epoch in each.epochs]
    if rank.sees_queueing or any(epoch.came_from_disk for epoch in epochs):
        return False
    fetches = [fetch for epoch in epochs for fetch in epoch.fetches]
    return sum(each.wait_s for each in fetches) < thresholds.PLAIN_WAITING * sum(each.cpu_s for each in fetches)


def loader_caveats(rank: RecordedRank) -> Iterator[Finding]:
    """What is unusual about a loader, for its recording and its scenario alike."""
    if not rank.row.is_batched and rank.loader.batch_size > 1:
        yield ItemsAreBatches(rank.loader.batch_size)
    if rank.has_thread_workers:
        yield ThreadsShareGil(are_workers=True)
    if rank.row.fed_ranks > 1:
        yield FeedsAllRanks(rank.row.fed_ranks)
    if rank.is_pinning_futile:
        yield NothingPinned()


def _loader(fitted: Fitted) -> Iterator[Finding]:
    rank = fitted.rank
    yield from loader_caveats(rank)
    if fitted.scenario.trainer.thread_buffer and not rank.loader.num_workers:
        yield ThreadsShareGil(are_workers=False)
    if rank.row.fixed_workers is not None:
        yield FixedWorkers(rank.row.fixed_workers)


def _recording(fitted: Fitted) -> Iterator[Finding]:
    rank, replay, fetches = fitted.rank, fitted.replay, fitted.loading.fetches
    if rank.calibration is None:
        waits = total_of(fetches, "wait_s") > thresholds.NOTABLE_WAIT_SHARE * total_of(fetches, "wall_s")
        yield OneSetting(rank.loader.num_workers, waits, rank.row.is_iterable)
    if replay is not None and not fitted.has_steps:
        yield StepUnseen() if replay.rank.is_loop_unseen else TooFewSteps()
    if replay is not None and replay.elsewhere_s > thresholds.NOTABLE_ELSEWHERE * replay.total_s:
        yield TimeElsewhere(replay.elsewhere_s)


def _probe(fitted: Fitted) -> Iterator[Finding]:
    facts = fitted.facts
    if facts.reader:
        yield SavedFinding("measurement", facts.reader)
    if not facts.is_batched and fitted.rank.loader.batch_size == 1:
        yield ItemsAreSamples()
    if facts.most_workers is not None:
        yield FailsWithMoreWorkers(facts.most_workers, facts.most_workers_error)
    if facts.wrapper:
        yield WrapperLeftOut(facts.wrapper)
    if fitted.rank.calibration and fitted.replay and not any(fitted.rank.updated_batches):
        yield NoOptimizerSeen()
    if facts.server_start_s:
        yield ForkServerStart(facts.server_start_s)
    if not facts.can_evict:
        yield CannotEvict()
    if not fitted.rank.sees_queueing:
        yield WithoutProc()


def _data(fitted: Fitted) -> Iterator[Finding]:
    data, loading = fitted.scenario.data, fitted.loading
    if not fitted.knows_length:
        yield UnknownLength(data.samples)
    if problems := list(dict.fromkeys(problem for fetch in loading.fetches for problem in fetch.row.problems)):
        yield FilesPassedOver(len(problems), problems[0])
    if fitted.facts.found_cache == "warm" and data.samples * data.sample_bytes.mean > fitted.rank.host.memory_bytes:
        yield DataOutgrowsCache()
    first_s = data.first_batch_cpu + data.first_batch_time
    usual_s = (data.sample_cpu.mean + data.sample_wait.mean) * fitted.rank.loader.batch_size
    is_dear = first_s > max(thresholds.LEAST_LONE_REFILL_S, thresholds.LONE_REFILL_FACTOR * usual_s)
    if fitted.rank.row.is_iterable and not loading.found.rhythm and is_dear:
        yield PossibleRefill(first_s)


def _step(fitted: Fitted) -> Iterator[Finding]:
    if fitted.has_steps and fitted.facts.device != "host":
        yield StepDevice(fitted.facts.device)
    if fitted.facts.precision:
        yield ModelPrecision(fitted.facts.precision)


_DETECTORS = (_probe, _loader, _recording, _data, _step)


def find_caveats(fitted: Fitted) -> list[Finding]:
    return [finding for detect in _DETECTORS for finding in detect(fitted)]
