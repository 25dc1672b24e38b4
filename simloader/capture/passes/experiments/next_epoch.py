"""Whether the next epoch would repeat this one. A trial seldom sees it, so the loop's source says what would change."""

from __future__ import annotations

import ast
import inspect
import linecache
import random
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler

from simloader.capture.inspection.attributes import held_by
from simloader.capture.inspection.live_source import live_nodes, value_of
from simloader.capture.inspection.source_lines import loop_at, loops_around, names_in_frame
from simloader.capture.loaders import adapters
from simloader.capture.passes.experiments.player import Player
from simloader.capture.passes.experiments.sites import names_in
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.system.failure_facts import is_users_file
from simloader.masking import mask
from simloader.trace.rows import REPEATED_EPOCHS, CauseRow

_SET_EPOCH = "set_epoch"  # as torch, Hugging Face and timm call it
_OWN_MODULES = ("torch.", "simloader.")  # which set no epoch
_COMPARED_INDICES = 64
_COMPARED_SAMPLES = 4
_LEAST_INDICES = 12
_MOST_FILES = 200
_LONGEST_TEXT = 80


class EpochLoop:
    """The loop around the stopped program's loop over its loader."""

    def __init__(self, file: str, node: ast.For | ast.While, names: dict[str, Any], frames: list[Any]) -> None:
        self.file, self.node, self.names = file, node, names
        self.stored = names_in(node, ast.Store)
        # What keeps its value from epoch to epoch, and so can decide a condition
        self.steady = {name: value for name, value in names.items() if name not in self.stored}
        others = (each for each in frames if not str(each.f_globals.get("__name__")).startswith(_OWN_MODULES))
        self.library_files = {file for each in others if not is_users_file(file := each.f_code.co_filename)}

    def rebuilds(self, parts: list[Any]) -> bool:
        return any(self.names.get(name) is part for name in self.stored for part in parts if part is not None)

    def touches(self, holder: Any) -> bool:
        """Whether it mentions a part of it, or has a variable that its code reads."""
        parts = [value for _, value in held_by(holder) if callable(value) or type(value).__dictoffset__]
        ids = set(map(id, parts))
        methods = [each for part in parts for each in (part, *vars(type(part)).values()) if inspect.isfunction(each)]
        own = [each for each in methods if is_users_file(each.__code__.co_filename)]
        if self.stored & {name for each in own for name in (*_globals_of(each), *each.__code__.co_freevars)}:
            return True
        return any(id(value_of(node, self.names)) in ids for node in live_nodes(self.node, self.steady))

    def row(self, form: str, node: Any = None, **fields: Any) -> CauseRow:
        text: dict[str, Any] = {} if node is None else {"subject": mask(ast.unparse(node))[:_LONGEST_TEXT]}
        return CauseRow(REPEATED_EPOCHS, form, self.file, (node or self.node).lineno, **text | fields)


def _globals_of(function: Any) -> list[str]:
    return [name for name in function.__code__.co_names if name in function.__globals__]


def epoch_loop(dataset: Any) -> tuple[EpochLoop, DataLoader[Any] | None] | None:
    """Also the loader, if the program keeps it from epoch to epoch."""
    stack = list(adapters.calling_frames())
    frames = [frame for frame in stack if is_users_file(frame.f_code.co_filename)]
    if not frames or (over_batches := loop_at(frames[0].f_code.co_filename, frames[0].f_lineno)) is None:
        return None
    for frame in frames:
        for node in loops_around(frame.f_code.co_filename, frame.f_lineno)[:1]:
            loop, names = (
                EpochLoop(frame.f_code.co_filename, node, names_in_frame(frame), stack),
                names_in_frame(frames[0]),
            )
            held = (part for each in ast.walk(over_batches.iter) for _, part in held_by(value_of(each, names)))
            loader = next((each for each in held if isinstance(each, DataLoader) and each.dataset is dataset), None)
            # One that is made in the function for one epoch is not among the loop's own names.
            reached = (part for each in ast.walk(node) for _, part in held_by(value_of(each, loop.steady)))
            is_kept = loader is not None and not loop.rebuilds([loader]) and any(each is loader for each in reached)
            return loop, loader if is_kept else None
    return None


