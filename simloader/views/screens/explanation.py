"""Why a run waits."""

from collections.abc import Iterator

import numpy as np

from simloader.advice.assessing.explanation import Causes
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, Diagnosis
from simloader.advice.experiments.variants import is_short_of_shards
from simloader.advice.tuning.stage_gains import StageTable
from simloader.scenario.loop_keys import RunTime
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_amount, format_rate, format_seconds, format_speedup, plural
from simloader.trace.summary import Summary
from simloader.trace.tables import Trace
from simloader.views.layout.blocks import (
    KeyFigures,
    Layout,
    Paragraph,
    Title,
)
from simloader.views.layout.first_screen import Gap, Part, Rank, part
from simloader.views.layout.wait_strip import wait_strips
from simloader.views.run_length import run_length
from simloader.views.screens.common import Sections, Told, section_parts, titled_tables
from simloader.views.screens.loop_time import loop_time_block
from simloader.views.screens.stages import stage_parts, stages_block
from simloader.views.text import at_most, epochs_text, key_figure_parts, multiple

Rows = list[tuple[str, str]]

_CAUSES = {
    "startup": "starting and stopping workers",
    "storage": "reading from storage",
    "delay": "waiting in the dataset, but not for a file",
    "cpu": "CPU work on the samples",
    "core_wait": "workers waiting for a core",
    "transfer": "sending batches to the main process",
    "sampler": "the sampler, in the loop's own process",
    "unseen": "loading, which could not be broken down",
    "freeing": "the main process freeing the previous batch",
    "copy": "copying batches to the accelerator, which blocks the host",
    "other_ranks": "waiting for other ranks, which wait for their data",
    "uneven_steps": "waiting for other ranks' longer steps",
    "other_loaders": "waiting for other loaders, such as validation's",
    "host": "the host, launching steps or doing other work",
}
_RELIEFS = {
    "stragglers": "no batch slower than the mean",
    "workers": "twice the workers",
    "startup": "start-up twice as fast",
    "transfer": "batches sent and received twice as fast",
    "sampler": "the sampler twice as fast",
    "cpu": "half the CPU time a sample",
    "storage": "storage twice as fast",
}
_RELIEF_TITLE = "Predicted gain of each change"
_LEAST_TIME = 1e-3  # of the run, that a change leaves
_LEAST_SHOWN_SHARE = 0.005  # less would be printed as 0%
_LEAST_SHOWN_GAIN = NOTICEABLE_GAIN / 3


def _headline(explained: Summary) -> str:
    """The most that any change to the loader could gain."""
    if (speedup := explained.get("max_speedup")) is None:
        return ""
    gain = format_speedup(speedup, at_most(explained))
    return f"If loading took no time, this run would be {gain}. No change to the loader can gain more."


def cause_sections(causes: Causes, scenario: Scenario | None) -> dict[str, Rows]:
    sections = {}
    if causes.wait_causes_s:
        wait_s = sum(causes.wait_causes_s.values())
        sections["The idle time, by cause" if causes.is_idle_time else "The waiting, by cause"] = [
            (f"{cause_s / wait_s:.0%}", f"{_CAUSES[cause]} ({format_seconds(cause_s)})")
            for cause, cause_s in causes.wait_causes_s.items()
            if cause_s >= _LEAST_SHOWN_SHARE * wait_s
        ]
    if causes.periodic_stall:
        sections["The periodic stall"] = rows = [("Why", causes.periodic_stall.sentence)]
        if causes.rule_of_thumb:
            rows.append(("Rule of thumb", causes.rule_of_thumb.sentence))
    if scenario and causes.diagnosis and causes.diagnosis.gains:
        sections[_RELIEF_TITLE] = _relief_rows(causes.diagnosis, scenario)
    return sections


