"""The DataLoader as the loop sees it: iter(), next() and shutdown, with workers or without."""

from collections import deque
from collections.abc import Callable

import simpy

from simloader.engine.node import Node
from simloader.engine.plan import Plan, fetch_threads
from simloader.engine.protocol import Dispatcher
from simloader.engine.worker import Batch, Process, Worker, load, spend
from simloader.scenario.schema import Scenario
from simloader.scenario.typical import startup_of
from simloader.trace.tables import TRAINER

Note = Callable[[int, str, float], None]


class Inbox:
    """A queue with one reader. Unlike a SimPy store, it costs no event while it holds something."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._wake: simpy.Event | None = None
        self.items: deque[Batch] = deque()

    def put(self, batch: Batch) -> None:
        self.items.append(batch)
        if self._wake is not None:
            self._wake.succeed()
            self._wake = None

    def filled(self) -> simpy.Event:
        self._wake = self._env.event()
        return self._wake


def _shuffle_s(scenario: Scenario) -> float:
    """Every rank permutes the whole index."""
    data = scenario.data
    return data.shuffle_cpu * data.samples if scenario.loader.shuffle and data.kind == "map" else 0.0


class InlineLoader:
    """No workers: everything happens inside next()."""

    def __init__(self, env: simpy.Environment, node: Node, scenario: Scenario) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self._threads = fetch_threads(scenario)
        self.receive_s = 0.0

    def begin(self, plan: Plan) -> Process[None]:
        self._fetches = enumerate(plan.fetches)
        yield from spend(self._env, self._node, _shuffle_s(self._scenario))

    def next(self) -> Process[Batch | None]:
        for task, fetch in self._fetches:
            batch = Batch(task, TRAINER, self._env.now)
            yield from load(self._env, self._node, batch, fetch, self._threads)
            if fetch.delivered:
                self.receive_s = fetch.pin_s
                yield from spend(self._env, self._node, fetch.pin_s)
                return batch
        if self._scenario.trainer.ranks == 1:
            yield from spend(self._env, self._node, _shuffle_s(self._scenario))
        return None

    def end(self) -> Process[None]:
        yield from ()


class WorkerLoader:
    """`receive_s` is how long the latest next() spent taking batches over."""

    def __init__(self, env: simpy.Environment, node: Node, scenario: Scenario, note: Note) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self._note = note
        self._workers: list[Worker] = []
        self._pipe = self._inbox = Inbox(env)
        self._sent: dict[int, Batch] = {}
        self._is_pinning = scenario.loader.pin_memory
        self.receive_s = 0.0
        if self._is_pinning:
            self._inbox = Inbox(env)
            env.process(self._pin())

    def begin(self, plan: Plan) -> Process[None]:
        env, settings = self._env, self._scenario.loader
        self._sent = {}
        if self._workers:
            # Persistent workers first finish whatever a loop that broke off left in their queues.
            yield env.all_of([worker.rested() for worker in self._workers if worker.has_work])
        else:
            yield from self._launch()
        self._pipe.items.clear()
        self._inbox.items.clear()
        for worker in self._workers:
            worker.begin_epoch(plan)
        shuffle_s = _shuffle_s(self._scenario)
        yield from spend(env, self._node, shuffle_s)
        # On running dry, RandomSampler permutes the index once more, for nothing.
        self._last_shuffle_s = shuffle_s if self._scenario.trainer.ranks == 1 else 0.0
        tasks = len(plan.fetches) if plan.streams is None else None
        self._dispatcher = Dispatcher(
            settings.num_workers, settings.prefetch_factor, settings.in_order, tasks, self._send
        )
        self._dispatcher.prime()

    def _launch(self) -> Process[None]:
        env, startup = self._env, startup_of(self._scenario)
        for number in range(self._scenario.loader.num_workers):
            yield from spend(env, self._node, startup.launch_cpu)
            worker = Worker(env, self._node, self._scenario, number, self._pipe.put, self._note)
            self._workers.append(worker)
            if startup.serial:
                yield worker.booted

    def _send(self, worker: int, task: int) -> None:
        self._sent[task] = batch = Batch(task, worker, self._env.now)
        self._workers[worker].assign(batch)

    def next(self) -> Process[Batch | None]:
        env, dispatcher, inbox = self._env, self._dispatcher, self._inbox
        self.receive_s = 0.0
        while (task := dispatcher.awaited()) is not None:
            if not dispatcher.has_arrived(task):
                if not inbox.items:
                    yield inbox.filled()
                batch = inbox.items.popleft()
                if self._sent.get(batch.task) is not batch:
                    continue
                if batch.fetch is None:
                    dispatcher.retire(batch.worker)
                    if not self._scenario.loader.persistent_workers:
                        self._workers[batch.worker].stop()
                    continue
                if not self._is_pinning:
                    began_s = env.now
                    yield from self._receive(batch)
                    self.receive_s += env.now - began_s
                if not dispatcher.arrive(batch.task):
                    continue
                task = batch.task
            dispatcher.hand_out(task)
            if self._last_shuffle_s and dispatcher.sampler_ended:
                yield self._node.compute(self._last_shuffle_s)
                self._last_shuffle_s = 0.0
            return self._sent.pop(task)
        return None

    def _receive(self, batch: Batch) -> Process[None]:
        """The sender's own threads must answer, and while it runs Python they wait for its GIL."""
        fetch = batch.fetch
        if fetch is None:
            return
        if fetch.busy_s and batch.worker < len(self._workers) and self._workers[batch.worker].is_fetching:
            yield self._env.timeout(fetch.busy_s) | self._workers[batch.worker].rested()
        if fetch.receive_s:
            # The scheduler favours threads that mostly sleep, so this takes a core's time from the workers
            # without queueing among them. What a crowd really adds to it is measured.
            late_s = fetch.crowded_s and fetch.crowded_s * self._node.excess
            self._node.compute(fetch.receive_s)
            yield self._env.timeout(fetch.receive_s + late_s)

    def _pin(self) -> Process[None]:
        """The pin thread receives eagerly, copies, and frees the shared segment."""
        while True:
            while not self._pipe.items:
                yield self._pipe.filled()
            batch = self._pipe.items.popleft()
            yield from self._receive(batch)
            if batch.fetch is not None:
                yield from spend(self._env, self._node, batch.fetch.pin_s + batch.fetch.free_s)
            self._inbox.put(batch)

    def end(self) -> Process[None]:
        """Persistent workers outlive even the last epoch: they stop when the loader is destroyed."""
        if not self._scenario.loader.persistent_workers:
            for worker in self._workers:
                worker.stop()
            yield self._env.all_of([worker.exited for worker in self._workers])
            self._workers = []
