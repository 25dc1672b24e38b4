"""Finds work that is the same for every sample, by doing it only once and comparing the samples."""

from __future__ import annotations

import ast
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import PurePath
from typing import Any

from simloader.capture.passes.experiments import sites
from simloader.capture.passes.experiments.player import MOST_SAMPLES, Fetched, Player
from simloader.capture.passes.experiments.sites import Hooks, Site, UsersCode, names_in, variables_at_site
from simloader.capture.passes.experiments.survey import PLAIN, Survey
from simloader.trace.rows import EACH_BATCH, EACH_SAMPLE, REPEATED_WORK, CauseRow

_LEAST_SHARE = 0.15  # of a sample's time, for a site to be tried
_LEAST_SAVED = 0.5  # by all of them together
_MOST_TRIED = 6
_FAR_SAMPLES = 3
_LEAST_READ_BYTES = 1024


class _OtherInputs(BaseException):
    """It is raised before a wrong value could get anywhere."""


def _filled_in(statement: ast.AST) -> set[str]:
    """The variables of which it calls a method for its effect, as with `append`."""
    calls = (node.value for node in ast.walk(statement) if isinstance(node, ast.Expr))
    owners = (getattr(getattr(call, "func", None), "value", None) for call in calls)
    return {owner.id for owner in owners if isinstance(owner, ast.Name)} - {"self"}


def _sources(site: Site) -> set[str]:
    """The names that it uses, and those that these were made from."""
    made_from: list[tuple[set[str], set[str]]] = []
    for node in ast.walk(site.function):
        if isinstance(node, (ast.For, ast.comprehension)):
            made_from.append((names_in(node.target), names_in(node.iter)))
        elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.withitem, ast.NamedExpr)):
            made_from.append((names_in(node, ast.Store), names_in(node, ast.Load)))
        elif isinstance(node, ast.If):
            made_from += [({name}, names_in(node.test)) for name in _filled_in(node)]
        elif isinstance(node, ast.Expr):
            made_from += [({name}, names_in(node)) for name in _filled_in(node)]
    # The variables of its own loops may have the names of others.
    own = (names_in(each.target) for each in ast.walk(site.node) if isinstance(each, (ast.For, ast.comprehension)))
    found, count = names_in(site.node, ast.Load).difference(*own), 0
    while len(found) > count:
        count = len(found)
        found = found.union(*(used for made, used in made_from if made & found))
    return found


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, (*PLAIN, PurePath)) and one == other)


class _Once(Hooks):
    """Runs one site once. What it has opened stays open."""

    def __init__(self, code: UsersCode, number: int, player: Player) -> None:
        self._number, self._site, self._generators = number, code.sites[number], player.generators
        self._parameters = {each.arg for each in sites.parameters_of(self._site.function)}
        self._sources = _sources(self._site) - names_in(self._site.node, ast.Store)
        self._inputs: dict[str, Any] | None = None
        self._drawn: list[int] = []
        self.has_run = False
        self.value: Any = None

    def enter(self, site: int) -> bool:
        if site != self._number:
            return False
        variables = variables_at_site()
        if self._inputs is None:
            # A file that is opened anew is another object each time, so it is judged by what it was made from.
            self._inputs = {
                name: variables[name]
                for name in self._sources & variables.keys()
                if name in self._parameters or isinstance(variables[name], (*PLAIN, PurePath))
            }
            self._drawn = self._generators.state() if self._generators else []
        if not all(_is_same(value, variables.get(name)) for name, value in self._inputs.items()):
            raise _OtherInputs
        return not self.has_run

    def leave(self, site: int, value: Any) -> Any:
        if self._generators and self._generators.state() != self._drawn:
            raise _OtherInputs
        if self._site.kind == sites.LOOP:
            variables = variables_at_site()
            value = [variables.get(name) for name in self._site.bound_names]
        elif self._site.kind == sites.ENTERED:
            self._manager, value = value, nullcontext(value.__enter__())
        self.value, self.has_run = value, True
        return value

    def instead(self, site: int) -> Any:
        return self.value if site == self._number else None

    def withhold(self) -> None:
        nothing = {sites.LOOP: [None] * len(self._site.bound_names), sites.ENTERED: nullcontext()}
        self.value = nothing.get(self._site.kind)