def _relief_rows(diagnosis: Diagnosis, scenario: Scenario) -> Rows:
    names = _RELIEFS if scenario.loader.num_workers else _RELIEFS | {"workers": "one or two workers"}
    if is_short_of_shards(scenario):
        names = names | {"workers": "more shards, so that twice as many workers have one"}
    gains = sorted(diagnosis.gains.items(), key=lambda item: -item[1])
    rows = [
        (multiple(1 / max(1 - gain, _LEAST_TIME)), names[name]) for name, gain in gains if gain >= _LEAST_SHOWN_GAIN
    ]
    futile = [names[name] for name, gain in gains if gain < _LEAST_SHOWN_GAIN and name in ("workers", "cpu", "storage")]
    if futile:
        rows.append(("none", "; ".join(futile)))
    if diagnosis.rivals:
        rivals = " or ".join(names[name] for name in diagnosis.rivals)
        rows.append(
            ("a tie", f"About as much from {names[diagnosis.bottleneck]} as from {rivals}; the first is cheaper.")
        )
    return rows


def explanation_layout(
    title: Title,
    explained: Summary,
    trace: Trace,
    stages: StageTable,
    sections: Sections,
    model: Scenario | None,
    run_time: RunTime | None,
) -> Layout:
    """`model` is the scenario that the stages are of."""
    told, has_waits = Told(explained.verdict, explained.findings, model), np.isfinite(trace.batches["wait_s"]).any()
    return Layout.of(
        title,
        *told.opening,
        None if told.doubts else Paragraph(_headline(explained)),
        KeyFigures(key_figure_parts(explained)),
        *(wait_strips(trace, rows=3) if has_waits else ()),
        loop_time_block(run_time),
        stages_block(stages, explained, model, has_gains=not told.doubts),
        *titled_tables({name: rows for name, rows in sections.items() if name != _RELIEF_TITLE or not told.doubts}),
        told.below,
    )


def _speed(summary: Summary, scenario: Scenario | None) -> str:
    """How long it takes, with whose time that is."""
    sentences = []
    if scenario is None and summary.total_s:
        took = "The logged" if summary.kind == "logged" else "The recorded"
        sentences.append(f"{took} {plural(summary.batches, 'batch')} took {format_seconds(summary.total_s)}.")
    elif scenario and (length := run_length(scenario, summary)):
        sentences.append(length.sentence)
    if summary.samples_per_s:
        sentences.append(f"It gets through {format_rate(summary.samples_per_s)} samples a second.")
    if summary.idle_gpu_hours and (hours := key_figure_parts(summary).get("Idle GPU-hours")):
        cost = "" if summary.idle_cost is None else f", which costs {format_amount(summary.idle_cost)}"
        within = epochs_text(scenario) if scenario else "that time"
        sentences.append(f"In {within} it idles for {hours.value} {hours.detail} GPU-hours{cost}.")
    return " ".join(sentences)


def run_parts(
    title: Title,
    summary: Summary,
    trace: Trace | None,
    model: Scenario | None,
    stages: StageTable | None = None,
    sections: Sections | None = None,
) -> Iterator[Part]:
    """The first screen of any run. `trace` has each batch's wait, and the first of `sections` matters most."""
    told, is_predicted = Told(summary.verdict, summary.findings, model), summary.kind == "simulated"
    yield from told.opening_parts(title)
    yield from told.faults()
    if not (is_predicted and told.doubts):
        yield part(Rank.LIMIT, Paragraph(_speed(summary, model if is_predicted else None)))
    is_starved = summary.bottleneck != "trainer"
    yield part(Rank.LIMIT, Paragraph(_headline(summary) if is_starved and not told.doubts else ""))
    yield Gap()
    if stages and is_starved:
        yield from stage_parts(stages, model, not told.doubts)
    shown = [(name, rows) for name, rows in (sections or {}).items() if not (name == _RELIEF_TITLE and told.doubts)]
    for place, (name, rows) in enumerate(shown if is_starved else ()):
        ranks = (Rank.LIMIT, Rank.DETAIL, Rank.CAVEAT) if not place else (Rank.DETAIL, Rank.EXTRA)
        yield from section_parts(name, rows, *ranks)
    if trace is not None and is_starved and np.isfinite(trace.batches["wait_s"]).any():
        yield part(Rank.EXTRA if sections else Rank.CAVEAT, wait_strips(trace, rows=3)[0])
    yield Gap()
    yield from told.caveats()
