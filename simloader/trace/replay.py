"""A recorded loader as a trace."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from simloader.trace.device_timeline import DeviceTurn, HostTurn, device_turns
from simloader.trace.idle import across_ranks
from simloader.trace.loop_rows import SAVING, VALIDATION
from simloader.trace.recording import RecordedEpoch, RecordedLoader, RecordedRank, Recording
from simloader.trace.rows import FetchRow, TurnRow
from simloader.trace.steady_state import WarmUp, find_warm_up
from simloader.trace.tables import TRAINER, UNKNOWN, Floats, Span, Trace, batch_table

_COLUMNS = (
    *("rank", "epoch", "batch", "task", "worker", "samples", "wait_s", "receive_s", "step_s"),
    *("read_s", "core_wait_s", "cpu_s", "dispatched_s", "started_s", "ready_s", "asked_s", "delivered_s"),
)
_MOMENTS = 5  # the last of the columns
_STARTING_A_THREAD_S = 0.05  # a loop that asks this soon after iter() has called it itself
_PAUSE_STATES = {VALIDATION: "evaluating", SAVING: "saving"}


class Delivery(NamedTuple):
    """A batch from its fetch to the end of its step. The last step of an epoch that was left is unknown.

    So are all waits and steps behind a prefetch thread whose loop was not seen.
    """

    turn: TurnRow  # as the loop had it
    fetch: FetchRow | None
    asked_s: float
    wait_s: float
    step_s: float
    # The part of the step that went to other loaders
    elsewhere_s: float


class Window(NamedTuple):
    start_s: float
    end_s: float
    state: str
    idle_s: float  # of the accelerator, waiting for that loader's batches


def other_windows(recording: Recording, rank: RecordedRank) -> list[Window]:
    """The stretches that the same process spent on its other loaders."""
    process = (rank.row.host, rank.row.pid)
    others = [
        (loader.is_training, other)
        for loader in recording.loaders
        for other in loader.ranks
        if other is not rank and (other.row.host, other.row.pid) == process
    ]
    if not others:
        return []
    trains = any(any(each is rank for each in loader.ranks) and loader.is_training for loader in recording.loaders)
    own_asks_s = [turn.asked_s for epoch in rank.epochs for turn in epoch.loop_turns]
    windows = []
    for is_training, other in others:
        state = "other loader" if is_training else "validating"
        # Two training loaders that take turns both feed each step, so only a whole epoch of one is time elsewhere.
        cuts_s = [] if trains and is_training else own_asks_s
        windows += [window for epoch in other.epochs for window in _stretches(epoch, cuts_s, state)]
    return sorted(windows)


def _stretches(epoch: RecordedEpoch, cuts_s: list[float], state: str) -> Iterator[Window]:
    """The parts of an epoch between the cuts: an iterator that is kept serves many rounds of validation."""

    def part_of(moment_s: float) -> int:
        return bisect_right(cuts_s, moment_s)

    end, turns = epoch.end, epoch.loop_turns
    for part, group in groupby(turns, key=lambda turn: part_of(turn.asked_s)):
        within = list(group)
        from_s, to_s = within[0].asked_s, within[-1].delivered_s
        if part_of(epoch.start_s) == part:
            from_s = min(from_s, epoch.start_s)
        if end and end.reason == "exhausted" and part_of(end.left_s) == part:
            to_s = max(to_s, end.end_s)
        yield Window(
            from_s, to_s, state, sum(timed.idle_s for turn in within if (timed := epoch.device.get(turn.batch)))
        )


def _inside(windows: list[Window], from_s: float, to_s: float) -> Iterator[Window]:
    for number in range(bisect_left(windows, (from_s,)), len(windows)):
        if windows[number].start_s >= to_s:
            return
        if windows[number].end_s <= to_s:
            yield windows[number]


def known_ends(rank: RecordedRank, windows: list[Window]) -> list[tuple[float, float] | None]:
    """When the loop left each epoch, and when it was over.

    An iterator that is dropped late tells neither, and nor does one that a prefetch thread ran to its end.
    """
    ends: list[tuple[float, float] | None] = []
    restarts = rank.restarts_iterator
    for epoch, following in pairwise([*rank.epochs, None]):
        assert epoch is not None
        end = epoch.end
        if end is None or epoch.taken or (following is not None and end.end_s > following.start_s):
            ends.append(None)
        else:
            is_late = (
                not restarts and end.reason in ("dropped", "failed") and any(_inside(windows, epoch.last_s, end.left_s))
            )
            ends.append(None if is_late else (end.left_s, end.end_s))
    return ends


def deliveries_of(epoch: RecordedEpoch, left_s: float | None, windows: list[Window]) -> list[Delivery]:
    fetches = {(fetch.worker, fetch.number): fetch for fetch in epoch.fetches}
    turns, begin = epoch.loop_turns, epoch.begin
    if begin and epoch.taken and not 0 <= turns[0].asked_s - begin.launched_s < _STARTING_A_THREAD_S:
        begin = None  # the thread called iter(), which held the loop up only as far as its first wait shows
    next_asks_s = [*(turn.asked_s for turn in turns[1:]), math.nan if left_s is None else left_s]
    deliveries = []
    for turn, next_ask_s in zip(turns, next_asks_s, strict=True):
        asked_s, wait_s = turn.asked_s, turn.delivered_s - turn.asked_s
        if turn.batch == 0 and begin:
            asked_s, wait_s = begin.start_s, wait_s + begin.launched_s - begin.start_s
        inside = _inside(windows, turn.delivered_s, next_ask_s) if windows and not math.isnan(next_ask_s) else ()
        elsewhere_s = sum(window.end_s - window.start_s for window in inside)
        fetch = fetches.get((turn.worker, turn.fetch))
        deliveries.append(Delivery(turn, fetch, asked_s, wait_s, next_ask_s - turn.delivered_s, elsewhere_s))
    return deliveries


@dataclass(frozen=True)
class Replay:
    """One rank's epochs."""

    rank: RecordedRank
    epochs: list[list[Delivery]]
    ends: list[tuple[float, float] | None]
    windows: list[Window]
    device: list[list[DeviceTurn]]  # beside `epochs`, or empty where no accelerator was timed

    @cached_property
    def deliveries(self) -> list[Delivery]:
        """Of all its epochs."""
        return list(chain.from_iterable(self.epochs))

    def column(self, name: str) -> Floats:
        """An attribute of each delivery, such as "turn.updates"."""
        return np.fromiter(map(attrgetter(name), self.deliveries), float, len(self.deliveries))

    def device_column(self, name: str) -> Floats:
        return np.fromiter(map(attrgetter(name), chain.from_iterable(self.device)), float)

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """Two rows: each delivery's epoch and its batch in that, as positions in `epochs`."""
        lengths = list(map(len, self.epochs))
        return np.array([np.repeat(np.arange(len(lengths)), lengths), np.concatenate(list(map(np.arange, lengths)))])

    @cached_property
    def ends_s(self) -> list[float]:
        """The run is over once the accelerator has done its last step."""
        ends_s = [end[1] if end else epoch.last_s for epoch, end in zip(self.rank.epochs, self.ends, strict=True)]
        return [*ends_s[:-1], max(ends_s[-1], self.device[-1][-1].end_s)] if self.device else ends_s

    @property
    def start_s(self) -> float:
        return self.epochs[0][0].asked_s

    @property
    def total_s(self) -> float:
        return self.ends_s[-1] - self.start_s

    @cached_property
    def wait_s(self) -> float:
        return sum(delivery.wait_s for epoch in self.epochs for delivery in epoch)

    @cached_property
    def later_wait_s(self) -> float:
        """After each epoch's first batch."""
        return sum(delivery.wait_s for epoch in self.epochs for delivery in epoch if delivery.turn.batch)

    @cached_property
    def lost_s(self) -> float:
        """What waiting for this loader cost: the accelerator's idle time, or else the loop's whole wait."""
        return sum(turn.idle_s for epoch in self.device for turn in epoch) if self.device else self.wait_s

    @property
    def later_lost_s(self) -> float:
        if not self.device:
            return self.later_wait_s
        firsts = (turns[0] for turns, epoch in zip(self.device, self.epochs, strict=True) if not epoch[0].turn.batch)
        return self.lost_s - sum(turn.idle_s for turn in firsts)

    @cached_property
    def elsewhere_by_epoch_s(self) -> list[float]:
        """Since the epoch before, and on other loaders."""
        left_s = self.ends_s
        if self.device:
            left_s = [max(end_s, turns[-1].end_s) for end_s, turns in zip(left_s, self.device, strict=True)]
        return [
            max(0.0, epoch[0].asked_s - end_s) + sum(delivery.elsewhere_s for delivery in epoch)
            for epoch, end_s in zip(self.epochs, [math.inf, *left_s], strict=False)
        ]

    @property
    def elsewhere_s(self) -> float:
        return sum(self.elsewhere_by_epoch_s)

    @property
    def covered_s(self) -> float:
        """The part of the recorded time that a scenario describes."""
        return self.total_s - self.elsewhere_s

    @cached_property
    def cycles(self) -> NDArray[np.int64]:
        """The steps that were timed, as positions in `deliveries`: a row for each cycle up to an optimizer step."""
        batch, is_timed = self.places[1], ~np.isnan(self.column("step_s"))
        if self.rank.restarts_iterator:
            return np.argwhere((batch == 0) & is_timed)
        accumulate = self.rank.accumulate
        follows_cycle = (batch >= accumulate) & np.roll(is_timed, 1)
        if accumulate > 1:
            follows_cycle &= self.column("turn.updates") != 0
        cycles = np.argwhere(follows_cycle) + np.arange(-accumulate, 0)
        # A step that holds validation holds its other work too, unless another loader is part of most steps.
        plain = cycles[~self.column("elsewhere_s")[cycles].any(axis=1)]
        return plain if 2 * len(plain) >= len(cycles) else cycles

    @property
    def shows_pauses(self) -> bool:
        """Beside a device whose clock was not read, a long step may be the one that waits for all earlier ones."""
        return self.rank.epochs[0].begin is not None and (bool(self.device) or not self.rank.device)

    @cached_property
    def warm_up(self) -> WarmUp:
        steps_s = (self.device_column if self.device else self.column)("step_s") - self.column("elsewhere_s")
        return find_warm_up(steps_s[self.cycles].sum(axis=1), self.shows_pauses)

    @property
    def warm_up_s(self) -> float:
        """What the first steps and rare pauses took beyond usual steps."""
        return 0.0 if self.rank.epochs[0].begin is None else self.warm_up.extra_s


