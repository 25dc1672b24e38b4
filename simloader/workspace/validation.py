"""A validation's result, reduced to what its page shows, so that it can be kept."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simloader.api.run import Run
from simloader.api.validating import Comparison
from simloader.scenario.documents import parse_scenario
from simloader.scenario.saving import dump_scenario
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary, WordedFinding
from simloader.trace.tables import Trace, batch_table
from simloader.views.layout.blocks import Layout
from simloader.views.playback.scenes import Showing
from simloader.views.screens.run import validation_layout

_COLUMNS = ("epoch", "batch", "wait_s", "step_s")
_SCENARIO, _RESULT = "scenario.json", "result.json"


def _as_json(run: Run) -> dict[str, Any]:
    table = run.shown_trace.rank(0)
    columns = {name: [None if math.isnan(each) else each for each in table[name].tolist()] for name in _COLUMNS}
    return {"summary": run.summary, "kind": run.shown_trace.kind, "batches": columns}


def _showing(run: dict[str, Any]) -> Showing:
    summary = Summary(run["summary"], findings=list(map(WordedFinding, run["summary"]["findings"])))
    return Showing(summary, Trace(run["kind"], batch_table(run["batches"]), (math.nan,)))


@dataclass(frozen=True, eq=False)
class Validation:
    scenario: Scenario
    result: dict[str, Any]

    @classmethod
    def of(cls, comparison: Comparison) -> "Validation":
        result = {"error": comparison.error, "spread": comparison.spread, "repeats": len(comparison.repeats)}
        runs = {"predicted": _as_json(comparison.predicted), "measured": _as_json(comparison.measured)}
        return cls(comparison.predicted.fit(), result | runs)

    @classmethod
    def read(cls, folder: Path) -> "Validation":
        scenario = parse_scenario((folder / _SCENARIO).read_bytes(), _SCENARIO)
        return cls(scenario, json.loads((folder / _RESULT).read_bytes()))

    def files(self) -> dict[str, str]:
        return {_SCENARIO: dump_scenario(self.scenario), _RESULT: json.dumps(self.result)}

    @property
    def predicted(self) -> Showing:
        return _showing(self.result["predicted"])

    @property
    def measured(self) -> Showing:
        return _showing(self.result["measured"])

    def layout(self) -> Layout:
        predicted, measured = ((run.summary, run.trace) for run in (self.predicted, self.measured))
        result = self.result
        return validation_layout(
            self.scenario, predicted, measured, result["error"], result["spread"], result["repeats"]
        )
