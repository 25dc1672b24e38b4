"""One loader of a real run, seen from outside: when to look again, what was tried, and whether that helped."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from simloader.capture.live.orders import Order, Pace
from simloader.trace.rows import LEFT_ALONE, TAKEN_BACK, ChangeRow

_NOTABLE_WAIT = 0.03  # of the loop's time
_LEAST_GAIN = 1.02  # for which a change is kept
_OTHER_PACE = 1.15  # by which a loader has become another one
_OTHER_TRIAL_PACE = 1.5  # from which a change that did not help may be tried again
_FIRST_LOOK_S, _TRIAL_S, _LATER_LOOK_S = 1.5, 2.0, 5.0
_LEAST_BATCHES = 6
_LEAST_ROUNDS = 3  # of the workers
_PAUSE_S, _PAUSE_STEPS = 0.5, 5  # Beyond these a tick holds a checkpoint, a validation or a compilation.
_MOST_TRIALS = 6
_CHOOSING_SHARE = 0.005  # of the run's time, past the first choices
_FREE_CHOICES = 3
_LEAD_S = 3.0  # of a recording, before a window

Chooser = Callable[[dict[int, Pace], float, Order], tuple[Order | None, str]]


class _Tick(NamedTuple):
    batches: int
    wait_s: float
    step_s: float


class Window:
    """The loop's pace over the latest ticks. Ranks keep step, so the one that waits most tells it."""

    def __init__(self, paces: dict[int, Pace]) -> None:
        self._latest, self._ticks, self.began_s = paces, list[_Tick](), time.monotonic()

    def add(self, paces: dict[int, Pace]) -> None:
        ticks = [
            _Tick(now.batches - before.batches, now.wait_s - before.wait_s, now.step_s - before.step_s)
            for pid, now in paces.items()
            for before in [self._latest.get(pid, now)]
        ]
        if min(tick.batches for tick in ticks) > 0:
            self._ticks.append(max(ticks, key=lambda tick: tick.wait_s / tick.batches))
        if min(tick.batches for tick in ticks) != 0 or paces.keys() != self._latest.keys():
            self._latest = paces

    @property
    def total(self) -> _Tick:
        usual_s = median([tick.step_s / tick.batches for tick in self._ticks] or [0.0])
        plain = [tick for tick in self._ticks if tick.step_s < _PAUSE_S + _PAUSE_STEPS * usual_s * tick.batches]
        return _Tick(*map(sum, zip(_Tick(0, 0.0, 0.0), *plain, strict=True)))


def _turn_s(total: _Tick) -> float:
    return (total.wait_s + total.step_s) / total.batches


