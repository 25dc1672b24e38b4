"""Finds how much of a sample is done before its first random draw, and so is the same in every epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from simloader.capture.inspection.attributes import held_by
from simloader.capture.inspection.generators import Generators
from simloader.capture.passes.experiments import sites
from simloader.capture.passes.experiments.pieces import leaves_of
from simloader.capture.passes.experiments.player import Player, own_time_s
from simloader.capture.passes.experiments.sites import Hooks, UsersCode
from simloader.capture.passes.experiments.smaller_jpegs import is_image_folder
from simloader.capture.passes.experiments.survey import Survey
from simloader.capture.passes.played_worker import digest_of
from simloader.trace.rows import CACHE_PREFIX, CauseRow

_SAMPLES = 4
_LEAST_SHARE = 0.3
_LEAST_SITE_SHARE = 0.1
_NEARLY = 0.8  # of the most that can be saved. Among such points, the one that needs least memory is chosen.
_SCALAR_BYTES = 32
_SITE, _TRANSFORMS, _SAMPLE = "site", "transforms", "sample"
Point = tuple[str, int]


class _Mark(NamedTuple):
    elapsed_s: float
    size_bytes: int
    digest: int


class _Marks(Hooks):
    """At each point that a sample passes before it has drawn."""

    def __init__(self, generators: Generators) -> None:
        self._generators = generators
        self.samples: list[dict[Point, _Mark]] = []

    def begin(self, _: int) -> None:
        self.samples.append({})
        self._state, self.began_s = self._generators.state(), own_time_s()

    def mark(self, point: Point, value: Any) -> Any:
        now_s = own_time_s()
        if point not in self.samples[-1] and self._generators.state() == self._state:
            with suppress(Exception):
                size_bytes = sum(leaf.size_bytes or _SCALAR_BYTES for leaf in leaves_of(value))
                self.samples[-1][point] = _Mark(now_s - self.began_s, size_bytes, digest_of(value))
        self.began_s += own_time_s() - now_s
        return value

    def leave(self, site: int, value: Any) -> Any:
        return self.mark((_SITE, site), value)

    def around(self, place: int, transform: Callable[..., Any]) -> Callable[..., Any]:
        def marked(*arguments: Any, **keywords: Any) -> Any:
            self.mark((_TRANSFORMS, place), arguments)
            return self.mark((_TRANSFORMS, place + 1), transform(*arguments, **keywords))

        return marked


def _transforms_of(dataset: Any) -> list[Any]:
    """The outermost list, as a Compose holds it."""
    lists = (value for name, value in held_by(dataset) if name.endswith(".transforms") and type(value) is list)
    return next((each for each in lists if all(map(callable, each))), [])


def _library_of(dataset: Any) -> str:
    libraries = {kind.__module__.partition(".")[0] for _, value in held_by(dataset) for kind in type(value).__mro__}
    return next((each for each in ("ultralytics", "monai") if each in libraries), "folder" * is_image_folder(dataset))


def fixed_part(code: UsersCode, player: Player, numbers: Sequence[int], survey: Survey | None) -> Iterator[CauseRow]:
    """It leaves the transforms wrapped, so it comes last."""
    assert player.generators is not None
    if any(hasattr(type(value), "set_epoch") for _, value in held_by(player.dataset)):
        return  # Its draws may come from the epoch and the index, and from no generator that it keeps.
    marks, library, transforms = _Marks(player.generators), _library_of(player.dataset), _transforms_of(player.dataset)
    names = [type(each).__name__ for each in transforms]
    transforms[:] = [marks.around(place, each) for place, each in enumerate(transforms)]
    costly = survey.costly(_LEAST_SITE_SHARE) if survey else []
    once = [each for each in costly if survey and set(survey.timings[each].runs.values()) == {1}]
    totals_s = []
    with code.hooked([each for each in once if code.sites[each].kind == sites.VALUE], marks):
        for number, seed in ((number, seed) for number in numbers[:_SAMPLES] for seed in (1, 2)):
            marks.mark((_SAMPLE, 0), player.fetch([number], marks.begin, seed).samples[0])
            totals_s.append(own_time_s() - marks.began_s)
    pairs = list(zip(marks.samples[::2], marks.samples[1::2]))
    shares = {
        point: sum(each[point].elapsed_s for each in marks.samples) / sum(totals_s)
        for point in marks.samples[0]
        if all(point in one and point in other and one[point].digest == other[point].digest for one, other in pairs)
    }
    # What came before an expression may have gone into another part of the sample.
    shares |= {point: survey.share(point[1]) for point in shares if survey and point[0] == _SITE}
    if (most := max(shares.values(), default=0.0)) < _LEAST_SHARE:
        return
    sizes_bytes = {point: fmean(each[point].size_bytes for each in marks.samples) for point in shares}
    if library == "ultralytics":  # Its own switch keeps the decoded image.
        shares = {point: share for point, share in shares.items() if point == (_TRANSFORMS, 0)}
        most = max(shares.values(), default=0.0)
    near = [point for point in shares if shares[point] >= max(_NEARLY * most, _LEAST_SHARE)]
    for point in sorted(near, key=lambda point: (sizes_bytes[point], -shares[point]))[:1]:
        (form, number), share = point, min(1.0, shares[point])
        place = code.sites[number].place if form == _SITE else {"subject": names[number - 1]} if number else {}
        yield CauseRow(
            CACHE_PREFIX,
            form,
            detail=library,
            cpu_share=share,
            wait_share=share,
            samples=len(pairs),
            number=number * (form == _TRANSFORMS),
            size_bytes=sizes_bytes[point],
            **place,
        )
