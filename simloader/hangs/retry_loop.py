"""A sample that never ends, because the dataset tries again and again."""

import ast
import linecache
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import PurePath

from simloader.hangs.hang_report import Frame, name_workers
from simloader.hangs.process_state import ProcessState
from simloader.scenario.units import format_seconds
from simloader.trace.findings import Finding, Note
from simloader.trace.rows import RETRY_LOOP

_LEAST_FACTOR = 1000  # times a sample's usual cost
_LEAST_DEPTH = 20  # of a function that calls itself
_DRAWS = re.compile(r"rand|choice|uniform|integers|sample|shuffle|permutation|normal", re.IGNORECASE)


def _open_loops(frame: Frame) -> list[ast.While | ast.For]:
    """Those around its line that only a condition ends, the innermost first. A stream's own loop yields."""
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(frame.file))))
        loops = [
            node
            for node in nodes
            if isinstance(node, ast.While) or (isinstance(node, ast.For) and "count(" in ast.unparse(node.iter))
            if node.lineno <= frame.line <= (node.end_lineno or 0)
        ]
        return loops[::-1]
    return []


def _tries_again(loop: ast.AST) -> bool:
    """It draws anew or catches an error, where another loop works towards its end."""
    calls = (ast.unparse(node.func) for node in ast.walk(loop) if isinstance(node, ast.Call))
    return any(map(_DRAWS.search, calls)) or any(isinstance(node, ast.ExceptHandler) for node in ast.walk(loop))


def _is_handling(loop: ast.AST, frame: Frame) -> bool:
    handlers = (node for node in ast.walk(loop) if isinstance(node, ast.ExceptHandler))
    return any(node.lineno <= frame.line <= (node.end_lineno or 0) for node in handlers)


def _usual_sample_s(process: ProcessState, everyone: list[ProcessState]) -> float:
    """At most: a first batch is dearer than later ones, and only some of its indices are shown."""
    batch_s = process.first_fetch_s or max(each.first_fetch_s for each in everyone)
    ends = re.fullmatch(r'"(\d+)\.\.(\d+)"', process.indices)
    return batch_s / (int(ends[2]) - int(ends[1]) + 1 if ends else process.indices.count(",") + 1)


def _spins_at(process: ProcessState, is_far_too_long: bool, is_overdue: bool) -> str:
    is_computing = process.state == "computing"
    for frame in process.own_frames:
        for loop in _open_loops(frame):
            if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(loop)):
                continue
            signs = _tries_again(loop), is_far_too_long, is_overdue
            has_failed = (process.error or _is_handling(loop, frame)) and (is_computing or process.call == "sleep")
            if (is_computing and sum(signs) >= 2) or (has_failed and is_overdue):
                return f"the loop at {PurePath(frame.file).name}:{loop.lineno}"
    for (file, function), depth in Counter((each.file, each.function) for each in process.own_frames).most_common(1):
        if depth >= _LEAST_DEPTH and is_overdue:
            return f"{function} in {PurePath(file).name}, which calls itself"
    return ""


def retry_loop(processes: list[ProcessState], waited_s: float, is_overdue: bool) -> Finding | None:
    """Before the wait `is_overdue`, it takes more evidence."""
    for process in processes:
        usual_s = _usual_sample_s(process, processes)
        waited_here_s = min(waited_s, time.monotonic() - process.card.started_s)
        # A stream's batch may begin with a whole shard.
        is_far_too_long = 0 < _LEAST_FACTOR * usual_s < waited_here_s and not process.card.is_iterable
        if where := _spins_at(process, is_far_too_long, is_overdue):
            who = name_workers([process.card.worker] if process.card.worker >= 0 else []).capitalize()
            usual = f" A sample usually takes under {format_seconds(usual_s)}." if is_far_too_long else ""
            error = f" It swallows this error: {process.error}." if process.error else ""
            return Note(
                f"{who} retries {process.sample or 'one sample'} without end, in {where}.{usual}{error} Limit the "
                "number of tries, or leave that sample out. Waiting longer or adding workers will not help.",
                code=RETRY_LOOP,
            )
    return None
