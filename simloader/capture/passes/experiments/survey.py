"""Times every expression of the user's code that loads a sample."""

from __future__ import annotations

import ast
import time
import types
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from simloader.capture.inspection.live_source import value_of
from simloader.capture.passes.experiments import sites
from simloader.capture.passes.experiments.pieces import pieces_of
from simloader.capture.passes.experiments.player import Fetched, Player, own_time_s
from simloader.capture.passes.experiments.sites import Hooks, UsersCode, variables_at_site

PLAIN = (int, float, bool, str, type(None))
_WEIGHED_LEAVES = 400
_QUICK_S = 1e-5
_MANY_RUNS = 30  # that are so quick, in one sample
_TOO_MANY_RUNS = 1000  # to go on counting
_TIMED_ITEMS = 40  # of an iteration. The later ones are taken to cost as much.


@dataclass
class Timing:
    """Of one site, over the surveyed samples."""

    time_s: float = 0.0
    span_s: float = 0.0  # from its first run in a sample to the end of its last
    runs: Counter[int] = field(default_factory=Counter)  # by sample; of an iteration, the items
    within: set[int] = field(default_factory=set)  # the sites that were under way
    # At its first run
    size_bytes: int = 0
    kinds: frozenset[str] = frozenset()
    handles_data: bool = False  # and does not only pass time, or count


def _inputs(node: ast.AST) -> Iterator[ast.AST]:
    """Its names and dotted names. Of a method, that is what it belongs to."""
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield node
        return
    for part in ast.iter_child_nodes(node):
        is_method = isinstance(node, ast.Call) and part is node.func and isinstance(part, ast.Attribute)
        yield from _inputs(part.value if is_method else part)  # type: ignore[attr-defined]


def _is_data(value: Any) -> bool:
    return not isinstance(value, (*PLAIN, range, type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType))


class _TooOften(BaseException):
    pass


class _Counts(Hooks):
    """Finds the sites that run so often that timing them would outweigh them."""

    def __init__(self, code: UsersCode, player: Player, number: int) -> None:
        self.affordable = set(code.of_kind(sites.VALUE, sites.ENTERED, sites.ITERATED, sites.LOOP))
        self.runs: Counter[int] = Counter()
        self._began_s: dict[int, float] = {}
        self._quick: Counter[int] = Counter()
        while True:
            with code.hooked(self.affordable, self), suppress(_TooOften):
                player.fetch([number])
                break
            self.affordable -= {site for site, runs in self._quick.items() if runs > _MANY_RUNS}
        self.affordable -= {site for site, runs in self._quick.items() if runs > _MANY_RUNS}

    def enter(self, site: int) -> bool:
        self.runs[site] += 1
        self._began_s[site] = time.perf_counter()
        return True

    def leave(self, site: int, value: Any) -> Any:
        self._quick[site] += time.perf_counter() - self._began_s[site] < _QUICK_S
        if self._quick[site] > _TOO_MANY_RUNS:
            raise _TooOften
        return value

    def each(self, site: int, items: Iterable[Any]) -> Iterable[Any]:
        self.runs[site] += 1
        self._quick[site] += 1
        return items


class Survey(Hooks):
    def __init__(self, code: UsersCode, player: Player, numbers: Sequence[int]) -> None:
        self._code, self._numbers = code, numbers
        self._timings: dict[int, Timing] = {}
        self._open: list[tuple[int, float]] = []
        self._latest_s: dict[int, float] = {}
        self._sample, self._own_s = 0, 0.0
        self.first_runs: Counter[int] = Counter()  # in a stream's first sample
        counts = _Counts(code, player, numbers[0])
        self.ran = set(counts.runs)
        with code.hooked(counts.affordable & self.ran, self):
            self.fetched: Fetched = player.fetch(numbers, self._begin)
        self.total_s = max(self.fetched.cost.total_s * len(numbers) - self._own_s, 1e-9)
        # What runs only now and then is a refill, or fills a cache.
        self.timings = {site: each for site, each in self._timings.items() if len(each.runs) == len(numbers)}

    def share(self, site: int) -> float:
        return min(1.0, self.timings[site].time_s / self.total_s)

    def costly(self, least_share: float) -> list[int]:
        """The outermost first."""
        found = [site for site in self.timings if self.share(site) >= least_share]
        return sorted(found, key=lambda site: (len(self.timings[site].within), -self.timings[site].time_s))

    def _begin(self, number: int) -> None:
        self._sample, self._open, self._latest_s = number, [], {}

    def _now_s(self) -> float:
        return own_time_s() - self._own_s

    def enter(self, site: int) -> bool:
        self._open.append((site, self._now_s()))
        return True

    def leave(self, site: int, value: Any) -> Any:
        now_s = self._now_s()
        while (latest := self._open.pop())[0] != site:  # An exception or a return has left the others.
            pass
        if self._sample not in self._numbers:
            self.first_runs[site] += 1
            return value
        if (timing := self._timings.get(site)) is None:
            timing = self._timings[site] = self._first_look(site, value, variables_at_site())
            self._own_s += self._now_s() - now_s
        timing.time_s += now_s - latest[1]
        timing.span_s += now_s - self._latest_s.get(site, latest[1])
        timing.runs[self._sample] += 1
        self._latest_s[site] = now_s
        return value

    def _first_look(self, site: int, value: Any, variables: dict[str, Any]) -> Timing:
        pieces = pieces_of(value, _WEIGHED_LEAVES)
        inputs = (value_of(node, variables) for node in _inputs(self._code.sites[site].node))
        return Timing(
            within={other for other, _ in self._open} - {site},
            size_bytes=sum(piece.size_bytes for piece in pieces),
            kinds=frozenset(piece.kind for piece in pieces),
            handles_data=any(map(_is_data, (value, *inputs))),
        )

    def each(self, site: int, items: Iterable[Any]) -> Iterator[Any]:
        iterator, sample = iter(items), self._sample
        for _ in range(_TIMED_ITEMS):
            self.enter(site)
            try:
                item = next(iterator)
            except StopIteration:
                self._open.pop()
                return
            yield self.leave(site, item)
        untimed, began_s = 0, self._now_s()
        try:
            for item in iterator:
                untimed += 1
                yield item
        finally:
            if sample == self._sample and (timing := self._timings.get(site)):
                span_s = self._now_s() - began_s
                timing.time_s += min(span_s, untimed * timing.time_s / sum(timing.runs.values()))
                timing.span_s += span_s
                timing.runs[sample] += untimed
