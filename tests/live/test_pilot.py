"""The tuner's decisions, on made-up paces."""

import pytest

from simloader.api.live.pilot import Pilot
from simloader.capture.live.orders import Order, Pace
from simloader.trace.changes import final_rows

STEP_S = 0.05


class Training:
    """Each rank follows an order at once. `wait_s` is a function of the workers."""

    def __init__(self, wait_s, choices, ranks=1):
        self.wait_s, self.choices, self.written, self.asked = wait_s, list(choices), [], 0
        self.paces = dict.fromkeys(range(1, ranks + 1), Pace(0, 0, 0, 0.0, 0, 0, 0.0, 0.0, "", False))
        self.pilot = Pilot(self.paces, self.choose, self.written.append)

    def choose(self, *_):
        self.asked += 1
        workers = self.choices.pop(0) if self.choices else None
        return (Order(0, {"num_workers": workers}), "") if workers else (None, "nothing is faster")

    @property
    def workers(self):
        return (self.pilot.order.settings or {}).get("num_workers", 0)

    def go(self, batches, pause_s=0.0):
        for _ in range(batches):
            for pid, pace in self.paces.items():
                if pace.serial != (serial := self.pilot.order.serial):
                    pace = pace._replace(serial=serial, changed_s=1.0, batches=0, wait_s=0.0, step_s=0.0)
                wait_s, step_s = pace.wait_s + self.wait_s(self.workers), pace.step_s + STEP_S + pause_s
                self.paces[pid] = pace._replace(batches=pace.batches + 1, wait_s=wait_s, step_s=step_s)
            self.pilot.tick(dict(self.paces))
        return [(row.outcome, (row.settings or {}).get("num_workers")) for row in final_rows(self.written)]


def test_a_loader_that_keeps_up_is_not_even_simulated():
    training = Training(lambda _: 0.0005, [4])
    assert training.go(500) == [("left alone", None)] and not training.asked


def test_a_change_that_helps_is_kept_with_its_measured_gain():
    training = Training(lambda workers: 0.0 if workers else 0.15, [4])
    assert training.go(300) == [("kept", 4)]
    assert training.written[-1].before_s / training.written[-1].after_s == pytest.approx(4)


def test_a_change_that_does_not_help_is_taken_back_and_not_tried_again():
    training = Training(lambda _: 0.15, [4, 4, 4, 4])
    assert training.go(500) == [("taken back", 4)] and training.workers == 0


def test_a_checkpoint_does_not_spoil_the_judgement():
    training = Training(lambda workers: 0.0 if workers else 0.05, [4])
    training.go(25)
    training.go(1, pause_s=30.0)
    assert training.go(100) == [("kept", 4)]


def test_it_looks_again_when_storage_slows():
    training = Training(lambda workers: 0.0 if workers else 0.15, [4, 12])
    training.go(300)
    training.wait_s = lambda workers: 0.0 if workers > 4 else 0.1
    assert training.go(300) == [("kept", 4), ("kept", 12)]


def test_what_did_not_help_is_tried_again_once_a_cache_has_warmed():
    training = Training(lambda _: 0.3, [4, None, 4, 4, 4])
    training.go(40)
    training.wait_s = lambda workers: 0.0 if workers else 0.05
    assert training.go(500) == [("taken back", 4), ("kept", 4)]


def test_one_ranks_refusal_takes_the_change_back_on_all():
    training = Training(lambda workers: 0.0 if workers else 0.15, [4], ranks=2)
    training.go(100)
    training.paces[2] = training.paces[2]._replace(refusal="open files were running short")
    assert training.go(10) == [("taken back", 4), ("left alone", None)] and training.workers == 0
