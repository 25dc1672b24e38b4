"""A long run's totals from short ones: a few epochs at two lengths, their difference carried on to the real length."""

import math
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from simloader.engine.cache import miss_chance, uncached_share
from simloader.engine.draws import RandomStreams, costs_vary
from simloader.engine.fetch_plan import draw_demand
from simloader.engine.layout import count_batches
from simloader.engine.middle import carry_middle
from simloader.engine.simulation import Excerpt, simulate_events
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Floats, Trace
from simloader.trace.totals import Totals, totals_of

_LEAST_STUCK_READS = 8  # in an epoch, to learn what one costs
_WINDOWS_A_STUCK_READ = 32
_MOST_COUNTED_EPOCHS = 5000  # over all ranks; beyond, stuck reads are taken at their expected number
_BATCHES_A_CACHE_STATE = 500
_STRETCHES = 32
_MOST_CHANGING_EPOCHS = 2000  # by then a dataset's own cache is full
_SAME_CACHE = 0.002  # relative difference in the reads that miss it
_MANY_EPOCHS = 10  # beside which the first one's luck hardly counts
# Prefetch windows in the shorter run, and how many times as long the longer run is at least
_SETTLING = (4, 2)
_QUICK_SETTLING = (2, 2)
_SECOND_DIFFERENCE_GAIN = 6  # on the variance of independent values: 1 + 4 + 1


class Extension(NamedTuple):
    totals: Totals
    trace: Trace  # of the longer of the short runs
    standard_error: float  # of the total time, relative to the full simulation's


class _Epochs:
    """The epochs that are simulated, and how they stand for the others: by the state of the caches."""

    def __init__(self, scenario: Scenario, affordable_batches: float) -> None:
        count, batches = scenario.trainer.epochs, count_batches(scenario, scenario.rank_samples)[0]
        # A single node repeats itself from its second epoch on; several fill their caches epoch by epoch.
        changing = range(count if scenario.trainer.nodes > 1 else min(count, 2))
        missed = [float(miss_chance(scenario, epoch, np.zeros(1))[0]) for epoch in changing]
        data = scenario.data
        minds_cache = data.sample_bytes.mean or data.sample_reads or data.cold_wait.mean or data.cold_cpu
        if data.cached_share:
            left = [uncached_share(scenario, epoch) for epoch in range(min(count, _MOST_CHANGING_EPOCHS))]
            missed = [(each + missed[min(at, len(missed) - 1)] * bool(minds_cache)) / 2 for at, each in enumerate(left)]
        self._cached = 1 - np.pad(missed, (0, count - len(missed)), mode="edge")
        # Such epochs differ only in how they begin.
        is_level = bool(np.ptp(missed) <= _SAME_CACHE * max(missed))
        self.have_one_pace = is_level or not (minds_cache or data.cached_share)
        ends = [miss_chance(scenario, epoch, np.array([0.0, 1.0])) for epoch in (0, 1)]
        self.are_steady = not minds_cache or bool(np.ptp(ends, axis=1).max() <= _SAME_CACHE)
        chosen = set(range(min(count, max(2, int(affordable_batches / batches)))))
        if count > 2 and not self.have_one_pace:
            states = int(np.clip(affordable_batches / _BATCHES_A_CACHE_STATE, 4, count))
            levels = np.linspace(self._cached[1], self._cached[-1], states)
            chosen |= set((np.searchsorted(self._cached[1:], levels) + 1).tolist())
        self.chosen = tuple(sorted(chosen))

    def _by_state(self, simulated: Floats) -> tuple[Floats, Floats]:
        states, state_of = np.unique(self._cached[list(self.chosen[1:])], return_inverse=True)
        return states, np.bincount(state_of, simulated[1:]) / np.bincount(state_of)

    def for_all(self, simulated: Floats) -> Floats:
        if len(simulated) == len(self._cached):
            return simulated
        everyone = np.interp(self._cached, *self._by_state(simulated))
        everyone[list(self.chosen)] = simulated
        return np.asarray(everyone)

    def error_of_sum(self, simulated: Floats) -> float:
        """Half of what changes if only every other state of the cache is used."""
        if len(simulated) == len(self._cached) or self.have_one_pace:
            return 0.0
        states, means = self._by_state(simulated)
        fewer = [*range(0, len(states) - 1, 2), -1]
        changes = np.interp(self._cached, states[fewer], means[fewer]) - np.interp(self._cached, states, means)
        return abs(float(np.delete(changes, self.chosen).sum())) / 2