def _source_of(function: Any) -> ast.AST:
    return ast.parse(textwrap.dedent(inspect.getsource(function)))


def _is_private(value: Any) -> bool:
    """A forked worker has its own copy of it."""
    if isinstance(value, torch.Tensor):
        return not value.is_shared()
    return not type(value).__module__.startswith(("multiprocessing", "ctypes"))


def _changed_by(
    statement: ast.AST, names: dict[str, Any], varying: set[str], depth: int = 0
) -> Iterator[tuple[Any, str]]:
    """The attributes to which it gives values that differ by epoch, itself or through a method."""
    for node in live_nodes(statement, {name: names[name] for name in names.keys() - varying}):
        targets: list[Any] = []
        if isinstance(node, ast.AugAssign):
            targets = [node.target]
        elif isinstance(node, ast.Assign) and (names_in(node.value) & varying or isinstance(node.value, ast.Call)):
            targets = node.targets
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            owner = value_of(node.func.value, names)
            method = inspect.getattr_static(owner, node.func.attr, None)
            if node.func.attr == "shuffle":
                targets = node.args[:1]
            if inspect.isfunction(method) and depth < 3:
                own, *others = method.__code__.co_varnames[: method.__code__.co_argcount] or ("",)
                with suppress(OSError, SyntaxError):
                    yield from _changed_by(
                        _source_of(method), {**method.__globals__, own: owner}, set(others), depth + 1
                    )
        yield from ((value_of(each.value, names), each.attr) for each in targets if isinstance(each, ast.Attribute))


def _is_read(player: Player, owner: Any, name: str) -> bool:
    """Whether loading fails without that attribute."""
    value = vars(owner).pop(name)
    try:
        player.fetch(range(2))
    except AttributeError as error:
        return name in str(error)
    finally:
        vars(owner)[name] = value
    return False


def _unsent_change(loop: EpochLoop, player: Player) -> Iterator[CauseRow]:
    parts = {id(value): name for name, value in held_by(player.dataset) if type(value).__dictoffset__}
    for statement in loop.node.body:
        simple = (
            each
            for each in live_nodes(statement, loop.steady)
            if isinstance(each, (ast.Expr, ast.Assign, ast.AugAssign))
        )
        for node in simple:
            for owner, name in _changed_by(node, loop.names, loop.stored):
                is_own = id(owner) in parts and name in vars(owner) and _is_private(vars(owner)[name])
                if is_own and _is_read(player, owner, name):
                    yield loop.row("unsent", node, detail=name)
                    return


def _may_be_told(loop: EpochLoop, attribute: str) -> bool:
    """Whether anything in the program calls set_epoch with more than a constant, or sets the epoch itself."""
    if any(_SET_EPOCH in "".join(linecache.getlines(file)) for file in loop.library_files):
        return True
    modules = [vars(each) for each in list(sys.modules.values()) if type(each) is type(sys)]
    own = {file: names for names in modules if isinstance(file := names.get("__file__"), str) and is_users_file(file)}
    for file, names in islice((own | {loop.file: loop.steady}).items(), _MOST_FILES):
        text = "".join(linecache.getlines(file))
        if _SET_EPOCH not in text and f".{attribute}" not in text:
            continue
        nodes = list(live_nodes(ast.parse(text), names))
        constant = {
            id(each.func) for each in nodes if isinstance(each, ast.Call) and each.args and _are_constant(each, names)
        }
        for node in nodes:
            is_call = getattr(node, "attr", getattr(node, "value", None)) == _SET_EPOCH and id(node) not in constant
            is_set = getattr(node, "attr", "") == attribute and isinstance(getattr(node, "ctx", None), ast.Store)
            if is_call or (is_set and getattr(node.value, "id", "") != "self"):  # type: ignore[attr-defined]
                return True
    return False


def _are_constant(call: ast.Call, names: dict[str, Any]) -> bool:
    nodes = (node for argument in call.args for node in live_nodes(argument, names))
    return all(isinstance(node, (ast.Constant, ast.IfExp)) for node in nodes)


