"""The predicted gain beside the measured one."""

from collections.abc import Iterator

from simloader.scenario.units import format_rate, format_speedup
from simloader.trace.summary import Record, WordedFinding
from simloader.views.layout.blocks import (
    Findings,
    Heading,
    Layout,
    Paragraph,
    Table,
)
from simloader.views.layout.first_screen import Part, Rank, part
from simloader.views.screens.ranking import opening

_FAILED = "The check failed, so the gain above is only predicted."
_TOO_SHORT = "A real run was too short to show its steady speed, or did not have the settings asked for."


def _cells(rates: list[float | None], speedup: float | None) -> list[str]:
    shown = ["unknown" if rate is None else format_rate(rate) for rate in rates]
    return [*shown, "unknown" if speedup is None else format_speedup(speedup)]


def _samples_text(check: Record) -> str:
    if check.same_samples is None:
        why = "they differ from load to load, or are all alike" if check.compared_samples else "none could be compared"
        return f"Whether both settings give the same samples cannot be told: {why}."
    if check.same_samples:
        return f"Both settings give the same samples, each as often ({check.compared_samples:,} were compared)."
    return "The tuned settings gave other samples than the present ones, so that advice was withdrawn."


def check_findings(check: Record | None) -> list[WordedFinding]:
    summaries = filter(None, (check.current, check.best)) if check else ()
    return list({each.message: each for summary in summaries for each in summary.findings}.values())


def check_parts(check: Record, has_change: bool) -> Iterator[Part]:
    """What the sentence with the gain does not say."""
    if check.error:
        yield (failed := part(Rank.ALWAYS, Paragraph(_FAILED)))
        yield (why := Part(Rank.CAUSE, [Paragraph(f"{_FAILED} {opening(check.error)}")], replaces=failed))
        yield Part(Rank.CAUSE, [Paragraph(f"{_FAILED} {check.error}")], replaces=why)
        return
    if has_change and check.measured_speedup is None:
        yield part(Rank.ALWAYS, Paragraph("The check could not measure the gain, so it is only predicted."))
    if check.same_samples is False:
        yield part(Rank.ALWAYS, Paragraph(_samples_text(check), is_strong=True))
    elif has_change:
        yield part(Rank.CAVEAT, Paragraph(_samples_text(check)))


def check_layout(check: Record) -> Layout:
    if check.error:
        return Layout.of(Heading(_FAILED), Paragraph(check.error))
    has_change = check.measured_speedup is not None or check.best is not check.current
    predicted = ["Predicted", *_cells(check.predicted_samples_per_s, check.predicted_speedup)]
    measured = ["Measured", *_cells(check.measured_samples_per_s, check.measured_speedup)]
    count = 4 if has_change else 2
    columns = ("Samples a second", "Now", "Tuned", "Gain")[:count]
    return Layout.of(
        Table([predicted[:count], measured[:count]], columns, "Checked against real runs, past warm-up"),
        Paragraph(_samples_text(check), is_strong=not check.same_samples) if has_change else None,
        Paragraph(_TOO_SHORT) if None in check.measured_samples_per_s else None,
        Findings(check_findings(check)),
    )
