"""What a node needs to keep its accelerators busy."""

import itertools
from typing import TYPE_CHECKING, Any

from simloader.advice.findings.carried_over import CarriedOver, carried_over, node_findings
from simloader.advice.planning.plan import NodePlan, plan_node
from simloader.api.run import predict
from simloader.api.simulating import ScenarioSource, changed_scenario
from simloader.api.sources import named
from simloader.api.spare_cores import spare_cores
from simloader.engine.cores import side_by_side
from simloader.errors import InputError
from simloader.flags import DEFAULT_TARGET
from simloader.scenario.schema import Scenario
from simloader.scenario.units import parse_share
from simloader.trace.summary import Record, Summary, WordedFinding
from simloader.views.layout.blocks import Layout
from simloader.views.layout.laid_out import LaidOut
from simloader.views.progress import Report, show_progress_if_slow
from simloader.views.screens.plan import plan_layout, plan_verdict
from simloader.views.summarizing import worded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USUAL_TRIALS = 30  # by which the progress is half done
_MOST_TARGET = 0.999


class Plan(LaidOut, Record):
    """What `plan --json` prints. `scenario` is the run on a node that has what is needed, and `summary` is its.

    `current` is the summary of the run as it was given, if that can be simulated.
    """

    verdict: str
    target: float
    needs: Record
    needs_range: Record
    settings: dict[str, Any]
    runs_out_first: str | None
    limits: list[Record]
    shrink: list[Record]
    curve: list[Record]
    carried_over: list[str]
    findings: list[WordedFinding]
    summary: Summary
    current: Summary | None

    def __init__(self, given: Scenario, found: NodePlan) -> None:
        self.given, self.scenario, self.found = given, found.planned, found
        summary, (low, high) = predict(found.planned).summary, found.ranges
        # The planned node differs from the given one, of which the user wants to know what was carried over.
        own = list(map(worded, [*found.notes, *node_findings(given)]))
        replaced = {CarriedOver.CODE, *(finding.code for finding in own)}
        ends = {name: [getattr(low, name), getattr(high, name)] for name in found.needs._fields}
        super().__init__(
            verdict=plan_verdict(found, given, summary),
            target=found.target,
            needs=Record(found.needs._asdict()),
            needs_range=Record({name: None if None in pair else pair for name, pair in ends.items()}),
            settings=found.planned.loader_arguments,
            runs_out_first=found.limits[0].resource if found.limits else None,
            limits=[Record(limit._asdict()) for limit in found.limits],
            shrink=[Record(shrink._asdict()) for shrink in found.shrinks],
            curve=[Record(point._asdict()) for point in found.curve],
            carried_over=list(carried_over(given) or carried_over(found.planned)),
            findings=[*own, *(each for each in summary.findings if each.code not in replaced or not own)],
            summary=summary,
            current=_summary_if_possible(given),
        )

    @property
    def shown_findings(self) -> list[WordedFinding]:
        """A plan goes far beyond what was measured, so the notes on what that could not show are kept."""
        return [finding for finding in self.findings if finding.code != "extended"]

    def layout(self) -> Layout:
        return plan_layout(self.found, self.given, self.summary, self.verdict, self.shown_findings, self.current)

    def plot(self) -> "Figure":
        """The accelerators' busy time against a node's cores."""
        from simloader.views.plots.plan_figure import plan_figure

        return plan_figure(self.found, self.given)


def _summary_if_possible(given: Scenario) -> Summary | None:
    try:
        return predict(given).summary
    except InputError:
        return None


def parse_target(target: object) -> float:
    share = named("target", parse_share, target)
    if not 0 < share <= _MOST_TARGET:
        raise InputError(f"target: {target} is out of range. Give a share above 0 and below 100%, such as 95% or 0.95.")
    return share


def plan(
    scenario: ScenarioSource | None = None,
    *,
    target: float | str = DEFAULT_TARGET,
    loader: int | str | None = None,
    progress: bool | Report = True,
    **settings: Any,
) -> Plan:
    """The least cores, workers, memory, shared memory and storage rate that keep the accelerators `target` busy.

    `settings` describe the run to plan for, as in `simulate`: `machine="dgx-h100", storage="s3", scale_step=1 / 3`.
    """
    share, given, trials = parse_target(target), changed_scenario(scenario, loader, settings), itertools.count(1)
    with show_progress_if_slow(progress) as report, spare_cores():

        def note_trial() -> None:
            tried = next(trials)
            side_by_side()  # so that the other processes start early
            report("Trying nodes", tried / (tried + _USUAL_TRIALS))

        return Plan(given, plan_node(given, share, note_trial))
