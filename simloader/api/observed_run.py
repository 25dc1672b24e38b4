"""A run that really happened and was written down: in a recording, a training log or a profiler trace."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from simloader.advice.assessing.explanation import Causes, find_causes
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.tuning.stage_gains import StageTable
from simloader.api.run import Run
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Trace
from simloader.views.playback.scenes import Showing
from simloader.views.screens.tuning import Sections, explanation_screen

if TYPE_CHECKING:
    from rich.console import RenderableType


class ObservedRun(Run):
    """Its reader knows what the source can and cannot tell, and so brings the assessment and what to say beside it."""

    def __init__(
        self,
        trace: Trace,
        assessment: Assessment,
        sections: Sections,
        fit: Callable[[], Scenario],
        subject: str = "",
        unhindered: Trace | None = None,
        stages: Callable[[], StageTable] = lambda: StageTable([], None),
    ) -> None:
        super().__init__(trace)
        self.assessment = assessment
        self.sections = sections
        self._subject = subject
        # The trace with steps that leave out waiting for other ranks
        self._unhindered = unhindered or trace
        self._fit = fit
        self._stages = stages

    @cached_property
    def stage_table(self) -> StageTable:
        return self._stages()

    @cached_property
    def causes(self) -> Causes:
        return find_causes(self.assessment, self._as_told(self._unhindered), None)

    @property
    def explanation_sections(self) -> Sections:
        return {**super().explanation_sections, **self.sections}

    @cached_property
    def showing(self) -> Showing:
        return Showing(self.summary, self._as_told(self._trace), subject=self._subject)

    def screen(self) -> "RenderableType":
        return explanation_screen(self.summary, self._trace, None, self.sections, self._subject, self.stages_screen())

    def explanation_screen(self) -> "RenderableType":
        return explanation_screen(
            self.explained, self._trace, None, self.explanation_sections, self._subject, self.stages_screen()
        )

    def fit(self) -> Scenario:
        """A scenario that behaves as this run did. Raises InputError where the source tells too little."""
        return self._fit()

    def model(self) -> Scenario:
        return self.fit()