def _never_told(loop: EpochLoop, holder: Any, epoch: Callable[[], list[Any]]) -> Iterator[CauseRow]:
    """Some part of it draws by an epoch that nobody sets."""
    for _, part in held_by(holder):
        if inspect.isfunction(method := inspect.getattr_static(type(part), _SET_EPOCH, None)):
            numbers = [name for name in method.__code__.co_names if type(vars(part).get(name)) is int]
            if numbers and not _may_be_told(loop, numbers[0]) and (first := epoch()) == epoch():
                vars(part)[numbers[0]] += 1
                if epoch() != first:
                    yield loop.row("untold", subject=type(part).__name__)
                    return


def _order(sampler: Any, is_batched: bool) -> list[Any]:
    return list(islice(chain.from_iterable(sampler) if is_batched else sampler, _COMPARED_INDICES))


def _shift_seeds() -> None:
    """Whatever is seeded from now on gets another seed."""

    def shifted(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return call(random.getrandbits(31))

    class Generator(torch.Generator):
        def manual_seed(self, seed: int) -> Any:
            return super().manual_seed(seed + 1)

    seed_python, numpy = random.Random.seed, sys.modules.get("numpy.random")
    vars(torch).update(Generator=Generator, manual_seed=partial(shifted, torch.manual_seed))
    random.Random.seed = lambda self, *_, **__: seed_python(self, random.getrandbits(31))  # type: ignore[method-assign]
    random.seed = random._inst.seed
    for name in ("seed", "default_rng", "RandomState") if numpy else ():
        setattr(numpy, name, partial(shifted, getattr(numpy, name)))


def _fixed_seed(loop: EpochLoop, sampler: Any, order: Callable[[], list[Any]]) -> Iterator[CauseRow]:
    """An order that is the same each time is a fault only if a seed decides it: one by length is meant to be."""
    methods = {name for name, each in vars(type(sampler)).items() if inspect.isfunction(each) and name[0] != "_"}
    if not methods and not loop.touches(sampler) and len(first := order()) >= _LEAST_INDICES and first == order():
        _shift_seeds()
        if order() != first:
            yield loop.row("seeded", subject=type(sampler).__name__)


def _seeded_in_loop(loop: EpochLoop, generator: Any) -> Iterator[CauseRow]:
    """The shuffle comes from a generator to which the loop gives one seed in every epoch."""
    words = [getattr(node, "attr", getattr(node, "id", "")) for node in live_nodes(loop.node, loop.steady)]
    for node in live_nodes(loop.node, loop.steady, is_sure=True):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "manual_seed" and len(node.args) == 1:
            taken = next(each for each in live_nodes(node.args[0], loop.steady) if not isinstance(each, ast.IfExp))
            is_fixed = not isinstance(taken, ast.Attribute) and type(value_of(taken, loop.steady)) is int
            is_alone = words.count("manual_seed") == 1 and not any("rng" in word or "state" in word for word in words)
            if is_fixed and is_alone and value_of(node.func.value, loop.names) is (generator or torch):  # type: ignore[attr-defined]
                yield loop.row("reseeded", node)


def next_epoch(pipeline: Pipeline, until_s: float, loop: EpochLoop, loader: DataLoader[Any]) -> Iterator[CauseRow]:
    sampler = pipeline.sampler if pipeline.batch_sampler is None else pipeline.batch_sampler
    if type(shuffler := getattr(loader.batch_sampler, "sampler", loader.sampler)) is RandomSampler:
        yield from _seeded_in_loop(loop, shuffler.generator)
    if sampler is not None:
        order = partial(_order, sampler, pipeline.batch_sampler is not None)
        yield from _never_told(loop, sampler, order)
    player = Player(pipeline, until_s)
    if loader.num_workers and loader.persistent_workers:
        yield from _unsent_change(loop, player)

    def samples() -> list[int]:
        return player.fetch(range(min(_COMPARED_SAMPLES, player.most_samples))).digests

    yield from _never_told(loop, pipeline.dataset, samples)
    if sampler is not None:
        yield from _fixed_seed(loop, sampler, order)
