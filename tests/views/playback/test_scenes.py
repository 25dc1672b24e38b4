import numpy as np
import pytest

import simloader
from simloader.trace.activity import STATES, activity_of, queue_depth
from simloader.trace.tables import TRAINER, batch_table
from simloader.trace.thinning import steps_between, tallest_rows


def spans_in(activity, lane):
    own = activity["lane"] == lane
    return [
        (STATES[state], round(start_s, 6), round(end_s, 6))
        for state, start_s, end_s in zip(*(activity[name][own] for name in ("state", "start_s", "end_s")), strict=True)
    ]


# Batch 0 is slow, so batches 1 and 2 are finished before it and held back.
STRAGGLER = {
    "worker": [0, 1, 2],
    "dispatched_s": 0.0,
    "started_s": 0.0,
    "ready_s": [4.0, 1.0, 2.0],
    "read_s": [3.0, 1.0, 2.0],
    "cpu_s": [1.0, 0.0, 0.0],
    "asked_s": [0.0, 5.0, 6.0],
    "delivered_s": [4.0, 5.0, 6.0],
    "wait_s": [4.0, 0.0, 0.0],
    "step_s": 1.0,
}


def test_the_trainer_starves_exactly_when_the_report_says(every_nth):
    trainer = spans_in(every_nth.showing.scenes[0].activity, TRAINER)
    assert [span[1:] for span in trainer if span[0] == "starving"] == [(0, 2), (3.5, 4), (5.5, 6)]


def test_a_fast_worker_idles_until_the_loop_frees_a_slot():
    run = simloader.simulate(samples=3, sample_time=1, step_time=5, num_workers=1, prefetch_factor=1)
    worker = spans_in(run.showing.scenes[0].activity, 0)
    assert worker == [("delay", 0, 1), ("delay", 1, 2), ("slots_full", 2, 6), ("delay", 6, 7)]


@pytest.mark.parametrize("settings", [{}, {"num_workers": 0}, {"in_order": False, "epochs": 2, "cores": 2}])
def test_lanes_never_overlap_and_keep_every_second(settings):
    run = simloader.simulate("npy-volumes", step_time=1, **settings)
    activity, table = run.showing.scenes[0].activity, run.batches
    same_lane = np.diff(activity["lane"]) == 0
    assert (activity["start_s"][1:] >= activity["end_s"][:-1] - 1e-9)[same_lane].all()
    lengths_s = activity["end_s"] - activity["start_s"]
    for state, column in (("reading", "read_s"), ("computing", "cpu_s"), ("core_wait", "core_wait_s")):
        assert lengths_s[activity["state"] == STATES.index(state)].sum() == pytest.approx(table[column].sum(), abs=1e-6)


def test_time_that_no_column_explains_is_not_given_to_a_cause():
    batches = batch_table(STRAGGLER | {"read_s": np.nan})
    assert spans_in(activity_of(batches), 0) == [("computing", 0, 1), ("loading", 1, 4)]


def test_batches_behind_a_straggler_are_held_and_then_ready():
    queue = queue_depth(batch_table(STRAGGLER))
    assert queue["time_s"].tolist() == [1, 2, 4, 5, 6]
    assert queue["held"].tolist() == [1, 2, 0, 0, 0]
    assert queue["ready"].tolist() == [0, 0, 2, 1, 0]


def test_a_stall_names_its_batch_its_worker_and_its_cause(real_run):
    assert real_run(total_s=7, **STRAGGLER).showing.scenes[0].stalls == {
        0: "The loop waits 4 s for batch 0 from worker 0. The worker is still loading it, which takes 4 s "
        "(75% reading, 25% computing). By the end it holds back 2 finished batches."
    }


def test_a_stall_in_the_hand_over_does_not_blame_the_worker():
    run = simloader.simulate(samples=4, num_workers=1, step_time=1, handover={"receive": {"batch": 0.5}})
    assert run.showing.scenes[0].stalls[2].endswith("worker 0. Once it is finished, reaching the loop takes 500 ms.")


def test_a_run_without_workers_in_view_claims_no_cause(real_run):
    showing = real_run(wait_s=[1.0, 0.0], step_s=1.0).showing
    assert showing.lanes == []
    assert "does not show what held it up" in showing.scenes[0].stalls[0]


def test_thinning_keeps_the_tallest_wait_of_each_group():
    rows, size = tallest_rows(np.array([0, 3, np.nan, 1, 0, 0, np.nan]), most_rows=3)
    assert (rows.tolist(), size) == ([1, 3, 6], 3)


def test_thinned_steps_keep_their_mean():
    steps = {"time_s": np.arange(1000.0), "cores": np.arange(1000) % 4}
    assert steps_between(steps, 0, 1000, most_steps=11)["cores"] == pytest.approx(1.5)