def extend(scenario: Scenario, excerpt: Excerpt, effort: float, is_quick: bool = False) -> Extension | None:
    """Simulate about `effort` batches on the excerpt's nodes. None if the run is too short to gain from it."""
    ranks, trainer = excerpt.ranks(scenario), scenario.trainer
    epochs = _Epochs(scenario, effort / ranks)
    # The effort goes to the epoch that stands for the most: any one, or the second of a cold and a warm one.
    is_plain = not (scenario.machine.storage.slow_read_chance or trainer.first_step_time)
    shares_pace = is_plain and epochs.have_one_pace and len(epochs.chosen) <= 2
    slights_first = is_plain and not shares_pace and len(epochs.chosen) == 2 and trainer.epochs >= _MANY_EPOCHS
    long_epochs = 1 if shares_pace or slights_first else len(epochs.chosen)
    if is_quick and excerpt.is_folded and is_plain and costs_vary(scenario) and epochs.are_steady:
        chosen = (0,) if shares_pace else epochs.chosen
        if found := _from_middle(scenario, replace(excerpt, epochs=chosen), effort / ranks / len(chosen)):
            return _for_all_epochs(scenario, excerpt, epochs, *found)
    settling = _QUICK_SETTLING if is_quick and excerpt.is_folded else _SETTLING
    lengths = _two_lengths(scenario, effort / ranks / long_epochs, settling)
    if lengths is None and len(epochs.chosen) == trainer.epochs:
        return None
    excerpt = replace(excerpt, epochs=epochs.chosen, rank_samples=lengths and lengths.long)
    shortened = scenario.edit(trainer={"max_batches": None}) if lengths else scenario
    # Stuck reads are too few in a short run to be carried on with the rest.
    calm = _with_stuck_chance(shortened, 0.0)
    if lengths is None:
        totals = totals_of(trace := simulate_events(calm, excerpt))
    else:
        short = simulate_events(calm, replace(excerpt, rank_samples=lengths.short))
        first_samples = lengths.least_long if slights_first else None
        trace = simulate_events(
            calm, replace(excerpt, epochs=(0,) if shares_pace else epochs.chosen, first_samples=first_samples)
        )
        totals = _carry(scenario, short, trace)
    return _for_all_epochs(scenario, excerpt, epochs, totals, trace, shortened)


def _for_all_epochs(
    scenario: Scenario, excerpt: Excerpt, epochs: _Epochs, totals: Totals, trace: Trace, shortened: Scenario
) -> Extension:
    errors_s = [epochs.error_of_sum(totals.epoch_s)]
    totals = Totals(*(epochs.for_all(getattr(totals, part.name)) for part in fields(totals)))
    if costs_vary(scenario):
        errors_s.append(_pace_error_s(scenario, trace, totals))
    if scenario.machine.storage.slow_read_chance:
        totals, trace, error_s = _add_stuck_reads(shortened, excerpt, epochs, trace, totals)
        errors_s.append(error_s)
    return Extension(totals, trace, math.hypot(*errors_s) / totals.total_s if totals.total_s else 0.0)


