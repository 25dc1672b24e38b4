"""Trains until it has been given added workers for a while, or for so many steps, and prints a checksum of it all."""

import argparse
import json
import multiprocessing
import os
import sys
import time
import zlib
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

LEAST_WORKERS, STEPS_AFTER, MOST_STEPS = 2, 30, 3000


class Rows(Dataset):
    def __init__(self, sample_s):
        self.sample_s = sample_s

    def __len__(self):
        return 120

    def __getitem__(self, index):
        time.sleep(self.sample_s)
        return {"x": torch.full((4,), index / 120), "labels": torch.tensor([index % 3.0])}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))

    def forward(self, x, labels):
        watch.see(x)
        return {"loss": (self.layers(x) - labels).square().mean()}


class Watch:
    steps = digest = changed_steps = 0

    def see(self, x):
        self.steps, self.digest = self.steps + 1, zlib.crc32(x.numpy().tobytes(), self.digest)
        self.changed_steps += bool(self.changed_steps) or ("SIMLOADER_RECORD" in os.environ and is_changed())
        time.sleep(0.005)

    @property
    def is_done(self):
        done = torch.tensor(float(self.steps >= given.steps or self.changed_steps >= STEPS_AFTER))
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(done, torch.distributed.ReduceOp.MIN)
        return bool(done)


def is_changed():
    names = [Path(f"/proc/{child.pid}/comm") for child in multiprocessing.active_children()]
    return sum(name.exists() and name.read_text().startswith("pt_data_worker") for name in names) > given.workers


def plain(model, rows):
    is_rank = "RANK" in os.environ
    if is_rank:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    sampler = DistributedSampler(rows) if is_rank else None
    loader = DataLoader(rows, 4, not is_rank, sampler, num_workers=given.workers)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for epoch in range(MOST_STEPS):
        if is_rank:
            sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()
            if watch.is_done:
                return


def trainer(model, rows):
    import transformers

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = watch.is_done

    options = {"per_device_train_batch_size": 4, "dataloader_num_workers": given.workers, "use_cpu": True}
    options |= {"max_steps": MOST_STEPS, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    transformers.Trainer(
        model, transformers.TrainingArguments("out", **options), train_dataset=rows, callbacks=[Stop()]
    ).train()


def lightning(model, rows):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            loss = self.model(**batch)["loss"]
            self.trainer.should_stop = watch.is_done
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = {"max_steps": MOST_STEPS, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(**options).fit(Module(), DataLoader(rows, 4, True, num_workers=given.workers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("loop")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--steps", type=int, default=MOST_STEPS)
    parser.add_argument("--sample-sleep", type=float, default=0.01)
    given, watch = parser.parse_args(), Watch()
    torch.manual_seed(0)
    globals()[given.loop](trained := Model(), Rows(given.sample_sleep))
    weights = zlib.crc32(b"".join(each.detach().numpy().tobytes() for each in trained.parameters()))
    told = {"rank": os.environ.get("RANK"), "steps": watch.steps, "batches": watch.digest, "weights": weights}
    sys.stdout.write(json.dumps(told) + "\n")
