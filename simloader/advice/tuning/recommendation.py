"""The best settings, what they gain, and what else would help."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.experiments.uncertainty import is_blind_to_limits, luck_of_difference
from simloader.advice.findings.own_feed import feed_notes
from simloader.advice.tuning.limits import feasible_total_s, search_bounds, worker_cap
from simloader.advice.tuning.remedies import Remedy, rank_remedies
from simloader.advice.tuning.search import Search
from simloader.engine.forecast import Request, forecast, prepare
from simloader.scenario.schema import Loader, Scenario
from simloader.trace.findings import Finding, Note
from simloader.trace.rows import DATASET_CHANGES, LOADER_REBUILT, STEP_CHANGES

_ROUNDING = 1e-9


class Advice(NamedTuple):
    tuned: Scenario
    remedies: list[Remedy]
    futile: list[Remedy]
    notes: list[Finding]


def advise(scenario: Scenario, max_workers: int | None = None, allow_reorder: bool = False) -> Advice:
    if not scenario.can_promise_gains:
        return Advice(scenario, [], [], [])
    cap = worker_cap(scenario, max_workers)
    steady = variants.without_warm_up(variants.with_safe_start(scenario))
    search = Search(steady, cap, allow_reorder)
    if scenario.own_feed:  # Only its number of producers is known to be a setting, and none is taken away.
        best: Loader | None = scenario.loader.but(
            num_workers=max(search.best_workers() or 0, scenario.loader.num_workers)
        )
    else:
        best = search.best()
    if best is None:
        tuned = scenario if scenario.holds_workers else scenario.edit(loader={"num_workers": 0})
        return Advice(
            tuned, [], [], [Note("No setting fits this machine's limits, not even num_workers=0. See the findings.")]
        )
    if not best.num_workers:
        best = best.but(start_method=scenario.loader.start_method)
    if scenario.loader.num_workers <= cap and _is_slower(scenario.but(loader=best), scenario):
        best = scenario.loader
    tuned, steady = scenario.but(loader=best), variants.with_safe_start(steady.but(loader=best))
    tried = rank_remedies(steady, max_workers)
    noise = max(NOTICEABLE_GAIN, luck_of_difference(steady)) if tried else 0.0
    remedies = [remedy for remedy in tried if remedy.speedup > 1 + noise]
    futile = [remedy for remedy in tried if remedy not in remedies and not remedy.is_guess]
    notes = [*(feed_notes(scenario, tuned) if scenario.own_feed else _notes(scenario, tuned, cap))]
    notes += [*search_bounds(steady, cap, cap == max_workers)]
    return Advice(tuned, remedies, futile, notes)


def _is_slower(tuned: Scenario, given: Scenario) -> bool:
    """By the full predictions, which the user is shown. A present setting that would fail is no alternative."""
    if tuned == given or math.isinf(feasible_total_s(given)):
        return False
    prepare([Request(tuned), Request(given)])
    after, before = forecast(tuned).totals, forecast(given).totals
    return bool(after.total_s * before.samples.sum() > before.total_s * after.samples.sum() * (1 + _ROUNDING))


def tuned_arguments(tuned: Scenario, allow_reorder: bool = False) -> dict[str, Any]:
    if tuned.own_feed:
        return {}
    arguments = tuned.loader_arguments
    return {"in_order": True, **arguments} if allow_reorder else arguments


def steady_speedup(given: Scenario, tuned: Scenario) -> float:
    """Of samples a second, past the warm-up. Samples that an unsharded dataset repeats do not count."""
    before, after = (quick_totals(variants.without_warm_up(each)) for each in (given, tuned))
    if not before.total_s or not after.total_s:
        return 1.0
    repeats = given.data.kind == "iterable" and given.data.sharding == "none"
    return before.total_s / after.total_s * (1.0 if repeats else float(after.samples.sum() / before.samples.sum()))


def spawns_workers(is_start_priced: bool) -> Finding:
    unpriced = "" if is_start_priced else " Their start, which often takes seconds, is not included."
    return Note(f"Forked workers hang with this dataset, so start them with multiprocessing_context='spawn'.{unpriced}")


def _notes(scenario: Scenario, tuned: Scenario, cap: int) -> Iterator[Finding]:
    before, after, is_iterable = scenario.loader, tuned.loader, scenario.data.kind == "iterable"
    if before.start_method != after.start_method:
        yield spawns_workers(is_start_priced=bool(scenario.machine.startup))
    if before.num_workers != after.num_workers:
        also = ", and which samples share a batch" if is_iterable else ""
        yield Note(f"Another number of workers changes the random numbers that augmentations get{also}.")
    if before.arguments()["persistent_workers"] != after.arguments()["persistent_workers"]:
        yield Note("Persistent workers are seeded once, not each epoch, so augmentations get other random numbers.")
    if before.in_order and not after.in_order:
        yield Note("With in_order=False the order of batches depends on timing, so runs do not repeat exactly.")
    if before.num_workers > cap:
        yield Note(f"The present num_workers={before.num_workers} is above the limit of {cap}.")
    if is_iterable and scenario.data.sharding == "none" and not scenario.holds_workers:
        yield Note("Until the dataset splits itself among workers, more than one would only repeat its samples.")
    if is_blind_to_limits(scenario) and after.num_workers > before.num_workers:
        yield Note(
            "This gain holds only if the cores and the storage are not already full. `simloader calibrate` can tell."
        )
    if not scenario.trainer.step_s:
        yield Note(
            "No training step is known, so this is the fastest loader. With one (--step-time), fewer workers may do."
        )
    is_open = scenario.trainer.epochs == 1 or not scenario.may_keep_workers
    if is_open and after.num_workers and not after.persistent_workers:
        twice = tuned.edit(trainer={"epochs": 2})
        later_s = [quick_totals(twice.edit(loader={"persistent_workers": keep})).epoch_s[1] for keep in (False, True)]
        if later_s[1] < later_s[0] * (1 - NOTICEABLE_GAIN):
            yield Note(_on_persistence(scenario, 1 - later_s[1] / later_s[0]))


def _on_persistence(scenario: Scenario, epoch_share: float) -> str:
    """Why persistent workers are not advised, though they would save this share of an epoch."""
    change = scenario.origin.epoch_change if scenario.origin else ""
    if change == LOADER_REBUILT:
        return "The loader is built anew for each epoch. Its workers could persist only if the loader is kept."
    if change in (DATASET_CHANGES, STEP_CHANGES):
        return (
            "The dataset changes between epochs, and workers that persist would not see that, so they are not advised."
        )
    if scenario.may_keep_workers:
        return f"This is for one epoch. persistent_workers=True would save {epoch_share:.0%} of each later one."
    return (
        f"Starting the workers takes {epoch_share:.0%} of each epoch. Persistent workers save that if the "
        "loader is kept and the loop never changes the dataset, which simloader has not seen for itself."
    )