class Pilot:
    def __init__(self, paces: dict[int, Pace], choose: Chooser, write: Callable[[ChangeRow], None]) -> None:
        self.order = self._kept = Order()
        self._choose, self._write = choose, write
        self._window = Window({pid: pace._replace(batches=0, wait_s=0.0, step_s=0.0) for pid, pace in paces.items()})
        self._window.began_s, self._window_s = 0.0, _FIRST_LOOK_S
        self._trial: ChangeRow | None = None  # that has not been judged
        self._kept_row: ChangeRow | None = None
        self._tried: list[tuple[object, ...]] = []
        self._tried_turn_s = 0.0  # before the latest of them
        self._judged_turn_s: float | None = None  # at which nothing better was found
        self._choices, self._choice_due_s = 0, 0.0
        self._is_over = False

    @property
    def is_changed(self) -> bool:
        return self.order.settings is not None

    def _row(self, paces: dict[int, Pace], **fields: object) -> ChangeRow:
        return ChangeRow(min(paces), paces[min(paces)].own_number, 0)._replace(**fields)  # type: ignore[arg-type]

    def _give(self, order: Order) -> None:
        self.order = order._replace(serial=self.order.serial + 1)

    def give_up(self, paces: dict[int, Pace], reason: str) -> None:
        """For good, and on all ranks."""
        if self._is_over:
            return
        made = [row for row in (self._kept_row, self._trial) if row and row.moment_s]
        for row in made:
            self._write(row._replace(outcome=TAKEN_BACK, reason=reason))
        self._write(self._row(paces, outcome=LEFT_ALONE, reason=reason))
        self._is_over = True
        self._give(Order())

    def tick(self, paces: dict[int, Pace]) -> None:
        if refusal := next((pace.refusal for pace in paces.values() if pace.refusal), ""):
            self.give_up(paces, refusal)
        if self._is_over:
            return
        if any(pace.serial != self.order.serial for pace in paces.values()):
            self._window = Window({})
            return
        if self._trial is not None and not self._trial.moment_s:
            lead = paces[min(paces)]
            self._trial = self._trial._replace(moment_s=lead.changed_s, batch=lead.changed_at_batch, draws=lead.draws)
            harmful = {cure for pace in paces.values() for cure in pace.harmful_cures}
            self._trial = self._trial._replace(cures=tuple(cure for cure in self._trial.cures if cure not in harmful))
            self._write(self._trial)
        if any(pace.draws for pace in paces.values()):  # Some datasets draw only now and then.
            self._trial, self._kept_row = self._with_draws(self._trial), self._with_draws(self._kept_row)
        self._window.add(paces)
        total, workers = self._window.total, (self.order.settings or {}).get("num_workers", 0)
        if total.batches >= max(_LEAST_BATCHES, _LEAST_ROUNDS * workers) and sum(total[1:]) >= self._window_s:
            from_s, self._window, self._window_s = self._window.began_s - _LEAD_S, Window(paces), _LATER_LOOK_S
            if self._trial is None:
                self._look(paces, total, from_s)
            else:
                self._judge(self._trial, paces, total, from_s)

    def _with_draws(self, row: ChangeRow | None) -> ChangeRow | None:
        if row is not None and not row.draws:
            self._write(row := row._replace(draws=True))
        return row

    def _judge(self, trial: ChangeRow, paces: dict[int, Pace], total: _Tick, from_s: float) -> None:
        trial, self._trial = trial._replace(after_s=_turn_s(total), after_wait_s=total.wait_s / total.batches), None
        if trial.before_s >= _LEAST_GAIN * trial.after_s:
            self._write(trial)
            self._kept, self._kept_row, self._judged_turn_s = self.order, trial, None
            self._look(paces, total, from_s)
            return
        self._write(trial._replace(outcome=TAKEN_BACK, reason="it was no faster"))
        # Only workers that run show their threads and their affinity.
        order, _ = self._choose(paces, from_s, self.order)
        if order is not None and order.cures != self.order.cures and self._may_try(order, trial.before_s):
            self._try(order, trial._replace(moment_s=0.0, after_s=0.0, after_wait_s=0.0))
        else:
            self._judged_turn_s = trial.before_s
            self._give(self._kept)

    def _look(self, paces: dict[int, Pace], total: _Tick, from_s: float) -> None:
        turn_s, known_s, began_s = _turn_s(total), self._judged_turn_s, time.monotonic()
        before = self._row(paces, before_s=turn_s, before_wait_s=total.wait_s / total.batches)
        if total.wait_s < _NOTABLE_WAIT * (total.wait_s + total.step_s):
            if not self._choices and known_s is None:
                self._write(before._replace(outcome=LEFT_ALONE, reason="it keeps up"))
                self._judged_turn_s = 0.0
            return
        is_known = known_s is not None and known_s / _OTHER_PACE < turn_s < known_s * _OTHER_PACE
        if is_known or began_s < self._choice_due_s or len(self._tried) >= _MOST_TRIALS:
            return
        order, reason = self._choose(paces, from_s, self.order)
        self._choices += 1
        if self._choices >= _FREE_CHOICES:
            self._choice_due_s = began_s + (time.monotonic() - began_s) / _CHOOSING_SHARE / 4
        if order is not None and self._may_try(order, turn_s):
            self._try(order, before)
            return
        self._judged_turn_s = turn_s
        if not self._tried:
            self._write(before._replace(outcome=LEFT_ALONE, reason=reason))

    def _may_try(self, order: Order, turn_s: float) -> bool:
        is_alike = turn_s / _OTHER_TRIAL_PACE < self._tried_turn_s < turn_s * _OTHER_TRIAL_PACE
        return order[1:3] != self.order[1:3] and not (is_alike and order[1:3] == self._tried[-1])

    def _try(self, order: Order, before: ChangeRow) -> None:
        self._give(order)
        self._tried.append(order[1:3])
        self._tried_turn_s = before.before_s
        self._trial = before._replace(serial=self.order.serial, settings=order.settings, cures=order.cures)
        self._window_s = _TRIAL_S
