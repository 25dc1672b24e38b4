"""Hands a running epoch over to other workers, and back, so that the loop gets what a plain run would give it.

The program's own iterator stays as it was built, and draws each task at the moment of a plain run. The added workers
load what a scout expects it to draw. A batch is delivered only if that was right and the dataset has not changed;
at any doubt the program's own iterator goes on with the very tasks that are due.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from time import monotonic
from typing import Any

from simloader.capture.inspection.contents import sample_digest
from simloader.capture.journal import absorb, hide_frame
from simloader.capture.live.crew import Crew
from simloader.capture.live.orders import Order
from simloader.capture.live.proof import KEEPS_STATE, OTHER_DRAWS
from simloader.capture.live.scout import Scout
from simloader.capture.live.state_watch import StateWatch
from simloader.capture.live.steered import LeftAlone, Source, Steered
from simloader.capture.live.worker_setup import OtherDraws, StateKept
from simloader.capture.meter.feed import Method
from simloader.capture.meter.loop_meter import epoch_of, tell

_DISPATCH = "_try_put_index"
_OWN = object()  # in place of a batch: the program's own iterator is to give it
_FREE_RESTARTS = 2
_BATCHES_A_RESTART = 4  # for each worker, below which starting them again and again cannot pay


def _is_same_task(one: Any, other: Any) -> bool:
    with suppress(Exception):
        if one == other:
            return True
    return (digest := sample_digest(one)) is not None and digest == sample_digest(other)


def _noting(tasks: Iterator[Any], noted: deque[Any]) -> Iterator[Any]:
    for task in tasks:
        noted.append(task)
        yield task


def _draw(owner: weakref.ref[Any], due: deque[Any]) -> None:
    """Stands in for sending a task to one of the program's own workers."""
    with suppress(StopIteration):
        due.append(owner()._next_index())  # type: ignore[union-attr]


class _Returned:
    """Tasks that were drawn, and then the sampler's own. Unlike a chain it never nests, and never stops asking."""

    def __init__(self, due: list[Any], tasks: Any) -> None:
        is_nested = type(tasks) is _Returned
        self._due: deque[Any] = deque([*due, *(tasks._due if is_nested else ())])
        self._tasks: Iterator[Any] = tasks._tasks if is_nested else tasks

    def __iter__(self) -> _Returned:
        return self

    def __next__(self) -> Any:
        return self._due.popleft() if self._due else next(self._tasks)