def replay_of(rank: RecordedRank, windows: list[Window]) -> Replay:
    """Made once: the fit, the findings and the views each ask for it."""
    if (key := tuple(windows)) not in rank.replays:
        rank.replays[key] = _replay(rank, windows)
    return cast(Replay, rank.replays[key])


def _replay(rank: RecordedRank, windows: list[Window]) -> Replay:
    ends = known_ends(rank, windows)
    epochs = [deliveries_of(epoch, end and end[0], windows) for epoch, end in zip(rank.epochs, ends, strict=True)]
    if rank.is_loop_unseen:
        epochs = [
            [each._replace(wait_s=math.nan, step_s=math.nan, elsewhere_s=0.0) for each in epoch] for epoch in epochs
        ]
        return Replay(rank, epochs, ends, windows, [])
    return Replay(rank, epochs, ends, windows, _device_side(rank, epochs))


def _device_side(rank: RecordedRank, epochs: list[list[Delivery]]) -> list[list[DeviceTurn]]:
    if not any(epoch.device for epoch in rank.epochs):
        return []
    turns = device_turns(
        [
            HostTurn(each.asked_s, each.turn.delivered_s, each.step_s, recorded.device.get(each.turn.batch))
            for recorded, epoch in zip(rank.epochs, epochs, strict=True)
            for each in epoch
        ]
    )
    edges = accumulate(map(len, epochs), initial=0)
    return [turns[start:stop] for start, stop in pairwise(edges)] if turns else []


