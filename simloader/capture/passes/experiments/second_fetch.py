"""Fetches the same samples again, in one worker and in another: that shows a cache, and draws that repeat."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from simloader.capture.inspection.attributes import held_by
from simloader.capture.inspection.generators import reached_by
from simloader.capture.passes.experiments.pieces import is_array, leaves_of
from simloader.capture.passes.experiments.player import Cost, Player
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.system.failure_facts import is_users_file
from simloader.trace.rows import CACHE_LOST, CauseRow

_LEAST_SAMPLES = 3
_MOST_SAMPLES = 8
_SLOW_SAMPLE_S = 0.05  # of which two must do
_LEAST_VARIETY = 6
_LEAST_SAVED = 0.4
_LEAST_SAVED_S = 1e-4
_MOST_FILLERS = 200_000
_SCALAR_BYTES = 32
_WORKERS = 2


class Rounds(NamedTuple):
    """Over the same samples, one after the other."""

    costs: list[Cost]
    digests: list[list[int]]
    cache: CauseRow | None = None

    @property
    def is_random(self) -> bool:
        """So much that another worker cannot match two rounds by chance. The first may differ for filling a cache."""
        variety = sum(len(set(versions)) - 1 for versions in zip(*self.digests))
        return len(self.digests) > 2 and self.digests[1] != self.digests[2] and variety >= _LEAST_VARIETY


def _is_memoized(value: Any) -> bool:
    return type(value).__name__ == "_lru_cache_wrapper"


def _filling(holder: Any, indices: list[Any], length: int) -> Any:
    """What changes when these samples are put into it."""
    if _is_memoized(holder):
        return holder.cache_info().currsize
    if isinstance(holder, dict):
        return len(holder)
    if (type(holder) is list or (is_array(holder) and holder.ndim)) and len(holder) == length:
        with suppress(Exception):
            return [id(holder[at]) if type(holder) is list else float(holder[at].sum()) for at in indices]
    return None


def _has_room(holder: Any, player: Player, unseen: int) -> bool:
    """For a whole epoch. A cache of the latest few also makes a second fetch cheap, and no second epoch."""
    length = len(player.dataset)
    if _is_memoized(holder):
        return (holder.cache_info().maxsize or length) >= length
    if isinstance(holder, dict):
        entry = next(iter(holder.values()))
        holder.update((object(), entry) for _ in range(min(length - 1, _MOST_FILLERS) - len(holder)))
        before = len(holder)
        player.fetch([unseen])
        return len(holder) > before
    return True


def _entry_bytes(holder: Any, index: Any, sample: Any) -> int:
    entry = (
        sample if _is_memoized(holder) else next(iter(holder.values())) if isinstance(holder, dict) else holder[index]
    )
    return sum(leaf.size_bytes or _SCALAR_BYTES for leaf in leaves_of(entry))


def _holders(dataset: Any) -> list[tuple[str, Any]]:
    found = {id(value): (name, value) for name, value in [*reached_by(dataset), *held_by(dataset)][::-1]}
    return [
        each
        for each in found.values()
        if _is_memoized(each[1]) or isinstance(each[1], (dict, list)) or is_array(each[1])
    ]


def _count(player: Player, seconds: float, sample_s: float) -> int:
    least = _LEAST_SAMPLES - (sample_s > _SLOW_SAMPLE_S)
    return min(player.most_samples - 2, _MOST_SAMPLES, max(least, int(0.05 * seconds / sample_s)))


def fetch_thrice(pipeline: Pipeline, until_s: float, seconds: float, sample_s: float) -> Iterator[Rounds]:
    player = Player(pipeline, until_s, 0, _WORKERS)
    numbers, length = range(1, _count(player, seconds, sample_s) + 1), len(player.dataset)
    player.fetch([0])
    indices, holders = [player.indices[number] for number in numbers], _holders(player.dataset)
    before = [_filling(holder, indices, length) for _, holder in holders]
    rounds = [player.fetch(numbers)]
    # One entry for each sample: a cache of whole files is filled early in an epoch, and costs little.
    filled = [
        (name, holder)
        for (name, holder), old in zip(holders, before)
        if old != (new := _filling(holder, indices, length)) and (type(old) is list or 2 * (new - old) > len(numbers))
    ]
    rounds.append(player.fetch(numbers))
    first, second = rounds[0].cost, rounds[1].cost
    digests = [each.digests for each in rounds]
    if 2 * sum(map(operator.ne, *digests)) >= _LEAST_VARIETY:
        digests.append(player.fetch(numbers).digests)
    yield (found := Rounds([first, second], digests))
    is_cheaper = first.saved_share(second) > _LEAST_SAVED and first.total_s - second.total_s > _LEAST_SAVED_S
    # The passes went on for longer, and would have got cheap with a cache that fills quickly.
    if is_cheaper and filled and first.total_s < 3 * sample_s:
        sizes = [(_entry_bytes(holder, indices[0], rounds[0].samples[0]), name, holder) for name, holder in filled]
        size_bytes, name, holder = max(sizes, key=lambda each: each[0])
        if _has_room(holder, player, numbers[-1] + 1):
            file, line = _place_of(player.dataset)
            shares = first.saved_shares(second)
            row = CauseRow(CACHE_LOST, "", file, line, name, samples=len(numbers), size_bytes=size_bytes, **shares)
            yield found._replace(cache=row)


def _place_of(dataset: Any) -> tuple[str, int]:
    codes = (getattr(getattr(type(value), "__getitem__", None), "__code__", None) for _, value in held_by(dataset))
    own = (code for code in codes if code and is_users_file(code.co_filename))
    return next(((code.co_filename, code.co_firstlineno) for code in own), ("", 0))


def fetch_anew(pipeline: Pipeline, until_s: float, earlier: Rounds, worker: int) -> Iterator[Rounds]:
    """As that worker would in the next epoch."""
    player = Player(pipeline, until_s, worker, _WORKERS, seed=2 + worker)
    player.fetch([0])
    rounds = [player.fetch(range(1, len(earlier.digests[0]) + 1))]
    if earlier.is_random and rounds[0].digests == earlier.digests[0]:
        rounds.append(player.fetch(range(1, len(earlier.digests[0]) + 1)))
    yield Rounds([each.cost for each in rounds], [each.digests for each in rounds])
