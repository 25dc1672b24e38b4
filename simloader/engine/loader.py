"""The DataLoader as the loop sees it: iter(), next() and shutdown, with workers or without."""

from collections import deque
from collections.abc import Callable, Iterator

import simpy

from simloader.engine.dispatcher import Dispatcher
from simloader.engine.fetch_plan import Payload, Plan, fetch_threads
from simloader.engine.node import Node
from simloader.engine.signals import Process, Signal
from simloader.engine.worker import Batch, Worker, load, spend
from simloader.scenario.schema import Scenario
from simloader.scenario.typical import startup_of
from simloader.trace.tables import TRAINER

Note = Callable[[int, str, float], None]
# An epoch's batches, each after the events that the loop must wait for to get it
Deliveries = Iterator[Batch | simpy.Event]


class Inbox:
    """A queue with one reader, who waits for `filled` when it is empty. Unlike a SimPy store, it costs no event."""

    def __init__(self, env: simpy.Environment) -> None:
        self.filled = Signal(env)
        self.items: deque[Batch] = deque()

    def put(self, batch: Batch) -> None:
        self.items.append(batch)
        self.filled.fire()


def _shuffle_s(scenario: Scenario) -> float:
    """Every rank permutes the whole index."""
    data = scenario.data
    return data.shuffle_cpu * data.samples if scenario.loader.shuffle and data.kind == "map" else 0.0


def _last_shuffle_s(scenario: Scenario) -> float:
    """On running dry, RandomSampler permutes the index once more, for nothing."""
    return _shuffle_s(scenario) if scenario.trainer.ranks == 1 else 0.0


def _sampler_s(scenario: Scenario) -> tuple[float, float]:
    """The CPU time and the delay of drawing one batch's indices."""
    size = scenario.loader.batch_size
    return scenario.data.sampler_cpu * size, scenario.data.sampler_time * size


class InlineLoader:
    """No workers: everything happens inside next()."""

    def __init__(self, env: simpy.Environment, node: Node, scenario: Scenario) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self.receive_s = self.sampler_s = 0.0

    def begin(self, plan: Plan) -> Process[None]:
        self._fetches = plan.fetches
        yield from spend(self._env, self._node, _shuffle_s(self._scenario))

    def deliveries(self) -> Deliveries:
        env, node, threads = self._env, self._node, fetch_threads(self._scenario)
        draws = any(sampler_s := _sampler_s(self._scenario))
        for task, fetch in enumerate(self._fetches):
            if draws:
                began_s = env.now
                yield from spend(env, node, *sampler_s)
                self.sampler_s = env.now - began_s
            batch = Batch(task, TRAINER, env.now)
            yield from load(env, node, batch, fetch, threads)
            if batch.payload is not None:
                self.receive_s = batch.payload.pin_s
                if self.receive_s:
                    yield node.compute(self.receive_s)
                yield batch
        yield from spend(env, node, _last_shuffle_s(self._scenario))

    def end(self) -> Process[None]:
        yield from ()


