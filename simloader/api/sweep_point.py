"""One row of a sweep. Other processes import this, so it needs little beside the model."""

from collections.abc import Mapping
from typing import Any

from simloader.advice.assessing.prediction import assess_prediction
from simloader.advice.tuning.sweep import first_failure, vary
from simloader.engine.forecast import forecast
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.views.summarizing import summary_of


def point_figures(scenario: Scenario, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The summary under some settings, with its range as two figures. `error` says why the run would not finish."""
    try:
        varied = vary(scenario, settings)
        assessment, _ = assess_prediction(varied, predicted := forecast(varied))
        failure = first_failure(varied, predicted)
        summary = summary_of(assessment)
    except InputError as error:
        return {"error": str(error)}
    except Exception as error:  # one point must not cost a long sweep all its others
        return {"error": f"{type(error).__name__}: {error}"}
    low_s, high_s = summary.total_range_s or (None, None)
    return {**summary, "total_low_s": low_s, "total_high_s": high_s, "error": failure.sentence if failure else None}
