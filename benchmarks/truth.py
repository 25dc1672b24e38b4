"""Times plain DataLoaders. Nothing of simloader is loaded in this process or in its workers.

python truth.py WORKLOAD               writes the workload's data and reads it into the page cache
python truth.py WORKLOAD RUNS_JSON     prints, as JSON, the times of each run in the list
"""

import importlib
import json
import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from torch.utils.data import DataLoader, IterableDataset, RandomSampler

sys.path.insert(0, str(Path(__file__).parents[1] / "calibrate"))
# At the top, as in a training script: workers that are not forked repeat this import.
workload = importlib.import_module(sys.argv[1])
warnings.filterwarnings("ignore", message="This DataLoader will create")


def make_loader(base, setting, sampler=None):
    arguments = {"batch_size": setting.get("batch_size", base.batch_size), "num_workers": setting["num_workers"]}
    if setting["num_workers"]:
        arguments |= {
            key: setting[key] for key in ("prefetch_factor", "persistent_workers", "in_order") if key in setting
        }
        arguments["multiprocessing_context"] = setting.get("start_method", "fork")
    if not isinstance(base.dataset, IterableDataset):
        arguments["sampler"] = sampler or RandomSampler(base.dataset, num_samples=setting["samples"])
    return DataLoader(base.dataset, collate_fn=base.collate_fn, **arguments)


def run(base, setting):
    loader, step, waits_s = make_loader(base, setting), getattr(workload, "step", None), []
    began_s = time.perf_counter()
    for _ in range(setting.get("epochs", 1)):
        waits_s.append([])
        asked_s = time.perf_counter()
        for batch in loader:
            waits_s[-1].append(time.perf_counter() - asked_s)
            if step:
                step(batch)
            elif setting.get("step_time"):
                time.sleep(setting["step_time"])
            asked_s = time.perf_counter()
    return {"total_s": time.perf_counter() - began_s, "waits_s": waits_s}


def warm_up(base):
    if data := getattr(workload, "FOLDER", None) or getattr(workload, "STORE", None):
        for path in data.rglob("*"):
            if path.is_file():
                # In small pieces: malloc treats later samples differently once it has freed a large block.
                with path.open("rb") as file:
                    while file.read(2**16):
                        pass
    # What a process pays only once, such as a first step's imports, is no part of any setting.
    run(base, {"num_workers": 1, "samples": 4 * base.batch_size})


def run_afresh(setting):
    base = workload.loader()
    if not (setting and setting.get("is_on_trial")):  # A trial would take the warm-up for the training.
        warm_up(base)
    return setting and run(base, setting)


def run_apart(setting):
    """In a process of its own, as a user's run is: the allocator and the garbage collector remember earlier runs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_afresh, setting).result()


if __name__ == "__main__":
    settings = json.loads((sys.argv[2:] or ["[]"])[0]) or [None]
    print(json.dumps(list(map(run_apart if len(settings) > 1 else run_afresh, settings))))
