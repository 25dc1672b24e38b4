"""One loader of a real run, over all its epochs: its order, whether that was shown to be safe, and its pace."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

from simloader.capture.config import AddedMark
from simloader.capture.inspection.contents import sample_digest
from simloader.capture.live.buffer_pool import BufferPool
from simloader.capture.live.crew import Crew, start_crew
from simloader.capture.live.orders import SPARE_BUFFERS, Order, Pace
from simloader.capture.live.packing import PackingCollate
from simloader.capture.live.proof import ON_DEVICE, OTHER_BYTES, OTHER_DRAWS, TOO_LARGE, Fetching, Proof
from simloader.capture.live.state_watch import StateWatch, TooLarge
from simloader.capture.live.worker_setup import StatelessCollate, WorkerSetup
from simloader.capture.loaders.history import History
from simloader.capture.meter.loop_meter import EPOCH
from simloader.capture.system.failure_facts import open_files_limit
from simloader.capture.system.vitals import shm_bytes
from simloader.trace.rows import CAP_THREADS, PACK_BATCHES

_CONTEXT = "_DataLoader__multiprocessing_context"
_WARM_UP_BATCHES = 2
# A look at the dataset that is taken unasked, in case its loader is changed later in the epoch
_UNASKED_LOOK_S = 0.4
_UNASKED_SHARE = 0.002  # of the run's time
_ASKED_LOOK_S = 2.0
_CHECKS_SHARE = 0.15  # of a turn without workers, that looking for changes before each batch may take
_PROVEN_BATCHES = 2
_PROVEN_CAPPED_BATCHES = 5  # Whether a library splits a sum between threads depends on the sample's size.
_MOST_FILES_SHARE = 0.7
_LEAST_SHM_SHARE = 0.2  # of what was free before any worker was added


class LeftAlone(Exception):
    """Its text ends the sentence "It is left alone, because ..."."""


class Source(NamedTuple):
    """The program's loader as an epoch began."""

    attributes: dict[str, Any]
    history: History
    fetching: Fetching

    @property
    def workers(self) -> int:
        return self.fetching.workers

    @property
    def context(self) -> Any:
        """A script without workers need not guard its main part, which any other start would run again."""
        if not self.workers:  # Asking for the default would fix it, and the program's set_start_method would raise.
            return multiprocessing.get_context("fork")
        return self.attributes[_CONTEXT] or multiprocessing.get_context()


