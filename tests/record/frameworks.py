"""Training with other libraries: frameworks.py NAME. Nothing here knows of simloader."""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Points(Dataset):
    def __init__(self, length, sample_s=0.0):
        self.length = length
        self.sample_s = sample_s

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.sample_s)
        return torch.full((4,), float(index)), torch.zeros(1)


def distributed():
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    dataset = Points(96, sample_s=0.03 * torch.distributed.get_rank())
    for inputs, _ in DataLoader(dataset, batch_size=4, sampler=DistributedSampler(dataset), num_workers=1):
        model(inputs).sum().backward()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch[0]).sum()

        def validation_step(self, batch):
            return self.layer(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.001)

        def train_dataloader(self):
            return DataLoader(Points(32), batch_size=4, shuffle=True, num_workers=2)

        def val_dataloader(self):
            return DataLoader(Points(80), batch_size=4, num_workers=1)

    lightning.Trainer(
        accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False, reload_dataloaders_every_n_epochs=1
    ).fit(Model())


def accelerate():
    from accelerate import Accelerator
    from accelerate.utils import DataLoaderConfiguration

    for is_stateful in (False, True):
        accelerator = Accelerator(
            cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=is_stateful)
        )
        model = torch.nn.Linear(4, 1)
        loader = DataLoader(Points(32 + 8 * is_stateful), batch_size=4, shuffle=True, num_workers=2)
        model, loader = accelerator.prepare(model, loader)
        for _ in range(2):
            for inputs, _ in loader:
                accelerator.backward(model(inputs).sum())


def stateful():
    from torchdata.stateful_dataloader import StatefulDataLoader

    state = None
    for leaves_at in (3, None):
        loader = StatefulDataLoader(Points(40), batch_size=4, num_workers=2)
        if state:
            loader.load_state_dict(state)
        for number, (inputs, _) in enumerate(loader):
            print(int(inputs[0, 0]), end=" ")
            if number == leaves_at:
                state = loader.state_dict()
                break


if __name__ == "__main__":
    globals()[sys.argv[1]]()
