"""What a loop and its workers were doing at each look.

A wait channel alone is ambiguous. A worker polls for its next task, but also for an answer from the network. Behind a
pin thread the loop waits for data on a lock, as it does for other ranks. What began or ended a sleep tells them apart.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from simloader.probe.watching.proc import Look
from simloader.probe.watching.sampler import READS, Tick, WorkerLook
from simloader.trace.watched import State

# What a loop's wait for data is for: starting and stopping workers, a batch under way, or taking over a finished one
# It is unclear where a batch ended the sleep, though no worker seemed to be loading one.
Cause = Literal["startup", "loading", "receiving", "unclear"]

_TIMEOUT_S = 4.5  # torch's waits for a task and for a batch end every 5 s, and begin again
_RECEIVING = ("local socket", "pipe")
_STARTING_WORKERS = ("lock", "poll", "full pipe", "child", *_RECEIVING)
_ABSENT = WorkerLook(Look("gone", 0), None)


class _Sleep(NamedTuple):
    first: int
    end: int  # the first look after it
    wait: str

    @property
    def state(self) -> State:
        """Where nothing more is known of it."""
        return "asleep" if self.wait == "hidden" else "stopped" if self.wait == "stopped" else "blocked"

    def times_out(self, ticks: Sequence[Tick]) -> bool:
        return ticks[self.end - 1].moment_s - ticks[self.first].moment_s > _TIMEOUT_S


def _sleeps(looks: Sequence[Look]) -> Iterator[_Sleep]:
    """Without the kernel's count of turns, a change of channel parts two sleeps."""
    keys = (None if look.wait in ("running", "gone") else look.turns or look.wait for look in looks)
    end = 0
    for key, group in groupby(keys):
        first, end = end, end + len(list(group))
        if key is not None:
            yield _Sleep(first, end, next((each.wait for each in looks[first:end] if each.wait != "hidden"), "hidden"))


def _follows_hand_over(sleep: _Sleep, looks: Sequence[WorkerLook]) -> bool:
    """As far as can be told. A worker runs out of tasks only as it hands a batch over."""
    if sleep.first == 0 or sleep.end == len(looks):
        return True
    before = looks[sleep.first - 1]
    return not before.feeder_turns or before.is_sending or before.feeder_turns != looks[sleep.end].feeder_turns


def worker_states(pid: int, ticks: Sequence[Tick]) -> list[State]:
    looks = [tick.workers.get(pid, _ABSENT) for tick in ticks]
    states: list[State] = ["absent" if look is _ABSENT else "computing" for look in looks]
    resumed: tuple[int, ...] = ()  # where idling goes on, if it may have timed out
    for sleep in _sleeps([look.own for look in looks]):
        is_idle = sleep.wait == "poll" and (sleep.first in resumed or _follows_hand_over(sleep, looks))
        resumed = (sleep.end, sleep.end + 1) if is_idle and (sleep.first == 0 or sleep.times_out(ticks)) else ()
        state: State = "idle" if is_idle else "reading" if sleep.wait in (*READS, "poll") else sleep.state
        for place in range(sleep.first, sleep.end):
            look = looks[place]
            states[place] = "computing" if look.is_sending else state if is_idle else look.helpers or state
    return states


def looks_with_backlog(states: list[State], ticks: Sequence[Tick], round_s: float) -> Iterator[int]:
    """Those at which the loop may be waiting for this worker, which delivers once in `round_s`.

    The worker that it waits for has a further task, and goes on without a rest. One that is ahead rests in each round.
    """
    end = 0
    for is_busy, group in groupby(state not in ("idle", "absent") for state in states):
        first, end = end, end + len(list(group))
        is_cut = first == 0 or end == len(states) or "absent" in (states[first - 1], states[end])
        if is_busy and (is_cut or ticks[end - 1].moment_s - ticks[first].moment_s > round_s):
            yield from range(first, end)


def _next_at_workers(ticks: Sequence[Tick], place: int) -> Tick:
    """Not every look at the loop is one at its workers."""
    later = (ticks[each] for each in range(place, len(ticks)))
    return next((tick for tick in later if tick.workers is not ticks[place].workers), ticks[-1])


def _ends_with_a_batch(sleep: _Sleep, ticks: Sequence[Tick]) -> bool:
    last, after = ticks[sleep.end - 1], ticks[sleep.end]
    if sleep.wait == "lock":
        return last.receiver != after.receiver or (after.receiver is not None and after.receiver.wait != "poll")
    after = _next_at_workers(ticks, sleep.end - 1)
    before, since = ({pid: look.feeder_turns for pid, look in tick.workers.items()} for tick in (last, after))
    return before != since or None in before.values() or any(look.is_sending for look in last.workers.values())


def _sleeps_for_batches(sleeps: list[_Sleep], ticks: Sequence[Tick]) -> Iterator[_Sleep]:
    """One whose end was not seen is judged by the others."""
    is_stuck, has_waited = len(sleeps) <= 2, False
    for sleep in sleeps:
        has_receiver = any(ticks[place].receiver for place in (sleep.first, sleep.end - 1))
        if sleep.wait == "poll" or (sleep.wait == "lock" and has_receiver):
            is_open = sleep.end == len(ticks)
            if is_stuck or sleep.times_out(ticks) or (has_waited if is_open else _ends_with_a_batch(sleep, ticks)):
                has_waited = True
                yield sleep


def loop_states(
    ticks: Sequence[Tick], loading: set[int], starting: set[int], resting: set[int]
) -> tuple[list[State], dict[int, Cause]]:
    """With the cause at each look that found it waiting.

    `loading` are the looks at which a worker may have held it up, `starting` those before new workers delivered, and
    `resting` those at which all workers seemed idle.
    """
    states: list[State] = ["absent" if tick.loop.wait == "gone" else "computing" for tick in ticks]
    sleeps = list(_sleeps([tick.loop for tick in ticks]))
    for_batches, causes = set(_sleeps_for_batches(sleeps, ticks)), dict[int, Cause]()
    for sleep in sleeps:
        after = _next_at_workers(ticks, sleep.end - 1)
        is_joining = sleep.wait in ("poll", "child") and bool(ticks[sleep.first].workers.keys() - after.workers)
        for place in range(sleep.first, sleep.end):
            receiver, is_for_batch = ticks[place].receiver, sleep in for_batches and not ticks[place].is_in_backward
            if (place in starting and sleep.wait in _STARTING_WORKERS) or (is_joining and not sleep.times_out(ticks)):
                causes[place] = "startup"
            elif (is_for_batch and receiver.wait != "poll") if receiver else sleep.wait in _RECEIVING:
                causes[place] = "receiving"
            elif is_for_batch and place in loading:
                causes[place] = "loading"
            elif is_for_batch and place in resting:
                causes[place] = "unclear"
            states[place] = sleep.state if causes.get(place, "unclear") == "unclear" else "waiting"
    return states, causes


def correct_idling(workers: list[list[State]], causes: dict[int, Cause]) -> None:
    """While the loop waits for a batch, not all workers can be without a task: they poll for an answer."""
    for place in (place for place, cause in causes.items() if cause == "loading"):
        present = [states for states in workers if states[place] != "absent"]
        if all(states[place] == "idle" for states in present):
            for states in present:
                states[place] = "reading"
