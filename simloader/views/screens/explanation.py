"""Why a run waits."""

import numpy as np

from simloader.advice.assessing.explanation import Causes
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, Diagnosis
from simloader.advice.experiments.variants import is_short_of_shards
from simloader.advice.tuning.stage_gains import StageTable
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, format_speedup
from simloader.trace.summary import Summary
from simloader.trace.tables import Trace
from simloader.views.layout.blocks import (
    KeyFigures,
    Layout,
    Paragraph,
    Title,
    Verdict,
)
from simloader.views.layout.wait_strip import wait_strips
from simloader.views.screens.common import Sections, findings_below, titled_tables
from simloader.views.screens.stages import stages_block
from simloader.views.text import at_most, key_figure_parts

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
        sections["Predicted time saved by each change"] = _relief_rows(causes.diagnosis, scenario)
    return sections


def _relief_rows(diagnosis: Diagnosis, scenario: Scenario) -> Rows:
    names = _RELIEFS if scenario.loader.num_workers else _RELIEFS | {"workers": "one or two workers"}
    if is_short_of_shards(scenario):
        names = names | {"workers": "more shards, so that twice as many workers have one"}
    gains = sorted(diagnosis.gains.items(), key=lambda item: -item[1])
    rows = [(f"{gain:.0%}", names[name]) for name, gain in gains if gain >= _LEAST_SHOWN_GAIN]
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
    title: Title, explained: Summary, trace: Trace, stages: StageTable, sections: Sections
) -> Layout:
    has_waits = np.isfinite(trace.batches["wait_s"]).any()
    return Layout.of(
        title,
        Verdict(explained.verdict),
        Paragraph(_headline(explained)),
        KeyFigures(key_figure_parts(explained)),
        *(wait_strips(trace, rows=3) if has_waits else ()),
        stages_block(stages, explained),
        *titled_tables(sections),
        findings_below(explained.findings),
    )
