import numpy as np
import pytest

from simloader.trace.stalls import stall_period
from simloader.trace.tables import batch_table

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("waits_s", "period"),
    [
        ([2.10, 0, 0, 0.47, 0, 0, 0.50, 0], 3),
        ([2.14, 0, 0, 0, 0, 0, 0, 0], None),
        ([2, 0, 0, 0.5, 0], None),
        ([1.0] * 30, None),
        ([0.003, 0, 0, 0] * 10, None),
        ([3, 0.3, 0.3, 0.3, 0.3, 0.3] * 5, 6),
        ([1, 0.8, 0, 0, 0] * 10, 5),
        ([1, 0] * 10, 2),
        (np.tile([1, 0, 0, 0], 50) * RANDOM.uniform(0.5, 1.5, 200) + RANDOM.uniform(0, 0.003, 200), 4),
        (RANDOM.exponential(1, 400) * (RANDOM.random(400) < 0.2), None),
        (np.linspace(2, 0, 200), None),
        ([0] * 100 + [1, 0, 1, 0, 1] + [0] * 100, None),
    ],
)
def test_period(waits_s, period):
    assert stall_period(batch_table({"wait_s": waits_s, "step_s": 0.5})) == period


def test_the_first_batches_of_epochs_are_no_rhythm():
    columns = {"wait_s": [2, 0, 0, 0] * 6, "epoch": np.repeat(range(6), 4), "batch": [0, 1, 2, 3] * 6, "step_s": 0.5}
    assert stall_period(batch_table(columns)) is None
