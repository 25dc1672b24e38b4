"""From the looks at a rank and its counters to shares of its time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from simloader.probe.watching.activity import Cause, correct_idling, looks_with_backlog, loop_states, worker_states
from simloader.probe.watching.jobs import Worker
from simloader.probe.watching.proc import START_TIME_ERROR_S
from simloader.probe.watching.sampler import RankSampler, Tick
from simloader.trace.watched import Lane, State, Unseen, Usage, Waiting, WatchedRank

_HIDDEN_SHARE = 0.9  # of the sleeps. Even elsewhere, a thread that has only just left its core shows no channel.
_SAME_LOADER_S = 0.3  # from the start of one of its workers to the next
_MINOR_LOADER = 1 / 3  # of the busiest one's work for each worker
_UNCLEAR_SHARE = 0.25  # of the looks. Less may be chance: a quick batch comes just after each step.
_RESTART_S = 0.15  # a loop that is without workers for no longer does nothing but replace them
# The loop's side of the handshake for a tensor, with mapping and freeing it, against the worker's side
_RECEIVE_TO_SHARE_RATIO = 1.6
_HANDSHAKE_QUEUEING = 0.5  # of a usual turn's, since the thread that wakes the loop leaves its own core
_SLOWEST_UNPICKLING_BYTES_PER_S = 50e6


def _shares(states: Iterable[State], is_hidden: bool) -> dict[State, float]:
    """The few sleeps that showed no channel are taken to be like the others."""
    counts = Counter(state for state in states if state != "absent")
    total, asleep = counts.total(), counts.total() - counts["computing"]
    known = asleep - counts["asleep"]
    if is_hidden or not known:
        return {state: count / total for state, count in counts.items()}
    scales = {state: 1.0 if state == "computing" else asleep / known for state in counts if state != "asleep"}
    return {state: counts[state] * scale / total for state, scale in scales.items()}


def _total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def _handshakes(usage: Usage) -> float:
    """The loop's sleeps for an answer from a worker. Each ends with a read, and the step may sleep too."""
    return min(max(0.0, usage.loop_sleeps - usage.batches), usage.loop_reads, usage.loop_turns)


def _receiving_s(usage: Usage) -> tuple[float, float]:
    """The loop's time on a core and in the queue for one, while it received batches.

    A running thread does not show what it runs. But receiving mirrors sending, which has threads of its own.
    """
    unpickling_s = min(usage.feeder_cpu_s, usage.loop_read_bytes / _SLOWEST_UNPICKLING_BYTES_PER_S)
    cpu_s = min(usage.loop_cpu_s, _RECEIVE_TO_SHARE_RATIO * usage.sharer_cpu_s + unpickling_s)
    if not cpu_s or not usage.loop_turns:
        return 0.0, 0.0
    # Each turn on a core is queued for. It follows a sleep in the handshake, the step's own, or an interruption.
    handshakes = _handshakes(usage)
    interruptions = max(0.0, usage.loop_turns - usage.loop_sleeps) * cpu_s / usage.loop_cpu_s
    cheap_turns = _HANDSHAKE_QUEUEING * handshakes
    return cpu_s, usage.loop_queued_s * (cheap_turns + interruptions) / (cheap_turns + usage.loop_turns - handshakes)


def _waiting(states: list[State], causes: dict[int, Cause], forking: set[int], usage: Usage, has_pin: bool) -> Waiting:
    """The counters tell how long the loop slept, and the looks only what for."""
    # A sleep shows no channel only at its start, so those that never did are like most sleeps, not like the longest.
    short = 0.0 if has_pin else states.count("asleep") * _handshakes(usage) / max(1.0, usage.loop_sleeps)
    counts: dict[Cause, float] = {**Counter(causes.values())}
    counts["receiving"] = counts.get("receiving", 0) + short
    sleeps = sum(state not in ("computing", "asleep", "absent") for state in states) + short
    asleep = max(0.0, 1 - (usage.loop_cpu_s + usage.loop_queued_s) / usage.span_s)
    shares = defaultdict(float, {cause: asleep * looks / sleeps for cause, looks in counts.items() if looks})
    cpu_s, queued_s = (0.0, 0.0) if has_pin else _receiving_s(usage)
    receive_share = shares["receiving"] + (cpu_s + queued_s) / usage.span_s
    startup_share = shares["startup"] + sum(states[place] == "computing" for place in forking) / len(states)
    return Waiting(
        share=min(1.0, shares["loading"] + receive_share + startup_share),
        startup_share=min(1.0, startup_share),
        receive_share=receive_share,
        receive_cpu_share=(usage.receiver_cpu_s if has_pin else cpu_s) / usage.span_s,
    )


