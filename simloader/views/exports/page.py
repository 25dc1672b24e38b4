"""HTML that needs nothing beside itself: the report, and what notebooks display of a run."""

import base64

from markupsafe import Markup

from simloader.scenario.saving import dump_scenario
from simloader.views.layout.blocks import Code, Findings, KeyFigures, Layout, Paragraph, Stages, Title, Verdict
from simloader.views.layout.html import as_html
from simloader.views.layout.pace_chart import PaceChart
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.playback.player import player_data, player_script
from simloader.views.playback.scenes import Showing
from simloader.views.screens.before_and_after import ONE_LOADER
from simloader.views.screens.run import split_answer, split_doubts
from simloader.views.snippets import loader_call
from simloader.views.templates import render_html

_MOST_SCENARIO_CHARACTERS = 200_000


def _with_player(template: str, showing: Showing, **values: object) -> Markup:
    script, data = Markup(player_script()), Markup(player_data(showing))
    return render_html(template, title=showing.title, player_script=script, player_data=data, **values)


def report_page(showing: Showing, explanation: Layout, savings: Layout, advice: Layout) -> str:
    """The answer, the figures and the savings stand above the player, which takes the place of the strips."""
    scenario = showing.scenario
    scenario_text = dump_scenario(scenario) if scenario else ""
    doubts, explanation = split_doubts(explanation)
    charts = explanation.only(PaceChart)
    change, advice = split_answer(advice, explanation)
    answer = [*doubts, *charts, Paragraph(ONE_LOADER if charts else ""), *change]
    sections = {
        "Where a sample's time goes": explanation.only(Stages),
        "Why it waits": explanation.without(Title, Verdict, KeyFigures, WaitStrip, Stages, Findings, PaceChart),
        "What to change": advice,
        "Findings": explanation.only(Findings),
        "The pipeline": Layout.of(Code(loader_call(scenario)) if scenario else None),
    }
    page = _with_player(
        "report.html",
        showing,
        verdict=showing.summary.verdict,
        opening=as_html(Layout.of(*answer, *explanation.only(KeyFigures), *savings)),
        sections={heading: as_html(layout) for heading, layout in sections.items() if layout},
        scenario_text=scenario_text if len(scenario_text) <= _MOST_SCENARIO_CHARACTERS else "",
    )
    return str(page)


class Animation:
    """The player, as a notebook displays it."""

    def __init__(self, showing: Showing) -> None:
        self._showing = showing

    def _repr_html_(self) -> str:
        page = _with_player("framed_player.html", self._showing)
        return str(render_html("frame.html", title=self._showing.title, page=page))

    def __repr__(self) -> str:
        return f"<Animation for a notebook. {self._showing.title}>"


def notebook_run(layout: Layout, waits_png: bytes) -> str:
    """A run in a notebook's output, with a picture in place of its strips."""
    html = render_html(
        "notebook_run.html",
        figures=as_html(layout.only(Title, Verdict, KeyFigures, PaceChart)),
        waits_png=base64.b64encode(waits_png).decode(),
        findings=as_html(layout.only(Findings)),
    )
    return str(html)
