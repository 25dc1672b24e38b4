"""What a node needs, in words and tables."""

import math
from collections.abc import Iterator

from simloader.advice.planning.plan import Limit, NodePlan
from simloader.scenario.nodes import NODE_PRESETS
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_bytes, plural
from simloader.trace.summary import Summary, WordedFinding
from simloader.views.layout.blocks import (
    Layout,
    Table,
    TextChart,
)
from simloader.views.layout.first_screen import Gap, Part, Rank, part
from simloader.views.screens.common import Sections, Told, section_parts, title_of, titled_tables
from simloader.views.text import UNKNOWN_FIGURE, idle_label, key_figures

_NEEDS_COLUMNS = ("For each node", "Least", "90% range", "This node has")
_LABELS = {
    "cores": "Cores",
    "num_workers": "Workers a rank",
    "memory": "Memory",
    "shm": "/dev/shm",
    "storage_rate": "Storage",
}
_RESOURCES = {"cores": "cores", "memory": "memory", "shm": "/dev/shm", "open_files": "open files", "storage": "storage"}
_BAR_CELLS = 30
_WITHIN_REACH = 0.98  # of the most: the last of it takes far more cores


def _amount(name: str, value: float | None) -> str:
    if value is None:
        return UNKNOWN_FIGURE
    if name in ("cores", "num_workers", "open_files"):
        return f"{value:,.15g}"
    return format_bytes(value) + ("/s" if name.startswith("storage") else "")


def _node_name(given: Scenario) -> str:
    name = given.machine.node_name
    if name:
        return f"the {name}" if name in NODE_PRESETS else f"the machine of {name}"
    is_measured = given.origin is not None and given.origin.cores == given.machine.cores
    return "the machine that was measured" if is_measured else "this node"


def _shortage(limit: Limit) -> str:
    carried = ", as carried over from the machine that was measured" if limit.is_carried_over else ""
    has = f" (it has {_amount(limit.resource, limit.available)}{carried})" if limit.available else ""
    much = "many" if limit.resource in ("cores", "open_files") else "much"
    more = f"{limit.load:.1f} times as {much}" if limit.load >= 2 else f"{max(limit.load - 1, 0.01):.0%} more"
    return f"{_RESOURCES[limit.resource]}{has}, of which it needs {more}"


def _doubt(plan: NodePlan) -> str:
    """The first resource whose need may, within its range, be more than the node has."""
    for limit in plan.limits:
        name = "storage_rate" if limit.resource == "storage" else limit.resource
        most = getattr(plan.ranges[1], name, None)
        if most and limit.available and most > limit.available:
            amounts = f"it has {_amount(name, limit.available)}, and the need may be up to {_amount(name, most)}"
            return f"{_RESOURCES[limit.resource]}: {amounts}"
    return ""


def _standing(plan: NodePlan, given: Scenario) -> str:
    if not plan.limits:
        return ""
    first, node = plan.limits[0], _node_name(given)
    short = [limit for limit in plan.limits if limit.load > 1]
    if not short:
        node = node[0].upper() + node[1:]
        if doubt := _doubt(plan):
            return f"{node} is probably enough, but may be short of {doubt}."
        return (
            f"{node} is enough. It would run out of {_RESOURCES[first.resource]} first, with {first.load:.0%} in use."
        )
    others = f" It is also short of {', '.join(_RESOURCES[each.resource] for each in short[1:])}." if short[1:] else ""
    return f"The first thing to run out on {node} is {_shortage(first)}.{others}"


def plan_verdict(plan: NodePlan, given: Scenario, summary: Summary) -> str:
    ranks, needs = given.trainer.ranks_per_node, plan.needs
    goal = f"{'an accelerator' if ranks == 1 else plural(ranks, 'accelerator')} {plan.target * 100:.4g}% busy"
    if not given.can_promise_gains:
        return f"No plan can be made. {summary.verdict}"
    if plan.best_busy is not None:
        way_out = "One of the costs below must shrink." if plan.shrinks else "No single cost can shrink enough."
        lower = math.floor(100 * plan.best_busy * _WITHIN_REACH)
        return (
            f"No node keeps {goal}: however many cores and workers it has, the most is {plan.best_busy:.0%}. {way_out}"
        ) + (f" Or plan for a target of {lower}%." if lower else "")
    workers = f"{plural(needs.num_workers or 0, 'worker')}{' a rank' if given.trainer.ranks > 1 else ''}"
    shortfall = ""
    if plan.is_past_start_up:
        goal += " in steady training"
        busy = 1 - (summary.accelerator_idle_fraction or 0.0)
        if round(busy, 2) < plan.target:
            shortfall = f" With epochs as short as these, the whole run reaches only {busy:.0%}."
    if plan.conditions:
        workers += f", provided that {' and that '.join(plan.conditions)}"
    if needs.cores is None:
        return f"To keep {goal} takes {workers}.{shortfall} The cores cannot be told, because no CPU time was measured."
    cores = plural(needs.cores, "vCPU" if given.machine.threads_per_core > 1 else "core")
    return f"To keep {goal}, a node needs {cores} and {workers}.{shortfall} {_standing(plan, given)}".strip()


