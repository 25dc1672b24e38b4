"""The costs of a feed that is no DataLoader's, from the loop's own profile. Its producers are the model's workers."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from simloader.fit.stages import stage_names
from simloader.scenario.fields import Cost, Price
from simloader.scenario.loop_keys import FUNCTION, PROCESSES, THREADS, UNSEEN, OwnFeed
from simloader.scenario.schema import MAX_WORKERS, Handover, Stage
from simloader.scenario.typical import HANDOVER
from simloader.trace import rows
from simloader.trace.feed_libraries import library_named
from simloader.trace.loop_profile import ProducerGroup
from simloader.trace.loop_rows import FeedTime, StageTime
from simloader.trace.replay import Replay
from simloader.trace.rows import StackRow

_AT_QUEUE = 0.25  # of the feed's time. A function that computes is never there.
_KEEPS_UP = 0.03  # of the run's time, waiting
_SPARE = 0.9  # of the turn, at most, that producers which keep up need; they may have been seen running ahead
_MOST_GIL = 0.8  # of the time. Nearer to all of it, threads queue for the GIL, which the model does not know.
_NEARLY_FULL = 0.7
_LEAST_STAGE = 0.005
_USUAL_TENSORS = 2.0  # inputs and targets


# How a recording is read: queueing for a core is the job's own doing, which the model adds by itself; or other
# programs', and stays in the costs; or the producers that were seen explain nothing.
Reading = Literal["quiet", "crowded", "waits"]


class FeedCosts(NamedTuple):
    feed: OwnFeed
    producers: int
    data: dict[str, Any]
    handover: Handover


def _stages(times: list[StageTime]) -> tuple[Stage, ...]:
    sums_s: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    stacks = {}
    for each in times:
        key = f"{each.file}:{each.line}"
        stacks[key] = StackRow(0, key, rows.LINE, each.name, each.file, each.line)
        sums_s[key][0] += each.cpu_s
        sums_s[key][1] += max(0.0, each.time_s - each.cpu_s)
    cpu_s, wait_s = (max(1e-12, sum(each[part] for each in sums_s.values())) for part in (0, 1))
    kept = {
        key: each for key, each in stacks.items() if each.name and sum(sums_s[key]) > _LEAST_STAGE * (cpu_s + wait_s)
    }
    names = stage_names(kept)
    return tuple(
        Stage(
            name=names[key],
            file=kept[key].file,
            line=kept[key].line,
            cpu_share=round(sums_s[key][0] / cpu_s, 5),
            wait_share=round(sums_s[key][1] / wait_s, 5),
        )
        for key in sorted(kept, key=lambda key: -sum(sums_s[key]))[:100]
    )


def _data(cost_s: float, cpu_s: float, size: int, stages: list[StageTime]) -> dict[str, Any]:
    """`cost_s` is a batch's time with a core to itself."""
    return {
        "sample_cpu": Cost(mean=cpu_s / size),
        "sample_wait": Cost(mean=max(0.0, cost_s - cpu_s) / size),
        "threads": min(max(1.0, cpu_s / cost_s), 4096) if cost_s else 1.0,
        "stages": _stages(stages),
    }


def _most_threads(time: FeedTime, threads: int) -> int | None:
    """While the loop waited, the GIL was held for a share of the time, and each thread adds to that."""
    held = min(time.gil_s / time.time_s, 1.0) if time.time_s else 0.0
    return max(threads, math.floor(_MOST_GIL * threads / held)) if held * MAX_WORKERS > threads else None


def _of_producers(feed: OwnFeed, time: FeedTime, group: ProducerGroup, replay: Replay) -> FeedCosts:
    batches = sum(map(len, replay.epochs))
    wall_s = group.members * group.busy_share * replay.covered_s / batches
    if replay.wait_s < _KEEPS_UP * replay.covered_s:
        wall_s *= min(1.0, _SPARE / group.busy_share)
    # What the loop does with a batch that has arrived stays its own, however many producers there are.
    own_share = max(time.time_s - time.queue_s, sum(each.cpu_s for each in time.stages)) / max(time.time_s, 1e-9)
    handover = Handover(receive=Price(batch=min(1.0, own_share) * replay.wait_s / batches))
    if group.is_threads:
        feed = feed.but(most_threads=_most_threads(time, group.members))
    size = replay.rank.loader.batch_size
    data = _data(wall_s * (1 - group.queued_share), wall_s * group.cpu_share, size, group.stages)
    return FeedCosts(feed.but(kind=THREADS if group.is_threads else PROCESSES), group.members, data, handover)


def with_queueing(replay: Replay) -> Replay:
    """Whose steps keep the time in which they lacked a core."""
    epochs = [[each._replace(turn=each.turn._replace(step_queued_s=0.0)) for each in epoch] for epoch in replay.epochs]
    return replace(replay, epochs=epochs)


def costs_of(replay: Replay, reading: Reading) -> FeedCosts:
    """For a rank that `has_own_feed`."""
    rank, time = replay.rank, replay.rank.feed_time
    assert rank.profile is not None and time is not None
    library = library_named(time.libraries[0]) if time.libraries else None
    group = rank.profile.busiest_producers(replay.start_s, replay.ends_s[-1])
    keeps_up = replay.wait_s < _KEEPS_UP * replay.covered_s
    is_queue = time.queue_s > _AT_QUEUE * time.time_s or (keeps_up and group is not None)
    is_hidden = library is not None and not library.spelling
    feed = OwnFeed(call=time.call, file=time.file, line=time.line, is_in_loader=rank.row.sees_fetches)
    if library is not None and (is_queue or is_hidden or library.as_processes):
        feed = feed.but(library=library.name)
    if is_queue and group is not None and reading != "waits" and not is_hidden:
        if reading == "crowded":
            # Handing a batch over looks like resting at the queue, and is slow on crowded cores.
            is_full = not keeps_up and group.busy_share > _NEARLY_FULL
            group = group._replace(queued_share=0.0, busy_share=1.0 if is_full else group.busy_share)
        return _of_producers(feed, time, group, replay)
    wait_s, size = replay.wait_s / sum(map(len, replay.epochs)), rank.loader.batch_size
    if is_queue or is_hidden:
        return FeedCosts(feed.but(kind=UNSEEN), 0, {"sample_wait": Cost(mean=wait_s / size)}, Handover())
    cpu_share = min(1.0, sum(each.cpu_s for each in time.stages) / time.time_s) if time.time_s else 1.0
    data = _data(wait_s, wait_s * cpu_share, size, list(time.stages))
    if feed.library:  # It loads in the loop until it is given threads.
        return FeedCosts(feed.but(most_threads=_most_threads(time, 1)), 0, data, Handover())
    # A worker holds a hand-over up only while it computes.
    handover = HANDOVER.but(busy=HANDOVER.busy.times(cpu_share))
    return FeedCosts(feed.but(kind=FUNCTION), 0, data | {"batch_tensors": _USUAL_TENSORS}, handover)
