"""Lets loadtune 0.3 tune a workload, in its in-process mode, and prints its pick: rival.py WORKLOAD STEP_S"""

import importlib
import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import loadtune
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "calibrate"))
step_s, is_live = float(sys.argv[2]), sys.argv[1].startswith("live:")
module = importlib.import_module("live_workloads" if is_live else sys.argv[1])
base = module.loader_of(sys.argv[1].removeprefix("live:"), 0) if is_live else module.loader()


def train_step(model, optimizer, batch, device):
    module.step(batch) if hasattr(module, "step") else time.sleep(step_s)
    return torch.zeros(())


workload = loadtune.Workload(
    name=sys.argv[1],
    make_dataset=lambda: base.dataset,
    make_model=lambda: torch.nn.Linear(1, 1),
    train_step=train_step,
    make_optimizer=lambda model: None,
    default_batch_size=base.batch_size,
    collate_fn=base.collate_fn,
)
with redirect_stdout(sys.stderr):
    result = loadtune.tune(workload, steps=40, warmup=5, fast=True, verbose=False)
knobs = result.best.knobs if result.best else loadtune.Knobs()
print(json.dumps({"num_workers": knobs.num_workers, "prefetch_factor": knobs.prefetch_factor}))