class Relay:
    """It hangs on the program's iterator and holds no reference to it, so that dropping that stops all workers."""

    def __init__(self, steered: Steered, source: Source) -> None:
        self._steered, self._source = steered, source
        self._has_workers = source.workers > 0
        self._watch: StateWatch | None = None
        self._due: deque[Any] = deque()  # drawn from the real sampler, and not given to its own workers
        self._sent: deque[Any] = deque()  # to the crews
        self._ahead: Iterator[Any] | None = None
        self._crews: deque[Crew] = deque()
        self._order = self._crew_order = Order()  # the latest that was looked at, and that a crew follows
        self._delivered_s: float | None = None
        self._restarts = self._batches = 0
        self._is_new = True
        self._kept: Crew | None = None  # Added workers persist only where the program's own do.

    def starting(self, iterator: Any) -> None:
        """Before it draws the first tasks of an epoch."""
        self._dismiss()
        self._due.clear()
        self._delivered_s, self._order = None, Order()
        iterator.__dict__.pop(_DISPATCH, None)
        if self._has_workers and self._is_new:  # Its own workers are forked before the sampler is asked.
            self._watch = self._steered.watch_at_start(self._source)
        if self._has_workers and self._steered.is_proven_for(self._source):
            iterator.__dict__[_DISPATCH] = partial(_draw, weakref.ref(iterator), self._due)

    def started(self, iterator: Any) -> None:
        """Its own workers have just been given the dataset as it is now, unless they persist."""
        is_new, self._is_new = self._is_new, False
        if not self._has_workers:
            return
        try:
            if _DISPATCH in iterator.__dict__:
                self._hand_over(iterator, is_unchanged=is_new and self._watch is None)
        except Exception as error:
            self._fail(error)
        if self._ahead is None:
            self._give_back(iterator)

    def __call__(self, iterator: Any, own_next: Method) -> Any:
        asked_s, steered = monotonic(), self._steered
        step_s, batch = asked_s - (self._delivered_s or asked_s), _OWN
        try:
            if asked_s >= steered.look_due_s:
                steered.look(asked_s)
            if self._ahead is not None or (steered.order.serial != self._order.serial and not steered.refusal):
                batch = self._from_crew(iterator)
            if batch is _OWN:
                batch = own_next(iterator)
                steered.note_own_batch(batch)
            elif self._has_workers:
                _draw(weakref.ref(iterator), self._due)
        except BaseException as error:
            hide_frame(error)
            steered.note_turn(0, monotonic() - asked_s, step_s)
            raise
        self._delivered_s = monotonic()
        steered.note_turn(1, self._delivered_s - asked_s, step_s)
        return batch

    def _from_crew(self, iterator: Any) -> Any:
        steered = self._steered
        if not self._has_workers and not self._due:
            with suppress(StopIteration):
                self._due.append(iterator._next_index())
            if not self._due:
                self._end_epoch()
                if epoch := epoch_of(iterator):
                    tell(epoch, epoch.end, "exhausted", monotonic())
                raise StopIteration
        try:
            if steered.order.serial != self._order.serial or steered.refusal:
                self._follow_order(iterator)
            if self._ahead is None:
                self._give_back(iterator)
            elif not self._has_workers or iterator._send_idx == iterator._rcvd_idx:
                return self._take(iterator)
        except Exception as error:
            self._fail(error)
            self._give_back(iterator)
        return _OWN

    def _follow_order(self, iterator: Any) -> None:
        steered = self._steered
        if steered.order.settings is None or steered.refusal:
            self._give_back(iterator)
            self._kept = None
            self._order = steered.order
            steered.note_change(None)
        elif steered.is_proven_for(self._source):
            self._hand_over(iterator, is_unchanged=False)
        else:
            steered.prove(
                self._source, lambda count: list(islice(chain(self._due, Scout(iterator._sampler_iter)), count))
            )

    def _hand_over(self, iterator: Any, is_unchanged: bool) -> None:
        """Where its own workers have another dataset than new ones would get, that waits for the next epoch."""
        steered, source = self._steered, self._source
        kept, self._kept = self._kept if self._crew_order.serial == steered.order.serial else None, None
        if not self._has_workers:
            if self._watch is None or self._watch.has_changed():
                self._dismiss()
                self._watch = steered.watch_for_each_batch(source)
        elif kept is None and not is_unchanged and (self._watch is None or self._watch.has_changed()):
            self._order = steered.order
            return
        if self._ahead is None:
            self._ahead = _noting(chain(list(self._due), Scout(iterator._sampler_iter)), self._sent)
        if self._has_workers:
            iterator.__dict__[_DISPATCH] = partial(_draw, weakref.ref(iterator), self._due)
        for earlier in self._crews:
            earlier.take_no_more()
        if (crew := kept) is None:
            crew = steered.start_crew(source, self._ahead, iterator._pin_memory, self._watch)
        else:
            crew.begin_epoch(self._ahead)
        self._crews.append(crew)
        self._order = self._crew_order = steered.order
        steered.note_change(crew, crew.owed)

    def _take(self, iterator: Any) -> Any:
        if not self._due:
            self._end_epoch()
            return _OWN
        if not self._has_workers and self._watch is not None and self._watch.has_changed():
            self._restart(iterator)
        while len(self._crews) > 1 and not self._crews[0].owed:
            self._crews.popleft().dismiss()
        if not self._sent or not _is_same_task(self._sent[0], self._due[0]):
            raise LeftAlone("its sampler's next indices cannot be known ahead")
        self._steered.check_room()
        batch = self._crews[0]._next_data()  # type: ignore[no-untyped-call]
        self._sent.popleft()
        self._due.popleft()
        self._batches += 1
        if not self._sent and self._crews[-1].is_kept:  # Some loops count their batches, and never ask for more.
            self._kept = self._crews[-1]
        return batch

    def _restart(self, iterator: Any) -> None:
        """The loop has changed the dataset, and what was loaded ahead is out of date."""
        self._restarts += 1
        workers = self._crews[-1]._num_workers
        if self._restarts - _FREE_RESTARTS > self._batches / (_BATCHES_A_RESTART * workers):
            raise LeftAlone("the loop keeps changing its dataset")
        self._dismiss()
        self._hand_over(iterator, is_unchanged=False)

    def _end_epoch(self) -> None:
        if self._crews and not self._sent and not self._crews[-1].is_kept:
            with suppress(StopIteration):  # That stops its workers in torch's own way.
                self._crews[-1]._next_data()  # type: ignore[no-untyped-call]
        self._dismiss()

    def _dismiss(self) -> None:
        """A crew that owes nothing stops as it is dropped, unless it is kept for the next epoch."""
        while self._crews:
            if (crew := self._crews.pop()).owed:
                crew.dismiss()
        self._sent.clear()
        self._ahead = None

    def _give_back(self, iterator: Any) -> None:
        with suppress(Exception):
            self._dismiss()
        due = list(self._due)
        self._due.clear()
        iterator.__dict__.pop(_DISPATCH, None)
        if due:
            iterator._sampler_iter = _Returned(due, iterator._sampler_iter)
        for _ in due if self._has_workers else ():
            iterator._try_put_index()

    def _fail(self, error: Exception) -> None:
        absorb(error, "")
        known = {StateKept: KEEPS_STATE, OtherDraws: OTHER_DRAWS, LeftAlone: str(error)}
        self._kept = None
        self._steered.refuse(known.get(type(error), f"its added workers failed ({type(error).__name__})"))
