"""HTML that needs nothing beside itself: the report, and what notebooks display."""

import base64
from collections.abc import Iterable
from typing import NamedTuple

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from simloader.scenario.saving import dump_scenario
from simloader.views.playback.player import asset, player_data, player_script
from simloader.views.playback.scenes import Showing
from simloader.views.snippets import loader_call
from simloader.views.text import key_figures, printable

_MOST_SCENARIO_CHARACTERS = 200_000


class Section(NamedTuple):
    """A part of the report below the player."""

    heading: str
    html: Markup


def _without_controls(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


_TEMPLATES = Environment(
    loader=FunctionLoader(asset),
    autoescape=True,
    finalize=_without_controls,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.globals["asset"] = lambda name: Markup(asset(name))


def render_html(template: str, **values: object) -> Markup:
    """Fill a template of `assets`. Every value that is not Markup stays text."""
    return Markup(_TEMPLATES.get_template(template).render(values))


def _with_player(template: str, showing: Showing, **values: object) -> Markup:
    script, data = Markup(player_script()), Markup(player_data(showing))
    return render_html(template, title=showing.title, player_script=script, player_data=data, **values)


def report_page(showing: Showing, sections: Iterable[Section] = (), savings: Markup | str = "") -> str:
    """The whole report. `savings` stands above the player, and `sections` come first below it."""
    scenario = showing.scenario
    scenario_text = dump_scenario(scenario) if scenario else ""
    page = _with_player(
        "report.html",
        showing,
        summary=showing.summary,
        figures=key_figures(showing.summary),
        sections=sections,
        savings=savings,
        loader_call=loader_call(scenario) if scenario else "",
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


def summary_html(showing: Showing, waits_png: bytes) -> str:
    """A run in a notebook's output. It has no script, so it also shows where notebooks are only rendered."""
    html = render_html(
        "notebook_summary.html",
        title=showing.title,
        summary=showing.summary,
        figures=key_figures(showing.summary),
        waits_png=base64.b64encode(waits_png).decode(),
    )
    return str(html)
