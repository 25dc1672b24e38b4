"""One rank's training loop, its accelerator, and the meetings between ranks."""

from collections.abc import Callable
from itertools import count

import numpy as np
import simpy

from simloader.engine.draws import Luck
from simloader.engine.loader import InlineLoader, WorkerLoader
from simloader.engine.node import Node
from simloader.engine.plan import Plan
from simloader.engine.worker import Process
from simloader.scenario.schema import Scenario
from simloader.trace.tables import TRAINER, Span

ROW = (
    *("rank", "epoch", "batch", "asked_s", "delivered_s", "receive_s", "step_s", "device_s"),
    *("task", "worker", "samples", "dispatched_s", "started_s", "ready_s", "read_s", "core_wait_s", "cpu_s"),
    "send_share",
)
_MOST_SPINS = 8


class Meeting:
    """A barrier that ranks reach again and again."""

    def __init__(self, env: simpy.Environment, ranks: int) -> None:
        self._env = env
        self._ranks = ranks
        self._present = 0
        self._everyone = env.event()

    def attend(self) -> simpy.Event:
        everyone = self._everyone
        self._present += 1
        if self._present == self._ranks:
            self._present = 0
            self._everyone = self._env.event()
            everyone.succeed()
        return everyone


class Rank:
    """`rows` gathers one tuple, in the order of ROW, for each batch that the loop got."""

    def __init__(self, env: simpy.Environment, node: Node, scenario: Scenario, rank: int, meeting: Meeting) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self._rank = rank
        self._meeting = meeting
        self.rows: list[tuple[float, ...]] = []
        self.spans: list[Span] = []
        self._loader = self._make_loader(scenario, self._note)
        self._validation_loader: InlineLoader | WorkerLoader | None = None
        self._queued: simpy.Event | None = None  # the end of the last step that the host left running

    def _make_loader(self, scenario: Scenario, note: Callable[[int, str, float], None]) -> InlineLoader | WorkerLoader:
        if scenario.loader.num_workers:
            return WorkerLoader(self._env, self._node, scenario, note)
        return InlineLoader(self._env, self._node, scenario)

    def _note(self, worker: int, state: str, began_s: float) -> None:
        if self._env.now > began_s:
            self.spans.append(Span(self._rank, worker, state, began_s, self._env.now))

    def train(self, epoch: int, plan: Plan, luck: Luck) -> Process[None]:
        env, node, loader, trainer = self._env, self._node, self._loader, self._scenario.trainer
        steps = np.ones(len(plan.fetches))
        offsets = np.arange(len(steps)) + luck.stream("steps").integers(2**16)
        device_times_s = luck.draw("step_time", trainer.step_time, steps, offsets).tolist()
        host_times_s = (luck.draw("step_cpu", trainer.step_cpu, steps, offsets) / trainer.step_threads).tolist()
        frees_batches = not self._scenario.loader.pin_memory

        asked_s = env.now
        yield from loader.begin(plan)
        self._note(TRAINER, "starting", asked_s)
        for number in range(trainer.max_batches) if trainer.max_batches else count():
            batch = yield from loader.next()
            if batch is None or batch.fetch is None:
                break
            delivered_s, fetch = env.now, batch.fetch
            if fetch.free_s and frees_batches and number:
                # Rebinding the loop's variable unmaps the previous batch.
                yield node.compute(fetch.free_s)
            if epoch == number == 0 and trainer.first_step_time:
                yield env.timeout(trainer.first_step_time)
            device_s = yield from self._step(number, fetch.samples, host_times_s[number], device_times_s[number])
            self.rows.append((
                self._rank, epoch, number, asked_s, delivered_s, loader.receive_s, env.now - delivered_s, device_s,
                batch.task, batch.worker, fetch.samples, batch.dispatched_s, batch.started_s, batch.ready_s,
                batch.read_s, batch.core_wait_s, batch.cpu_s, fetch.send_share,
            ))  # fmt: skip
            asked_s = env.now
        yield from loader.end()
        self._note(TRAINER, "stopping", asked_s)
        yield from self._synchronize()

    def _step(self, number: int, samples: int, host_s: float, device_s: float) -> Process[float]:
        """Run one step as the host sees it, and return the accelerator's time on it."""
        env, node, scenario, trainer = self._env, self._node, self._scenario, self._scenario.trainer
        is_pinned = scenario.loader.pin_memory
        copy_rate = (trainer.pinned_copy_rate if is_pinned else None) or trainer.copy_rate
        if copy_rate:
            copy_s = scenario.data.tensor_bytes * samples / copy_rate
            if is_pinned:
                device_s += copy_s
            else:
                # A copy from pageable memory waits for the stream, and holds the host while it lasts.
                yield from self._synchronize()
                yield env.timeout(copy_s)
        began_s = env.now
        if host_s:
            if not trainer.step_time.mean:
                host_s *= samples / scenario.loader.batch_size
            yield from self._compute(host_s)
        meets = trainer.ranks > 1 and (number + 1) % trainer.accumulate == 0
        device_work = self._accelerate(self._queued, began_s + device_s, device_s, meets)
        if (number + 1) % trainer.sync_every:
            self._queued = env.process(device_work)
        else:
            self._queued = None
            yield from device_work
            if device_s and scenario.machine.wake_time and (excess := node.excess):
                yield env.timeout(scenario.machine.wake_time * excess)
        return device_s

    def _compute(self, work_s: float) -> Process[None]:
        """Threads that meet at barriers spin while one of them waits for a core, which is more work."""
        env, node, trainer = self._env, self._node, self._scenario.trainer
        negligible_s = work_s / 100
        for _ in range(_MOST_SPINS):
            done = node.compute(work_s, trainer.step_threads)
            began_s, running_s = env.now, node.cpu_running_s
            yield done
            work_s = trainer.step_crowding * (env.now - began_s - (node.cpu_running_s - running_s))
            if work_s <= negligible_s:
                return
            # Steps that queue only for one another must not feed on their own spinning.
            work_s = min(work_s, 100 * negligible_s)

    def _accelerate(
        self, before: simpy.Event | None, earliest_end_s: float, device_s: float, meets: bool
    ) -> Process[float]:
        """Work on a step from its launch or from the end of the one before, and return when it ended."""
        env = self._env
        if before is not None:
            before_end_s = yield before
            earliest_end_s = max(earliest_end_s, before_end_s + device_s)
        if earliest_end_s > env.now:
            yield env.timeout(earliest_end_s - env.now)
        if meets:
            yield self._meeting.attend()
            if self._scenario.trainer.reduce_time:
                yield env.timeout(self._scenario.trainer.reduce_time)
        return env.now

    def _synchronize(self) -> Process[None]:
        if self._queued is not None:
            yield self._queued
            self._queued = None

    def validate(self, scenario: Scenario, plan: Plan) -> Process[None]:
        """A pass over a second loader, which has its own workers."""
        began_s = self._env.now
        loader = self._validation_loader = self._validation_loader or self._make_loader(scenario, lambda *_: None)
        yield from loader.begin(plan)
        while (yield from loader.next()) is not None:
            yield self._env.timeout(scenario.trainer.validation_step_time)
        yield from loader.end()
        self._note(TRAINER, "validating", began_s)
