"""The other ranks of a folded run, in which one simulated rank stands for all.

The node carries that rank's load once for each of its ranks. What is left of the others is how late their own draws
make them at the barrier, which is worked out for all at once, at the speeds that the simulated rank meets.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import simpy

from simloader.engine.draws import FoldedStreams, is_random
from simloader.engine.fetch_plan import Demand, draw_steps, fetch_threads
from simloader.engine.layout import Counts, Layout, busy_workers
from simloader.engine.signals import Process
from simloader.engine.worker import Batch
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Floats

_MEMORY = 0.8  # of the slowdown that earlier batches met, at each new one
_CROWDED = 1.1  # a smaller slowdown is not worth following
_LONG_WAIT = 0.1  # of a batch's loading: in a shorter one the workers hardly come to rest
_LEAST_RECEIPTS = 8  # over which the price of one is averaged


def can_fold(scenario: Scenario) -> bool:
    """A loop that runs ahead of its accelerator, or behind a thread, hides lateness in ways that are not followed.

    Without workers, a late rank speeds up as each other one finishes its batch, which is not followed either.
    """
    trainer = scenario.trainer
    is_followed = scenario.loader.num_workers > 0 and not (trainer.runs_ahead or trainer.thread_buffer)
    return trainer.ranks > 1 and (is_followed or not is_random(scenario))


def _dispatch_order(layout: Layout) -> Counts:
    order = np.lexsort((layout.worker, layout.position))
    return np.asarray(order[layout.delivered[order]])


def with_mean_load(of_all: Demand, cuts: tuple[int, ...] = ()) -> Demand:
    """The first rank's demand, scaled so that its copies load the node as all ranks together would.

    That holds for each stretch between `cuts`, which count batches.
    """
    samples = of_all.layout.samples
    stretch = np.full(len(samples), len(cuts))
    order = _dispatch_order(of_all.layout)
    stretch[order] = np.searchsorted(cuts, np.arange(len(order)), side="right")
    shares = np.bincount(stretch, samples) / samples.sum()

    def levelled(rows_s: Floats) -> Floats:
        own_s, due_s = np.bincount(stretch, rows_s[0]), shares * rows_s.sum() / len(rows_s)
        return np.asarray(rows_s[0] * np.divide(due_s, own_s, out=np.ones(len(own_s)), where=own_s > 0)[stretch])

    cpu_s, storage_s = levelled(of_all.cpu_s), levelled(of_all.storage_s)
    return replace(of_all, cpu_s=cpu_s, storage_s=storage_s, delay_s=of_all.delay_s[0], stuck_s=of_all.stuck_s[0])


class Peers:
    """One epoch's barrier. Arrays end in one entry for each rank, the simulated one first."""

    def __init__(
        self,
        env: simpy.Environment,
        scenario: Scenario,
        of_all: Demand,
        own: Demand,
        draws: FoldedStreams,
        has_new_workers: bool,
    ) -> None:
        data, loader, layout, ranks = scenario.data, scenario.loader, of_all.layout, len(of_all.cpu_s)
        self._env = env
        self._workers = workers = busy_workers(scenario)
        self._window = workers * loader.prefetch_factor
        self._in_order = loader.in_order
        self._loop_receives = not loader.pin_memory
        self._receive_memory = 1 - 1 / max(workers, _LEAST_RECEIPTS)
        order = _dispatch_order(layout)
        # By batch in the order of dispatch, and by kind: on a core, on storage, and what no crowd slows down
        self._costs_s = np.empty((len(order), 3, ranks))
        for kind, rows_s in enumerate((of_all.cpu_s, of_all.storage_s, of_all.delay_s + of_all.stuck_s)):
            self._costs_s[:, kind] = rows_s.T[order]
        self._own_s = np.array([own.cpu_s, own.storage_s, own.stuck_s]).T.copy()
        self._costs_s[:, :2, 0] = self._own_s[order, :2]
        if has_new_workers:
            self._costs_s[:workers, 0] += (first_cpu_s := data.first_batch_cpu / fetch_threads(scenario))
            self._costs_s[:workers, 2] += data.first_batch_time
            self._own_s[order[:workers], 0] += first_cpu_s
        steps = draw_steps(scenario.trainer, len(layout.samples), draws)
        device_s, host_s = (np.broadcast_to(part_s, of_all.cpu_s.shape).T for part_s in steps)
        self.steps_s = device_s[:, 0], host_s[:, 0]
        steps_s = np.maximum(device_s, host_s + scenario.trainer.launch_time)
        self._longer_steps_s = steps_s - steps_s[:, :1]
        self.longest_device_s = device_s.max(axis=1)

        self._slowdown = np.ones(3)
        self._cpu_took_s = self._cpu_due_s = self._storage_took_s = self._storage_due_s = 0.0
        self._receive_s = self._receipts = 0.0
        self._taken = 0
        self._drained: simpy.Event | None = None
        self._drained_s: float | None = None
        self._crowding = 1.0
        self._usual_s = self._costs_s.mean(axis=(0, 2))
        self.rested: Callable[[], simpy.Event] | None = None  # of the simulated rank's workers
        # The others' clock gains on the simulation's while they have the node to themselves: since when, and how much.
        self._gained_since_s, self._gained_s = [0.0], [0.0]
        self._ranks = np.arange(ranks)
        self._level = self._behind_s = np.zeros(ranks)

    def follow(self, batch: Batch, asked_s: float, delivered_s: float, receive_s: float, sampler_s: float) -> None:
        """The simulated rank got this batch. Work out when the others get theirs."""
        _, _, fetch, _, started_s, ready_s, read_s, core_wait_s, cpu_s = batch.account
        ready_s += self._gained_s[bisect_right(self._gained_since_s, ready_s) - 1]
        asked_s, delivered_s = asked_s + self._gained_s[-1], delivered_s + self._gained_s[-1]
        self._learn_slowdown(int(fetch), cpu_s + core_wait_s, read_s)
        if self._loop_receives:
            self._receive_s = self._receive_s * self._receive_memory + receive_s
        if not self._taken:
            self._prime(started_s)
        if self._in_order:
            got_s = self._next_in_order(self._behind_s + asked_s, batch.worker, ready_s) + sampler_s
            got_s[0] = delivered_s
            self._send_in_order(got_s)
        else:
            got_s = self._first_to_come(self._behind_s + asked_s, sampler_s)
            got_s[0] = delivered_s
        self._behind_s = got_s - delivered_s + self._longer_steps_s[self._taken]
        self._taken += 1

    def wait(self) -> simpy.Event:
        late_s, self._behind_s = max(0.0, *self._behind_s.tolist()), self._level
        if late_s and self._drained is not None and not self._drained.processed:
            return self._env.process(self._wait_while_draining(late_s, self._drained))
        if late_s and self.rested and self._drained is None and self._in_order:
            loading_s, usual_s = float(self._slowdown.dot(self._usual_s)), float(self._usual_s.sum())
            if loading_s > _CROWDED * usual_s and late_s > _LONG_WAIT * loading_s:
                return self._env.process(self._wait_in_crowd(late_s, self.rested(), loading_s / usual_s))
        return simpy.Timeout(self._env, late_s)

    def _wait_in_crowd(self, late_s: float, rested: simpy.Event, crowding: float) -> Process[None]:
        """Once the waiting ranks' slots are full, the straggler has the node to itself."""
        env, end_s = self._env, self._env.now + late_s
        yield env.timeout(late_s) | rested
        if (left_s := end_s - env.now) > 0:
            yield env.timeout(left_s / crowding)
            self._gained_since_s.append(env.now)
            self._gained_s.append(self._gained_s[-1] + left_s - left_s / crowding)

    @property
    def has_sent_all(self) -> bool:
        """True at one batch of the epoch."""
        return self._taken == max(1, len(self._costs_s) - self._window)

    def drain(self) -> None:
        """Once the simulated workers have finished the epoch, the others' stragglers have the node to themselves."""
        usual_s = self._usual_s
        if self._in_order and self.rested and usual_s.any():
            self._crowding = max(1.0, float(self._slowdown.dot(usual_s) / usual_s.sum()))
            self._drained = drained = self.rested()
            drained.callbacks.append(self._note_drained)

    def _note_drained(self, _: simpy.Event) -> None:
        self._drained_s = self._env.now + self._gained_s[-1]

    def _wait_while_draining(self, late_s: float, drained: simpy.Event) -> Process[None]:
        env, end_s = self._env, self._env.now + late_s
        yield env.timeout(late_s) | drained
        yield env.timeout(max(0.0, end_s - env.now) / self._crowding)

    def _learn_slowdown(self, fetch: int, cpu_took_s: float, storage_took_s: float) -> None:
        cpu_s, storage_s, stuck_s = self._own_s[fetch].tolist()
        self._cpu_took_s = self._cpu_took_s * _MEMORY + cpu_took_s
        self._storage_took_s = self._storage_took_s * _MEMORY + storage_took_s - stuck_s
        self._cpu_due_s = self._cpu_due_s * _MEMORY + cpu_s
        self._storage_due_s = self._storage_due_s * _MEMORY + storage_s
        if self._cpu_due_s:
            self._slowdown[0] = self._cpu_took_s / self._cpu_due_s
        if self._storage_due_s:
            self._slowdown[1] = self._storage_took_s / self._storage_due_s

    def _prime(self, started_s: float) -> None:
        workers, ranks = self._workers, len(self._ranks)
        # When each batch is expected. It decides which ones a loop receives early, or which it takes out of order.
        self._due_s = np.full((len(self._costs_s) + workers, ranks), np.inf)
        costs_s = self._slowdown.dot(self._costs_s[: self._window])
        for first in range(0, len(costs_s), workers):
            round_s = costs_s[first : first + workers]
            before_s = self._due_s[first - workers :][: len(round_s)] if first else started_s
            self._due_s[first : first + len(round_s)] = before_s + round_s
        start_s = np.full(ranks, started_s)
        self._free_s: dict[int, Floats] = {}
        self._start_s = self._latest_s = start_s
        self._sent_s = deque([start_s] * self._window)
        self._received = np.zeros(ranks, dtype=int)
        # Out of order: by worker, when the tasks in its queue were sent, and which is next
        self._queues_s = np.full((self._window // workers, workers, ranks), started_s)
        self._turns = np.zeros((workers, ranks), dtype=int)

    def _next_in_order(self, asked_s: Floats, worker: int, own_ready_s: float) -> Floats:
        task = self._taken
        ready_s = np.maximum(self._free_s.get(worker, self._start_s), self._sent_s.popleft())
        ready_s += self._slowdown.dot(self._costs_s[task])
        ready_s += own_ready_s - ready_s[0]
        self._free_s[worker] = ready_s
        if self._drained_s is not None:
            ready_s = np.minimum(ready_s, self._drained_s + np.maximum(ready_s - self._drained_s, 0) / self._crowding)
        if not self._receive_s:
            return np.asarray(np.maximum(asked_s, ready_s))
        # A loop receives all that reached the pipe before the batch that it waits for.
        self._latest_s = np.maximum(self._latest_s, self._due_s[task])
        received = (self._due_s[task : task + self._window] <= self._latest_s).sum(axis=0) + task
        new, self._received = np.maximum(received - self._received, 0), received
        each_s = self._receipt_s(int(new[0]))
        receiving_s = new * each_s
        return np.asarray(np.maximum(asked_s + receiving_s, ready_s + np.minimum(receiving_s, each_s)))

    def _receipt_s(self, new_receipts: int) -> float:
        """What receiving one batch has cost of late."""
        self._receipts = self._receipts * self._receive_memory + new_receipts
        return self._receive_s / max(self._receipts, 1.0)

    def _send_in_order(self, sent_s: Floats) -> None:
        self._sent_s.append(sent_s)
        if self._receive_s and (task := self._taken + self._window) < len(self._costs_s):
            begun_s = np.maximum(self._due_s[task - self._workers], sent_s)
            self._due_s[task] = begun_s + self._slowdown.dot(self._costs_s[task])

    def _first_to_come(self, asked_s: Floats, sampler_s: float) -> Floats:
        """The worker whose batch is taken gets the next task."""
        ranks, heads_s, queues_s = self._ranks, self._due_s[: self._workers], self._queues_s
        worker = heads_s.argmin(axis=0)
        ready_s, turn = heads_s[worker, ranks], self._turns[worker, ranks]
        got_s = np.maximum(asked_s, ready_s) + (self._receipt_s(1) + sampler_s)
        queues_s[turn, worker, ranks] = got_s
        self._turns[worker, ranks] = turn = (turn + 1) % len(queues_s)
        task = self._taken + self._workers
        cost_s = self._slowdown.dot(self._costs_s[task]) if task < len(self._costs_s) else np.inf
        heads_s[worker, ranks] = np.maximum(ready_s, queues_s[turn, worker, ranks]) + cost_s
        return np.asarray(got_s)
