"""Finds what is read or decoded in vain: a part that can be spoiled without changing the batch was dropped."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from statistics import fmean
from typing import Any, NamedTuple

import torch

from simloader.capture.inspection.live_source import value_of
from simloader.capture.passes.experiments import pieces, sites
from simloader.capture.passes.experiments.pieces import Piece, pieces_of, with_piece
from simloader.capture.passes.experiments.player import Fetched, Player
from simloader.capture.passes.experiments.sites import Hooks, UsersCode, variables_at_site
from simloader.capture.passes.experiments.survey import Survey
from simloader.capture.passes.played_worker import digest_of
from simloader.trace.rows import DISCARDED_WORK, CauseRow

_LEAST_SHARE = 0.25  # of a sample's time, for a site to be tried
_LEAST_WASTED = 0.5
_MOST_USED = 0.34
_MOST_TRIED = 3
_LEAST_BYTES = 2**18
_LEAST_READ_BYTES = 2**14
_LEAST_ITEMS = 32  # of an iteration. Fewer frames are decoded on the way from a key frame.
_PROBES = 12
_GOLDEN = 0.618034  # steps of this share spread evenly, and keep out of step with a stride
_LINE = "line"


class _Replay(Hooks):
    """Notes the values that a site has in one sample, and from then on gives it `values`."""

    def __init__(self, code: UsersCode, site: int) -> None:
        self._node = code.sites[site].node
        self.values: list[Any] = []
        self.is_noting, self.library = True, ""
        self._next: Iterator[Any] = iter(())
        self._lengths: list[int] = []  # of each iteration

    def begin(self, _: int) -> None:
        self._next, self._next_lengths = iter(self.values), iter(self._lengths)

    def enter(self, site: int) -> bool:
        return self.is_noting

    def leave(self, site: int, value: Any) -> Any:
        if not self.values:
            called = value_of(
                getattr(self._node, "func", getattr(self._node, "value", self._node)), variables_at_site()
            )
            self.library = str(getattr(called, "__module__", "")).partition(".")[0]
        self.values.append(value)
        return value

    def instead(self, site: int) -> Any:
        return next(self._next)

    def each(self, site: int, items: Iterable[Any]) -> Iterator[Any]:
        if not self.is_noting:
            yield from [next(self._next) for _ in range(next(self._next_lengths))]
            return
        self._lengths.append(0)
        for item in items:
            self._lengths[-1] += 1
            self.values.append(item)
            yield item


class _Use(NamedTuple):
    form: str
    used_share: float
    size_bytes: int
    number: int = 0
    field: str = ""


def _spoiled(value: Any) -> Any:
    if pieces.is_pil_image(value):
        return value.point(lambda level: 255 - level)
    if not pieces.is_array(value):
        return None
    if "float" not in str(value.dtype) and "complex" not in str(value.dtype):
        return ~value
    spoiled = 100 - 3 * value
    if spoiled.ndim:
        spoiled[..., ::2] *= -1  # A search for the least value must meet it, as one for the greatest does.
    return spoiled


def _places(count: int) -> list[int]:
    return list(range(count)) if count <= _PROBES else [int((0.3 + at * _GOLDEN) % 1 * count) for at in range(_PROBES)]


def _share_of(hits: Iterable[bool], count: int) -> float:
    """It stops as soon as too many are used."""
    used = 0
    for hit in hits:
        if (used := used + hit) > _MOST_USED * count:
            return 1.0
    return used / count


def _use_of_pieces(values: list[Any], found: list[Piece], matters: Callable[[list[Any]], bool]) -> _Use | None:
    def without(chosen: list[Piece]) -> list[Any]:
        return list(reduce(lambda held, each: with_piece(held, each.path, _spoiled(each.value)), chosen, values))

    size_bytes, kinds = sum(each.size_bytes for each in found), {each.kind for each in found}
    if not matters(without(found)):
        # A file that is read only to be dropped stands in for some storage.
        fields = {next((key for key in each.path if isinstance(key, str)), "") for each in found}
        is_decoded = kinds <= {pieces.PICTURE, pieces.FRAME}
        return _Use("unused", 0.0, size_bytes, len(found), min(fields)) if is_decoded else None
    tried = [found[at] for at in _places(len(found))]
    if len(found) > _PROBES:
        used = max(_share_of((matters(without([each])) for each in tried), len(tried)), 1 / _PROBES)
    else:
        used = sum(each.size_bytes for each in tried if matters(without([each]))) / size_bytes
    return _Use("lines" if kinds == {_LINE} else "frames", used, size_bytes, len(found))


def _use_of_array(values: list[Any], piece: Piece, matters: Callable[[list[Any]], bool]) -> _Use | None:
    is_bytes = piece.kind == pieces.BYTES
    array = torch.frombuffer(bytearray(piece.value), dtype=torch.uint8) if is_bytes else piece.value
    array = array.clone() if isinstance(array, torch.Tensor) else array.copy()

    def is_used(axis: int, start: int, stop: int) -> bool:
        where = (*[slice(None)] * axis, slice(start, stop))
        kept = array[where].clone() if isinstance(array, torch.Tensor) else array[where].copy()
        array[where] = _spoiled(kept)
        try:
            return matters(with_piece(values, piece.path, array.numpy().tobytes() if is_bytes else array))
        finally:
            array[where] = kept

    if not is_used(0, 0, len(array)):
        return None
    if array.ndim > 3 and len(array) >= _LEAST_ITEMS:
        used = _share_of((is_used(0, at, at + 1) for at in _places(len(array))), _PROBES)
        return _Use("frames", max(used, 1 / _PROBES), piece.size_bytes, len(array))
    used = 1.0
    for axis in sorted(range(array.ndim), key=lambda axis: -array.shape[axis]):
        if used > _MOST_USED / 2 and (length := array.shape[axis]) >= _PROBES:
            ends = [length * part // _PROBES for part in range(_PROBES + 1)]
            # The two ends first: a sample that has both has most likely all.
            if not (is_used(axis, 0, ends[1]) and is_used(axis, ends[-2], length)):
                used *= max(1, sum(is_used(axis, *each) for each in zip(ends, ends[1:]))) / _PROBES
    return _Use("array", used, piece.size_bytes)


def _batch_digest(player: Player, sample: Any) -> int:
    """A collate function may drop a field too."""
    if player.pipeline.is_batched and (collate := player.pipeline.collate) is not torch.utils.data.default_collate:
        with suppress(Exception):
            return digest_of(collate([sample, sample]))  # type: ignore[misc]
    return digest_of(sample)


def _use_at(code: UsersCode, site: int, player: Player, number: int) -> tuple[_Use, str] | None:
    """Also the library that made the value."""
    replay = _Replay(code, site)

    def digest(values: list[Any]) -> int:
        replay.values = values
        return _batch_digest(player, player.fetch([number], replay.begin).samples[0])

    def matters(values: list[Any]) -> bool:
        with suppress(Exception):
            return digest(values) != usual
        return True

    with code.hooked([site], replay):
        usual = digest(values := list[Any]())
        replay.is_noting = False
        if matters(values):
            return None  # The sample uses its value up, or changes it.
        found = pieces_of(values)
        if not found and code.sites[site].kind == sites.ITERATED:
            found = [Piece((at,), each, _LINE, len(each)) for at, each in enumerate(values) if type(each) is str]
        if (size_bytes := sum(each.size_bytes for each in found)) < _LEAST_BYTES:
            return None
        largest = max(found, key=lambda each: each.size_bytes)
        is_one = 2 * largest.size_bytes > size_bytes and largest.kind in (pieces.ARRAY, pieces.BYTES)
        use = _use_of_array(values, largest, matters) if is_one else _use_of_pieces(values, found, matters)
    return (use, replay.library) if use and use.used_share <= _MOST_USED else None


def _is_worth_trying(code: UsersCode, site: int, survey: Survey, has_read: bool, player: Player) -> bool:
    kind, timing = code.sites[site].kind, survey.timings[site]
    runs = fmean(timing.runs.values())
    if kind not in (sites.VALUE, sites.ITERATED) or not (has_read or timing.kinds & {pieces.PICTURE, pieces.FRAME}):
        return False
    if player.pipeline.is_iterable and survey.first_runs[site] > 2 * runs:
        return False  # Its first sample fills a buffer, from which later ones come.
    calls = {getattr(getattr(code.sites[each].node, "func", None), "attr", "") for each in survey.ran}
    if "seek" in calls and (runs > 1 or timing.kinds & {pieces.FRAME}):
        return False  # The frames between a key frame and a wanted one must be decoded.
    return runs >= _LEAST_ITEMS if kind == sites.ITERATED else timing.size_bytes * runs >= _LEAST_BYTES / 4


def _wasted_share(site: int, survey: Survey) -> float:
    """Its own time, with that of all else which makes something as large."""
    own = survey.timings[site]
    size_bytes = own.size_bytes * fmean(own.runs.values())
    large = {
        other
        for other, each in survey.timings.items()
        if size_bytes and 4 * each.size_bytes * fmean(each.runs.values()) > size_bytes
    }
    time_s = math.fsum(survey.timings[each].time_s for each in large if not survey.timings[each].within & large)
    return min(1.0, max(time_s, own.span_s) / survey.total_s)


def discarded_work(
    code: UsersCode, player: Player, numbers: Sequence[int], plain: Fetched, survey: Survey, repeated: set[int]
) -> Iterator[CauseRow]:
    """`repeated` are the sites that need only run once."""
    has_read = plain.read_bytes >= _LEAST_READ_BYTES
    costly = [each for each in survey.costly(_LEAST_SHARE) if _is_worth_trying(code, each, survey, has_read, player)]
    costly = [each for each in costly if survey.timings[each].kinds or not survey.timings[each].within & repeated]
    for site in [each for each in costly[::-1] if _wasted_share(each, survey) >= _LEAST_WASTED][:_MOST_TRIED]:
        with suppress(Exception):
            if found := _use_at(code, site, player, 0 if player.pipeline.is_iterable else numbers[0]):
                (use, library), share = found, _wasted_share(site, survey)
                yield CauseRow(
                    DISCARDED_WORK,
                    use.form,
                    detail=use.field or library,
                    cpu_share=share,
                    wait_share=share,
                    samples=1,
                    number=use.number,
                    size_bytes=use.size_bytes,
                    used_share=use.used_share,
                    **code.sites[site].place,
                )
                return
