"""How many epochs the program is about to run, as far as its trainer or its loop's source shows. Nothing is guessed."""

from __future__ import annotations

import ast
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from simloader.capture.inspection.source_lines import loop_at, loops_around, names_in_frame
from simloader.capture.loaders.adapters import calling_frames
from simloader.capture.system.failure_facts import is_users_file

_MOST_EPOCHS = 100_000  # more only means "until it is stopped"
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_STOPPERS = ("EarlyStopping", "EarlyStoppingCallback", "Timer")  # the trainers' own callbacks
# Calls that hand on every item of their first argument
_PASSING = ("enumerate", "tqdm", "track", "progress_bar", "log_every", "iter")


def _may_stop(callbacks: list[Any]) -> bool:
    return any(kind.__name__ in _STOPPERS for each in callbacks for kind in type(each).__mro__)


def _transformers(names: dict[str, Any], batches: Callable[[], int]) -> float:
    state, arguments = names["self"].state, names["self"].args
    if _may_stop(names["self"].callback_handler.callbacks):
        return math.inf
    if arguments.max_steps > 0:
        return float((state.max_steps - state.global_step) * arguments.gradient_accumulation_steps / batches())
    return float(arguments.num_train_epochs * (1 - state.global_step / state.max_steps))


def _lightning(names: dict[str, Any], batches: Callable[[], int]) -> float:
    trainer = names["self"].trainer
    if _may_stop(trainer.callbacks):
        return math.inf
    limit = trainer.limit_train_batches
    share = min(1.0, limit / batches()) if isinstance(limit, int) else limit
    by_epochs = (trainer.max_epochs - trainer.current_epoch) * share if (trainer.max_epochs or -1) > 0 else math.inf
    if trainer.max_steps > 0:
        return float(
            min(by_epochs, (trainer.max_steps - trainer.global_step) * trainer.accumulate_grad_batches / batches())
        )
    return float(by_epochs)


def _keras(names: dict[str, Any], batches: Callable[[], int]) -> float:
    callbacks = getattr(names["callbacks"], "callbacks", names["callbacks"])  # It wraps the user's list in time.
    if names["steps_per_epoch"] or _may_stop(callbacks or []):
        return math.inf
    return float(names["epochs"] - names["initial_epoch"])


# By the module and the function that hold the loop over the epochs
_TRAINERS: dict[tuple[str, str], Callable[[dict[str, Any], Callable[[], int]], float]] = {
    ("transformers.trainer", "_inner_training_loop"): _transformers,
    ("lightning.pytorch.loops.fit_loop", "run"): _lightning,
    ("lightning.pytorch.loops.fit_loop", "setup_data"): _lightning,
    ("pytorch_lightning.loops.fit_loop", "run"): _lightning,
    ("pytorch_lightning.loops.fit_loop", "setup_data"): _lightning,
    ("mmengine.runner.loops", "run"): lambda names, _: names["self"].max_epochs - names["self"].epoch,
    ("keras.src.backend.torch.trainer", "fit"): _keras,
}


def _member(owner: Any, key: Any, is_attribute: bool) -> Any:
    """Without running any code of the owner's."""
    if isinstance(owner, dict) and dict.__contains__(owner, key):
        return dict.__getitem__(owner, key)
    if type(owner).__module__.startswith("omegaconf."):
        node = vars(owner)["_content"][key]
        return vars(node).get("_val", node)
    if not is_attribute:
        raise KeyError(key)
    return inspect.getattr_static(owner, key)


def _value(node: ast.AST, names: dict[str, Any]) -> Any:
    """Raises for what only running code could tell."""
    if isinstance(node, ast.Name):
        return names[node.id]
    if isinstance(node, ast.Attribute):
        return _member(_value(node.value, names), node.attr, True)
    if isinstance(node, ast.Subscript):
        return _member(_value(node.value, names), ast.literal_eval(node.slice), False)
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_count(node.left, names), _count(node.right, names))
    return ast.literal_eval(node)


def _count(node: ast.AST, names: dict[str, Any]) -> int:
    if type(value := _value(node, names)) is not int:
        raise TypeError
    return value


def _called(node: ast.Call) -> str:
    return str(getattr(node.func, "id", None) or getattr(node.func, "attr", ""))


def _unwrapped(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and _called(node) in _PASSING and node.args:
        node = node.args[0]
    return node


def _is_options(value: Any) -> bool:
    return type(value).__module__.startswith(("argparse", "omegaconf."))


def _exits(node: ast.AST, names: dict[str, Any]) -> Iterator[ast.AST]:
    """The statements that may leave a loop early. One behind a switch that is off (`if args.dry_run`) cannot."""
    children: Any = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and isinstance(node.test, ast.Attribute):
        with suppress(Exception):
            if _is_options(_value(node.test.value, names)) and _value(node.test, names) is False:
                children = node.orelse
    for child in children:
        if isinstance(child, (ast.Break, ast.Return)) or (isinstance(child, ast.Call) and _called(child) == "exit"):
            yield child
        elif not isinstance(child, (ast.FunctionDef, ast.Lambda)):
            yield from _exits(child, names)


def _in_source(frames: list[FrameType]) -> float:
    """One `for` over all of the loader's batches, within one `for` over a range, and no way out of either."""
    loops: list[tuple[FrameType, ast.For | ast.While]] = []
    over_batches = None
    for frame in (frame for frame in frames if is_users_file(frame.f_code.co_filename)):
        place, code = (frame.f_code.co_filename, frame.f_lineno), frame.f_code
        is_wrapper = code.co_flags & inspect.CO_GENERATOR or code.co_name == "__iter__"
        if over_batches is None and is_wrapper:
            if loops_around(*place):
                return math.inf  # It goes through the loader again and again.
            continue
        if over_batches is None:
            over_batches = loop_at(*place)
            if not over_batches or isinstance(_unwrapped(over_batches.iter), ast.Call):
                return math.inf
            if any(_exits(over_batches, names_in_frame(frame))):
                return math.inf
        loops += [(frame, loop) for loop in loops_around(*place)]
    ((frame, loop),) = loops
    names = names_in_frame(frame)
    if not isinstance(loop, ast.For) or any(_exits(loop, names)):
        return math.inf
    counted = _unwrapped(loop.iter)
    if not isinstance(counted, ast.Call) or _called(counted) not in ("range", "trange"):
        return math.inf
    return len(range(*(_count(each, names) for each in counted.args)))


def planned_epochs(loader: Any) -> float | None:
    """As the loader is first iterated, and from then on: a resumed run has fewer left."""
    with suppress(Exception):
        frames = list(calling_frames())
        known = ((_TRAINERS.get((each.f_globals.get("__name__", ""), each.f_code.co_name)), each) for each in frames)
        trainer = next((pair for pair in known if pair[0]), None)
        epochs = (
            trainer[0](names_in_frame(trainer[1]), loader.__len__) if trainer and trainer[0] else _in_source(frames)
        )
        return round(float(epochs), 3) if 0 < epochs <= _MOST_EPOCHS else None
    return None
