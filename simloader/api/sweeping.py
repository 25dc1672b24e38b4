"""Predicting every combination of some settings."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from simloader.advice.sweep import check_names, point_figures
from simloader.api.simulating import ScenarioSource
from simloader.errors import InputError
from simloader.scenario.documents import find_scenario
from simloader.scenario.fields import Table
from simloader.scenario.schema import Scenario

if TYPE_CHECKING:
    import pandas as pd

MAX_POINTS = 100_000
_COUNTS = ("batches", "stall_period", "peak_memory_bytes", "peak_shm_bytes")
_WORDS = ("bottleneck", "verdict", "error")
_AMOUNTS = ("total_s", "total_low_s", "total_high_s", "samples_per_s", "wait_s", "wait_fraction", "accelerator_idle_s")


def sweep(scenario: ScenarioSource | None = None, *, executor: Executor | None = None, **ranges: Any) -> "pd.DataFrame":
    """Predict each combination of the settings' values: `sweep(scenario, num_workers=range(9), storage=["hdd"])`.

    A row holds its settings and the figures that `simulate` gives for them; the last setting varies fastest.
    A combination that cannot run has an `error` in place of figures. A single value holds for every row.
    An `executor` from concurrent.futures shares out the work, and the table stays the same.
    """
    import pandas as pd

    base = Scenario() if scenario is None else find_scenario(scenario)
    check_names(ranges)
    values = {name: _values(name, given) for name, given in ranges.items()}
    if math.prod(map(len, values.values())) > MAX_POINTS:
        raise InputError(f"This sweep has more than {MAX_POINTS:,} combinations. Give fewer values.")
    points = [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]
    rows = list((executor.map if executor else map)(partial(point_figures, base), points))
    types = dict.fromkeys(_AMOUNTS, "float64") | dict.fromkeys(_COUNTS, "Int64") | dict.fromkeys(_WORDS, "object")
    figures = {name: pd.Series([row.get(name) for row in rows], dtype=dtype) for name, dtype in types.items()}
    return pd.DataFrame({name: [point[name] for point in points] for name in values} | figures)


def _values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | Mapping | Table) or not isinstance(given, Iterable):
        return [given]
    if not (values := list(islice(given, MAX_POINTS + 1))):
        raise InputError(f"{name} has no values to sweep over. Give at least one.")
    return values
