"""Words for scenarios and summaries that every view shares, and users' text made harmless."""

import re
import shlex
from typing import NamedTuple

from simloader.advice.diagnosis.verdict import STANDS_STILL, UpperBound
from simloader.masking import mask, mask_command
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_amount, format_bytes, format_rate, format_seconds, format_speedup, plural
from simloader.trace.summary import Summary

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
UNKNOWN_FIGURE = "not known"
IDLE = "Accelerator idle"
KINDS = {"simulated": "Predicted", "measured": "Measured", "logged": "From a log"}


def idle_label(is_step_host_timed: bool) -> str:
    """No accelerator is named where none was seen."""
    return STANDS_STILL if is_step_host_timed else IDLE


def printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal, and no secret is shown."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), mask(text))


def command_line(*words: object) -> str:
    return shlex.join(["simloader", *mask_command(map(str, words))])


def multiple(speedup: float) -> str:
    """A gain where "as fast" goes without saying."""
    return format_speedup(speedup).removesuffix(" as fast")


def epochs_text(scenario: Scenario) -> str:
    """The epochs that its figures cover, which after a trial are not all of the program's."""
    epochs, origin = scenario.trainer.epochs, scenario.origin
    if not origin or not origin.is_cut_short or origin.planned_epochs == epochs:
        return plural(epochs, "epoch")
    if origin.planned_epochs and origin.planned_epochs > epochs:
        return f"{epochs:,} of {format_amount(origin.planned_epochs)} epochs"
    return "the first epoch" if epochs == 1 else f"the first {epochs:,} epochs"


def describe_settings(scenario: Scenario) -> str:
    loader, trainer = scenario.loader, scenario.trainer
    parts = [plural(loader.num_workers, "worker")]
    if loader.num_workers:
        parts.append(f"prefetch {loader.prefetch_factor}")
        if loader.persistent_workers:
            parts.append("persistent")
        if not loader.in_order:
            parts.append("any order")
        if loader.start_method != "fork":
            parts.append(loader.start_method)
    if loader.pin_memory:
        parts.append("pinned")
    parts.append(f"batch {loader.batch_size:,}")
    parts.append(f"step {format_seconds(trainer.step_s)}" if trainer.step_s else "no step")
    if trainer.epochs > 1 or (scenario.origin and scenario.origin.is_cut_short):
        parts.append(epochs_text(scenario))
    if trainer.ranks > 1:
        parts.append(plural(trainer.ranks, "rank"))
    if scenario.machine.cores:
        parts.append(plural(scenario.machine.cores, "core"))
    return ", ".join(parts)


class KeyFigure(NamedTuple):
    value: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.detail})" if self.detail else self.value


def _stalls(summary: Summary) -> KeyFigure:
    if summary.stall_period:
        detail = "too short to matter" if summary.bottleneck == "trainer" else ""
        return KeyFigure(f"every {summary.stall_period} batches", detail)
    return KeyFigure("none periodic" if summary.stall_period_known else "cannot be seen")


def key_figure_parts(summary: Summary) -> dict[str, KeyFigure]:
    """By label, the same in every view. Figures that do not apply are left out."""
    total = waiting = KeyFigure(UNKNOWN_FIGURE)
    if summary.total_s is not None:
        total = KeyFigure(format_seconds(summary.total_s))
    if summary.total_range_s and len({*map(format_seconds, summary.total_range_s)}) > 1:
        total = total._replace(detail=f"90%: {' to '.join(map(format_seconds, summary.total_range_s))}")
    if summary.wait_s is not None and summary.wait_fraction is not None:
        waiting = KeyFigure(format_seconds(summary.wait_s), f"{summary.wait_fraction:.0%}")
    figures = {}
    if summary.accelerator_idle_s is not None and summary.accelerator_idle_fraction is not None:
        figures[idle_label(summary.step_timed_by_host)] = KeyFigure(
            format_seconds(summary.accelerator_idle_s), f"{summary.accelerator_idle_fraction:.0%}"
        )
    hours, idle_hours = summary.gpu_hours, summary.idle_gpu_hours
    if hours and idle_hours is not None and (hours >= 1 or summary.idle_cost is not None):
        figures["Idle GPU-hours"] = KeyFigure(format_amount(idle_hours), f"of {format_amount(hours)}")
    if summary.idle_cost is not None:
        figures["Cost of idling"] = KeyFigure(format_amount(summary.idle_cost))
    figures |= {
        "Total time": total,
        "Waiting for data": waiting,
        "Samples a second": KeyFigure(format_rate(summary.samples_per_s) if summary.samples_per_s else UNKNOWN_FIGURE),
        "Batches": KeyFigure(f"{summary.batches:,}"),
        "Stalls": _stalls(summary),
        "Bottleneck": KeyFigure(summary.bottleneck),
    }
    if summary.peak_memory_bytes:
        shared = f"{format_bytes(summary.peak_shm_bytes)} shared" if summary.peak_shm_bytes else ""
        figures["Peak memory"] = KeyFigure(format_bytes(summary.peak_memory_bytes), shared)
    return figures


def key_figures(summary: Summary) -> dict[str, str]:
    return {label: str(figure) for label, figure in key_figure_parts(summary).items()}


def at_most(summary: Summary) -> str:
    """What stands before a gain that rests on the host's times alone."""
    return "at most " if any(finding.code == UpperBound.CODE for finding in summary.findings) else ""
