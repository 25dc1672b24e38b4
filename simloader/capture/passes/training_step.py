"""The training step of a pass: the user's own, or something that takes as long."""

from __future__ import annotations

import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import torch

from simloader.capture.inspection.contents import tensors_in
from simloader.capture.meter.device_clock import device_kind, own_device, wait_for_device
from simloader.capture.requests import StandIn

_COPY_TRIALS = 6


class Step(NamedTuple):
    function: Callable[[Any], object]
    named_device: str | None = None
    precision: str = ""  # of a built-in model

    def __call__(self, batch: Any) -> None:
        self.function(batch)
        if self.device == "mps":
            torch.mps.synchronize()  # It has no clock that we can read, so the host's must do.

    @property
    def device(self) -> str:
        """As named, or else the kind that the step has come to use."""
        return self.named_device or device_kind() or "cpu"

    @property
    def cuda_device(self) -> int | None:
        kind, _, number = self.device.partition(":")
        if kind != "cuda" or not torch.cuda.is_initialized():
            return None
        return int(number) if number else own_device()

    def finish(self) -> None:
        """Wait until the device has done what was launched."""
        if (device := self.cuda_device) is not None:
            wait_for_device(device)


def stand_in_step(stand_in: StandIn) -> Step:
    """Sleep for an accelerator's time, and keep the step's threads busy for the CPU's."""
    # Torch shares a product among its threads only if it is large.
    block = torch.ones(*(256, 256) if round(stand_in.threads) > 1 else (16, 16))

    def step(_: object) -> None:
        began_s, began_cpu_s = time.perf_counter(), time.thread_time()
        while time.thread_time() - began_cpu_s < stand_in.busy_s:
            block @ block
        if (left_s := stand_in.step_s - (time.perf_counter() - began_s)) > 0:
            time.sleep(left_s)

    return Step(step, "cpu")


def copy_rates(batch: Any, device: int) -> dict[str, float]:
    """Bytes a second: into pinned memory, and to the device from pageable and from pinned memory."""
    pageable = [tensor for tensor in tensors_in(batch) if tensor.is_cpu]
    size_bytes, place = sum(tensor.numel() * tensor.element_size() for tensor in pageable), f"cuda:{device}"

    def rate(copy: Callable[[], object]) -> float:
        times_s = []
        for _ in range(_COPY_TRIALS):
            began_s = time.perf_counter()
            copy()
            wait_for_device(device)
            times_s.append(time.perf_counter() - began_s)
        return size_bytes / median(times_s[1:])

    threads = torch.get_num_threads()
    try:
        pinned = [tensor.pin_memory() for tensor in pageable]
        rates = {
            "copy_rate": rate(lambda: [tensor.to(place) for tensor in pageable]),
            "pinned_copy_rate": rate(lambda: [tensor.to(place, non_blocking=True) for tensor in pinned]),
        }
        torch.set_num_threads(1)  # as in the pin thread
        rates["pin_rate"] = rate(lambda: [tensor.pin_memory() for tensor in pageable])
    except (RuntimeError, AssertionError):  # There is no memory to spare, so pinning keeps an unknown price.
        return {}
    finally:
        torch.set_num_threads(threads)
    return rates if size_bytes else {}