def _loaders(workers: dict[int, Worker], ticks: Sequence[Tick]) -> list[list[int]]:
    """The workers that were started together."""
    last_seen_s = {pid: tick.moment_s for tick in ticks for pid in tick.workers}
    pids = sorted(workers, key=lambda pid: (workers[pid].born_s, pid))
    loaders = [pids[:1]] if pids else []
    for earlier, pid in pairwise(pids):
        latest_s = workers[earlier].born_s + _SAME_LOADER_S
        if workers[pid].born_s + START_TIME_ERROR_S > min(latest_s, last_seen_s.get(earlier, latest_s)):
            loaders.append([])
        loaders[-1].append(pid)
    return loaders


def _busiest(loaders: list[list[int]], states: dict[int, list[State]]) -> list[list[int]]:
    """Without one that mostly rested meanwhile, as a validation loader's persistent workers do."""
    uses = [max(1 - _shares(states[pid], True).get("idle", 0.0) for pid in loader) for loader in loaders]
    return [loader for loader, use in zip(loaders, uses, strict=True) if use >= _MINOR_LOADER * max(uses)]


def _start_of(loader: list[int], workers: dict[int, Worker], ticks: Sequence[Tick]) -> tuple[set[int], set[int]]:
    """The looks from its first worker's start to its first batch, and those among them before its last worker's."""
    first_s, last_s = workers[loader[0]].born_s, workers[loader[-1]].born_s + START_TIME_ERROR_S
    recent = [tick for tick in ticks if first_s - _RESTART_S < tick.moment_s < first_s]
    for earlier, tick in pairwise(recent):
        if earlier.workers and not tick.workers:
            first_s = tick.moment_s
    starting: set[int] = set()
    was_seen = False
    for place, tick in enumerate(ticks):
        looks = [tick.workers[pid] for pid in loader if pid in tick.workers]
        if any(look.feeder_turns is not None for look in looks) or (was_seen and not looks):
            break
        was_seen |= bool(looks)
        if tick.moment_s >= first_s:
            starting.add(place)
    return starting, {place for place in starting if ticks[place].moment_s <= last_s}


def _lanes(states: dict[int, list[State]], is_hidden: bool) -> list[Lane]:
    lanes: list[tuple[int, list[State]]] = []
    for pid, own in states.items():
        first = next((place for place, state in enumerate(own) if state != "absent"), 0)
        free = (number for number, (_, lane) in enumerate(lanes) if first and set(lane[first:]) == {"absent"})
        if (number := next(free, None)) is None:
            lanes.append((pid, own))
        else:
            lanes[number] = (pid, lanes[number][1][:first] + own[first:])
    return [Lane(pid, lane, _shares(lane, is_hidden)) for pid, lane in lanes]


def _has_worked(pid: int, states: list[State], ticks: Sequence[Tick]) -> bool:
    """A look or two may catch it as its wait times out."""
    feeder_turns = {tick.workers[pid].feeder_turns for tick in ticks if pid in tick.workers}
    return len(feeder_turns) > 1 or sum(state not in ("idle", "absent") for state in states) > 2


def _is_hidden(ticks: Sequence[Tick]) -> bool:
    looks = (look for tick in ticks for look in (tick.loop, *(each.own for each in tick.workers.values())))
    waits = Counter(look.wait for look in looks if look.wait not in ("running", "gone", "storage", "stopped"))
    return waits["hidden"] > _HIDDEN_SHARE * waits.total()


def _has_receiver(ticks: Sequence[Tick], usage: Usage) -> bool:
    """Not one that only might have been: an idle loader's pin thread, or a logger's."""
    is_loop_receiving = usage.loop_reads > usage.receiver_reads and any(tick.loop.wait == "poll" for tick in ticks)
    return any(tick.receiver for tick in ticks) and usage.receiver_reads >= usage.batches and not is_loop_receiving


