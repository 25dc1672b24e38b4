"""Finds an error that the dataset swallows again and again, each time to try once more."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from collections.abc import Iterator

from simloader.capture.passes.experiments import sites
from simloader.capture.passes.experiments.player import Player, own_time_s
from simloader.capture.passes.experiments.sites import Hooks, Site, UsersCode
from simloader.masking import mask
from simloader.trace.rows import RETRY_LOOP, CauseRow

_LEAST_FAILURES = 4
_LEAST_RATE = 0.1  # for each sample
_LEAST_WASTED = 0.2  # of the time, where the dataset goes on to get the very sample that was asked for
_LONGEST_ERROR = 120


class _Attempts(Hooks):
    def __init__(self) -> None:
        self._in_sample: dict[int, list[tuple[float, BaseException | None]]] = {}
        self.failures: Counter[tuple[int, type]] = Counter()
        self.examples: dict[tuple[int, type], str] = {}
        self.wasted_s: dict[int, float] = {}

    def attempt(self, site: int) -> None:
        self._in_sample.setdefault(site, []).append((own_time_s(), None))

    def failed(self, site: int) -> None:
        if attempts := self._in_sample.get(site):
            attempts[-1] = attempts[-1][0], sys.exc_info()[1]

    def end_sample(self, _: int = 0) -> None:
        """Retries fail until the last one. A `try` for each of a sample's words is no retry."""
        for site, (*earlier, (last_s, _error)) in self._in_sample.items():
            if earlier and all(error is not None for _, error in earlier):
                self.wasted_s[site] = self.wasted_s.get(site, 0.0) + last_s - earlier[0][0]
                for _began_s, error in earlier:
                    self.failures[site, type(error)] += 1
                    self.examples.setdefault((site, type(error)), f"{type(error).__name__}: {error}")
        self._in_sample = {}


def _takes_another(site: Site) -> bool:
    """Whether a handler gives the function another index."""
    function, parameters = site.function, {each.arg for each in sites.parameters_of(site.function)}
    return any(
        getattr(node, "attr", "") == sites.name_of(function)
        or (isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "self")
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id in parameters)
        for handler in site.node.handlers
        for node in ast.walk(handler)
    )


def retries(code: UsersCode, player: Player, sample_s: float) -> Iterator[CauseRow]:
    if not (tried := code.of_kind(sites.ATTEMPT)):
        return
    attempts, count = _Attempts(), player.affords(sample_s, 0.3, _LEAST_FAILURES)
    with code.hooked(tried, attempts):
        fetched = player.fetch(range(count), attempts.end_sample)
    attempts.end_sample()
    for (number, kind), failures in attempts.failures.most_common(1):
        site = code.sites[number]
        share = min(1.0, attempts.wasted_s[number] / (fetched.cost.total_s * count))
        if failures >= max(_LEAST_FAILURES, _LEAST_RATE * count) and (share >= _LEAST_WASTED or _takes_another(site)):
            yield CauseRow(
                RETRY_LOOP,
                "replaced" if _takes_another(site) else "",
                site.file,
                site.node.lineno,
                detail=mask(attempts.examples[number, kind]).partition("\n")[0][:_LONGEST_ERROR],
                cpu_share=share,
                wait_share=share,
                samples=count,
                number=failures,
            )
