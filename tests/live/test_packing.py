import multiprocessing
import pickle
from collections import namedtuple
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

from simloader.capture.inspection.contents import batch_shape
from simloader.capture.live.buffer_pool import BufferPool
from simloader.capture.live.packing import Packed

Pair = namedtuple("Pair", "left right")
LARGE = torch.arange(2**18, dtype=torch.float32).reshape(64, 64, 64)


class Marked(torch.Tensor):
    pass


def sent(batch, pool=None):
    pool = pool or BufferPool(1)
    return pickle.loads(ForkingPickler.dumps(Packed(batch, pool)))


TENSORS = {
    "small": torch.arange(6).reshape(2, 3),
    "scalar": torch.tensor(1.5, dtype=torch.bfloat16),
    "empty": torch.zeros(0, 4),
    "empty view": LARGE[5:5],
    "mask": torch.tensor([True, False]),
    "transposed": torch.arange(6.0).reshape(2, 3).T,
    "expanded": torch.arange(3.0).expand(5, 3),
    "expanded view": LARGE[3, 2].expand(5, 64),
    "clip": LARGE[7:9],
    "crop": LARGE[:, 3:9, 5:11],
    "large": LARGE.clone(),
    "complex": torch.tensor([1 + 2j]),
    "subclass": torch.arange(4.0).as_subclass(Marked),
    "large subclass": LARGE.clone().as_subclass(Marked),
    "shared": LARGE.clone().share_memory_(),
    "parameter": torch.ones(2, requires_grad=True),
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_arrives_as_it_was(name):
    before, after = TENSORS[name], sent(TENSORS[name])
    for facts in (type, lambda each: (each.dtype, each.shape, each.stride(), each.requires_grad)):
        assert facts(after) == facts(before)
    assert torch.equal(after, before)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(2**17).reshape(2, -1),
        np.asfortranarray(np.ones((3, 2), np.float16)),
        np.arange(20)[::3],
        np.array(3.0),
        np.zeros((0, 2)),
        np.array(["a", "bc"]),
        np.array([{}, 1], dtype=object),
    ],
)
def test_an_array_arrives_as_it_was(array):
    after = sent(array)
    assert (type(after), after.dtype, after.shape) == (type(array), array.dtype, array.shape)
    assert np.array_equal(after, array) and after.flags.writeable
    assert after.flags.f_contiguous or not array.flags.f_contiguous


def test_containers_and_shared_memory_are_kept():
    whole = LARGE.clone()[10:12]
    batch = sent({"pair": Pair(whole, whole[1]), "again": whole, "name": "x"})
    batch["pair"].right.zero_()
    assert type(batch["pair"]) is Pair and batch["again"] is batch["pair"].left and batch["name"] == "x"
    assert not batch["again"][1].any() and torch.equal(batch["again"][0], LARGE[10])


def test_many_tensors_and_views_travel_as_one_without_their_storages():
    batch = [{"boxes": torch.rand(300, 4), "clip": LARGE.clone()[:1]} for _ in range(50)]
    storages, size_bytes, _ = batch_shape(Packed(batch, BufferPool(1)))
    assert storages == 1 and size_bytes < 1.1 * 50 * (300 * 4 + 64 * 64) * 4


@pytest.mark.parametrize("make", [lambda number: LARGE + number, lambda number: LARGE.numpy() + number])
def test_a_buffer_is_filled_again_only_when_nothing_refers_to_it(make):
    pool = BufferPool(2)
    for number in range(5):
        sent(make(number), pool)
    assert len(pool.received) == 1
    kept = [sent(make(number), pool)[0][0] for number in range(5)]
    assert [view[0] for view in kept] == [*range(5)] and len(pool.received) == 2


def test_a_batch_stays_as_it_was_for_a_process_that_the_loop_forks():
    context, pool = multiprocessing.get_context("fork"), BufferPool(2)
    held, (ours, theirs) = [sent(LARGE.numpy(), pool)], context.Pipe()
    (child := context.Process(target=lambda: theirs.recv() or theirs.send(held[0].flat[0]), daemon=True)).start()
    held.clear()
    sent(LARGE.numpy() + 1, pool)
    ours.send(None)
    assert ours.recv() == 0
    child.join()
