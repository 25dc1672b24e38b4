"""A worker process: it boots, works through its own queue of tasks, and stops."""

from collections import deque
from collections.abc import Callable, Iterator

import simpy

from simloader.engine.fetch_plan import Fetch, Payload, Plan, fetch_threads
from simloader.engine.node import Node
from simloader.engine.signals import Process, Signal
from simloader.scenario.schema import Scenario
from simloader.scenario.typical import startup_of

# The fields of `Batch.account`
ACCOUNT = ("task", "worker", "fetch", "dispatched_s", "started_s", "ready_s", "read_s", "core_wait_s", "cpu_s")
_WAKING_THREADS = 2  # carry a task: the queue's feeder in the loop's process, and the worker


class Batch:
    """A task on its way through the loader. `payload` stays None if it found its worker dry."""

    __slots__ = ("account", "dispatched_s", "payload", "task", "worker")
    account: tuple[float, ...]

    def __init__(self, task: int, worker: int, dispatched_s: float) -> None:
        self.task = task
        self.worker = worker
        self.dispatched_s = dispatched_s
        self.payload: Payload | None = None


def load(env: simpy.Environment, node: Node, batch: Batch, fetch: Fetch, threads: float) -> Process[None]:
    """Do the work of one fetch, and note on the batch where its time went."""
    number, payload, storage_s, delay_s, stuck_s, mixed_s, compute_s = fetch
    started_s = env.now
    read_s = cpu_s = core_wait_s = 0.0
    if storage_s:
        yield node.read(storage_s)
        read_s = env.now - started_s
    if delay_s or stuck_s:
        yield simpy.Timeout(env, delay_s + stuck_s)
        read_s += stuck_s
    if mixed_s:
        done = node.mix(mixed_s)
        running_s, queued_s, reading_s = node.mixed_running_s, node.mixed_queued_s, node.mixed_reading_s
        yield done
        cpu_s = node.mixed_running_s - running_s
        core_wait_s = node.mixed_queued_s - queued_s
        read_s += node.mixed_reading_s - reading_s
    if compute_s:
        done = node.compute(compute_s, threads)
        began_s, running_s = env.now, node.cpu_running_s
        yield done
        ran_s = node.cpu_running_s - running_s
        cpu_s += ran_s
        core_wait_s += env.now - began_s - ran_s
    batch.payload = payload
    batch.account = batch.task, batch.worker, number, batch.dispatched_s, started_s, env.now, read_s, core_wait_s, cpu_s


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
        self._wake = Signal(env)
        self._rest: simpy.Event | None = None
        self._is_stopping = self._is_dry = False
        self.is_fetching = False
        self.booted = env.event()
        self.exited = env.process(self._live())

    def begin_epoch(self, plan: Plan) -> None:
        self._fetches = plan.fetches
        self._stream = None if plan.streams is None else iter(plan.streams[self._number])
        self._is_dry = False

    def assign(self, task: int) -> None:
        if not self._is_dry:
            self._queue.append(Batch(task, self._number, self._env.now))
            if not self.is_fetching:
                self._wake.fire()

    def stop(self) -> None:
        """The current fetch is finished; the tasks behind it are skipped."""
        self._is_stopping = True
        self._queue.clear()
        self._wake.fire()

    @property
    def has_work(self) -> bool:
        return self.is_fetching or bool(self._queue)

    def rested(self) -> simpy.Event:
        """Fires when the worker next has nothing to do."""
        if self._rest is None:
            self._rest = self._env.event()
        return self._rest

    def _live(self) -> Process[None]:
        env, node, queue, startup = self._env, self._node, self._queue, startup_of(self._scenario)
        began_s = env.now
        yield from spend(env, node, startup.boot_cpu, startup.boot_time)
        self._note(self._number, "starting", began_s)
        self.booted.succeed()
        threads, is_new, machine = fetch_threads(self._scenario), True, self._scenario.machine
        while queue or not self._is_stopping:
            if not queue:
                self._come_to_rest()
                yield self._wake
                if queue and machine.dispatch_time:
                    yield simpy.Timeout(env, machine.dispatch_time + _WAKING_THREADS * machine.wake_time * node.excess)
                continue
            batch = queue.popleft()
            self.is_fetching = True
            index = batch.task if self._stream is None else next(self._stream, None)
            if index is not None:
                fetch = self._fetches[index]
                if is_new:
                    fetch, is_new = self._as_first(fetch, threads), False
                yield from load(env, node, batch, fetch, threads)
            if batch.payload is None:
                self._is_dry = True
                queue.clear()
            self._post(batch)
        self._come_to_rest()
        began_s = env.now
        yield from spend(env, node, startup.stop_cpu, startup.stop_time)
        self._note(self._number, "stopping", began_s)

    def _as_first(self, fetch: Fetch, threads: float) -> Fetch:
        """A new process's first batch is dearer."""
        data = self._scenario.data
        number, payload, storage_s, delay_s, stuck_s, mixed_s, compute_s = fetch
        delay_s, compute_s = delay_s + data.first_batch_time, compute_s + data.first_batch_cpu / threads
        return number, payload, storage_s, delay_s, stuck_s, mixed_s, compute_s

    def _come_to_rest(self) -> None:
        self.is_fetching = False
        if self._rest is not None:
            self._rest.succeed()
            self._rest = None
