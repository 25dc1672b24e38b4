"""One rank's training loop."""

from collections.abc import Callable

import numpy as np
import simpy

from simloader.engine.accelerator import DEVICE_ACCOUNT, Accelerator, Barrier
from simloader.engine.batch_counter import note_batches
from simloader.engine.draws import RandomStreams
from simloader.engine.fetch_plan import Plan, draw_steps
from simloader.engine.loader import InlineLoader, WorkerLoader
from simloader.engine.node import Node
from simloader.engine.peers import Peers
from simloader.engine.prefetch_thread import PrefetchThread
from simloader.engine.signals import Process
from simloader.engine.worker import ACCOUNT, Batch
from simloader.scenario.schema import Scenario
from simloader.trace.tables import TRAINER, Columns, Span

_ROW = ("asked_s", "delivered_s", "receive_s", "sampler_s", "stepped_s", "free_s", "copy_s", *ACCOUNT)
_BATCHES_PER_NOTE = 64
_MOST_SPINS = 8
_SPIN_RESOLUTION = 100  # spinning for less than this part of a step is left out


def _columns(names: tuple[str, ...], rows: list[float]) -> Columns:
    return dict(zip(names, np.fromiter(rows, float, len(rows)).reshape(-1, len(names)).T, strict=True))


class Rank:
    """`tables` gathers the batches that the loop got, epoch by epoch."""

    def __init__(self, env: simpy.Environment, node: Node, scenario: Scenario, rank: int, barrier: Barrier) -> None:
        self._env = env
        self._node = node
        self._scenario = scenario
        self._rank = rank
        self._barrier = barrier
        self.tables: list[Columns] = []
        self.spans: list[Span] = []
        loader, buffer = self._make_loader(scenario, self._note), scenario.trainer.thread_buffer
        self._loader = PrefetchThread(env, loader, buffer) if buffer else loader
        self._validation_loader: InlineLoader | WorkerLoader | None = None

    def _make_loader(self, scenario: Scenario, note: Callable[[int, str, float], None]) -> InlineLoader | WorkerLoader:
        if scenario.loader.num_workers:
            return WorkerLoader(self._env, self._node, scenario, note)
        return InlineLoader(self._env, self._node, scenario)

    def _note(self, worker: int, state: str, began_s: float) -> None:
        if self._env.now > began_s:
            self.spans.append(Span(self._rank, worker, state, began_s, self._env.now))

    def train(self, epoch: int, plan: Plan, draws: RandomStreams, peers: Peers | None = None) -> Process[None]:
        env, node, loader, trainer = self._env, self._node, self._loader, self._scenario.trainer
        steps_s = peers.steps_s if peers else draw_steps(trainer, len(plan.fetches), draws)
        device_times_s, host_times_s = (times_s.tolist() for times_s in steps_s)
        is_pinned, batch_size, last = (
            self._scenario.loader.pin_memory,
            self._scenario.loader.batch_size,
            trainer.max_batches,
        )
        copy_rate = (trainer.pinned_copy_rate if is_pinned else None) or trainer.copy_rate
        sample_copy_s = self._scenario.data.tensor_bytes / copy_rate if copy_rate else 0.0
        copy_blocks = not (is_pinned and trainer.non_blocking)
        sync_every, in_flight, accumulate = trainer.sync_every, trainer.steps_in_flight, trainer.accumulate
        has_peers, wake_s, spin = trainer.ranks > 1, self._scenario.machine.wake_time, trainer.sync_spin
        launch_s, once_s = trainer.launch_time, trainer.first_step_time if epoch == 0 else 0.0
        accelerator = Accelerator(env, (peers or self._barrier).wait, trainer.reduce_time)
        if peers and isinstance(loader, WorkerLoader):
            peers.rested = loader.rested
        rows: list[float] = []
        taken = 0

        asked_s = env.now
        yield from loader.begin(plan)
        self._note(TRAINER, "starting", asked_s)
        for batch in loader.deliveries():
            if not isinstance(batch, Batch):
                yield batch
                continue
            delivered_s, payload = env.now, batch.payload
            assert payload is not None
            host_s, device_s, free_s, copy_s = host_times_s[taken], device_times_s[taken], 0.0, 0.0
            taken += 1
            if not taken % _BATCHES_PER_NOTE:
                note_batches(_BATCHES_PER_NOTE)
            if peers:
                peers.follow(batch, asked_s, delivered_s, loader.receive_s, loader.sampler_s)
                if peers.has_sent_all:
                    peers.drain()
            if payload.free_s and not is_pinned and taken > 1:
                # Rebinding the loop's variable unmaps the previous batch.
                yield node.cut_in(free_s := payload.free_s)
            if sample_copy_s and copy_blocks:
                # Such a copy waits for the stream, and holds the host while it lasts.
                yield from self._wait_for(accelerator.awaited(0))
                yield env.timeout(copy_s := sample_copy_s * payload.samples)
            elif sample_copy_s:
                device_s += sample_copy_s * payload.samples
            if in_flight:
                yield from self._wait_for(accelerator.awaited(in_flight - 1))
            launched_s = env.now
            if once_s:
                yield env.timeout(once_s)
                device_s, once_s = device_s and device_s + once_s, 0.0
            if host_s:
                yield from self._compute(host_s if trainer.step_time.mean else host_s * payload.samples / batch_size)
            if launch_s:
                yield simpy.Timeout(env, launch_s)
            reduces = has_peers and not taken % accumulate
            if sync_every == 1:
                if spin:
                    node.spin(spin)
                yield from accelerator.work(launched_s, device_s, reduces)
                if spin:
                    node.spin(-spin)
            else:
                accelerator.queue(launched_s, device_s, reduces)
                if sync_every and not taken % sync_every:
                    yield from self._wait_for(accelerator.awaited(0))
            if wake_s and device_s and accelerator.awaited(0) is None and (excess := node.excess):
                yield env.timeout(wake_s * excess)
            stepped_s = env.now
            rows += asked_s, delivered_s, loader.receive_s, loader.sampler_s, stepped_s, free_s, copy_s
            rows += batch.account
            asked_s = stepped_s
            if taken == last:
                break
        yield from loader.end()
        self._note(TRAINER, "stopping", asked_s)
        yield from self._wait_for(accelerator.awaited(0))
        note_batches(taken % _BATCHES_PER_NOTE)
        table = self._table(epoch, plan, rows) | _columns(DEVICE_ACCOUNT, accelerator.account)
        if peers:
            # The trace lacks the ranks whose longer steps would show that this part is not the loader's doing.
            longer_s = peers.longest_device_s[:taken] - device_times_s[:taken]
            table["peers_s"] = np.maximum(table["peers_s"] - longer_s, 0.0)
        self.tables.append(table)

    def _table(self, epoch: int, plan: Plan, rows: list[float]) -> Columns:
        table = _columns(_ROW, rows)
        fetches = table.pop("fetch").astype(int)
        return table | {
            "rank": np.full(len(fetches), self._rank),
            "epoch": np.full(len(fetches), epoch),
            "batch": np.arange(len(fetches)),
            "samples": plan.samples[fetches],
            "send_s": table["cpu_s"] * plan.send_shares[fetches],
        }

    def _compute(self, work_s: float) -> Process[None]:
        """Threads that meet at barriers spin while one of them waits for a core, which is more work."""
        env, node, trainer = self._env, self._node, self._scenario.trainer
        negligible_s = work_s / _SPIN_RESOLUTION
        for _ in range(_MOST_SPINS):
            done = node.compute(work_s, trainer.step_threads)
            began_s, running_s = env.now, node.cpu_running_s
            yield done
            work_s = trainer.step_crowding * (env.now - began_s - (node.cpu_running_s - running_s))
            if work_s <= negligible_s:
                return
            # Steps that queue only for one another must not feed on their own spinning.
            work_s = min(work_s, _SPIN_RESOLUTION * negligible_s)

    def _wait_for(self, step: simpy.Event | None) -> Process[None]:
        """A host that spins takes a core from the workers, but no faster core would end its wait sooner."""
        if step is not None:
            spin = self._scenario.trainer.sync_spin
            self._node.spin(spin)
            yield step
            self._node.spin(-spin)

    def validate(self, scenario: Scenario, plan: Plan) -> Process[None]:
        """A pass over a second loader, which has its own workers."""
        began_s = self._env.now
        loader = self._validation_loader = self._validation_loader or self._make_loader(scenario, lambda *_: None)
        yield from loader.begin(plan)
        for item in loader.deliveries():
            yield self._env.timeout(scenario.trainer.validation_step_time) if isinstance(item, Batch) else item
        yield from loader.end()
        self._note(TRAINER, "validating", began_s)
