"""The cap on libraries' threads, and the repaired affinity."""

import ctypes
import os
import re
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader, Dataset

from simloader.trace.rows import CAP_THREADS, REPAIR_AFFINITY

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="A loader is changed only on Linux."),
]


def blas():
    [path] = set(re.findall(r"/\S*numpy\S*scipy_openblas64_\S*", Path("/proc/self/maps").read_text())) or [None]
    return ctypes.CDLL(path) if path else pytest.skip("This NumPy has another BLAS.")


def two_threads(_):
    blas().scipy_openblas_set_num_threads64_(2)


def one_core(_):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


class Telling(Dataset):
    """Only its last samples tell of the worker, since the experiment would otherwise see that as a difference."""

    def __init__(self, fact):
        self.fact = fact

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.fact() if index >= 38 else index


class Sums(Telling):
    """BLAS splits only a long sum between its threads, and the first batches have none."""

    def __getitem__(self, index):
        numbers = np.sin(np.arange(200_000 if index > 10 else 100) + index)
        return numbers @ numbers[::-1].copy()


def samples(dataset, worker_init_fn, cure, steer=None):
    seen = []
    for batch in DataLoader(dataset, 2, num_workers=1, worker_init_fn=worker_init_fn):
        steer.order(workers=2, cures=(cure,)) if steer and not seen else None
        seen += batch.tolist()
    return seen


def test_added_workers_have_one_blas_thread(steered):
    blas()
    dataset = Telling(lambda: blas().scipy_openblas_get_num_threads64_())
    seen, _ = steered(lambda steer: samples(dataset, two_threads, CAP_THREADS, steer))
    assert (samples(dataset, two_threads, "")[-1], seen[-1]) == (2, 1)


def test_a_cap_that_changes_a_sum_is_left_out_and_the_workers_are_added(steered):
    blas()
    seen, steer = steered(lambda steer: samples(Sums(None), two_threads, CAP_THREADS, steer))
    assert seen == samples(Sums(None), two_threads, "")
    assert steer.is_changed and steer.loaders[0].pace.harmful_cures == (CAP_THREADS,)


def test_added_workers_may_use_the_cores_that_the_job_began_with(steered):
    dataset = Telling(lambda: len(os.sched_getaffinity(0)))
    seen, _ = steered(lambda steer: samples(dataset, one_core, REPAIR_AFFINITY, steer))
    assert (samples(dataset, one_core, "")[-1], seen[-1]) == (1, len(os.sched_getaffinity(0)))
