"""What the reader of a recording or a log knows beside the trace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from simloader.advice.diagnosis.assessment import Assessment
from simloader.scenario.schema import Scenario
from simloader.views.screens.common import Sections

if TYPE_CHECKING:
    from simloader.advice.assessing.log_analysis import LogAnalysis
    from simloader.advice.assessing.recording import RecordingAnalysis


@dataclass(frozen=True)
class Observation:
    """The reader knows what its source can and cannot tell, and so brings the assessment and what to say beside it."""

    assessment: Assessment
    subject: str
    sections: Sections
    fit: Callable[[], Scenario]  # raises InputError where the source tells too little
    recording: "RecordingAnalysis | None" = None
    log: "LogAnalysis | None" = None
