"""The one builder of a summary, and the other records in which users get findings as text."""

import math
from collections.abc import Iterable

from simloader.advice.cures import CheaperStage
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.tuning.remedies import Remedy
from simloader.masking import mask
from simloader.trace.findings import Finding
from simloader.trace.summary import Record, Summary, WordedFinding


class WordedRemedy(Record):
    """`speedup` is on top of the tuned settings, with `num_workers` tuned again. `how` is one line."""

    code: str
    title: str
    speedup: float
    num_workers: int
    how: str
    later_epochs_only: bool
    is_bound: bool  # the gain is that of a stage costing nothing, of which a cure brings a part
    snippet: str  # the lines of code that make the change, where a few do


def _rounded(value: float | None) -> float | None:
    """Twelve digits hide the rounding of event times."""
    return float(f"{value:.12g}") if value is not None and math.isfinite(value) else None


def worded(finding: Finding) -> WordedFinding:
    return WordedFinding(code=finding.code, message=mask(finding.sentence))


def saved(findings: Iterable[Finding]) -> tuple[tuple[str, str], ...]:
    """As a scenario's `origin.findings` holds them."""
    return tuple((finding.code, mask(finding.sentence)) for finding in findings)


def summary_of(assessment: Assessment) -> Summary:
    figures = assessment.figures
    has_waits = figures.wait_s is not None or figures.wait_fraction is not None
    return Summary(
        kind=figures.kind,
        total_s=_rounded(figures.total_s),
        total_range_s=figures.total_range_s,
        epoch_s=list(map(_rounded, figures.epoch_s)),
        batches=figures.batches,
        samples_per_s=_rounded(figures.samples_per_s),
        wait_s=_rounded(figures.wait_s),
        wait_fraction=_rounded(figures.wait_fraction),
        accelerator_idle_s=_rounded(figures.accelerator_idle_s),
        accelerator_idle_fraction=_rounded(figures.accelerator_idle_fraction),
        step_timed_by_host=figures.is_step_host_timed,
        gpu_hours=_rounded(figures.gpu_hours),
        idle_gpu_hours=_rounded(figures.idle_gpu_hours),
        idle_cost=_rounded(figures.idle_cost),
        stall_period=figures.stall_period,
        stall_period_known=bool(figures.stall_period or (figures.shows_periods and has_waits)),
        bottleneck=assessment.diagnosis.bottleneck,
        peak_memory_bytes=figures.peak_memory_bytes,
        peak_shm_bytes=figures.peak_shm_bytes,
        verdict=" ".join(each.sentence for each in assessment.verdict),
        findings=list(map(worded, assessment.findings)),
    )


def worded_remedy(remedy: Remedy) -> WordedRemedy:
    first, *others = remedy.changes
    return WordedRemedy(
        code="+".join(change.code for change in remedy.changes),
        title=" and ".join([first.title, *(other.title[0].lower() + other.title[1:] for other in others)]),
        speedup=remedy.speedup,
        num_workers=remedy.num_workers,
        how="Both together, simulated as one change." if others else first.sentence,
        later_epochs_only=remedy.later_epochs_only,
        is_bound=any(isinstance(change, CheaperStage) for change in remedy.changes),
        snippet="" if others else first.snippet,
    )