def _needs_rows(plan: NodePlan, given: Scenario) -> list[tuple[str, str, str, str]]:
    if plan.needs.num_workers is None:
        return []
    limits = {limit.resource: limit for limit in plan.limits}
    rows = []
    for name, label in _LABELS.items():
        low, high = (_amount(name, getattr(end, name)) for end in plan.ranges)
        limit = limits.get(name.removesuffix("_rate"))
        has = _amount(name, limit.available) if limit and limit.available else ""
        if has and limit and limit.is_carried_over:
            has += " (carried over)"
        if name == "cores" and given.machine.threads_per_core > 1:
            label = "vCPUs"
        rows.append((label, _amount(name, getattr(plan.needs, name)), "" if low == high else f"{low} to {high}", has))
    return rows


def _shrink_sections(plan: NodePlan) -> Sections:
    where = f"To do with {plural(plan.shrunk_for_cores, 'core')}" if plan.shrunk_for_cores else "To reach the target"
    rows = [(f"{1 - shrink.factor:.0%} less", f"time in {shrink.name}") for shrink in plan.shrinks]
    if plan.shrunk_for_cores and not rows:
        rows = [("none", "No single cost can shrink enough.")]
    return {f"{where}, any one of these is enough" if len(rows) > 1 else where: rows}


def _curve(plan: NodePlan) -> TextChart:
    rows = [
        (plural(cores, "core"), "█" * round(busy * _BAR_CELLS), f"{busy:4.0%}", plural(count, "worker"))
        for cores, busy, count in plan.curve
    ]
    return TextChart(rows, title="Accelerators busy, by cores")


def _plan_sections(plan: NodePlan, summary: Summary, current: Summary | None) -> Sections:
    idle = idle_label(summary.step_timed_by_host)
    shown = (idle, "Idle GPU-hours", "Cost of idling", "Total time", "Samples a second")
    today = {label: f"; as given, {value}" for label, value in (key_figures(current) if current else {}).items()}
    figures = [(label, value + today.get(label, "")) for label, value in key_figures(summary).items() if label in shown]
    has_node = plan.needs.num_workers is not None
    return {**_shrink_sections(plan), "The whole run on such a node, predicted": figures if has_node else []}


def _needs_table(plan: NodePlan, given: Scenario) -> Table:
    rows = _needs_rows(plan, given)
    used = [column for column in range(len(_NEEDS_COLUMNS)) if any(row[column] for row in rows)]
    return Table([[row[column] for column in used] for row in rows], [_NEEDS_COLUMNS[column] for column in used])


def plan_layout(
    plan: NodePlan,
    given: Scenario,
    summary: Summary,
    verdict: str,
    findings: list[WordedFinding],
    current: Summary | None,
) -> Layout:
    told = Told(verdict, findings, given)
    return Layout.of(
        title_of("Plan for" if given.name else "Plan", plan.planned),
        *told.opening,
        _needs_table(plan, given),
        _curve(plan),
        *titled_tables(_plan_sections(plan, summary, current)),
        told.below,
    )


def plan_parts(plan: NodePlan, given: Scenario, verdict: str, findings: list[WordedFinding]) -> Iterator[Part]:
    told = Told(verdict, findings, given)
    yield from told.opening_parts(title_of("Plan for" if given.name else "Plan", plan.planned))
    yield from told.faults()
    yield Gap()
    yield part(Rank.LIMIT, _needs_table(plan, given))
    yield Gap()
    for title, rows in _shrink_sections(plan).items():
        yield from section_parts(title, rows, Rank.CURE, Rank.DETAIL, Rank.EXTRA)
    yield from told.caveats()