def _unseen(sampler: RankSampler, usage: Usage, workers: int, is_hidden: bool, has_receiver: bool) -> Unseen | None:
    if not workers:
        return "no workers"
    if is_hidden:
        return "hidden"
    if not sampler.counts_writes or not sampler.ticks[0].loop.turns:
        return "no counters"
    # Who takes batches must read them, or else keep running beside the thread that does.
    takes_batches = usage.loop_reads or (has_receiver and (usage.loop_turns or usage.loop_cpu_s))
    return "other thread" if usage.batches > workers and not takes_batches else None


def _with_waiting(shares: dict[State, float], wait_share: float) -> dict[State, float]:
    """Receiving a batch looks like computing."""
    stopped = min(shares.get("stopped", 0.0), 1 - wait_share)
    blocked = min(shares.get("blocked", 0.0), 1 - wait_share - stopped)
    return {
        "computing": 1 - wait_share - blocked - stopped,
        "waiting": wait_share,
        "blocked": blocked,
        "stopped": stopped,
    }


def read_rank(sampler: RankSampler, rank: int) -> WatchedRank:
    ticks, spans = list(sampler.ticks), list(sampler.spans)
    usage, steady_usage = _total(span.usage for span in spans), _total(span.usage for span in spans if span.is_steady)
    is_hidden, has_receiver = _is_hidden(ticks), _has_receiver(ticks, usage)
    if not has_receiver:
        ticks = [tick._replace(receiver=None) if tick.receiver else tick for tick in ticks]
    workers, seen = sampler.workers, {pid for tick in ticks for pid in tick.workers}
    states = {pid: worker_states(pid, ticks) for pid in workers}
    busy = {pid for pid in workers if _has_worked(pid, states[pid], ticks)}
    at_work = [each for each in _loaders(workers, ticks) if (busy or seen).intersection(each)]
    loaders = _busiest(at_work, states)
    active = {pid: states[pid] for loader in loaders for pid in loader}
    busy &= active.keys()
    starts = [_start_of(loader, workers, ticks) for loader in at_work]
    starting, forking = ({place for start in starts for place in start[part]} for part in (0, 1))

    busy_workers = max(len(busy.intersection(tick.workers)) for tick in ticks)
    round_s = busy_workers * steady_usage.span_s / steady_usage.batches if steady_usage.batches else 0.0
    loading = {place for own in states.values() for place in looks_with_backlog(own, ticks, round_s)}
    if any(workers[pid].is_online for pid in active):  # They may poll for an answer where they seem idle.
        loading = set(range(len(ticks)))
    resting = {at for at in range(len(ticks)) if all(own[at] in ("idle", "absent") for own in states.values())}
    loop, causes = loop_states(ticks, loading, starting, resting)
    is_unclear = usage.batches and list(causes.values()).count("unclear") > _UNCLEAR_SHARE * len(ticks)
    waiting: Waiting | Unseen
    unseen: Unseen | None
    if unseen := _unseen(sampler, usage, len(active), is_hidden, has_receiver) or ("unclear" if is_unclear else None):
        loop = ["asleep" if state in ("waiting", "blocked") else state for state in loop]
        waiting, loop_shares = unseen, _shares(loop, is_hidden=True)
    else:
        correct_idling([states[pid] for loader in at_work for pid in loader], causes)
        waiting = _waiting(loop, causes, forking, usage, has_receiver)
        loop_shares = _with_waiting(_shares(loop, is_hidden), waiting.share)

    steady = [place for place in range(len(ticks)) if place not in starting]
    last_batch_s = max((span.end_s for span in spans if span.usage.results or span.usage.tasks), default=None)
    since_batch_s = usage.span_s if last_batch_s is None else spans[-1].end_s - last_batch_s
    return WatchedRank(
        rank=rank,
        loop=Lane(sampler.pid, loop, loop_shares),
        workers=_lanes(active, is_hidden),
        waiting=waiting,
        usage=usage,
        steady_usage=steady_usage,
        steady_shares=_shares((states[pid][place] for pid in busy for place in steady), is_hidden),
        busy_workers=busy_workers,
        resting_workers=sum(not workers[pid].has_ended for pid in workers.keys() - active),
        began_together=sum(not workers[loader[0]].has_ended for loader in loaders) < 2,
        launches=sum(bool(looks) for looks, _ in starts),
        since_batch_s=since_batch_s if sampler.counts_writes else None,
        has_receiver=has_receiver,
        start_method=workers[loaders[0][0]].start_method if loaders else "fork",
    )
