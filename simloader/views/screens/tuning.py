"""Tuning advice: the settings, what they gain, and what else would help."""

from collections.abc import Sequence

from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.findings.iterator_restarts import IteratorRestarts
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_speedup, plural
from simloader.trace.summary import Record, WordedFinding
from simloader.views.layout.blocks import (
    Layout,
    Paragraph,
    Stages,
    Table,
    Title,
    Verdict,
)
from simloader.views.screens.common import findings_below, title_of
from simloader.views.screens.gain_check import check_layout
from simloader.views.screens.settings_change import change_blocks
from simloader.views.screens.stages import stages_block
from simloader.views.summarizing import WordedRemedy
from simloader.views.text import at_most, key_figures

CLEAR_GAIN = 0.025  # a little above what the search takes for noise
_SHOWN_DIGIT = 0.01  # of a speedup


def _multiple(speedup: float) -> str:
    return f"{speedup:.2f}x" if speedup >= 1 else format_speedup(speedup)


def gain_text(tuning: Record, given: Scenario, tuned: Scenario) -> str:
    if given.undecoded:
        return "No settings can be advised, because they depend on what decoding costs. These are the present ones:"
    if not given.can_promise_gains:
        return "No setting is advised. These are the present ones:"
    if not tuning.edits and given.holds_workers:
        return "No setting is both faster and sure to give the same samples. These are the present ones:"
    if not tuning.edits:
        return "No other loader setting is faster."
    if any(finding.code in WOULD_FAIL for finding in tuning.current.findings):
        return "The present settings do not fit this machine. These are the best that the search found:"
    if tuning.speedup < 1 - _SHOWN_DIGIT:
        loss = f"{1 - tuning.speedup:.0%}"
        return f"The present settings are not allowed. The best of those that are load {loss} fewer samples a second:"
    if tuning.was_slower:
        return "Keep the present settings. These were predicted to be faster, and in a real run they were not:"
    bound = at_most(tuning.current)
    if tuning.steady_speedup - tuning.speedup >= CLEAR_GAIN:
        return (
            f"With these settings training is predicted to be {bound}{tuning.steady_speedup:.2f}x as fast past its "
            f"warm-up, and this run as a whole {_multiple(tuning.speedup)}:"
        )
    if abs(tuning.speedup - 1) < CLEAR_GAIN:
        return "No setting is clearly faster. These are as fast, and use less memory or fewer workers:"
    low, high = tuning.speedup_range
    interval = f" (90%: {_multiple(low)} to {_multiple(high)})" if high - low >= _SHOWN_DIGIT else ""
    return f"With these settings the run is predicted to be {bound}{tuning.speedup:.2f}x as fast{interval}:"


def remedy_title(remedy: WordedRemedy, tuned: Scenario) -> str:
    workers = f", with {plural(remedy.num_workers, 'worker')}" if remedy.num_workers != tuned.loader.num_workers else ""
    return f"{remedy.title}{workers}{', from the second epoch on' if remedy.later_epochs_only else ''}"


def remedy_rows(remedies: Sequence[WordedRemedy], tuned: Scenario) -> list[tuple[str, str]]:
    return [
        (format_speedup(each.speedup, "up to " if each.is_bound else ""), f"{remedy_title(each, tuned)}. {each.how}")
        for each in remedies
    ]


def _futile_rows(futile: Sequence[WordedRemedy]) -> list[tuple[str, str]]:
    titles = ", ".join(remedy.title[0].lower() + remedy.title[1:] for remedy in futile)
    return [("no clear gain", f"Not worth trying: {titles}.")] if titles else []


def tuning_caveats(tuning: Record) -> list[WordedFinding]:
    """What every view says beside the tuned settings. A scenario's notes count only if it was not measured."""
    origin = tuning.scenario.origin
    is_assumed = origin is not None and origin.cores is None  # a measurement always sees the machine
    # The verdict has the gain of keeping an iterator, at the settings that it is for.
    found = [each for each in tuning.best.findings if each.code != IteratorRestarts.CODE]
    found = [each for each in found if each.code != "measurement" or is_assumed]
    return [*(WordedFinding(code="measurement", message=note) for note in tuning.notes), *found]


def tuning_layout(tuning: Record) -> Layout:
    given, tuned = tuning.given, tuning.scenario
    now, best = key_figures(tuning.current), key_figures(tuning.best)
    rows = [(label, now[label], best[label]) for label in now if label in best and label != "Batches"]
    return Layout.of(
        title_of("Tuning", given),
        Verdict(tuning.current.verdict),
        Paragraph(gain_text(tuning, given, tuned), is_strong=True),
        *change_blocks(tuning),
        Table(rows, ("Predicted", "Now", "Tuned")) if given.can_promise_gains else None,
        stages_block(tuning.stage_table, tuning.current),
        Table(remedy_rows(tuning.remedies, tuned) + _futile_rows(tuning.futile), title="Changes to code or hardware"),
        findings_below(tuning_caveats(tuning)),
        *(check_layout(tuning["check"]) if "check" in tuning else ()),
    )


def advice_beside_run(tuning: Record) -> Layout:
    """The same, less what a page about the present run has already."""
    shown = findings_below(tuning.current.findings).items
    return tuning_layout(tuning).without(Title, Verdict, Stages).without_findings(shown)
