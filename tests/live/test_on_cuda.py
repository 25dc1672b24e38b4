"""On a real CUDA device. benchmarks/gpu_check.py runs these; elsewhere they are skipped."""

from unittest.mock import Mock

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from simloader.trace.rows import PACK_BATCHES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Boxes(Dataset):
    def __len__(self):
        return 160

    def __getitem__(self, index):
        return {"image": torch.full((3, 128, 128), float(index)), "boxes": torch.arange(4.0 * (index % 5)) + index}


@pytest.mark.parametrize("pins", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_packed_batches_reach_the_device_as_plain_ones_do(steered, workers, pins):
    def train(steer):
        torch.manual_seed(0)
        square, seen = torch.ones(4096, 4096, device="cuda"), []
        loader = DataLoader(Boxes(), 4, shuffle=True, num_workers=workers, pin_memory=pins, collate_fn=_copied)
        for step, batch in enumerate(loader):
            garbage = [square @ square]  # The copies queue behind this, while the loop lets go of their source.
            garbage.append(garbage)
            tensors = [each for sample in batch for each in sample.values() if each.numel()]
            assert all(each.is_pinned() == pins for each in tensors)
            seen += [torch.rand((), device="cuda"), *(each.cuda(non_blocking=True).sum() for each in tensors)]
            if step == 2:
                steer.order(workers=3, cures=(PACK_BATCHES,))
        return torch.stack(seen).tolist()

    expected, (seen, steer) = train(Mock()), steered(train)
    assert seen == expected and steer.is_changed, steer.refusal


def _copied(samples):
    return [dict(sample) for sample in samples]


def test_a_dataset_on_the_device_is_left_alone(steered):
    def train(steer):
        seen = []
        for (batch,) in DataLoader(TensorDataset(torch.arange(48, device="cuda")), 4):
            seen += batch.tolist()
            steer.order(workers=2)
        return seen

    seen, steer = steered(train)
    assert seen == [*range(48)] and "on the accelerator" in steer.refusal
