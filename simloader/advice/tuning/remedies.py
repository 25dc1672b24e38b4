"""What each change to the data, the code or the machine would gain, alone and in the best pair."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from simloader.advice.cures import Proposal
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.experiments.uncertainty import luck_of_difference
from simloader.advice.findings.iterator_restarts import restarts_iterator
from simloader.advice.tuning.changes import CACHE, Change, changes_for
from simloader.advice.tuning.limits import feasible_total_s, prepare_feasible, worker_cap
from simloader.advice.tuning.search import Search
from simloader.scenario.schema import Scenario

_LEAST_TIME = 1e-9  # of the run as it is: a remedy that leaves no time at all still has a finite speedup


class Remedy(NamedTuple):
    """One change, or two together. `speedup` is on top of the tuned settings, with `num_workers` tuned again."""

    changes: tuple[Proposal, ...]
    speedup: float
    num_workers: int
    # A cache does nothing for a cold first epoch.
    later_epochs_only: bool = False

    @property
    def is_guess(self) -> bool:
        return any(change.is_guess for change in self.changes)


def rank_remedies(tuned: Scenario, max_workers: int | None) -> list[Remedy]:
    """The remedies that apply, best first; then the best pair, if it beats them all."""
    base_s = feasible_total_s(tuned)
    if not 0 < base_s < math.inf:
        return []
    # Someone must load the first batch: a loader that keeps up from then on needs no remedy.
    first_wait_s = float(quick_totals(tuned).first_wait_s.sum())
    free_s = quick_totals(variants.with_free_loader(tuned)).total_s
    keeps_up = base_s - first_wait_s - free_s < NOTICEABLE_GAIN * base_s and first_wait_s < free_s
    if keeps_up and not restarts_iterator(tuned):
        return []

    luck = luck_of_difference(tuned)

    def searches(trials: Sequence[tuple[Change, ...]], workers: int) -> list[Search]:
        """A lifted limit may leave room for more workers."""
        found = []
        for trial in trials:
            changed = reduce(lambda before, change: change.apply(before), trial, tuned)
            cap = worker_cap(changed, max_workers)
            found.append(Search(changed.edit(loader={"num_workers": workers}), cap, luck=luck))
        prepare_feasible(trial for search in found for trial in search.first_trials())
        return found

    def remedy_of(trial: tuple[Change, ...], search: Search) -> Remedy:
        workers, time_s = search.added_workers(least=tuned.loader.num_workers)
        proposals = tuple(change.proposal for change in trial)
        return Remedy(proposals, _speedup(base_s, time_s), workers, any(each.later_epochs_only for each in proposals))

    changes = changes_for(tuned)
    alone = searches([(change,) for change in changes], tuned.loader.num_workers)
    singles = sorted(
        ((remedy_of((change,), search), change) for change, search in zip(changes, alone, strict=True)),
        key=lambda pair: (pair[0].is_guess, pair[0].later_epochs_only, -pair[0].speedup),
    )
    remedies = [remedy for remedy, _ in singles]
    least_speedup = remedies[0].speedup * (1 + 2 * NOTICEABLE_GAIN) if remedies else 1.0
    if len(singles) > 1 and (_speedup(base_s, free_s) > least_speedup or restarts_iterator(tuned)):
        # The next limit may be one whose remedy gains nothing alone.
        (top, first), *others = singles
        pairs = [(first, second) for _, second in others if _may_pair(first, second)] or [(first, first)]
        best, search = min(
            zip(pairs, searches(pairs, top.num_workers), strict=True), key=lambda pair: pair[1].best_time_s()
        )
        if best[0] is not best[1] and _speedup(base_s, search.best_time_s()) > least_speedup:
            remedies.append(remedy_of(best, search))
    cache = next((change for change in changes if change.proposal.code == CACHE), None)
    if cache and tuned.trainer.epochs == 1 and tuned.machine.cache == "cold":
        uncached = [remedy for remedy in remedies if remedy.changes != (cache.proposal,)]
        return [*uncached, _for_later_epochs(tuned, cache)]
    return remedies


def _may_pair(first: Change, second: Change) -> bool:
    """A cache saves the same work that another cure would, so the two would count it twice."""
    return not (first.proposal.later_epochs_only or second.proposal.later_epochs_only)


def _speedup(before_s: float, after_s: float) -> float:
    return before_s / max(after_s, _LEAST_TIME * before_s) if before_s else 1.0


def _for_later_epochs(tuned: Scenario, change: Change) -> Remedy:
    later = tuned.edit(machine={"cache": "warm"})
    speedup = _speedup(quick_totals(later).total_s, quick_totals(change.apply(later)).total_s)
    return Remedy((change.proposal,), speedup, tuned.loader.num_workers, later_epochs_only=True)