class WorkerLoader:
    """`receive_s` is how long the latest next() spent taking batches over, and `sampler_s` drawing indices."""

    def __init__(self, env: simpy.Environment, node: Node, scenario: Scenario, note: Note) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self._note = note
        self._workers: list[Worker] = []
        self._pipe = self._inbox = Inbox(env)
        self.receive_s = self.sampler_s = 0.0
        if scenario.loader.pin_memory:
            self._inbox = Inbox(env)
            env.process(self._pin())

    def begin(self, plan: Plan) -> Process[None]:
        env, settings = self._env, self._scenario.loader
        if self._workers:
            # Persistent workers first finish whatever a loop that broke off left in their queues.
            yield self.rested()
        else:
            yield from self._launch()
        self._pipe.items.clear()
        if settings.pin_memory:
            # What the pin thread still holds of the last epoch goes to the old inbox.
            self._inbox = Inbox(env)
        for worker in self._workers:
            worker.begin_epoch(plan)
        yield from spend(env, self._node, _shuffle_s(self._scenario))
        tasks = len(plan.fetches) if plan.streams is None else None
        send = [worker.assign for worker in self._workers]
        self._dispatcher = Dispatcher(send, settings.prefetch_factor, settings.in_order, tasks)
        began_s = env.now
        for _ in self._dispatcher.priming():
            yield from spend(env, self._node, *_sampler_s(self._scenario))
        self.sampler_s = env.now - began_s

    def rested(self) -> simpy.Event:
        """Fires when each worker has finished the tasks that it holds."""
        return self._env.all_of([worker.rested() for worker in self._workers if worker.has_work])

    def _launch(self) -> Process[None]:
        env, startup = self._env, startup_of(self._scenario)
        for number in range(self._scenario.loader.num_workers):
            yield from spend(env, self._node, startup.launch_cpu)
            worker = Worker(env, self._node, self._scenario, number, self._pipe.put, self._note)
            self._workers.append(worker)
            if startup.serial:
                yield worker.booted

    def deliveries(self) -> Deliveries:
        env, dispatcher, settings = self._env, self._dispatcher, self._scenario.loader
        items, filled, in_order = self._inbox.items, self._inbox.filled, settings.in_order
        receives, last_shuffle_s = not settings.pin_memory, _last_shuffle_s(self._scenario)
        early: dict[int, Batch] = {}
        draws = any(sampler_s := _sampler_s(self._scenario))
        self.receive_s = 0.0
        task = dispatcher.awaited(early)
        while task is not None:
            if task in early:
                batch = early.pop(task)
            else:
                if not items:
                    yield filled
                batch = items.popleft()
                if (payload := batch.payload) is None:
                    dispatcher.retire(batch.worker)
                    if not settings.persistent_workers:
                        self._workers[batch.worker].stop()
                    task = dispatcher.awaited(early)
                    continue
                if receives and (payload.receive_s or payload.busy_s or payload.packed_s):
                    began_s = env.now
                    yield from self._receive(batch.worker, payload)
                    self.receive_s += env.now - began_s
                if in_order and batch.task != task:
                    early[batch.task] = batch
                    continue
            if draws and dispatcher.has_tasks:
                began_s = env.now
                yield from spend(env, self._node, *sampler_s)
                self.sampler_s += env.now - began_s
            dispatcher.hand_out(batch.task, batch.worker)
            if last_shuffle_s and dispatcher.sampler_ended:
                yield self._node.compute(last_shuffle_s)
                last_shuffle_s = 0.0
            yield batch
            self.receive_s = self.sampler_s = 0.0
            task = dispatcher.awaited(early)

    def _receive(self, worker: int, payload: Payload) -> Process[None]:
        """The sender's own threads must answer.

        On an idle core they wake slowly, and then wait for the GIL while the sender runs Python. With no core idle
        they take the sender's place at once, and what is left is their CPU time and the crowd's time slices.
        """
        env, workers, excess = self._env, self._workers, 0.0
        if payload.busy_s or payload.packed_s or payload.crowded_s:
            yield env.timeout(0)  # for the sender to turn to its next task
            excess = self._node.excess
        packed = min(1.0, excess * (self._scenario.machine.cores or 0)) if payload.packed_s else 0.0
        if (busy_s := payload.busy_s * (1 - packed)) and worker < len(workers) and workers[worker].is_fetching:
            yield env.timeout(busy_s) | workers[worker].rested()
        if work_s := payload.receive_s * (1 - packed) + payload.packed_s * packed:
            yield self._node.cut_in(work_s, payload.crowded_s * excess)

    def _pin(self) -> Process[None]:
        """The pin thread receives eagerly, copies, and frees the shared segment."""
        while True:
            while not self._pipe.items:
                yield self._pipe.filled
            batch, inbox = self._pipe.items.popleft(), self._inbox
            if batch.payload is not None:
                yield from self._receive(batch.worker, batch.payload)
                yield from spend(self._env, self._node, batch.payload.pin_s + batch.payload.free_s)
            inbox.put(batch)

    def end(self) -> Process[None]:
        """Persistent workers outlive even the last epoch: they stop when the loader is destroyed."""
        if not self._scenario.loader.persistent_workers:
            for worker in self._workers:
                worker.stop()
            yield self._env.all_of([worker.exited for worker in self._workers])
            self._workers = []
