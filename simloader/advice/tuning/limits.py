"""What bounds a search: the settings that leave the data as it is, and those that the machine can run."""

import math
from collections.abc import Iterable, Iterator

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments.quick_runs import prepare_quick, quick_forecast
from simloader.advice.findings.in_prediction import MemoryTooSmall, ShmTooSmall, TooManyOpenFiles, failures
from simloader.engine.memory import Peaks, peaks_of
from simloader.errors import InputError
from simloader.scenario.schema import MAX_WORKERS, Scenario
from simloader.scenario.units import format_bytes, format_speedup
from simloader.trace.findings import Finding, Note

# Real runs of one setting differ by more than this share of their time, so a smaller gain is not worth a process.
AS_FAST = 0.02
PREFETCHES = (2, 4, 8, 16, 32, 64)
_WORKERS_PER_CORE = 16  # as far as the search goes unasked, for work that only waits
_WORKERS_WITHOUT_CORES = 256  # on a rank, where the machine's cores are not given


def is_as_fast(time_s: float, rival_s: float) -> bool:
    return time_s <= rival_s * (1 + AS_FAST)


def safe_workers(scenario: Scenario) -> range:
    """The counts on a rank that are known to give each sample once. No advice names another."""
    most = scenario.most_safe_workers
    if scenario.holds_workers:
        return range(most, most + 1)
    return range((min(most, 1) if _is_unsharded(scenario) else most) + 1)


def _is_unsharded(scenario: Scenario) -> bool:
    return scenario.data.kind == "iterable" and scenario.data.sharding == "none"


def worker_cap(scenario: Scenario, max_workers: int | None) -> int:
    """For each rank."""
    most = scenario.most_safe_workers
    if scenario.holds_workers:
        return most
    if max_workers is not None:
        return min(max_workers, most)
    cores = scenario.machine.cores
    on_rank = int(_WORKERS_PER_CORE * cores / scenario.trainer.ranks_per_node) if cores else _WORKERS_WITHOUT_CORES
    return min(max(1, scenario.loader.num_workers, on_rank), most)


def _may_run(scenario: Scenario) -> bool:
    """As far as can be told without simulating it."""
    repeats = _is_unsharded(scenario) and scenario.loader.num_workers > 1
    return not (repeats or any(failures(scenario, Peaks(None, None, None))))


def prepare_feasible(scenarios: Iterable[Scenario]) -> None:
    """Their `feasible_total_s` will be asked for."""
    prepare_quick(filter(_may_run, scenarios))


def feasible_total_s(scenario: Scenario) -> float:
    """Infinite for a run that would fail, or that would not deliver the samples that it should."""
    data = scenario.data
    if not _may_run(scenario):
        return math.inf
    try:
        predicted = quick_forecast(scenario)
    except InputError:
        return math.inf
    if any(failures(scenario, peaks_of(scenario, predicted.trace))):
        return math.inf
    totals = predicted.totals
    # With drop_last each worker of an iterable dataset drops a batch, and less work is no gain.
    expected = scenario.rank_samples * scenario.trainer.ranks * scenario.trainer.epochs
    drops = scenario.loader.drop_last and data.kind == "iterable" and scenario.trainer.max_batches is None
    return totals.total_s * (expected / float(totals.samples.sum()) if drops else 1.0)


def search_bounds(tuned: Scenario, cap: int, is_users_cap: bool) -> Iterator[Finding]:
    """A faster setting that the search could not take."""
    loader = tuned.loader
    beyond = {"num_workers": min(max(1, 2 * loader.num_workers), MAX_WORKERS)}
    if loader.num_workers and not tuned.own_feed:
        beyond["prefetch_factor"] = 2 * loader.prefetch_factor
    for setting, value in beyond.items():
        freed = tuned.edit(loader={setting: value})
        if freed.loader.num_workers > tuned.most_safe_workers or tuned.data.sharding == "none":
            continue  # The dataset's own limits are findings already.
        try:
            predicted = quick_forecast(freed)
        except InputError:
            continue
        obstacle = next(failures(freed, peaks_of(freed, predicted.trace)), None)
        is_capped = value > (cap if setting == "num_workers" else PREFETCHES[-1])
        if (obstacle or is_capped) and predicted.totals.total_s:
            speedup = quick_forecast(tuned).totals.total_s / predicted.totals.total_s
            if speedup > 1 + NOTICEABLE_GAIN:
                faster = f"{setting}={value} would make the tuned run {format_speedup(speedup)}"
                further = " --max-workers takes it further." if setting == "num_workers" else ""
                if is_users_cap and is_capped and setting == "num_workers":
                    yield Note(f"Your limit on workers bound the search: {faster}.")
                else:
                    yield Note(_bound(faster, obstacle) or f"The search stopped at its own limit: {faster}.{further}")
                return


def _bound(faster: str, obstacle: Finding | None) -> str:
    match obstacle:
        case ShmTooSmall(needed_bytes, available_bytes) | MemoryTooSmall(needed_bytes, available_bytes):
            what, flag = ("/dev/shm", "shm") if isinstance(obstacle, ShmTooSmall) else ("memory", "memory")
            return (
                f"The {format_bytes(available_bytes)} of {what} bound the search: {faster}, but needs "
                f"{format_bytes(needed_bytes)}. If the machine has more, give --{flag}."
            )
        case TooManyOpenFiles(needed, limit):
            return f"The limit of {limit:,} open files bound the search: {faster}, but needs {needed:,} (ulimit -n)."
    return ""
