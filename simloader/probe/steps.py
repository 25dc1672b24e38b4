"""Times a real training step, on the device where it runs."""

import inspect
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from simloader.errors import InputError, quote
from simloader.probe.batches import tensors_in
from simloader.probe.jobs import StepSource
from simloader.probe.models import Training
from simloader.probe.names import find_object
from simloader.trace.readings import StepReading

STEP_SHARE = 0.2  # of the budget
CUDA_UNTESTED = "Timing on CUDA is untested: it has not yet been run on a real GPU. Check its figures."
_WARM_UP_STEPS = 3
_LEAST_STEPS = 3
_MOST_STEPS = 300


@dataclass
class Step:
    function: Callable[[Any], object]
    named_device: str | None

    def __call__(self, batch: Any) -> None:
        self.function(batch)

    @property
    def device(self) -> str:
        """As named, or else the device that the step has put memory on."""
        if self.named_device:
            return self.named_device
        if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() and torch.mps.current_allocated_memory() else "cpu"

    def finish(self) -> None:
        """Wait until the device has done what was launched."""
        if self.device.startswith("cuda"):
            torch.cuda.synchronize(self.device)
        elif self.device == "mps":
            torch.mps.synchronize()


def _check_device(name: str) -> str:
    kind, _, number = name.lower().partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if not (number or "0").isdecimal() or int(number or 0) >= counts.get(kind, 0):
        present = ", ".join(kind for kind, count in counts.items() if count)
        raise InputError(f"The device {quote(name)} is not available. This machine has: {present}.")
    return name.lower() if kind == "cuda" else kind


def make_step(source: StepSource, scratch: Path | None = None) -> Step:
    device = _check_device(source.device) if source.device else None
    if source.model is not None:
        if scratch is not None:
            # Torch's optimizers make this folder, even though nothing is compiled.
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(scratch / "inductor"))
        device = device or (
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
        return Step(Training(source.model, device), device)
    function = find_object(source.function) if isinstance(source.function, str) else source.function
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(
            f"The step {quote(source.function)} is not a function of one batch. Name one that is."
        ) from None
    except ValueError:
        pass
    return Step(function, device)


def time_step(step: Step, batch: Any, budget_s: float, beat: Callable[[], None]) -> StepReading:
    began_s = time.perf_counter()
    step(batch)
    step.finish()
    first_s = time.perf_counter() - began_s
    # Allocators grow and kernels are tuned over the first steps. A slow step is given only one more.
    began_s = time.perf_counter()
    for _ in range(_WARM_UP_STEPS):
        beat()
        step(batch)
        step.finish()
        if time.perf_counter() - began_s > budget_s / 4:
            break
    is_cuda, is_cpu = step.device.startswith("cuda"), step.device == "cpu"
    host_s: list[float] = []
    host_cpu_s, device_s = [], []
    while len(host_s) < _LEAST_STEPS or (time.perf_counter() - began_s < budget_s and len(host_s) < _MOST_STEPS):
        beat()
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)] if is_cuda else []
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        for mark in marks[:1]:
            mark.record(torch.cuda.current_stream(step.device))
        step(batch)
        for mark in marks[1:]:
            mark.record(torch.cuda.current_stream(step.device))
        host_s.append(time.perf_counter() - start_s)
        host_cpu_s.append(time.process_time() - start_cpu_s)
        step.finish()
        if not is_cpu:
            device_s.append(marks[0].elapsed_time(marks[1]) / 1000 if marks else time.perf_counter() - start_s)
    if not is_cuda:
        where = "the CPU, where it competes with the workers" if is_cpu else "MPS"
        return StepReading(
            step.device, first_s, host_s, host_cpu_s, device_s, notes=(f"The step was timed on {where}.",)
        )
    return StepReading(
        step.device,
        first_s,
        host_s,
        host_cpu_s,
        device_s,
        # A host that returns well before the device is done has not waited for it.
        synchronizes=median(host_s) > 0.9 * median(device_s),
        notes=(CUDA_UNTESTED,),
        **_copy_rates(batch, step.device),
    )


def _copy_rates(batch: Any, device: str) -> dict[str, Any]:
    """Bytes a second: into pinned memory, and to the device from pageable and from pinned memory."""
    pageable = [tensor for tensor in tensors_in(batch) if tensor.device.type == "cpu"]
    size_bytes = sum(tensor.nbytes for tensor in pageable)
    if not size_bytes:
        return {}

    def rate(copy: Callable[[], object]) -> float:
        times_s = []
        for _ in range(6):
            began_s = time.perf_counter()
            copy()
            torch.cuda.synchronize(device)
            times_s.append(time.perf_counter() - began_s)
        return size_bytes / median(times_s[1:])

    pinned = [tensor.pin_memory() for tensor in pageable]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the pin thread
    try:
        pin_rate = rate(lambda: [tensor.pin_memory() for tensor in pageable])
    finally:
        torch.set_num_threads(threads)
    return {
        "pin_rate": pin_rate,
        "copy_rate": rate(lambda: [tensor.to(device) for tensor in pageable]),
        "pinned_copy_rate": rate(lambda: [tensor.to(device, non_blocking=True) for tensor in pinned]),
    }


def has_accelerator() -> bool:
    return torch.cuda.device_count() > 0 or torch.backends.mps.is_available()
