"""The search for the best loader settings within a machine's limits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev
from typing import Any

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments.quick_runs import prepare_quick, quick_forecast
from simloader.advice.findings.in_prediction import MemoryTooSmall, ShmTooSmall, TooManyOpenFiles, failures
from simloader.engine.cores import side_by_side
from simloader.engine.forecast import is_random
from simloader.engine.layout import count_batches
from simloader.engine.memory import Peaks, peaks_of
from simloader.errors import InputError
from simloader.scenario.schema import MAX_WORKERS, Loader, Scenario
from simloader.scenario.units import format_bytes, format_speedup
from simloader.trace.findings import Finding

_PREFETCHES = (2, 4, 8, 16, 32, 64)
_WORKERS_PER_CORE = 16  # as far as the search goes unasked, for work that only waits
_WORKERS_WITHOUT_CORES = 256  # on a rank, where the machine's cores are not given
# Real runs of one setting differ by more than this, so a smaller gain is not worth a process.
_MEASURED_NOISE = 0.02
_IDEAL_NOISE = 0.01
_CONTENDERS = 4  # of the fastest, and as many of the cheapest
_REDRAWS = 4
_LONG_CONTENDERS = 2
_MANY_ROUNDS = 20  # of the workers in an epoch, beside which an uneven last one hardly counts
_ROUNDING = 1e-9


@dataclass(frozen=True)
class SearchBound(Finding):
    """A faster setting that the search could not take. `obstacle` is the failure that it would meet, or else a cap."""

    setting: str
    value: int
    speedup: float
    obstacle: Finding | None
    is_users_cap: bool

    @property
    def sentence(self) -> str:
        faster = f"{self.setting}={self.value} would make the tuned run {format_speedup(self.speedup)}"
        match self.obstacle:
            case ShmTooSmall(needed_bytes, available_bytes) | MemoryTooSmall(needed_bytes, available_bytes):
                what, flag = ("/dev/shm", "shm") if isinstance(self.obstacle, ShmTooSmall) else ("memory", "memory")
                return (
                    f"The {format_bytes(available_bytes)} of {what} bound the search: {faster}, but needs "
                    f"{format_bytes(needed_bytes)}. If the machine has more, give --{flag}."
                )
            case TooManyOpenFiles(needed, limit):
                return (
                    f"The limit of {limit:,} open files bound the search: {faster}, but needs {needed:,} (ulimit -n)."
                )
        if self.is_users_cap:
            return f"Your limit on workers bound the search: {faster}."
        further = " --max-workers takes it further." if self.setting == "num_workers" else ""
        return f"The search stopped at its own limit: {faster}.{further}"


def noise_of(scenario: Scenario) -> float:
    return _MEASURED_NOISE if scenario.origin else _IDEAL_NOISE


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
    data = scenario.data
    repeats = data.kind == "iterable" and data.sharding == "none" and scenario.loader.num_workers > 1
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
    loader = tuned.loader
    beyond = {"num_workers": min(max(1, 2 * loader.num_workers), MAX_WORKERS)}
    if loader.num_workers:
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
        is_capped = value > (cap if setting == "num_workers" else _PREFETCHES[-1])
        if (obstacle or is_capped) and predicted.totals.total_s:
            speedup = quick_forecast(tuned).totals.total_s / predicted.totals.total_s
            if speedup > 1 + NOTICEABLE_GAIN:
                is_users = is_users_cap and is_capped and setting == "num_workers"
                yield SearchBound(setting, value, speedup, None if is_users else obstacle, is_users)
                return


def _expense(loader: Loader, current: Loader) -> tuple[int, ...]:
    """Order counts first, then processes, then memory, then any needless change. Torch's own prefetch is free."""
    return (
        not loader.in_order and current.in_order,
        loader.num_workers,
        max(loader.prefetch_factor, 2) if loader.num_workers else 0,
        loader.prefetch_factor == 1,
        (loader.persistent_workers != current.persistent_workers) + (loader.pin_memory != current.pin_memory),
    )


