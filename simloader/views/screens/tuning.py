"""Tuning advice: the settings, what they gain, and what else would help."""

from collections.abc import Iterator

from simloader.advice.findings.iterator_restarts import IteratorRestarts
from simloader.advice.tuning.stage_gains import stage_table
from simloader.scenario.units import format_seconds
from simloader.trace.summary import Record, WordedFinding
from simloader.views.layout.blocks import Block, Findings, Layout, Paragraph, Stages, Table
from simloader.views.layout.first_screen import Gap, Part, Rank, part
from simloader.views.run_length import run_length
from simloader.views.screens.common import Told, title_of
from simloader.views.screens.gain import gain_of
from simloader.views.screens.gain_check import check_findings, check_layout, check_parts
from simloader.views.screens.loop_time import loop_time_block
from simloader.views.screens.next_limit import next_limit_parts, remedy_snippets, remedy_table
from simloader.views.screens.ranking import rank_of
from simloader.views.screens.settings_change import change_blocks
from simloader.views.screens.stages import stages_block
from simloader.views.text import epochs_text, key_figures


def tuning_caveats(tuning: Record) -> list[WordedFinding]:
    """What every view says beside the tuned settings. A scenario's notes count only if it was not measured."""
    origin = tuning.scenario.origin
    is_assumed = origin is not None and origin.cores is None  # a measurement always sees the machine
    # A fault of the present run stays until the user has acted.
    lasting = {each.code for each in tuning.best.findings}
    mended = [each for each in tuning.current.findings if each.code not in lasting and rank_of(each.code) <= Rank.CAUSE]
    # The verdict has the gain of keeping an iterator, at the settings that it is for.
    found = [each for each in (*mended, *tuning.best.findings) if each.code != IteratorRestarts.CODE]
    return [each for each in found if each.code != "measurement" or is_assumed]


def _notes(tuning: Record) -> list[WordedFinding]:
    return [WordedFinding(code="measurement", message=note) for note in tuning.notes]


def _now_and_tuned(tuning: Record) -> Table:
    columns, given = [], tuning.given
    for scenario, summary, slowdown in (
        (given, tuning.current, tuning.feeding.present_slowdown),
        (tuning.scenario, tuning.best, tuning.feeding.tuned_slowdown),
    ):
        figures = {label: text for label, text in key_figures(summary).items() if label != "Batches"}
        if given.origin and given.origin.is_cut_short:
            figures = {
                label.replace("Total time", "Their time" if given.trainer.epochs > 1 else "Its time"): text
                for label, text in figures.items()
            }
        if length := run_length(scenario, summary, slowdown):
            figures["The first epoch" if length.is_first_only else "An epoch"] = format_seconds(length.epoch_s)
            if length.run_s is not None and given.origin and given.origin.is_cut_short:
                figures[f"The run of {length.run_name}"] = format_seconds(length.run_s)
        columns.append(figures)
    now, best = columns
    heading = f"Predicted for {epochs_text(given)}" if given.origin and given.origin.is_cut_short else "Predicted"
    return Table([(label, now[label], best[label]) for label in now if label in best], (heading, "Now", "Tuned"))


def advice_blocks(tuning: Record) -> list[Block | None]:
    """What the settings gain, and what would help beyond them."""
    gain, tuned = gain_of(tuning), tuning.scenario
    return [
        Paragraph(gain.text, is_strong=True),
        *(change_blocks(tuning) if gain.has_change else ()),
        *(check_layout(tuning["check"]) if "check" in tuning else ()),
        _now_and_tuned(tuning) if gain.is_trusted else None,
        loop_time_block(tuning.given.run_time),
        stages_block(stage_table(tuned, has_gains=False), tuning.best, tuned, has_gains=False),
        remedy_table(tuning, bool(tuning.edits), gain.is_trusted),
        *remedy_snippets(tuning),
    ]


def tuning_layout(tuning: Record) -> Layout:
    told = Told(tuning.current.verdict, [*_notes(tuning), *tuning_caveats(tuning)], tuning.given)
    return Layout.of(title_of("Tuning", tuning.given), *told.opening, *advice_blocks(tuning), told.below)


def tuning_parts(tuning: Record, verdict: str = "") -> Iterator[Part]:
    """The first screen: the loss and why, the change and its gain, and the next limit."""
    gain, check = gain_of(tuning, with_range=False), tuning.get("check")
    findings = tuning_caveats(tuning)
    known = {each.code for each in findings}
    findings += [each for each in check_findings(check) if rank_of(each.code) == Rank.ALWAYS and each.code not in known]
    # The notes end with what kept the search from a faster setting.
    if tuning.best.bottleneck == "workers" or (
        tuning.best.bottleneck == "startup" and not tuning.scenario.loader.persistent_workers
    ):
        findings += _notes(tuning)[-1:]
    told = Told(verdict or tuning.current.verdict, findings, tuning.given)
    yield from told.opening_parts()
    yield from told.faults()
    yield Gap()
    yield part(Rank.ALWAYS, Paragraph(gain.text, is_strong=True), *(change_blocks(tuning) if gain.has_change else ()))
    yield from check_parts(check, bool(tuning.edits)) if check else ()
    yield Gap()
    if gain.has_change or not tuning.edits:
        yield from next_limit_parts(tuning, gain.has_change, gain.is_trusted)
    yield from told.caveats()


def advice_beside_run(tuning: Record) -> Layout:
    """The same, less what a page about the present run has already."""
    blocks = (*advice_blocks(tuning), Findings([*_notes(tuning), *tuning_caveats(tuning)]))
    return Layout.of(*blocks).without(Stages).without_findings(tuning.current.findings)
