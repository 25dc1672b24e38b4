"""A plan's curve of busy time against cores, as a Matplotlib figure."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from simloader.advice.planning.plan import NodePlan
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.views.plots.run_figure import FAINT, INK, MUTED, RunFigure, style


def plan_figure(plan: NodePlan, given: Scenario) -> Figure:
    cores, (low, high) = plan.needs.cores, (end.cores or 0 for end in plan.ranges)
    if cores is None:
        raise InputError("This plan names no number of cores, so it has no curve. Its verdict says why.")
    figure = RunFigure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    style(axes, "Accelerators busy, predicted")
    if low < high:
        axes.axvspan(low, high, color=FAINT, label="90% range of the need")
    axes.axhline(plan.target, color=MUTED, linestyle=":", label=f"Target, {plan.target * 100:.4g}%")
    axes.plot([point.cores for point in plan.curve], [point.busy for point in plan.curve], "o-", color="C0")
    axes.axvline(cores, color=INK, label=f"Needed, {cores:,}")
    if (available := given.machine.cores) and available <= plan.curve[-1].cores:
        axes.axvline(available, color="C1", linestyle="--", label=f"This node, {available:,g}")
    axes.set(xlabel="vCPUs a node" if given.machine.threads_per_core > 1 else "Cores a node", ylim=(0, 1.03), xlim=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", fontsize="small")
    return figure
