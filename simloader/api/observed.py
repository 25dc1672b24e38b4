"""A run that really happened and was written down: in a recording, a training log or a profiler trace."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from simloader.advice.bottleneck import Diagnosis
from simloader.api.run import Run
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary
from simloader.trace.tables import Trace

# Titles, each with rows of a label and a text
Sections = Mapping[str, Sequence[tuple[str, str]]]


class ObservedRun(Run):
    """Its reader knows what the source can and cannot tell, and so brings the summary and what to say beside it."""

    def __init__(self, trace: Trace, summary: Summary, sections: Sections, fit: Callable[[], Scenario]) -> None:
        super().__init__(trace)
        self._summary = summary
        self._sections = sections
        self._fit = fit

    @cached_property
    def _assessment(self) -> tuple[Summary, Diagnosis | None]:
        return self._summary, None

    def fit(self) -> Scenario:
        """A scenario that behaves as this run did. Raises InputError where the source tells too little."""
        return self._fit()