class Search:
    """Each setting is searched in turn, from the fastest so far, until none moves."""

    def __init__(self, scenario: Scenario, cap: int, allow_reorder: bool) -> None:
        self._scenario = scenario
        self._cap = cap
        self._allow_reorder = allow_reorder
        self._may_prefetch_less = True
        self._slack = 1 + noise_of(scenario)
        self._times_s: dict[Loader, float] = {}
        self._present = self._as_tried(scenario.loader)

    def best(self) -> Loader | None:
        """The cheapest of the settings that are as fast as any, or None if none can run."""
        current = self._scenario.loader
        start = current.but(num_workers=min(current.num_workers, self._cap))
        self._time_s(start)
        start = start.but(prefetch_factor=2)
        if self._scenario.trainer.epochs > 1 and self._scenario.may_keep_workers:
            start = start.but(persistent_workers=True)
        self._climb_workers(start)
        for _ in range(3):
            before_s = self._fastest_s()
            self._vary_switches(self._fastest())
            self._climb_prefetch(self._fastest())
            if before_s <= self._fastest_s() * self._slack:
                break
            self._climb_workers(self._fastest())
        if math.isinf(self._fastest_s()):
            return None
        self._shed_workers()
        self._vary_switches(self._cheapest())
        self._climb_prefetch(self._cheapest())
        self._discount_luck()
        return self._cheapest()

    def best_workers(self) -> int | None:
        """The same for the number of workers alone."""
        self._may_prefetch_less = False
        self._climb_workers(self._scenario.loader)
        if math.isinf(self._fastest_s()):
            return None
        self._shed_workers()
        self._discount_luck()
        return self._cheapest().num_workers

    def _discount_luck(self) -> None:
        """The fastest of many draws is partly lucky. Where luck matters, the contenders run again with more."""

        def redrawn(loader: Loader, seed: int) -> Scenario:
            return self._scenario.but(loader=loader).edit(trainer={"seed": self._scenario.trainer.seed + seed})

        @cache
        def redraw_s(loader: Loader, seed: int) -> float:
            return feasible_total_s(redrawn(loader, seed))

        def luck_of(loader: Loader) -> float:
            draws_s = [self._times_s[loader], redraw_s(loader, 1), redraw_s(loader, 2)]
            return stdev(draws_s) / fmean(draws_s) if math.isfinite(sum(draws_s)) else 0.0

        if not is_random(self._scenario) or not self._fastest_s():
            return
        # The fastest often has room to absorb bad luck, where the cheapest only just keeps up.
        leaders = {self._fastest(), self._cheapest()}
        prepare_feasible(redrawn(loader, seed) for loader in leaders for seed in (1, 2))
        luck = max(map(luck_of, leaders))
        if luck < (self._slack - 1) / 2:
            return
        ranked = sorted(self._times_s, key=self._times_s.__getitem__)
        near = [loader for loader in ranked if self._times_s[loader] <= self._fastest_s() * (self._slack + 3 * luck)]
        cheapest = sorted(near, key=lambda loader: _expense(loader, self._scenario.loader))
        present = [loader for loader in near if loader == self._present]
        # On several ranks each run has met several times the draws, and the ranking is that much surer.
        each = _LONG_CONTENDERS if self._scenario.trainer.ranks > 1 else _CONTENDERS
        contenders = dict.fromkeys(near[:each] + cheapest[:each] + present)
        seeds = range(1, _REDRAWS + 1)
        prepare_feasible(redrawn(loader, seed) for loader in contenders for seed in seeds)
        self._times_s = {loader: fmean(redraw_s(loader, seed) for seed in seeds) for loader in contenders}
        self._slack = max(self._slack, 1 + luck / math.sqrt(_REDRAWS))

    def _as_tried(self, loader: Loader) -> Loader:
        if loader.num_workers:
            return loader
        return loader.but(prefetch_factor=2, persistent_workers=False, in_order=self._scenario.loader.in_order)

    def _time_s(self, loader: Loader) -> float:
        loader = self._as_tried(loader)
        if loader not in self._times_s:
            is_barred = self._scenario.holds_workers and loader.num_workers != self._present.num_workers
            self._times_s[loader] = math.inf if is_barred else feasible_total_s(self._scenario.but(loader=loader))
        return self._times_s[loader]

    def _fastest_s(self) -> float:
        return min(self._times_s.values())

    def _fastest(self) -> Loader:
        return min(self._times_s, key=self._times_s.__getitem__)

    def _enough_s(self) -> float:
        """As fast as any, within the noise, and no slower than the present setting."""
        present_s = self._times_s.get(self._present, math.inf) * (1 + _ROUNDING)
        return min(self._fastest_s() * self._slack, present_s)

    def _cheapest(self) -> Loader:
        enough_s = self._enough_s()
        equals = [loader for loader, time_s in self._times_s.items() if time_s <= enough_s]
        return min(equals, key=lambda loader: _expense(loader, self._scenario.loader))

    def _climb(self, start: Loader, key: str, values: Sequence[Any], patience: int) -> None:
        best_s, misses, loaders = math.inf, 0, [self._as_tried(start.but(**{key: value})) for value in values]
        for place, loader in enumerate(loaders):
            if loader not in self._times_s:
                # Only rungs that are sure to be tried, since the higher ones are dear
                sure = loaders[place : place + min(patience - misses, side_by_side())]
                prepare_feasible(self._scenario.but(loader=each) for each in sure)
            time_s = self._time_s(loader)
            if math.isinf(time_s) and key == "num_workers" and self._may_prefetch_less:
                # One slot each may fit where two do not.
                time_s = self._time_s(loader.but(prefetch_factor=1))
            misses = 0 if time_s * self._slack < best_s else misses + 1
            best_s = min(best_s, time_s)
            if misses == patience:
                return

    def _climb_workers(self, start: Loader) -> None:
        self._time_s(start.but(num_workers=0))
        cores = round((self._scenario.machine.cores or 0) / self._scenario.trainer.ranks_per_node)
        ladder = {1, self._cap, *(size * 2**power for size in (2, 3) for power in range(12))}
        # Few batches or shards divide unevenly, so one more worker may gain nothing where two more do.
        batches = count_batches(self._scenario, self._scenario.rank_samples)[0]
        is_even = self._scenario.data.kind == "map" and batches >= _MANY_ROUNDS * self._cap
        self._climb(start, "num_workers", sorted(count for count in ladder if 0 < count <= self._cap), 3 - is_even)
        self._time_s(start.but(num_workers=min(cores, self._cap)))

    def _climb_prefetch(self, start: Loader) -> None:
        # Nothing is gained until the slots bridge a whole refill, however many that takes.
        refill_batches = self._scenario.data.shard_samples / start.batch_size
        patience = 2 + (math.ceil(math.log2(refill_batches)) if refill_batches > 4 else 0)
        if start.num_workers:
            self._climb(start, "prefetch_factor", _PREFETCHES, patience)

    def _vary_switches(self, start: Loader) -> None:
        scenario = self._scenario
        # In a single epoch persistence would only move the shutdown out of sight.
        if scenario.trainer.epochs > 1 and scenario.may_keep_workers:
            self._time_s(start.but(persistent_workers=not start.persistent_workers))
        if knows_pinning(scenario):
            self._time_s(start.but(pin_memory=not start.pin_memory))
        if self._allow_reorder and scenario.loader.in_order:
            self._time_s(start.but(in_order=not start.in_order))

    def _shed_workers(self) -> None:
        """Bisect between the ladder's rungs for the fewest workers that are as fast."""
        start, enough_s = self._cheapest(), self._enough_s()
        too_few, enough = start.num_workers // 2, start.num_workers
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if self._time_s(start.but(num_workers=middle)) <= enough_s:
                enough = middle
            else:
                too_few = middle


def knows_pinning(scenario: Scenario) -> bool:
    """Pinning is left as it is where its price was neither measured nor given."""
    if scenario.origin:
        return scenario.trainer.pinned_copy_rate is not None
    return bool(scenario.trainer.pinned_copy_rate or scenario.machine.handover.pin.of(1, 1, 0))
