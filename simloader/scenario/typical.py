"""Order-of-magnitude prices, for what the probe cannot measure apart or did not measure at all."""

from typing import Any

import numpy as np

from simloader.scenario.fields import Price
from simloader.scenario.schema import Handover, Scenario, Startup

# The probe measures each stage's total. These only divide that total among a batch's parts.
HANDOVER = Handover(
    send=Price(batch=1e-4, tensor=2e-4, byte=2e-11, pipe_byte=1.5e-9),
    receive=Price(batch=2e-4, tensor=6e-4, pipe_byte=2e-9),
    busy=Price(batch=5e-3, tensor=3e-4, pipe_byte=2e-9),
    pin=Price(tensor=2e-5, byte=2e-10),
    free=Price(batch=2e-5, tensor=3e-5, byte=2e-10, pipe_byte=5e-11),
)
FILES_PER_WORKER = 4  # descriptors in the loop's process
FAULT_S_PER_BYTE = 3.5e-10
_LARGEST_REUSED_BYTES = 32 * 2**20
STARTUP = {
    "fork": Startup(launch_cpu=0.01, boot_cpu=0.01, stop_cpu=0.015),
    "spawn": Startup(launch_cpu=0.005, boot_cpu=1.5, stop_cpu=0.45, memory=150e6),
    "forkserver": Startup(launch_cpu=0.005, boot_cpu=1.5, stop_cpu=0.03, memory=150e6),
}


def fresh_bytes(tensors: Any, tensor_bytes: Any, threads: float) -> Any:
    """What the loop's own thread faults in when it builds a batch.

    glibc keeps the pages of smaller tensors for the next batch. Larger ones it maps afresh each time, and
    then it also gives back the pages of their samples. Torch's threads share the stacking, but not the samples.
    """
    return (1 + 1 / threads) * tensor_bytes * (tensor_bytes > _LARGEST_REUSED_BYTES * np.clip(tensors - 1, 1, None))


def startup_of(scenario: Scenario) -> Startup:
    """The scenario's start-up costs: none if it prices no start method, typical ones if only others."""
    known, method = scenario.machine.startup, scenario.loader.start_method
    return known.get(method, STARTUP[method]) if known else Startup()
