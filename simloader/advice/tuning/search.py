"""The search for the best loader settings. Whatever advises a number of workers for speed takes it from here."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev
from typing import Any

from simloader.advice.tuning.limits import (
    AS_FAST,
    PREFETCHES,
    feasible_total_s,
    is_as_fast,
    prepare_feasible,
    safe_workers,
)
from simloader.advice.tuning.stall_free import stall_free_workers
from simloader.engine.cores import side_by_side
from simloader.engine.forecast import is_random
from simloader.engine.layout import count_batches
from simloader.scenario.schema import Loader, Scenario

_CONTENDERS = 4  # of the fastest, and as many of the cheapest
_REDRAWS = 4
_LONG_CONTENDERS = 2
_MANY_ROUNDS = 20  # of the workers in an epoch, beside which an uneven last one hardly counts
_ROUNDING = 1e-9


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

    def __init__(self, scenario: Scenario, cap: int, allow_reorder: bool = False, luck: float = 0.0) -> None:
        """`luck` is the share by which two runs are known to differ through their draws alone."""
        self._scenario = scenario
        self._cap = cap
        self._allow_reorder = allow_reorder
        self._may_prefetch_less = True
        self._slack = 1 + max(AS_FAST, luck)
        self._times_s: dict[Loader, float] = {}
        self._safe_workers = safe_workers(scenario)
        # The setting that no answer may be slower than
        self._present: Loader | None = self._as_tried(scenario.loader)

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
        best = self._cheapest()
        # A present count that is as fast is not raised for the last short stall.
        return self._past_the_stall(best, self._cap if best.num_workers > current.num_workers else start.num_workers)

    def best_workers(self) -> int | None:
        """The same for the number of workers alone, whatever the present number."""
        self._may_prefetch_less, self._present, start = False, None, self._scenario.loader
        # Where the stall can be ended, two rivals stand for the whole climb.
        if enough := stall_free_workers(self._scenario, self._cap):
            own_s, *rivals_s = (self._time_s(start.but(num_workers=each)) for each in (enough, 0, self._twice(enough)))
            if math.isfinite(own_s) and own_s <= rivals_s[0] and is_as_fast(own_s, rivals_s[1]):
                return enough
        self._climb_workers(start)
        if math.isinf(self._fastest_s()):
            return None
        self._shed_workers()
        self._discount_luck()
        return self._past_the_stall(self._cheapest(), self._cap).num_workers

    def first_trials(self) -> list[Scenario]:
        """Those that `best_time_s` is sure to make, so that several searches can share the cores."""
        more = self._twice(self._scenario.loader.num_workers)
        return [self._scenario, self._scenario.edit(loader={"num_workers": more})]

    def best_time_s(self) -> float:
        """With the present workers doubled for as long as that pays. It is enough to rank changes by."""
        loader = self._scenario.loader
        time_s = self._time_s(loader)
        while self._time_s(more := loader.but(num_workers=self._twice(loader.num_workers))) * self._slack < time_s:
            loader, time_s = more, self._time_s(more)
        return time_s

    def added_workers(self, least: int) -> tuple[int, float]:
        """The fewest from `least` up that are as fast as `best_time_s`, and their time."""
        if math.isinf(self.best_time_s()):
            return least, math.inf
        # Speed grows at most in proportion to the workers, so each miss tells how many it takes at least.
        enough_s = self._enough_s()
        needed = [
            each.num_workers * time_s / enough_s for each, time_s in self._times_s.items() if time_s > enough_s > 0
        ]
        guess = math.ceil(min(*needed, self._cheapest().num_workers)) if needed else least
        if guess > least:
            self._time_s(self._scenario.loader.but(num_workers=guess))
        self._shed_workers(max(least, guess))
        if (best := self._cheapest()).num_workers > least:
            best = self._past_the_stall(best, self._cap)
        return best.num_workers, self._time_s(best)

    def _twice(self, workers: int) -> int:
        return max(workers, min(self._cap, max(2, 2 * workers)))

    def _past_the_stall(self, loader: Loader, most: int) -> Loader:
        """The last 2% may be a short stall, which a worker or two more would end."""
        scenario = self._scenario.but(loader=loader)
        enough = stall_free_workers(scenario, most) if most > loader.num_workers else None
        more = loader.but(num_workers=max(loader.num_workers, enough or 0))
        return more if self._time_s(more) <= self._time_s(loader) else loader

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
            is_safe = loader.num_workers in self._safe_workers
            self._times_s[loader] = feasible_total_s(self._scenario.but(loader=loader)) if is_safe else math.inf
        return self._times_s[loader]

    def _fastest_s(self) -> float:
        return min(self._times_s.values())

    def _fastest(self) -> Loader:
        return min(self._times_s, key=self._times_s.__getitem__)

    def _enough_s(self) -> float:
        """As fast as any, within the noise, and no slower than the present setting."""
        present_s = self._times_s.get(self._present, math.inf) * (1 + _ROUNDING) if self._present else math.inf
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
        has_many_rounds = self._scenario.data.kind == "map" and batches >= _MANY_ROUNDS * self._cap
        counts = sorted(count for count in ladder if 0 < count <= self._cap)
        self._climb(start, "num_workers", counts, patience=2 if has_many_rounds else 3)
        self._time_s(start.but(num_workers=min(cores, self._cap)))

    def _climb_prefetch(self, start: Loader) -> None:
        # Nothing is gained until the slots bridge a whole refill, however many that takes.
        refill_batches = self._scenario.data.shard_samples / start.batch_size
        patience = 2 + (math.ceil(math.log2(refill_batches)) if refill_batches > 4 else 0)
        if start.num_workers:
            self._climb(start, "prefetch_factor", PREFETCHES, patience)

    def _vary_switches(self, start: Loader) -> None:
        scenario = self._scenario
        # In a single epoch persistence would only move the shutdown out of sight.
        if scenario.trainer.epochs > 1 and scenario.may_keep_workers:
            self._time_s(start.but(persistent_workers=not start.persistent_workers))
        if knows_pinning(scenario):
            self._time_s(start.but(pin_memory=not start.pin_memory))
        if self._allow_reorder and scenario.loader.in_order:
            self._time_s(start.but(in_order=not start.in_order))

    def _shed_workers(self, least: int = 0) -> None:
        """Bisect between the ladder's rungs for the fewest workers that are as fast."""
        start, enough_s = self._cheapest(), self._enough_s()
        too_few, enough = max(least - 1, start.num_workers // 2), start.num_workers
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