def replays_of(recording: Recording, loader: RecordedLoader) -> list[Replay]:
    return [replay_of(rank, other_windows(recording, rank)) for rank in loader.ranks if rank.epochs]


def slowest_of(replays: list[Replay]) -> Replay | None:
    """Ranks meet at each step, so the one that waits most for its loader sets the pace."""
    return max(replays, key=lambda replay: replay.later_lost_s, default=None)


def _row(rank: int, epoch: int, batch: int, delivery: Delivery) -> tuple[float, ...]:
    turn, fetch = delivery.turn, delivery.fetch
    samples, parts_s, moments_s = turn.samples or UNKNOWN, [math.nan] * 3, [math.nan] * 2
    if fetch is not None:
        # Several threads may have used more CPU than the fetch lasted.
        samples, wall_s, read_s = fetch.samples, fetch.wall_s, fetch.wait_s
        cpu_s = min(fetch.cpu_s, wall_s - read_s)
        parts_s, moments_s = [read_s, max(0.0, wall_s - read_s - cpu_s), cpu_s], [fetch.start_s, fetch.end_s]
    # The task is noted as sent just after it was, and a quick worker may have begun by then.
    dispatched_s = min(turn.dispatched_s, fetch.start_s) if fetch else turn.dispatched_s
    asked_s = math.nan if math.isnan(delivery.wait_s) else delivery.asked_s
    return (
        *(rank, epoch, batch, turn.task, turn.worker, samples, delivery.wait_s, turn.receive_s, delivery.step_s),
        *(*parts_s, dispatched_s, *moments_s, asked_s, turn.delivered_s),
    )


