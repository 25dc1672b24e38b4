"""Calling one function on many points, on all cores or on the user's executor, without losing any to another."""

import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from typing import Generic, TypeVar

from simloader.api.process_pool import NotStartedError, process_pool, usable_cores
from simloader.errors import InputError
from simloader.views.progress import Report

Point = TypeVar("Point")
Result = TypeVar("Result")

# About what it costs to start the processes and import the model in them
START_S = 1.0
# Enough to keep a cluster busy, without a copy of the scenario in flight for every point
_MOST_IN_FLIGHT = 4096
_DIED = "The process that simulated this died. It may have run out of memory."


def map_points(
    function: Callable[[Point], Result],
    points: Sequence[Point],
    failed: Callable[[str], Result],
    report: Report,
    executor: Executor | None = None,
    keep: Callable[[Point, Result], None] = lambda point, result: None,
) -> list[Result]:
    """The results in order. `failed(why)` stands in for one that a worker did not bring back.

    `keep` gets each result as it comes, so that an interruption loses none.
    """
    work = _Work(function, points, failed, report, keep)
    if executor is None:
        work.begin_here()
    else:
        work.do_on_executor(executor)
    work.finish_on_all_cores()
    return [work.results[number] for number in range(len(points))]


class _Work(Generic[Point, Result]):
    def __init__(
        self,
        function: Callable[[Point], Result],
        points: Sequence[Point],
        failed: Callable[[str], Result],
        report: Report,
        keep: Callable[[Point, Result], None],
    ) -> None:
        self._keep = keep
        self._function, self._points, self._failed, self._report = function, points, failed, report
        self.results: dict[int, Result] = {}
        self._waiting = deque(range(len(points)))
        # A death takes other points with it, so each of those gets a second try alone.
        self._suspects: deque[int] = deque()
        self._in_flight: dict[Future[Result], int] = {}
        self._report_progress()

    @property
    def left(self) -> int:
        return len(self._points) - len(self.results)

    def _report_progress(self) -> None:
        done, total = len(self.results), len(self._points)
        if total and (done % max(1, total // 500) == 0 or done == total):
            self._report(f"Simulated {done:,} of {total:,}", done / total)

    def _finish(self, number: int, result: Result) -> None:
        self.results[number] = result
        self._keep(self._points[number], result)
        self._report_progress()

    def _do_next_here(self) -> None:
        number = self._waiting.popleft()
        self._finish(number, self._function(self._points[number]))

    def begin_here(self) -> None:
        """Until the rest, at the pace so far, would take so long that two processes make up for their start."""
        began_s = time.monotonic()
        while self.left:
            spent_s = time.monotonic() - began_s
            if self.left > 1 and spent_s >= START_S / 4 and spent_s * self.left >= 2 * START_S * len(self.results):
                return
            self._do_next_here()

    def finish_on_all_cores(self) -> None:
        """A death breaks the pool, and a new one goes on."""
        if self.left and usable_cores() == 1:
            while self.left:
                self._do_next_here()
        while self.left:
            with process_pool(min(usable_cores(), self.left)) as pool:
                if error := pool.startups[0].exception():
                    raise NotStartedError from error
                with suppress(BrokenExecutor):
                    self._share(pool.executor, 2 * len(pool.startups))

    def do_on_executor(self, executor: Executor) -> None:
        """The user's executor cannot be started anew, so what it leaves is for this machine."""
        try:
            self._share(executor, _MOST_IN_FLIGHT)
        except BrokenExecutor as error:
            if not self.results and not self._suspects:
                raise InputError(f"The executor takes no work: {error}. Pass one that is running.") from None
            self._report(f"The executor stopped. The other {self.left:,} are simulated on this machine.", None)
            self._waiting.extendleft(reversed(self._suspects))
            self._suspects.clear()
        finally:
            # Only here: loky fails to kill the workers of a pool that holds a cancelled future.
            for future in self._in_flight:
                future.cancel()

    def _share(self, executor: Executor, most_in_flight: int) -> None:
        self._try_suspects(executor)
        self._try_waiting(executor, most_in_flight)
        self._try_suspects(executor)

    def _try_waiting(self, executor: Executor, most_in_flight: int) -> None:
        in_flight = self._in_flight
        in_flight.clear()
        ended: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        try:
            while self._waiting or in_flight:
                if self._waiting and len(in_flight) < most_in_flight and ended.empty():
                    future = _submit(executor, self._function, self._points[self._waiting[0]])
                    in_flight[future] = self._waiting.popleft()
                    future.add_done_callback(ended.put)
                    continue
                future = ended.get()
                if future.cancelled() or future.exception() is not None:
                    self._suspects.append(in_flight.pop(future))
                else:
                    self._finish(in_flight.pop(future), future.result())
        finally:
            self._suspects.extend(in_flight.values())

    def _try_suspects(self, executor: Executor) -> None:
        while self._suspects:
            future = _submit(executor, _again, self._function, self._points[self._suspects[0]])
            try:
                result = future.result()
            except BrokenExecutor:
                result = self._failed(_DIED)
            except Exception as error:
                result = self._failed(f"{type(error).__name__}: {error}")
            self._finish(self._suspects.popleft(), result)


def _submit(executor: Executor, function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Each kind of executor has its own error for being shut down, or for having lost its cluster."""
    try:
        return executor.submit(function, *arguments)
    except Exception as error:
        raise BrokenExecutor(str(error).rstrip(".")) from error


def _again(function: Callable[[Point], Result], point: Point) -> Result:
    """Dask knows a task by its function and arguments, and would answer the same one with its first failure."""
    return function(point)
