"""Order-of-magnitude prices, for what the probe cannot measure apart or did not measure at all."""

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
STARTUP = {
    "fork": Startup(launch_cpu=0.01, boot_cpu=0.01, stop_cpu=0.015),
    "spawn": Startup(launch_cpu=0.005, boot_cpu=1.5, stop_cpu=0.45, memory=150e6),
    "forkserver": Startup(launch_cpu=0.005, boot_cpu=1.5, stop_cpu=0.03, memory=150e6),
}


def startup_of(scenario: Scenario) -> Startup:
    """The scenario's start-up costs: none if it prices no start method, typical ones if only others."""
    known, method = scenario.machine.startup, scenario.loader.start_method
    return known.get(method, STARTUP[method]) if known else Startup()