def _spans(number: int, replay: Replay) -> Iterator[Span]:
    for epoch, end in zip(replay.rank.epochs, replay.ends, strict=True):
        if begin := epoch.begin:
            yield Span(number, TRAINER, "starting", begin.start_s, begin.launched_s)
            for fetch in epoch.fetches if begin.has_new_workers else ():
                if fetch.number == 0 and fetch.worker != TRAINER and fetch.start_s > begin.start_s:
                    yield Span(number, fetch.worker, "starting", begin.start_s, fetch.start_s)
        if end:
            yield Span(number, TRAINER, "stopping", *end)
    for window in _inside(replay.windows, replay.start_s, replay.ends_s[-1]):
        if window.state == "validating":
            yield Span(number, TRAINER, window.state, window.start_s, window.end_s)
    for pause in replay.rank.profile.pauses if replay.rank.profile else ():
        is_elsewhere = any(each.start_s < pause.end_s and pause.start_s < each.end_s for each in replay.windows)
        if replay.start_s <= pause.start_s < replay.ends_s[-1] and not is_elsewhere:
            state = _PAUSE_STATES.get(pause.kind, "pausing")
            yield Span(number, TRAINER, state, pause.start_s, min(pause.end_s, replay.ends_s[-1]))


def trace_of(replays: list[Replay]) -> Trace:
    """Ranks are numbered in order from 0, and so are the epochs and batches that were kept."""
    if not replays:
        return Trace("measured", batch_table({"wait_s": []}), ())
    tables, spans, ends_s = [], [], [0.0] * max(len(replay.epochs) for replay in replays)
    # Each host has a monotonic clock of its own; the calendar relates them.
    offsets_s = {replay.rank.row.host: replay.rank.row.clock_offset_s for replay in reversed(replays)}
    shifts_s = [offsets_s[replay.rank.row.host] - offsets_s[replays[0].rank.row.host] for replay in replays]
    zero_s = min(replay.start_s + shift_s for replay, shift_s in zip(replays, shifts_s, strict=True))
    for number, (replay, shift_s) in enumerate(zip(replays, shifts_s, strict=True)):
        rows = (
            _row(number, epoch, batch, delivery)
            for epoch, deliveries in enumerate(replay.epochs)
            for batch, delivery in enumerate(deliveries)
        )
        tables.append(table := np.fromiter(rows, (float, len(_COLUMNS)), len(replay.deliveries)))
        table[:, -_MOMENTS:] += (shift_s := shift_s - zero_s)
        spans += [
            span._replace(start_s=span.start_s + shift_s, end_s=span.end_s + shift_s) for span in _spans(number, replay)
        ]
        for epoch, end_s in enumerate(replay.ends_s):
            ends_s[epoch] = max(ends_s[epoch], end_s + shift_s)
    columns = dict(zip(_COLUMNS, (np.concatenate(tables) if tables[1:] else tables[0]).T, strict=True))
    # Only the sampler's mean is recorded.
    columns["sampler_s"] = np.minimum(
        columns["wait_s"], np.array([each.rank.sampler_s for each in replays])[columns["rank"].astype(int)]
    )
    trace = Trace("measured", batch_table(columns), tuple(np.maximum.accumulate(ends_s).tolist()), tuple(spans))
    return _with_device(trace, replays) if all(replay.device for replay in replays) else trace


def _with_device(trace: Trace, replays: list[Replay]) -> Trace:
    """A rank's step holds its wait for the others' gradients, so the shortest of them is the work itself."""
    idle_s, steps_s = np.array(
        [
            (turn.idle_s, max(0.0, turn.step_s - delivery.elsewhere_s))
            for replay in replays
            for turns, epoch in zip(replay.device, replay.epochs, strict=True)
            for turn, delivery in zip(turns, epoch, strict=True)
        ]
    ).T
    device_s = across_ranks(trace.batches, steps_s, np.fmin)
    first, epochs = replays[0], len(trace.epoch_ends_s)
    within = [window for window in first.windows if first.start_s < window.end_s <= first.ends_s[-1]]
    places = np.searchsorted(first.ends_s, [window.end_s for window in within])
    elsewhere_s = np.pad(first.elsewhere_by_epoch_s, (0, epochs - len(first.epochs)))
    other_idle_s = np.minimum(elsewhere_s, np.bincount(places, [window.idle_s for window in within], epochs))
    return replace(
        trace,
        batches=trace.batches | {"idle_s": idle_s, "device_s": device_s, "peers_s": steps_s - device_s},
        other_work_s=tuple((elsewhere_s - other_idle_s).tolist()),
        other_idle_s=tuple(other_idle_s.tolist()),
    )
