"""Finds, in the loop's source, a second loader that each epoch goes through in many small batches.

A trial stops before its epoch ends: what comes then may take hours, or publish a model. So nothing here is timed.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from simloader.capture.inspection.live_source import live_nodes, value_of
from simloader.capture.passes.experiments.next_epoch import EpochLoop
from simloader.trace.rows import SMALL_BATCHES, CauseRow


def _has(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(each, kinds) for each in ast.walk(node))


def _gone_through(node: ast.AST, names: dict[str, Any]) -> list[ast.AST]:
    """What a whole loop takes its items from, or what a function of Python's is given."""
    if isinstance(node, ast.For) and not _has(node, ast.Break, ast.Return):
        is_wrapped = isinstance(node.iter, ast.Call) and getattr(node.iter.func, "id", "") in ("enumerate", "tqdm")
        return node.iter.args[:1] if is_wrapped else [node.iter]  # type: ignore[attr-defined]
    if isinstance(node, ast.Call) and inspect.isfunction(value_of(node.func, names)):
        return [*node.args, *(each.value for each in node.keywords)]
    return []


def small_batches(loop: EpochLoop, loader: DataLoader[Any]) -> Iterator[CauseRow]:
    others = [
        each for each in loop.node.body if all(value_of(part, loop.names) is not loader for part in ast.walk(each))
    ]
    if any(_has(each, ast.Continue) for each in others):
        return  # Most epochs may skip it.
    for node in (node for each in others for node in live_nodes(each, loop.steady, is_sure=True)):
        for source in _gone_through(node, loop.steady):
            other = value_of(source, loop.steady)
            is_smaller = isinstance(other, DataLoader) and 2 * other.batch_size <= loader.batch_size  # type: ignore[operator]
            if is_smaller and len(other) >= len(loader):
                row = loop.row("", source, number=len(other), samples=other.batch_size)
                yield row._replace(code=SMALL_BATCHES)
                return
