"""Measure a PyTorch data pipeline, simulate it, and see why it stalls.

The names in `__all__` are the public interface. The subpackages are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simloader.errors import HangError, InputError, PipelineError, SimloaderError

if TYPE_CHECKING:
    from simloader.api.calibrating import calibrate
    from simloader.api.comparing import RunComparison, compare
    from simloader.api.demo import demo
    from simloader.api.explaining import Explanation, explain
    from simloader.api.live.running import run
    from simloader.api.planning import Plan, plan
    from simloader.api.recording import record
    from simloader.api.run import Run
    from simloader.api.simulating import example, load, simulate
    from simloader.api.sweep_table import sweep
    from simloader.api.top import top
    from simloader.api.tuning import Tuning
    from simloader.api.tuning_entry import tune
    from simloader.api.validating import Comparison, validate
    from simloader.scenario.schema import Scenario

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "Explanation",
    "HangError",
    "InputError",
    "PipelineError",
    "Plan",
    "Run",
    "RunComparison",
    "Scenario",
    "SimloaderError",
    "Tuning",
    "calibrate",
    "compare",
    "demo",
    "example",
    "explain",
    "load",
    "plan",
    "record",
    "run",
    "simulate",
    "sweep",
    "top",
    "tune",
    "validate",
]

# Imported on first use, so that `import simloader` is instant.
_HOMES = {
    "Comparison": "api.validating",
    "Explanation": "api.explaining",
    "Plan": "api.planning",
    "Run": "api.run",
    "RunComparison": "api.comparing",
    "Scenario": "scenario.schema",
    "Tuning": "api.tuning",
    "calibrate": "api.calibrating",
    "compare": "api.comparing",
    "demo": "api.demo",
    "example": "api.simulating",
    "explain": "api.explaining",
    "load": "api.simulating",
    "plan": "api.planning",
    "record": "api.recording",
    "run": "api.live.running",
    "simulate": "api.simulating",
    "sweep": "api.sweep_table",
    "top": "api.top",
    "tune": "api.tuning_entry",
    "validate": "api.validating",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simloader' has no attribute {name!r}")
    return getattr(import_module(f"simloader.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
