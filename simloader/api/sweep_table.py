"""Predicting every combination of some settings."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from simloader.advice.diagnosis.verdict import UpperBound
from simloader.advice.tuning.sweep import check_names
from simloader.api.parallel import map_points
from simloader.api.simulating import ScenarioSource, as_scenario
from simloader.api.sweep_point import point_figures
from simloader.api.watching import check_progress
from simloader.errors import InputError, quote
from simloader.scenario.fields import Table
from simloader.scenario.schema import Scenario
from simloader.views.progress import Report, show_progress_if_slow

if TYPE_CHECKING:
    import pandas as pd

MAX_POINTS = 100_000
_COUNTS = ("batches", "stall_period", "peak_memory_bytes", "peak_shm_bytes")
_WORDS = ("bottleneck", "verdict", "error")
_AMOUNTS = ("total_s", "total_low_s", "total_high_s", "samples_per_s", "wait_s", "wait_fraction", "accelerator_idle_s")
_ADDED_AMOUNTS = ("accelerator_idle_fraction",)  # last, so that the released columns keep their places


def sweep(
    scenario: ScenarioSource | None = None,
    *,
    executor: Executor | None = None,
    progress: bool | Report = True,
    loader: int | str | None = None,
    **ranges: Any,
) -> "pd.DataFrame":
    """Predict each combination of the settings' values: `sweep(scenario, num_workers=range(9), storage=["hdd"])`.

    A row holds its settings and the figures that `simulate` gives for them; the last setting varies fastest.
    A combination that would fail has an `error`, and no figures if it is impossible. One value holds for every row.
    A long sweep uses all cores, or any `executor` of concurrent.futures, and the table stays the same.
    `progress` goes to standard error after two seconds, and may be False or a function of (text, share done).
    """
    import pandas as pd

    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor: {quote(executor)} is no concurrent.futures executor. For Dask, pass client.get_executor()."
        )
    check_progress(progress)
    base = Scenario() if scenario is None else as_scenario(scenario, loader)
    check_names(ranges)
    values = {name: _values(name, given) for name, given in ranges.items()}
    if math.prod(map(len, values.values())) > MAX_POINTS:
        raise InputError(f"This sweep has more than {MAX_POINTS:,} combinations. Give fewer values.")
    points = [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]
    with show_progress_if_slow(progress) as report:
        rows = map_points(partial(point_figures, base), points, lambda why: {"error": why}, report, executor)
    types = dict.fromkeys(_AMOUNTS, "float64") | dict.fromkeys(_COUNTS, "Int64") | dict.fromkeys(_WORDS, "object")
    types |= dict.fromkeys(_ADDED_AMOUNTS, "float64")
    figures = {name: pd.Series([row.get(name) for row in rows], dtype=dtype) for name, dtype in types.items()}
    table = pd.DataFrame({name: [point[name] for point in points] for name in values} | figures)
    table.attrs["step_timed_by_host"] = base.is_step_host_timed
    if base.origin and base.origin.is_device_untimed:
        table.attrs["notes"] = [UpperBound(base.origin.device).sentence]
    return table


def _values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | Mapping | Table) or not isinstance(given, Iterable):
        return [given]
    if not (values := list(islice(given, MAX_POINTS + 1))):
        raise InputError(f"{name} has no values to sweep over. Give at least one.")
    return values