def _from_middle(
    scenario: Scenario, excerpt: Excerpt, affordable_batches: float
) -> tuple[Totals, Trace, Scenario] | None:
    """The totals of the chosen epochs, and what was simulated for them. None if an epoch is too short."""
    size, cycle, window = scenario.loader.batch_size, _cycle_samples(scenario), _window(scenario)
    last = math.ceil(window * size / cycle) * cycle
    first = math.ceil(max(_QUICK_SETTLING[0] * window, affordable_batches / 6) * size / cycle) * cycle
    middle = max(last, math.floor(affordable_batches * size / cycle) * cycle - first - last)
    epoch_samples = min(scenario.rank_samples, count_batches(scenario, scenario.rank_samples)[1])
    if first + middle + last + cycle > epoch_samples:
        return None
    bounds, shortened = (first // size, (first + middle) // size), scenario.edit(trainer={"max_batches": None})
    samples = first + middle + last + epoch_samples % cycle
    trace = simulate_events(shortened, replace(excerpt, rank_samples=samples, middle=bounds))
    totals = carry_middle(scenario, trace, bounds)
    if len(totals.epoch_s) == 1 < scenario.trainer.epochs:
        totals = _with_second_epoch(shortened, excerpt, totals)
    return totals, trace, shortened


def _with_second_epoch(scenario: Scenario, excerpt: Excerpt, first: Totals) -> Totals:
    """It has the first one's pace, and saves what persistent workers save on one batch each."""
    columns = {part.name: np.repeat(getattr(first, part.name), 2) for part in fields(first)}
    if scenario.loader.persistent_workers and scenario.loader.num_workers:
        samples = min(_cycle_samples(scenario), scenario.rank_samples)
        twice = totals_of(simulate_events(scenario, replace(excerpt, rank_samples=samples, epochs=(0, 0))))
        for name in ("epoch_s", "wait_s", "first_wait_s", "lost_s", "first_lost_s"):
            columns[name][1] = max(0.0, columns[name][1] + np.diff(getattr(twice, name))[0])
    return Totals(**columns)


def _window(scenario: Scenario) -> int:
    return max(scenario.loader.num_workers, 1) * scenario.loader.prefetch_factor + scenario.trainer.thread_buffer


def _cycle_samples(scenario: Scenario) -> int:
    """After so many samples every worker is where it was, and so is a loop whose steps differ within a cycle."""
    data, loader, trainer = scenario.data, scenario.loader, scenario.trainer
    is_sharded = data.kind == "iterable" and data.sharding == "shards"
    cycle = max(loader.num_workers, 1) * max(loader.batch_size, data.shard_samples if is_sharded else 1)
    if trainer.step_time.values or trainer.step_cpu.values:
        return cycle * trainer.accumulate // math.gcd(cycle // loader.batch_size, trainer.accumulate)
    return cycle


class _Lengths(NamedTuple):
    """Of an epoch, in samples: all long enough to settle, and ending at one point of the cycle."""

    short: int
    least_long: int
    long: int


def least_batches(scenario: Scenario) -> int:
    """On one rank, that an extension of full quality simulates at least: two short epochs and a long one."""
    windows, stretch = _SETTLING
    return (2 + stretch) * windows * _window(scenario)


def _two_lengths(scenario: Scenario, affordable_batches: float, settling: tuple[int, int]) -> _Lengths | None:
    loader, cycle, (windows, stretch) = scenario.loader, _cycle_samples(scenario), settling
    run_ahead = scenario.trainer.sync_every or scenario.trainer.steps_in_flight or 1
    settling_batches = max(affordable_batches / 12, windows * _window(scenario), 2 * run_ahead)
    low = math.ceil(settling_batches * loader.batch_size / cycle) * cycle
    high = max(stretch * low, math.floor(affordable_batches * loader.batch_size / cycle) * cycle - 2 * low)
    epoch_samples = min(scenario.rank_samples, count_batches(scenario, scenario.rank_samples)[1])
    if low + high + cycle > epoch_samples:
        return None
    tail = epoch_samples % cycle
    return _Lengths(low + tail, stretch * low + tail, high + tail)


def _carry(scenario: Scenario, short: Trace, long: Trace) -> Totals:
    """A long run of one epoch gives its pace to all the epochs of the short one."""
    low, high = totals_of(short), totals_of(long)
    full_batches, full_samples = count_batches(scenario, scenario.rank_samples)
    paired = len(high.batches)
    reach = (full_batches - high.batches) / (high.batches - low.batches[:paired])

    def carried(low_s: Floats, high_s: Floats) -> Floats:
        gained_s = high_s - low_s[:paired]
        return np.maximum(low_s + gained_s + reach * np.maximum(gained_s, 0.0), 0.0)

    # By luck the long run may lose less time than the short one. Carried on, that would outrun the steps themselves.
    too_quick_s = (high.device_s - low.device_s[:paired]) - (high.epoch_s - low.epoch_s[:paired])
    luck_s = np.fmax(np.fmax(low.lost_s[:paired] - high.lost_s, too_quick_s), 0.0)
    epoch_s = carried(low.epoch_s, high.epoch_s + luck_s) - luck_s
    # While a buffer drains, the loop's pace hides the loader's. No epoch ends before its last batch is loaded.
    overdue_s = np.maximum(carried(_loading_s(short), _loading_s(long)) - epoch_s, 0.0)
    return Totals(
        epoch_s=epoch_s + overdue_s,
        wait_s=carried(low.wait_s, high.wait_s) + overdue_s,
        first_wait_s=np.append(high.first_wait_s, low.first_wait_s[paired:]),
        lost_s=carried(low.lost_s, high.lost_s) + overdue_s,
        first_lost_s=np.append(high.first_lost_s, low.first_lost_s[paired:]),
        device_s=carried(low.device_s, high.device_s),
        batches=np.full(len(epoch_s), float(full_batches)),
        samples=np.full(len(epoch_s), float(full_samples * (long.batches["rank"].max() + 1))),
    )


def _loading_s(trace: Trace) -> Floats:
    """From each epoch's start until its last batch is ready."""
    last_s = np.zeros(len(trace.epoch_ends_s))
    np.maximum.at(last_s, trace.batches["epoch"], trace.batches["ready_s"])
    return last_s - (0.0, *trace.epoch_ends_s[:-1])


def _pace_error_s(scenario: Scenario, trace: Trace, totals: Totals) -> float:
    """The standard error of the total time, from how the pace differs between stretches of the short run."""
    own, variance = trace.rank(0), 0.0
    cycle = _cycle_samples(scenario) / scenario.loader.batch_size
    # The first epoch stands for itself, and the later ones, if any were simulated, for all the rest.
    later = totals.batches[1:].sum() if len(trace.epoch_ends_s) > 1 else 0.0
    for is_first, batches in ((True, totals.batches.sum() - later), (False, later)):
        durations_s = (own["wait_s"] + own["step_s"])[(own["epoch"] == 0) == is_first]
        stretch = round(cycle * max(1, len(durations_s) // (_STRETCHES * cycle)))
        # Second differences ignore a trend, such as a cache's.
        swings_s = np.diff(np.cumsum(durations_s)[stretch::stretch], 3)
        if len(swings_s):
            variance += (
                float(np.mean(swings_s**2))
                / _SECOND_DIFFERENCE_GAIN
                / stretch
                * batches
                * (batches / len(durations_s) - 1)
            )
    return math.sqrt(max(variance, 0.0))


def _with_stuck_chance(scenario: Scenario, chance: float) -> Scenario:
    return scenario.edit(machine={"storage": scenario.machine.storage.but(slow_read_chance=chance)})


def _add_stuck_reads(
    scenario: Scenario, excerpt: Excerpt, epochs: _Epochs, calm: Trace, totals: Totals
) -> tuple[Totals, Trace, float]:
    """Learn what one stuck read costs, and count those that the full run would meet. The last is the error."""
    storage, seed, ranks = scenario.machine.storage, scenario.trainer.seed, excerpt.ranks(scenario)
    length = excerpt.rank_samples or scenario.rank_samples
    expected = ranks * np.array(
        [draw_demand(scenario, length, epoch, RandomStreams(seed)).stuck_reads for epoch in epochs.chosen]
    )
    if not expected.any():
        return totals, calm, 0.0
    before = totals_of(calm)
    # More than their share, if that is too few to learn from, but not so many that they overlap.
    room = before.batches.min() // (_WINDOWS_A_STUCK_READ * _window(scenario))
    boost = max(1.0, np.clip(room, 1, _LEAST_STUCK_READS) / expected.max())
    trace = simulate_events(
        _with_stuck_chance(scenario, storage.slow_read_chance * boost), replace(excerpt, exact_rare_events=True)
    )
    after, met = totals_of(trace), np.round(expected * boost).sum()

    counts = epochs.for_all(expected / before.batches) * totals.batches
    if not excerpt.exact_rare_events and len(counts) * ranks <= _MOST_COUNTED_EPOCHS:
        for epoch, count in enumerate(counts):
            counts[epoch] = sum(RandomStreams(seed, 0, epoch, rank).rare_count(count / ranks) for rank in range(ranks))
    lost_s = counts * max(0.0, after.total_s - before.total_s) / met
    wait_s = totals.wait_s + counts * max(0.0, after.wait_s.sum() - before.wait_s.sum()) / met
    # Out of order a stuck read costs little, unless the epoch ends before it does.
    overhang = 0.0 if scenario.loader.in_order else min(1.0, storage.slow_read_time / before.epoch_s.min())
    error_s = float(lost_s.sum()) * overhang
    totals = replace(totals, epoch_s=totals.epoch_s + lost_s, wait_s=wait_s, lost_s=totals.lost_s + lost_s)
    return totals, trace if boost == 1 else calm, error_s
