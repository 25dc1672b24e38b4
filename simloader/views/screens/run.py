"""A prediction: alone, and beside the real runs that checked it."""

from collections.abc import Iterable
from itertools import takewhile

from simloader.scenario.schema import Scenario
from simloader.scenario.units import plural
from simloader.trace.summary import Summary
from simloader.trace.tables import Trace
from simloader.views.layout.blocks import Block, Code, Findings, KeyFigures, Layout, Paragraph, Table, Verdict
from simloader.views.layout.wait_strip import BatchStrip, strip_scale_s
from simloader.views.screens.common import Told, title_of
from simloader.views.text import KINDS, idle_label, key_figure_parts, key_figures


def run_layout(summary: Summary, trace: Trace, scenario: Scenario | None, subject: str = "") -> Layout:
    told = Told(summary.verdict, summary.findings, scenario)
    return Layout.of(
        title_of(KINDS[summary.kind], scenario, subject),
        *told.opening,
        KeyFigures(key_figure_parts(summary)),
        BatchStrip(trace, "Wait before each batch", rows=4),
        told.below,
    )


def split_doubts(layout: Layout) -> tuple[Layout, Layout]:
    """What stands between the title and the verdict, and the rest. A page that reorders blocks keeps that on top."""
    doubts = Layout.of(*takewhile(lambda block: not isinstance(block, Verdict), layout)).only(Paragraph)
    return doubts, Layout.of(*(block for block in layout if not any(block is each for each in doubts)))


def split_answer(advice: Layout, shown: Iterable[Block] = ()) -> tuple[Layout, Layout]:
    """The gain and the change with which advice begins, and the rest of it, less what the page has `shown` already."""
    answer, known = list(takewhile(lambda block: isinstance(block, Paragraph | Code), advice)), list(shown)
    return Layout.of(*answer), Layout.of(*(block for block in advice.blocks[len(answer) :] if block not in known))


def validation_layout(
    scenario: Scenario | None,
    predicted: tuple[Summary, Trace],
    measured: tuple[Summary, Trace],
    error: float,
    spread: float | None,
    repeats: int,
) -> Layout:
    figures = [key_figures(summary) for summary, _ in (predicted, measured)]
    idle = idle_label(predicted[0].step_timed_by_host)
    labels = [idle] if all(idle in each for each in figures) else []
    labels += ["Total time", "Waiting for data", "Samples a second", "Batches", "Stalls"]
    noise = (
        "One real run shows no spread."
        if spread is None
        else f"The {plural(repeats, 'real run')} differ by {spread:.1%}."
    )
    scale_s = strip_scale_s(predicted[1], measured[1])
    caveats = [finding for finding in predicted[0].findings if finding.code != "measurement"]
    # Runs on other data may agree by chance, so they get no error.
    other_data = [finding for finding in measured[0].findings if finding.code == "other-data"]
    return Layout.of(
        title_of("Not validated" if other_data else "Validated", scenario),
        Verdict(other_data[0].message if other_data else f"The prediction is off by {error:+.1%}. {noise}"),
        Table([(label, figures[0][label], figures[1][label]) for label in labels], ("", "Predicted", "Measured")),
        BatchStrip(predicted[1], "Predicted waits", 3, scale_s),
        BatchStrip(measured[1], "Measured waits", 3, scale_s),
        Findings(caveats + measured[0].findings),
    ).without_findings(other_data)
