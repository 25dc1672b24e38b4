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
module, step_s = importlib.import_module(sys.argv[1]), float(sys.argv[2])
base = module.loader()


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
