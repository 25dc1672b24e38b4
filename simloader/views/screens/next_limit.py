"""What limits the run once the settings are right, and what would lift that. Every gain is on top of the settings."""

from collections.abc import Iterator
from pathlib import PurePath

from simloader.advice.causes import CAUSE_CODES
from simloader.advice.cures import cure_for
from simloader.advice.tuning.stage_gains import StageGain, stage_table
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_speedup, plural
from simloader.trace.summary import Record
from simloader.views.layout.blocks import Block, Code, Paragraph, Table
from simloader.views.layout.first_screen import Part, Rank, part
from simloader.views.places import place_of
from simloader.views.screens.gain import CLEAR_GAIN
from simloader.views.screens.ranking import rank_of
from simloader.views.screens.stages import sample_heading, stage_lines
from simloader.views.summarizing import WordedRemedy
from simloader.views.text import multiple

_LIMITS = {
    "trainer": "the loader keeps up",
    "workers": "the number of workers is the limit",
    "cpu": "the cores are the limit",
    "storage": "storage is the limit",
    "transfer": "passing batches to the main process is the limit",
    "sampler": "the sampler is the limit",
    "stragglers": "a few slow batches hold up the rest",
    "startup": "starting the workers is the limit",
}
_NO_CURE = "cheaper-stage"
_RANKS = (Rank.LIMIT, Rank.LIMIT, Rank.DETAIL)  # of the largest gains
_LEAST_SHARE = 0.1  # of a sample, for a stage whose gain is not told


def remedy_title(remedy: WordedRemedy, tuned: Scenario) -> str:
    title = remedy.title
    for stage in (stage for stage in tuned.data.stages if stage.file):
        at = f"{stage.name} at {PurePath(stage.file).name}:{stage.line}"
        title = title.replace(at, f"{stage.name} at {place_of(stage, tuned)}")
    workers = f", with {plural(remedy.num_workers, 'worker')}" if remedy.num_workers != tuned.loader.num_workers else ""
    return f"{title}{workers}{', from the second epoch on' if remedy.later_epochs_only else ''}"


def _bound(remedy: WordedRemedy) -> str:
    return "up to " if remedy.is_bound else ""


def remedy_table(tuning: Record, has_change: bool, is_trusted: bool) -> Table:
    tuned = tuning.scenario
    rows = [
        (format_speedup(each.speedup, _bound(each)) if is_trusted else "may help", remedy_title(each, tuned), each.how)
        for each in tuning.remedies
    ]
    if tuning.futile and is_trusted:
        titles = [remedy_title(each, tuned) for each in tuning.futile]
        futile = ", ".join(title[0].lower() + title[1:] for title in titles)
        rows.append(("no clear gain", f"Not worth trying: {futile}", ""))
    title = f"Changes to code or hardware{', on top of those settings' if has_change else ''}"
    return Table([(gain, f"{name}. {how}".strip()) for gain, name, how in rows], title=title)


def remedy_snippets(tuning: Record) -> Iterator[Block]:
    for remedy in (each for each in tuning.remedies if each.snippet):
        yield from (Paragraph(f"{remedy.title}:"), Code(remedy.snippet))


def _limit(tuning: Record) -> str:
    tuned, bottleneck = tuning.scenario, tuning.best.bottleneck
    if bottleneck == "cpu" and (cores := tuned.machine.cores) and tuned.loader.num_workers:
        return f"Then the {plural(cores, 'core')} {'is' if cores == 1 else 'are'} the limit."
    if bottleneck == "storage" and not tuned.has_reads:
        return "Then waiting in the dataset is the limit."
    return f"Then {_LIMITS[bottleneck]}." if bottleneck in _LIMITS else ""


def _stages_that_matter(tuning: Record) -> list[tuple[StageGain, WordedRemedy | None]]:
    """Those with a cure that gains, the best first. Where there is none, the dearest."""
    gains = stage_table(tuning.scenario, has_gains=False).gains
    by_title = {cure_for(gain.cost.stage).title: gain for gain in gains}
    if cured := [(by_title[each.title], each) for each in tuning.remedies if each.title in by_title]:
        return list(cured)
    is_explained = any(each.code in CAUSE_CODES for each in tuning.remedies)  # Its finding names the line.
    is_limit = tuning.best.bottleneck in ("workers", "cpu", "storage", "unknown") and not is_explained
    return [(gain, None) for gain in gains if is_limit and gain.share >= _LEAST_SHARE]


def next_limit_parts(tuning: Record, has_change: bool, is_trusted: bool) -> Iterator[Part]:
    def gain(remedy: WordedRemedy | None) -> str:
        if remedy is None or not is_trusted:
            return ""
        return f"{_bound(remedy)}{multiple(remedy.speedup)} {'more' if has_change else 'as fast'}"

    def is_urgent(remedy: WordedRemedy) -> bool:
        """It mends what a finding names, or needs no edit."""
        is_named = any(remedy.code == each.code for each in tuning.current.findings)
        return remedy.code == "run" or (rank_of(remedy.code) <= Rank.CAUSE and is_named)

    tuned, stages = tuning.scenario, _stages_that_matter(tuning)[: len(_RANKS)]
    is_new = (
        has_change
        and is_trusted
        and (tuning.best.bottleneck != tuning.current.bottleneck or tuning.steady_speedup >= 1 + CLEAR_GAIN)
    )
    opening = [_limit(tuning) if is_new else "", sample_heading(tuned) if stages else ""]
    heading, before = Paragraph(" ".join(filter(None, opening))), None
    if not stages:
        yield part(Rank.LIMIT, heading)
    lines = stage_lines([(each, gain(remedy)) for each, remedy in stages], tuned)
    for place, ((_, remedy), line) in enumerate(zip(stages, lines, strict=True)):
        yield (before := part(_RANKS[place], None if before else heading, Code(line), needs=before))
        if remedy and remedy.code != _NO_CURE:
            # A cure is told whole or not at all: its last sentence may say that it changes the data.
            rank = Rank.CURE if not place or is_urgent(remedy) else Rank.EXTRA
            yield part(max(rank, before.rank), Paragraph(f"       {remedy.how}"), needs=before)
    others = [each for each in tuning.remedies if "+" not in each.code and all(each is not own for _, own in stages)]
    for place, remedy in enumerate(sorted(others, key=lambda each: -each.speedup)):
        rank = Rank.EXTRA if place >= len(_RANKS) else Rank.CAVEAT if stages and place else _RANKS[place]
        rank = Rank.LIMIT if is_urgent(remedy) else max(rank, Rank.DETAIL) if stages else rank
        rank = Rank.CAUSE if is_urgent(remedy) and remedy.code != "run" else rank  # before the list of stages
        title = ": ".join(filter(None, [remedy_title(remedy, tuned), gain(remedy)]))
        yield (told := part(rank, Paragraph(f"{title}. {remedy.how}")))
        if remedy.snippet:
            yield part(Rank.CURE if is_urgent(remedy) else Rank.EXTRA, Code(remedy.snippet), needs=told)