class Steered:
    def __init__(self, look: Callable[[float], float], cores: list[int]) -> None:
        """`look` exchanges news with simloader, and returns when that is due again."""
        self._look, self._cores = look, cores
        self.order, self.refusal = Order(), ""
        self.look_due_s = self._watch_due_s = 0.0
        self.own_number = self._number = -1
        self._serial = self._all_batches = self._changed_at_batch = self._batches = 0
        self._changed_s = self._wait_s = self._step_s = 0.0
        self._unsettled_batches = _WARM_UP_BATCHES
        self._proof: Proof | None = None
        self._proving: tuple[Any, ...] = ()
        self._proven: set[tuple[Any, ...]] = set()
        self._wants_real_batch = self._draws = False
        self._has_drawn: Any = None
        self._harmful_cures: tuple[str, ...] = ()
        self._free_shm_bytes: int | None = None

    @property
    def pace(self) -> Pace:
        number = self.own_number if self._number < 0 else self._number
        self._draws |= self._has_drawn is not None and bool(self._has_drawn.value)
        change = (self._serial, self._changed_s, self._changed_at_batch)
        return Pace(
            number,
            self.own_number,
            *change,
            self._batches,
            self._wait_s,
            self._step_s,
            self.refusal,
            self._draws,
            self._harmful_cures,
        )

    def look(self, now_s: float) -> None:
        self.look_due_s = self._look(now_s)

    def note_turn(self, batches: int, wait_s: float, step_s: float) -> None:
        self._all_batches += batches
        if self._unsettled_batches > 0:
            self._unsettled_batches -= batches
        elif self._proof is None:  # The experiment takes cores.
            self._batches += batches
            self._wait_s += wait_s
            self._step_s += step_s

    def note_change(self, crew: Crew | None, owed: int = 0) -> None:
        """`owed` are the batches that were asked for before it, or all at once as it was made."""
        if self._serial != self.order.serial:
            self._serial, self._changed_s, self._changed_at_batch = self.order.serial, monotonic(), self._all_batches
            self._batches, self._wait_s, self._step_s = 0, 0.0, 0.0
            self._unsettled_batches = _WARM_UP_BATCHES + owed
            epoch = None if crew is None else crew.__dict__.get(EPOCH)
            self._number = -1 if epoch is None else epoch.log.row.number

    def refuse(self, reason: str) -> None:
        self.refusal, self._proof, self._number = self.refusal or reason, None, -1
        self.look_due_s = self._look(float("inf"))

    @property
    def cures(self) -> tuple[str, ...]:
        return tuple(cure for cure in self.order.cures if cure not in self._harmful_cures)

    def _claim(self, source: Source) -> tuple[Any, ...]:
        assert self.order.settings is not None
        return id(source.fetching.dataset), self.order.settings["num_workers"], self.cures

    def is_proven_for(self, source: Source) -> bool:
        return self.order.settings is not None and not self.refusal and self._claim(source) in self._proven

    def _setup(self, source: Source) -> WorkerSetup:
        """A loop without workers may keep its labels, and each would hold a descriptor if torch had sent it."""
        packs = PACK_BATCHES in self.cures or not source.workers
        return WorkerSetup(source.fetching.worker_init, source.fetching.collate, self.cures, self._cores, packs)

    def prove(self, source: Source, next_tasks: Callable[[int], list[Any]]) -> None:
        """Begins the experiment, or looks whether it has ended."""
        if self._proof is None:
            if not source.workers:
                self.watch_for_each_batch(source)
            if tasks := next_tasks(_PROVEN_CAPPED_BATCHES if CAP_THREADS in self.cures else _PROVEN_BATCHES):
                self._proving, self._wants_real_batch = self._claim(source), not source.workers
                added = (self._proving[1], self._setup(source))
                self._proof = Proof(
                    source.fetching, tasks, source.context, added, self._turn_s * max(1, source.workers)
                )
        elif (verdict := self._proof.verdict()) is not None:
            self._proof, self._draws = None, verdict.draws
            if verdict.refusal == OTHER_BYTES and CAP_THREADS in self._proving[2]:
                self._harmful_cures = (CAP_THREADS,)  # The rest of the order gets an experiment of its own.
                return
            if verdict.refusal:
                raise LeftAlone(verdict.refusal)
            if verdict.draws and not self.order.may_draw:
                raise LeftAlone(OTHER_DRAWS)
            self._proven.add(self._proving)

    def note_own_batch(self, batch: Any) -> None:
        if self._wants_real_batch and self._proof is not None:
            self._wants_real_batch, self._proof.real = False, sample_digest(batch)

    @property
    def _turn_s(self) -> float:
        return (self._wait_s + self._step_s) / max(1, self._batches)

    def watch_at_start(self, source: Source) -> StateWatch | None:
        began_s = monotonic()
        if self.refusal or (began_s < self._watch_due_s and self.order.settings is None):
            return None
        try:
            return StateWatch(source.fetching.roots, _UNASKED_LOOK_S)
        except TooLarge:
            return None
        finally:
            self._watch_due_s = began_s + (monotonic() - began_s) / _UNASKED_SHARE

    def watch_for_each_batch(self, source: Source) -> StateWatch:
        try:
            watch = StateWatch(source.fetching.roots, _ASKED_LOOK_S)
        except TooLarge:
            raise LeftAlone(TOO_LARGE) from None
        if watch.is_on_device:
            raise LeftAlone(ON_DEVICE)
        if not self._proven and self._batches and watch.check_s > max(_CHECKS_SHARE * self._turn_s, 0.005):
            raise LeftAlone(TOO_LARGE)
        return watch

    def start_crew(self, source: Source, tasks: Iterator[Any], pins: bool, watch: StateWatch | None) -> Crew:
        assert self.order.settings is not None
        if self._free_shm_bytes is None:
            self._free_shm_bytes = shm_bytes()[0] or 0
        if self._has_drawn is None:
            self._has_drawn = source.context.RawValue("b")
        setup = replace(self._setup(source), has_drawn=self._has_drawn, may_draw=self.order.may_draw)
        collate: Callable[[Any], Any] = setup.collate
        if not source.workers and watch is not None:
            collate = StatelessCollate(collate, watch.has_own_change)
        if setup.packs:
            collate = PackingCollate(collate, BufferPool(self.order.settings.get("prefetch_factor", 2) + SPARE_BUFFERS))
        changes = {
            **self.order.settings,
            "collate_fn": collate,
            "worker_init_fn": setup,
            "pin_memory": pins,
            _CONTEXT: source.context,
        }
        mark = AddedMark(self.own_number, self.cures)
        return start_crew(source.attributes, source.history, mark, tasks, **changes)

    def check_room(self) -> None:
        """A loop may keep its batches. The lowest descriptor that is free tells how many are in use."""
        os.close(descriptor := os.open(os.devnull, os.O_RDONLY))
        if descriptor > _MOST_FILES_SHARE * (open_files_limit() or float("inf")):
            raise LeftAlone("open files were running short")
        if (shm_bytes()[0] or 0) < _LEAST_SHM_SHARE * (self._free_shm_bytes or 0):
            raise LeftAlone("shared memory was running short")
