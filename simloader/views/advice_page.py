"""Explanation and tuning advice as sections of the HTML report."""

from simloader.scenario.schema import Scenario
from simloader.trace.summary import Record, Summary
from simloader.views.exports.page import Section, render_html
from simloader.views.screens.explanation import headline
from simloader.views.screens.tuning import Sections, futile_rows, gain_text, remedy_rows, tuning_caveats
from simloader.views.snippets import arguments_text


def explanation_section(explained: Summary, sections: Sections) -> Section:
    html = render_html("advice.html", lead=headline(explained), code="", caveats=(), tables=sections)
    return Section("Why it waits", html)


def tuning_section(tuning: Record, given: Scenario, tuned: Scenario) -> Section:
    remedies = remedy_rows(tuning.remedies, tuned) + futile_rows(tuning.futile)
    # The page has the present run's findings already.
    caveats = [caveat for caveat in tuning_caveats(tuning) if caveat not in tuning.current.findings]
    html = render_html(
        "advice.html",
        lead=gain_text(tuning, given, tuned),
        code=arguments_text(tuning.settings, tuned),
        caveats=caveats,
        tables={"Changes to code or hardware": remedies},
    )
    return Section("What to change", html)
