"""The page for whoever pays: the loss, the changes with what each saves, and what that rests on."""

from collections.abc import Iterator
from typing import NamedTuple

from simloader.advice.diagnosis.assessment import Figures
from simloader.advice.diagnosis.verdict import STANDS_STILL
from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.tuning.savings import Saving, saving_of
from simloader.scenario.units import format_amount, format_seconds, format_speedup
from simloader.trace.summary import Record, Summary
from simloader.views.layout.blocks import (
    Bullets,
    Heading,
    Layout,
    Paragraph,
    Table,
)
from simloader.views.screens.evidence import assumed_facts, measured_facts
from simloader.views.screens.gain import CLEAR_GAIN, gain_of
from simloader.views.screens.next_limit import remedy_title
from simloader.views.snippets import changed_settings
from simloader.views.text import at_most

_LEAST_SHOWN_HOURS = 0.05


class SavingsSheet(NamedTuple):
    loss: str
    heading: list[str]
    rows: list[list[str]]  # the best change first
    remark: str  # how to read the rows, or why there are none
    measured: list[str]
    assumed: list[str]

    def layout(self) -> Layout:
        return Layout.of(
            Paragraph(self.loss, is_strong=True),
            Heading("What would save most"),
            Table(self.rows, self.heading),
            Paragraph(self.remark),
            Bullets("What was measured", self.measured),
            Bullets("What was assumed", self.assumed),
        )


def _counts_hours(summary: Summary, figures: Figures) -> bool:
    """Where no accelerator was seen, only a price says that there is one."""
    has_device = figures.idle_gpu_hours is not None or bool(at_most(summary)) or figures.gpu_price is not None
    return has_device and (figures.gpu_hours or 0) >= _LEAST_SHOWN_HOURS


def _loss(summary: Summary, figures: Figures) -> str:
    share, total_s = figures.accelerator_idle_fraction, figures.total_s
    if share is not None and figures.is_step_host_timed:
        subject, bound = STANDS_STILL, "at most " if at_most(summary) else ""
    elif share is not None:
        subject = "The accelerator idles" if figures.ranks == 1 else f"The {figures.ranks:,} accelerators idle"
        bound = ""
    else:
        share, subject, bound = figures.wait_fraction, "The loop waits for data", "at most "
    if share is None or total_s is None or figures.gpu_hours is None:
        return "How much time is lost cannot be told from this run."
    loss = f"{subject} for {format_seconds(share * total_s)} of this run's {format_seconds(total_s)}."
    if not _counts_hours(summary, figures):
        too_short = " It is too short to put a cost on. Simulate the whole training's samples and epochs for that."
        return loss + (too_short if figures.gpu_price is not None else "")
    hours = share * figures.gpu_hours
    cost = "" if figures.gpu_price is None else f", at a cost of {format_amount(hours * figures.gpu_price)}"
    return f"{loss} That loses {bound}{format_amount(hours)} of {format_amount(figures.gpu_hours)} GPU-hours{cost}."


def _changes(tuning: Record, figures: Figures) -> Iterator[tuple[str, float, bool, Saving]]:
    """Each with its speedup, and whether that is only a bound."""
    settings = changed_settings(tuning.given, tuning.scenario)
    if settings and tuning.speedup >= 1 + CLEAR_GAIN:
        listed = ", ".join(f"{key}={value}" for key, value in settings.items())
        yield f"Loader settings: {listed}", tuning.speedup, False, saving_of(figures, tuning.speedup)
    # A remedy is simulated past the warm-up, which it does not shorten.
    warm_up_s, tuned_s = tuning.given.trainer.first_step_time, tuning.best.total_s
    steady_share = max(0.0, 1 - warm_up_s / tuned_s) if tuned_s else 1.0
    for remedy in sorted(tuning.remedies, key=lambda remedy: (remedy.later_epochs_only, -remedy.speedup)):
        speedup = 1 / (1 - steady_share * (1 - 1 / remedy.speedup))
        saving = Saving(None, None, None) if remedy.later_epochs_only else saving_of(figures, speedup, tuning.speedup)
        yield remedy_title(remedy, tuning.scenario), remedy.speedup, remedy.is_bound, saving


def _remark(tuning: Record, rows: list[list[str]]) -> str:
    if not gain_of(tuning).is_trusted:
        return "No saving is promised, because the model cannot be trusted for this run. The findings say why."
    if not rows:
        return "No change was found that clearly saves time."
    has_settings = len(rows) > len(tuning.remedies)
    others = len(rows) - has_settings
    remarks = ["The settings come first. Every other saving is on top of theirs."] * bool(has_settings and others)
    remarks += ["Savings from changes to code or hardware overlap, so they do not add up."] * (others > 1)
    if tuning.speedup < 1 - CLEAR_GAIN:
        remarks.append("Within its limits the run is slower than now, so a saving counts only beyond the present time.")
    if any(finding.code in WOULD_FAIL for finding in tuning.current.findings):
        remarks.append("The present settings would fail on this machine, and the savings are as if they ran.")
    return " ".join(remarks)


def savings_sheet(summary: Summary, figures: Figures, tuning: Record | None, why_not: str = "") -> SavingsSheet:
    """`figures` and `summary` are the run's own, also where `tuning` is of a model that was fitted to it."""
    has_hours = _counts_hours(summary, figures)
    shown = [True, has_hours, has_hours and figures.gpu_price is not None]
    heading = [name for name, is_shown in zip(("Time saved", "GPU-hours", "Cost"), shown, strict=True) if is_shown]
    rows = []
    for title, speedup, is_bound, saving in _changes(tuning, figures) if tuning and gain_of(tuning).is_trusted else ():
        bound = "up to " if is_bound or at_most(summary) else ""
        amounts = zip((format_seconds, format_amount, format_amount), saving, shown, strict=True)
        cells = [
            "not in this run" if value is None else bound + spell(value)
            for spell, value, is_shown in amounts
            if is_shown
        ]
        rows.append([title, format_speedup(speedup, bound), *cells])
    scenario = tuning.given if tuning else None
    assumed = assumed_facts(summary, scenario, figures.gpu_price if has_hours else None)
    return SavingsSheet(
        _loss(summary, figures),
        ["Change", "Gain", *heading],
        rows,
        _remark(tuning, rows) if tuning else f"No saving can be worked out. {why_not}".replace("`", ""),
        list(measured_facts(summary, scenario)) or ["Nothing."],
        list(dict.fromkeys(fact.replace("`", "") for fact in assumed)) or ["Nothing."],
    )
