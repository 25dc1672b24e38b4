"""A worker process: it boots, works through its own queue of tasks, and stops."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import simpy

from simloader.engine.node import Node
from simloader.engine.plan import Fetch, Plan, fetch_threads
from simloader.scenario.schema import Scenario
from simloader.scenario.typical import startup_of

Result = TypeVar("Result")
Process = Generator[simpy.Event, Any, Result]


class Batch:
    """A task on its way through the loader. `fetch` stays None if it found its worker dry."""

    __slots__ = (
        "core_wait_s",
        "cpu_s",
        "dispatched_s",
        "fetch",
        "read_s",
        "ready_s",
        "started_s",
        "task",
        "worker",
    )

    def __init__(self, task: int, worker: int, dispatched_s: float) -> None:
        self.task = task
        self.worker = worker
        self.dispatched_s = self.started_s = self.ready_s = dispatched_s
        self.read_s = self.cpu_s = self.core_wait_s = 0.0
        self.fetch: Fetch | None = None


def load(env: simpy.Environment, node: Node, batch: Batch, fetch: Fetch, threads: float) -> Process[None]:
    """Do the work of one fetch, and note on the batch where its time went."""
    if fetch.read_s:
        began_s = env.now
        yield node.read(fetch.read_s)
        batch.read_s += env.now - began_s
    if fetch.delay_s or fetch.stuck_s:
        yield env.timeout(fetch.delay_s + fetch.stuck_s)
        batch.read_s += fetch.stuck_s
    if fetch.mixed_s:
        done = node.mix(fetch.mixed_s)
        running_s, queued_s, reading_s = node.mixed_running_s, node.mixed_queued_s, node.mixed_reading_s
        yield done
        batch.cpu_s += node.mixed_running_s - running_s
        batch.core_wait_s += node.mixed_queued_s - queued_s
        batch.read_s += node.mixed_reading_s - reading_s
    if fetch.compute_s:
        yield from compute(env, node, batch, fetch.compute_s, threads)
    batch.ready_s = env.now
    batch.fetch = fetch if fetch.delivered else None


def compute(env: simpy.Environment, node: Node, batch: Batch, alone_s: float, threads: float) -> Process[None]:
    done = node.compute(alone_s, threads)
    began_s, running_s = env.now, node.cpu_running_s
    yield done
    ran_s = node.cpu_running_s - running_s
    batch.cpu_s += ran_s
    batch.core_wait_s += env.now - began_s - ran_s


def spend(env: simpy.Environment, node: Node, cpu_s: float, delay_s: float = 0.0) -> Process[None]:
    if cpu_s:
        yield node.compute(cpu_s)
    if delay_s:
        yield env.timeout(delay_s)


class Worker:
    """`post` puts a finished batch into the pipe; `note` records a span of starting or stopping."""

    def __init__(
        self,
        env: simpy.Environment,
        node: Node,
        scenario: Scenario,
        number: int,
        post: Callable[[Batch], None],
        note: Callable[[int, str, float], None],
    ) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self._number = number
        self._post = post
        self._note = note
        self._queue: deque[Batch] = deque()
        self._fetches: list[Fetch] = []
        self._stream: Iterator[int] | None = None
        self._wake: simpy.Event | None = None
        self._rest: simpy.Event | None = None
        self._is_stopping = self._is_dry = False
        self.is_fetching = False
        self.booted = env.event()
        self.exited = env.process(self._live())

    def begin_epoch(self, plan: Plan) -> None:
        self._fetches = plan.fetches
        self._stream = None if plan.streams is None else iter(plan.streams[self._number])
        self._is_dry = False

    def assign(self, batch: Batch) -> None:
        if not self._is_dry:
            self._queue.append(batch)
            self._rouse()

    def stop(self) -> None:
        """The current fetch is finished; the tasks behind it are skipped."""
        self._is_stopping = True
        self._queue.clear()
        self._rouse()

    @property
    def has_work(self) -> bool:
        return self.is_fetching or bool(self._queue)

    def rested(self) -> simpy.Event:
        """Fires when the worker next has nothing to do."""
        if self._rest is None:
            self._rest = self._env.event()
        return self._rest

    def _rouse(self) -> None:
        if self._wake is not None:
            self._wake.succeed()
            self._wake = None

    def _live(self) -> Process[None]:
        env, node, startup = self._env, self._node, startup_of(self._scenario)
        began_s = env.now
        yield from spend(env, node, startup.boot_cpu, startup.boot_time)
        self._note(self._number, "starting", began_s)
        self.booted.succeed()
        yield from self._serve()
        began_s = env.now
        yield from spend(env, node, startup.stop_cpu, startup.stop_time)
        self._note(self._number, "stopping", began_s)

    def _serve(self) -> Process[None]:
        env, node, data, threads = self._env, self._node, self._scenario.data, fetch_threads(self._scenario)
        is_new = True
        while True:
            if not self._queue:
                self.is_fetching = False
                if self._rest is not None:
                    self._rest.succeed()
                    self._rest = None
                if self._is_stopping:
                    return
                self._wake = env.event()
                yield self._wake
                continue
            batch = self._queue.popleft()
            self.is_fetching = True
            batch.started_s = batch.ready_s = env.now
            index = batch.task if self._stream is None else next(self._stream, None)
            if index is not None:
                if is_new and data.first_batch_time:
                    yield env.timeout(data.first_batch_time)
                if is_new and data.first_batch_cpu:
                    yield from compute(env, node, batch, data.first_batch_cpu, 1.0)
                is_new = False
                yield from load(env, node, batch, self._fetches[index], threads)
            if batch.fetch is None:
                self._is_dry = True
                self._queue.clear()
            self._post(batch)
