"""What simloader says about a finding. Importing this package registers the wording of every kind."""

from simloader.views.wording import (  # noqa: F401
    comparisons,
    failures,
    hang_reports,
    measurements,
    nodes,
    periodic_stalls,
    pipeline_faults,
    plans,
    predictions,
    recommendations,
    recordings,
    self_checks,
    stages,
    training_logs,
    trials,
    undecoded_data,
    verdicts,
)
from simloader.views.wording.sentence import word

__all__ = ["word"]
