"""What the user should know about a predicted run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.causes import cause_of, cures_of, loses_cache, small_batches
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.diagnosis.verdict import UpperBound
from simloader.advice.experiments.uncertainty import Extrapolation, Unmeasured, find_extrapolations
from simloader.advice.findings.batch_faults import slow_sampler
from simloader.advice.findings.carried_over import node_findings
from simloader.advice.findings.iterator_restarts import iterator_restarts, restarts_iterator
from simloader.advice.findings.self_check import poor_fit
from simloader.advice.findings.silent_faults import IdleWorkers
from simloader.advice.findings.streams import unsharded_stream
from simloader.engine.cache import cacheable_share
from simloader.engine.forecast import Forecast, settled_error
from simloader.engine.layout import busy_workers, whole_epoch_batches
from simloader.engine.memory import Peaks, full_window, open_files_needed
from simloader.fit.sample_cache import ASSUMED_EPOCHS
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.rows import CACHE_LOST

_THREADED = 1.5  # mean threads a worker, from where a library's pool is at work
_OVERSUBSCRIBED = 1.5  # threads a core
_UNMEASURED = {
    Unmeasured.SPARE_RESOURCES: "More workers help only if the cores and the storage are not already full.",
    Unmeasured.CORES: "The pipeline was measured on a different number of cores ({:g}).",
    Unmeasured.WORKERS: "The pipeline was measured with num_workers up to {}, and more may meet a new limit.",
    Unmeasured.BATCH_SIZE: "The pipeline was measured at batch size {}.",
    Unmeasured.STEP: "The step was not timed at this batch size.",
    Unmeasured.START_METHOD: "No worker was started by {}, so its cost is estimated.",
    Unmeasured.PINNING: "What pinning costs and saves was not measured, which takes a calibration on CUDA.",
    Unmeasured.ALL_REDUCE: "All-reduce time is not included (--reduce-time).",
    Unmeasured.COLD_READS: "Only cached reads were measured, so reads from the disk will be slower than predicted.",
    Unmeasured.STORAGE_PRESET: "The {} preset is only a rough figure, and yours may differ.",
}


@dataclass(frozen=True)
class ShmTooSmall(Finding):
    CODE = "shm-too-small"
    needed_bytes: float  # with every prefetch slot full
    available_bytes: float
    peak_bytes: float = 0.0  # in the simulated run, which may never fill them

    @property
    def sentence(self) -> str:
        return (
            f"This run would fail: its batches need up to {format_bytes(self.needed_bytes)} of shared memory and there "
            f"is {format_bytes(self.available_bytes)}.{_above_peak(self)} Enlarge /dev/shm (in Docker, "
            "--shm-size), or lower num_workers x prefetch_factor."
        )


@dataclass(frozen=True)
class MemoryTooSmall(Finding):
    CODE = "memory-too-small"
    needed_bytes: float
    available_bytes: float
    peak_bytes: float = 0.0

    @property
    def sentence(self) -> str:
        return (
            f"This run would fail: it needs up to {format_bytes(self.needed_bytes)} of memory a node and there is "
            f"{format_bytes(self.available_bytes)}.{_above_peak(self)} Lower num_workers or prefetch_factor."
        )


@dataclass(frozen=True)
class TooManyOpenFiles(Finding):
    CODE = "too-many-open-files"
    needed: int
    limit: int

    @property
    def sentence(self) -> str:
        return (
            f"This run may fail: every tensor in flight holds a file descriptor, up to {self.needed:,} here, and the "
            f"limit is {self.limit:,}. Raise `ulimit -n`, or pack the batch into fewer tensors."
        )


@dataclass(frozen=True)
class Extrapolated(Finding):
    CODE = "extrapolated"
    reasons: tuple[Extrapolation, ...]

    @property
    def sentence(self) -> str:
        reasons = " ".join(_UNMEASURED[unmeasured].format(value) for unmeasured, value in self.reasons)
        return f"This prediction goes beyond what was measured, so its range is wider. {reasons}"


def _above_peak(finding: ShmTooSmall | MemoryTooSmall) -> str:
    peak = format_bytes(finding.peak_bytes)
    if not finding.peak_bytes or peak == format_bytes(finding.needed_bytes):
        return ""
    return f" That is with every prefetch slot full, as after any pause in training. Without one, the peak is {peak}."


WOULD_FAIL = ("hang-after-fork", "dataset-error", ShmTooSmall.CODE, MemoryTooSmall.CODE, TooManyOpenFiles.CODE)


class Prediction(NamedTuple):
    scenario: Scenario
    forecast: Forecast
    peaks: Peaks


def _more_workers_than_worked(most: int) -> Finding:
    if not most:
        return Note(
            "The dataset uses the accelerator, which a forked worker cannot. Keep num_workers=0.", code="dataset-error"
        )
    return Note(
        f"The dataset raised an error when it was measured with more than {plural(most, 'worker')}. Use at most "
        f"{most}.",
        code="dataset-error",
    )


def failures(scenario: Scenario, peaks: Peaks) -> Iterator[Finding]:
    """The reasons for which the real run would not finish."""
    machine, (memory_bytes, shm_bytes) = scenario.machine, full_window(scenario)
    loader = scenario.loader
    if scenario.data.hangs_after_fork and loader.num_workers and loader.start_method == "fork":
        yield Note(
            "This run would hang: the dataset's threads or locks do not survive a fork. Start the workers with "
            "multiprocessing_context='spawn', or make those threads and locks in each worker.",
            code="hang-after-fork",
        )
    if loader.num_workers > scenario.most_workers:
        yield _more_workers_than_worked(scenario.most_workers)
    if machine.shm and (needed_bytes := max(peaks.shm_bytes or 0, shm_bytes)) > machine.shm:
        yield ShmTooSmall(needed_bytes, machine.shm, peaks.shm_bytes or 0)
    if machine.memory and (needed_bytes := max(peaks.memory_bytes or 0, memory_bytes)) > machine.memory:
        yield MemoryTooSmall(needed_bytes, machine.memory, peaks.memory_bytes or 0)
    if machine.open_files and (needed := open_files_needed(scenario)) > machine.open_files:
        yield TooManyOpenFiles(needed, machine.open_files)


def _bad_sharding(prediction: Prediction) -> Iterator[Finding]:
    data, workers = prediction.scenario.data, prediction.scenario.loader.num_workers
    yield from unsharded_stream(prediction.scenario)
    if data.kind != "iterable" or workers < 2:
        return
    if data.sharding == "none":
        yield Note(
            f"Each of the {workers} workers yields the whole dataset, so every sample comes {workers} "
            "times. Split it by torch.utils.data.get_worker_info().",
            code="duplicate-data",
        )
    elif data.sharding == "skip":
        batches = prediction.forecast.trace.rank(0)
        slowest_s = float((batches["ready_s"] - batches["started_s"]).max())
        yield Note(
            "Each worker reads and discards all samples before its share; the last needs "
            f"{format_seconds(slowest_s)} for its first batch, which looks like a hang. Seek to the share.",
            code="slow-start",
        )


def _too_many_threads(prediction: Prediction) -> Iterator[Finding]:
    scenario = prediction.scenario
    threads, workers, cores = scenario.data.threads, scenario.loader.num_workers, scenario.machine.cores
    node_threads = threads * workers * scenario.trainer.ranks_per_node
    if cores and threads >= _THREADED and workers > 1 and node_threads > _OVERSUBSCRIBED * cores:
        yield Note(
            f"Each worker runs about {threads:.0f} threads, {node_threads:.0f} in all on "
            f"{plural(cores, 'core')}. Limit the libraries' threads first: OMP_NUM_THREADS=1, "
            "cv2.setNumThreads(0).",
            code="thread-oversubscription",
        )


def _idle_workers(prediction: Prediction) -> Iterator[Finding]:
    scenario = prediction.scenario
    workers = scenario.loader.num_workers
    if scenario.data.kind == "iterable":
        if (shards := busy_workers(scenario)) < workers:
            yield IdleWorkers(workers, shards, epoch_shards=shards)
    elif (batches := whole_epoch_batches(scenario)) < workers:
        yield IdleWorkers(workers, batches, epoch_batches=batches)


def _breaks_off(prediction: Prediction) -> Iterator[Finding]:
    scenario, limit = prediction.scenario, prediction.scenario.trainer.max_batches
    if limit and scenario.has_fitted_limit and not restarts_iterator(scenario):
        batches = whole_epoch_batches(scenario)
        if limit < batches:
            yield Note(
                f"Each epoch ends after {limit:,} of its {batches:,} batches, as it did in the "
                f"recording. To predict whole epochs, give their length (--samples {scenario.data.samples}).",
                code="max-batches",
            )


def _restarts(prediction: Prediction) -> Iterator[Finding]:
    return iterator_restarts(prediction.scenario)


def _needless_work(prediction: Prediction) -> Iterator[Finding]:
    """Only where the loop waits for it."""
    scenario, totals = prediction.scenario, prediction.forecast.totals
    if float(totals.lost_s.sum() - totals.first_lost_s.sum()) <= NOTICEABLE_WAIT * totals.total_s:
        return
    yield from (Note(cure.evidence, cure.proposal.code) for cure in cures_of(scenario) if cure.evidence)
    if loses_cache(scenario):
        name = f" (`{cause.subject}`)" if (cause := cause_of(scenario, CACHE_LOST)) else ""
        yield Note(
            f"The dataset's cache{name} dies with the workers, so every epoch is as slow as the first. It would save "
            f"{min(scenario.data.cached_share, 0.99):.0%} of a sample's time. Put it in shared memory, keep the "
            "workers (persistent_workers=True), or use none.",
            code=CACHE_LOST,
        )


def _cached_epochs(prediction: Prediction) -> Iterator[Finding]:
    scenario, epochs = prediction.scenario, prediction.scenario.trainer.epochs
    if scenario.origin and scenario.data.cached_share:
        is_assumed = scenario.origin.planned_epochs is None and epochs == ASSUMED_EPOCHS
        yield Note(
            f"The dataset caches its samples, so the advice depends on the number of epochs: it "
            f"{'assumes' if is_assumed else 'is for'} {epochs:,}, and --epochs gives another.",
            code="assumed-epochs" if is_assumed else "measurement",
        )


def _small_batches(prediction: Prediction) -> Iterator[Finding]:
    return small_batches(prediction.scenario)


def _upper_bound(prediction: Prediction) -> Iterator[Finding]:
    if (origin := prediction.scenario.origin) and origin.is_device_untimed:
        yield UpperBound(origin.device)


def _sampler(prediction: Prediction) -> Iterator[Finding]:
    data, size, totals = prediction.scenario.data, prediction.scenario.loader.batch_size, prediction.forecast.totals
    yield from slow_sampler((data.sampler_cpu + data.sampler_time) * size, size, totals.total_s / totals.batches.sum())


def _step_scaled(prediction: Prediction) -> Iterator[Finding]:
    trainer = prediction.scenario.trainer
    if trainer.scaled_from_batch_size:
        yield Note(
            f"The step was scaled in proportion from batch size {trainer.scaled_from_batch_size} to "
            f"{prediction.scenario.loader.batch_size}, to {format_seconds(trainer.step_s)}. Give the step time "
            "(--step-time) if you know it.",
            code="step-scaled",
        )


def _other_node(prediction: Prediction) -> Iterator[Finding]:
    return node_findings(prediction.scenario)


def _extrapolated(prediction: Prediction) -> Iterator[Finding]:
    if reasons := find_extrapolations(prediction.scenario):
        yield Extrapolated(tuple(reasons))


def _all_cached(prediction: Prediction) -> Iterator[Finding]:
    machine = prediction.scenario.machine
    is_warm = machine.storage.name and machine.storage.cached and machine.cache == "warm"
    if is_warm and cacheable_share(prediction.scenario) >= 1:
        yield Note(
            "All reads come from the page cache, so the storage does not matter. Try a cold cache (--cache cold).",
            code="cached",
        )


def _extended(prediction: Prediction) -> Iterator[Finding]:
    error = prediction.forecast.standard_error
    if prediction.forecast.is_extended:
        how = "until its speed was steady, and the rest was extrapolated"
        if error > settled_error(prediction.scenario):
            how = f"in part. Its speed was not yet steady, so the total may be {2 * error:.1%} off"
        yield Note(f"This long run was simulated {how}. --every-event simulates all of it.", code="extended")


# Weightiest first
_DETECTORS = (
    _restarts,
    _needless_work,
    _small_batches,
    _upper_bound,
    _sampler,
    _bad_sharding,
    _too_many_threads,
    _idle_workers,
    _breaks_off,
    _cached_epochs,
    _step_scaled,
    _other_node,
    _extrapolated,
    _all_cached,
    _extended,
)


def find_in_prediction(prediction: Prediction) -> list[Finding]:
    """A fault that was seen in the real pipeline stands in for the same one in the model."""
    origin = prediction.scenario.origin
    seen = [Note(message, code) for code, message in origin.findings] if origin else []
    notes = [Note(text) for text in origin.notes] if origin else []
    seen_codes = {finding.code for finding in seen}
    detected = [finding for detect in _DETECTORS for finding in detect(prediction) if finding.code not in seen_codes]
    fatal = failures(prediction.scenario, prediction.peaks)
    return [*poor_fit(prediction.scenario), *fatal, *seen, *detected, *notes]
