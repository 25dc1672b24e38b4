"""A thread that iterates the loader and keeps a bounded queue of batches ready for the loop."""

import simpy

from simloader.engine.fetch_plan import Plan
from simloader.engine.loader import Deliveries, InlineLoader, WorkerLoader
from simloader.engine.signals import Process
from simloader.engine.worker import Batch


class PrefetchThread:
    """To the loop it is a loader. The thread receives the batches, so the loop spends no time on that."""

    def __init__(self, env: simpy.Environment, loader: InlineLoader | WorkerLoader, capacity: int) -> None:
        self._env = env
        self._loader = loader
        self._capacity = capacity
        self.receive_s = self.sampler_s = 0.0

    def begin(self, plan: Plan) -> Process[None]:
        yield from self._loader.begin(plan)
        self._queue = simpy.Store(self._env, self._capacity)
        self._is_stopping = self._is_drained = False
        self._env.process(self._fill())

    def _fill(self) -> Process[None]:
        for item in self._loader.deliveries():
            yield self._queue.put(item) if isinstance(item, Batch) else item
            if self._is_stopping:
                break
        yield from self._loader.end()
        yield self._queue.put(None)

    def deliveries(self) -> Deliveries:
        while not self._is_drained:
            yield (taken := self._queue.get())
            if taken.value is None:
                self._is_drained = True
            else:
                yield taken.value

    def end(self) -> Process[None]:
        """A loop that breaks off empties the queue, so that the thread can finish."""
        self._is_stopping = True
        while not self._is_drained:
            self._is_drained = (yield self._queue.get()) is None
