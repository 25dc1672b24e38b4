"""Explanations and tuning advice, in words and for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.padding import Padding

from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.findings.iterator_restarts import IteratorRestarts
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_speedup, plural
from simloader.trace.summary import Record, Summary, WordedFinding
from simloader.trace.tables import Trace
from simloader.views.layout.terminal import KINDS, findings_list, grid, plain, title
from simloader.views.layout.wait_strip import wait_strips
from simloader.views.screens.explanation import at_most, headline
from simloader.views.snippets import arguments_text
from simloader.views.summarizing import WordedRemedy
from simloader.views.text import key_figures

# Titles, each with rows of a label and a text
Sections = Mapping[str, Sequence[tuple[str, str]]]

CLEAR_GAIN = 0.025  # a little above what the search takes for noise
_SHOWN_DIGIT = 0.01  # of a speedup


def settings_flags(settings: Mapping[str, Any]) -> list[str]:
    """The flags that set these keywords."""
    flags = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{'' if value else 'no-'}{flag}")
        elif value is not None:
            flags += [f"--{flag}", str(value)]
    return flags


def changed_settings(given: Scenario, tuned: Scenario) -> dict[str, Any]:
    """What must change, leaving out what has no effect without workers."""
    changes = {key: value for key, value in tuned.loader if value != getattr(given.loader, key)}
    return {
        key: value for key, value in changes.items() if tuned.loader.num_workers or key in ("num_workers", "pin_memory")
    }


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


def futile_rows(futile: Sequence[WordedRemedy]) -> list[tuple[str, str]]:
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


def sections_list(sections: Sections) -> list[RenderableType]:
    return [part for name, rows in sections.items() if rows for part in ("", plain(name, "bold"), grid(rows))]


def explanation_screen(
    explained: Summary,
    trace: Trace,
    scenario: Scenario | None,
    sections: Sections,
    subject: str = "",
    stages: Sequence[RenderableType] = (),
) -> RenderableType:
    strip: list[RenderableType] = ["", *wait_strips(trace, rows=3)]
    return Group(
        title(KINDS[explained.kind], scenario, subject),
        "",
        plain(f"{explained.verdict} {headline(explained)}".strip(), "bold"),
        "",
        grid(key_figures(explained).items()),
        *(strip if np.isfinite(trace.batches["wait_s"]).any() else []),
        *stages,
        *sections_list(sections),
        *findings_list(explained.findings, explained.verdict),
    )


def _settings_lines(tuning: Record, tuned: Scenario) -> list[str]:
    """One for each loader that must change."""
    own = arguments_text(tuning.settings, tuned)
    if not (changes := tuning.feeding.changes) or tuned.origin is None:
        return [own]
    others = [f"DataLoader(..., num_workers={each.workers})  # at {each.feeder.built_at}" for each in changes]
    return [f"{own}  # at {tuned.origin.built_at}", *others]


def tuning_screen(tuning: Record, given: Scenario, tuned: Scenario, stages: Sequence[RenderableType]) -> RenderableType:
    now, best = key_figures(tuning.current), key_figures(tuning.best)
    rows = ([label, now[label], best[label]] for label in now if label in best and label != "Batches")
    remedies = remedy_rows(tuning.remedies, tuned) + futile_rows(tuning.futile)
    return Group(
        title("Tuning", given),
        "",
        plain(tuning.current.verdict, "bold"),
        "",
        plain(gain_text(tuning, given, tuned), "bold"),
        *(Padding(plain(line), (0, 2), expand=False) for line in _settings_lines(tuning, tuned)),
        *(("", grid(rows, ("Predicted", "Now", "Tuned"))) if given.can_promise_gains else ()),
        *stages,
        *sections_list({"Changes to code or hardware": remedies}),
        *findings_list(tuning_caveats(tuning), tuning.current.verdict),
    )