@contextmanager
def _scattered(player: Player) -> Iterator[None]:
    """Neighbours may well share a file."""
    usual = player.indices
    if usual and all(type(index) is int for index in usual) and hasattr(player.dataset, "__len__"):
        player.indices = random.Random(1).choices(range(len(player.dataset)), k=MOST_SAMPLES)
    try:
        yield
    finally:
        player.indices = usual


def _try_once(
    code: UsersCode, number: int, player: Player, numbers: Sequence[int], plain: Fetched
) -> tuple[Fetched, int] | None:
    """The samples with that site run once, and how many were seen to give it the same inputs."""
    site = code.sites[number]
    once, outcome = _Once(code, number, player), None
    closings = [each for each in code.of_kind(sites.CLOSING) if code.sites[each].function is site.function]
    with code.hooked([number, *closings], once), suppress(_OtherInputs, Exception):
        player.fetch(numbers[:1])
        if (fetched := player.fetch(numbers)).digests != plain.digests:
            return None
        count = player.affords(fetched.cost.total_s, 0.15, len(numbers))
        with _scattered(player):
            far = player.fetch(range(count)).digests
        once.withhold()
        with suppress(Exception):
            if player.fetch(numbers[:1]).digests == plain.digests[:1]:
                return None  # Nothing comes of it, so it is there for its own sake.
        outcome = fetched, count
    # It may get what it depends on through the dataset's state, and not as an input.
    with _scattered(player):
        return outcome if outcome and player.fetch(range(_FAR_SAMPLES)).digests == far[:_FAR_SAMPLES] else None


def _form(site: Site) -> str:
    """A "member" can be moved into a property as it stands."""
    own = {each.arg for each in sites.parameters_of(site.function)} | names_in(site.function, ast.Store)
    used = names_in(site.node, ast.Load) - names_in(site.node, ast.Store)
    if site.kind == sites.ENTERED:
        return "opened"
    return "member" if site.kind == sites.VALUE and "self" in own and used & own <= {"self"} else ""


def _uses_index(site: Site) -> bool:
    index = {each.arg for each in site.function.args.args[1:2]}
    return sites.name_of(site.function) == "__getitem__" and bool(index & _sources(site))


def repeated_work(
    code: UsersCode, player: Player, numbers: Sequence[int], plain: Fetched, survey: Survey
) -> Iterator[tuple[int, CauseRow]]:
    """With the site of each."""
    costly, found, saved, tried = survey.costly(_LEAST_SHARE), dict[int, CauseRow](), 0.0, 0
    costly = [number for number in costly if code.sites[number].kind != sites.ITERATED]
    idle = [number for number in costly if not survey.timings[number].handles_data]
    for number in costly:
        site, timing = code.sites[number], survey.timings[number]
        idle_share = max(
            (survey.share(each) for each in idle if each == number or number in survey.timings[each].within), default=0
        )
        is_out = timing.within & found.keys() or 2 * idle_share > survey.share(number)
        if is_out or _uses_index(site) or (tried := tried + 1) > _MOST_TRIED:
            continue
        if (outcome := _try_once(code, number, player, numbers, plain)) is None:
            continue
        after, count = outcome[0].cost, outcome[1]
        # Waiting without reading is a sleep's or a server's, whose answer may change.
        is_work = plain.cost.cpu_s - after.cpu_s > _LEAST_SHARE * plain.cost.total_s
        has_read = plain.read_bytes - outcome[0].read_bytes > _LEAST_READ_BYTES
        if (is_work or has_read) and (share := plain.cost.saved_share(after)) > _LEAST_SHARE:
            saved += share
            shares = plain.cost.saved_shares(after)
            found[number] = CauseRow(REPEATED_WORK, _form(site), samples=count, **site.place, **shares)
    if saved >= _LEAST_SAVED:
        yield from found.items()


def of_whole_batches(row: CauseRow, runs: int, tried_size: int, batch_size: int) -> CauseRow | None:
    """From a few samples in a batch, for which the site ran so often, to the real number."""
    if runs >= tried_size:
        return row._replace(detail=EACH_SAMPLE)
    kept = tried_size / batch_size
    cpu_share, wait_share = (each * kept / (each * kept + 1 - each) for each in (row.cpu_share, row.wait_share))
    row = row._replace(detail=EACH_BATCH, cpu_share=cpu_share, wait_share=wait_share)
    return row if cpu_share >= _LEAST_SAVED else None
