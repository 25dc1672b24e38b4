"""One screen for each command."""

import io
from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from simloader.advice.findings.self_check import PoorFit
from simloader.scenario.schema import Scenario
from simloader.scenario.units import plural
from simloader.trace.summary import Summary, WordedFinding
from simloader.trace.tables import Trace
from simloader.views.layout.wait_strip import Strip, strip_scale_s
from simloader.views.text import describe_settings, idle_label, key_figures, printable

KINDS = {"simulated": "Predicted", "measured": "Measured", "logged": "From a log"}


def plain(text: str, style: str = "") -> Text:
    """Text that Rich shows as it is, without reading markup into it."""
    return Text(printable(text), style=style)


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.width = min(console.width, 110)
    return console


def render_text(screen: RenderableType) -> str:
    console = Console(file=(buffer := io.StringIO()), width=100, force_jupyter=False, color_system=None)
    console.print(screen)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def grid(rows: Iterable[Iterable[str]], heading: Iterable[str] = ()) -> Table:
    """Columns of text; the first holds labels."""
    table = Table.grid(padding=(0, 3))
    table.add_column(style="dim", no_wrap=True)
    if titles := [plain(title, "bold") for title in heading]:
        table.add_row(*titles)
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def findings_list(findings: Iterable[WordedFinding], verdict: str = "") -> list[RenderableType]:
    """Of one that the verdict has spelled out, only the code is repeated."""
    table = Table.grid(padding=(0, 1))
    for finding in findings:
        if finding.code == PoorFit.CODE and verdict:
            table.add_row("-", plain(f"The model does not fit this run, as said above. [{finding.code}]"))
            continue
        is_note = finding.code in ("measurement", "loader-speed")
        table.add_row("-", plain(finding.message if is_note else f"{finding.message} [{finding.code}]"))
    return ["", table] if table.row_count else []


def title(kind: str, scenario: Scenario | None, subject: str = "") -> Text:
    if scenario is None:
        return Text.assemble(plain(kind, "bold"), plain(f": {subject}" if subject else ""))
    name = f" {scenario.name[:60]}" if scenario.name else ""
    return Text.assemble(plain(f"{kind}{name}", "bold"), f": {describe_settings(scenario)}")


def run_screen(summary: Summary, trace: Trace, scenario: Scenario | None) -> RenderableType:
    return Group(
        title(KINDS[summary.kind], scenario),
        "",
        plain(summary.verdict, "bold"),
        "",
        grid(key_figures(summary).items()),
        "",
        Strip(trace, "Wait before each batch", rows=4),
        *findings_list(summary.findings, summary.verdict),
    )


def comparison_screen(
    scenario: Scenario | None,
    predicted: tuple[Summary, Trace],
    measured: tuple[Summary, Trace],
    error: float,
    spread: float | None,
    repeats: int,
) -> RenderableType:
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
    return Group(
        title("Validated", scenario),
        "",
        plain(f"The prediction is off by {error:+.1%}. {noise}", "bold"),
        "",
        grid(([label, figures[0][label], figures[1][label]] for label in labels), ("", "Predicted", "Measured")),
        "",
        Strip(predicted[1], "Predicted waits", 3, scale_s),
        Strip(measured[1], "Measured waits", 3, scale_s),
        *findings_list(caveats + measured[0].findings),
    )
