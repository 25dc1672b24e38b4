"""What a recorded run means: its figures, the evidence for its bottleneck, and its verdict."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from simloader.advice.assessing.prediction import limit_in_words
from simloader.advice.diagnosis.assessment import Assessment, Figures, figures_of, speedup_without
from simloader.advice.diagnosis.bottleneck import (
    NOTICEABLE_GAIN,
    Bottleneck,
    Diagnosis,
    Evidence,
    diagnose,
    evidence_of_waits,
)
from simloader.advice.diagnosis.verdict import (
    Unfinished,
    past_warm_up,
    percent,
    too_few_shards,
    upper_bound,
    verdict_of,
)
from simloader.advice.diagnosis.whole_run import whole_run_of
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals, relief_gains
from simloader.advice.findings.in_recording import (
    OTHER_LOADER,
    InOtherLoader,
    Recorded,
    find_in_recording,
    notable_waits,
    pipeline_faults,
)
from simloader.advice.findings.iterator_restarts import IteratorRestarts, iterator_restarts
from simloader.advice.findings.loop_losses import SLOW_LOOP, LoopLosses, beyond_loading
from simloader.advice.findings.own_feed import feed_is_limit, passes_batches_on
from simloader.advice.findings.rising_waits import rising_waits
from simloader.advice.findings.self_check import PoorFit, as_recorded, poor_fit, with_replay
from simloader.advice.findings.silent_faults import IdleWorkers
from simloader.advice.findings.streams import stream_is_limit
from simloader.advice.tuning.stage_gains import StageTable, stage_table
from simloader.errors import InputError
from simloader.fit.caveats import may_hide_queueing
from simloader.fit.scenario_fit import Fit, fit
from simloader.fit.stages import sampler_fields
from simloader.hangs.uneven_ranks import UnevenRanks
from simloader.scenario.schema import Scenario
from simloader.scenario.units import plural
from simloader.trace.findings import Finding, Note
from simloader.trace.idle import across_ranks
from simloader.trace.loop_rows import SLOW_VALIDATION
from simloader.trace.recording import RecordedLoader, RecordedRank, Recording
from simloader.trace.replay import Replay, replays_of, slowest_of, trace_of
from simloader.trace.stage_times import garbage_share
from simloader.trace.tables import Floats, Trace
from simloader.trace.totals import totals_of

_MUCH_WAITING = 0.3  # of the time that batches took to load: enough for the storage to be the limit
_CLOCK_ROUNDING_S = 1e-6
_MOST_DROPPED_EPOCHS = 10**6  # a damaged row must not make a list without end
_LOOP_UNSEEN = Note(
    "A prefetch thread takes this loader's batches, and the loop's own wait cannot be seen, so there is no verdict. To "
    "get one, record a run that iterates the DataLoader directly."
)


def _ended_hanging(rank: RecordedRank) -> bool:
    last_s = rank.epochs[-1].last_s if rank.epochs else 0.0
    ended = rank.epochs and rank.epochs[-1].end and rank.epochs[-1].end.reason == "exhausted"
    last_s = rank.epochs[-1].end.end_s if ended and rank.epochs[-1].end else last_s
    return any(report.since_s >= last_s - _CLOCK_ROUNDING_S for report in rank.reports)


def _ended_failing(rank: RecordedRank) -> bool:
    """A program may catch an error and end with status 0, but an epoch whose worker died cannot go on."""
    end = rank.epochs[-1].end if rank.epochs else None
    is_whole = end is not None and end.reason in ("exhausted", "stopped")
    kinds = {failure.kind for failure in rank.failures} - {"aborted"}
    return (bool(kinds) and rank.status != 0) or ("died" in kinds and not is_whole)


def _share(part_s: float, whole_s: float) -> float:
    return part_s / whole_s if whole_s > 0 else 0.0


def _evidence_in_rows(replay: Replay) -> Evidence:
    """What the rows show without a model, which is all there is when other programs take the cores."""
    rank, later_s, startup_s = replay.rank, replay.later_wait_s, replay.lost_s - replay.later_lost_s
    evidence = evidence_of_waits(replay.covered_s - replay.warm_up_s, replay.lost_s, startup_s, len(replay.epochs))
    deliveries = [delivery for delivery in replay.deliveries if delivery.turn.batch]
    fetches = [delivery.fetch for delivery in deliveries if delivery.fetch]
    loading_s = sum(fetch.wall_s for fetch in fetches)
    # The first wait of a run that was cut short says little about its epochs.
    is_whole = rank.status == 0 and not any(epoch.end and epoch.end.reason == "stopped" for epoch in rank.epochs)
    return replace(
        evidence,
        startup_share=_share(startup_s, replay.covered_s) if is_whole else 0.0,
        receive_share=_share(sum(delivery.turn.receive_s for delivery in deliveries), later_s),
        sampler_share=_share(rank.sampler_s * len(deliveries), later_s),
        core_wait_share=_share(sum(fetch.queued_s for fetch in fetches), loading_s),
    )


def checked_fit(recording: Recording, loader: RecordedLoader) -> Fit:
    """A plain recording's scenario has replayed it. A calibration's passes check one another instead."""
    fitted, replay = fit(recording, loader), slowest_of(replays_of(recording, loader))
    if loader.is_calibrated or replay is None or replay.rank.is_loop_unseen:
        return fitted

    def replayed(each: Fit) -> Fit:
        return each._replace(scenario=with_replay(each.scenario, replay))

    def miss_s(each: Fit) -> float:
        origin, totals = each.scenario.origin, quick_totals(as_recorded(each.scenario, replay))
        assert origin is not None
        wait_share = _share(float(totals.wait_s.sum()), totals.total_s)
        return abs(origin.replayed_s - origin.observed_s) + abs(wait_share * replay.covered_s - replay.wait_s)

    if not fitted.scenario.own_feed:
        return replayed(fitted)
    # Nothing of such a feed can be probed, so the reading that repeats the run best is taken.
    best = min(replayed(fitted), replayed(fit(recording, loader, "crowded")), key=miss_s)
    return min(best, replayed(fit(recording, loader, "waits")), key=miss_s) if poor_fit(best.scenario) else best


def losses_of(recording: Recording, loader: RecordedLoader) -> LoopLosses | None:
    replays = replays_of(recording, RecordedLoader(loader.ranks[:1]))
    return LoopLosses(recording, replays[0]) if replays else None


class RecordingAnalysis:
    """Of one loader in a recording."""

    def __init__(self, recording: Recording, loader: RecordedLoader) -> None:
        self.recording = recording
        self.loader = loader
        self.replays = replays_of(recording, loader)
        self.trace = trace_of(self.replays)
        self.faults = pipeline_faults(loader)
        self._slowest = slowest_of(self.replays)
        self._is_loop_unseen = any(replay.rank.is_loop_unseen for replay in self.replays)
        self._whole_run = whole_run_of(recording, self.replays[0]) if self.replays else None
        self._losses = LoopLosses(recording, self.replays[0]) if self.replays else None
        self.run_time = self._losses.run_time() if self._losses else None

    def assess(self, gpu_price: float | None = None) -> Assessment:
        ranks = max(self.loader.ranks[0].row.ranks, len(self.replays))
        sharers = max(1, min(self.loader.ranks[0].row.batch_sharers, len(self.replays)))
        figures = replace(self._figures(), ranks=ranks, batch_sharers=sharers, gpu_price=gpu_price)
        evidence = self._evidence()
        diagnosis = diagnose(evidence)
        findings = find_in_recording(Recorded(self.recording, self.loader, self.replays, self.faults, self._whole_run))
        findings = self._with_own_findings(findings, evidence)
        verdict = self._verdict(figures, evidence, diagnosis, findings)
        return Assessment(
            figures,
            diagnosis,
            verdict,
            findings,
            self._max_speedup(figures),
            self.loader.ranks[0].accumulate,
            self.loader.ranks[0].has_reads,
        )

    def _with_own_findings(self, findings: list[Finding], evidence: Evidence) -> list[Finding]:
        """Those that need the model or the trace. A hang or a failure stays first, as the verdict refers to it."""
        if self._slowest is None or any(_ended_hanging(rank) or _ended_failing(rank) for rank in self.loader.ranks):
            return findings
        rank, restarts = self._slowest.rank, list[Finding]()
        if rank.restarts_iterator:
            unfitted = IteratorRestarts(len(rank.epochs), rank.loader.num_workers > 0, False, None)
            restarts = [*(iterator_restarts(self._model) if self._model else ())] or [unfitted]
        poor = poor_fit(self._model) if evidence.is_starved and self._model else []
        losses = self._losses.findings() if self._losses else ()
        passed_on = passes_batches_on(self._model) if rank.has_own_feed and self._model else ()
        return [*poor, *restarts, *losses, *passed_on, *rising_waits(self.trace), *findings]

    def _across_ranks(self, column: str, pick: np.ufunc) -> Floats:
        return across_ranks(self.trace.batches, self.trace.batches[column], pick)

    @cached_property
    def unhindered(self) -> Trace:
        """A rank's step includes waiting for the others, so the shortest of them is the step itself."""
        return replace(self.trace, batches=self.trace.batches | {"step_s": self._across_ranks("step_s", np.fmin)})

    def _max_speedup(self, figures: Figures) -> float | None:
        """With free batches, rank 0 would also be spared waiting for the ranks that wait for theirs."""
        if figures.wait_fraction is None:
            return None
        if figures.accelerator_idle_fraction is not None:
            return speedup_without(figures.accelerator_idle_fraction)
        batches = self.trace.batches
        first = batches["rank"] == 0
        others_s = np.nansum((self._across_ranks("wait_s", np.fmax) - batches["wait_s"])[first])
        meeting_s = np.nansum((batches["step_s"] - self.unhindered.batches["step_s"])[first])
        total_s, wait_fraction = self.replays[0].total_s, figures.wait_fraction
        if whole := self._whole_run:
            total_s, wait_fraction = whole.total_s, _share(whole.wait_s, whole.total_s)
        return speedup_without(wait_fraction + _share(float(min(others_s, meeting_s)), total_s))

    def _figures(self) -> Figures:
        """The totals are the whole run's, even where only its latest batches were kept."""
        kept = replace(figures_of(self.trace, totals_of(self.trace)), peak_memory_bytes=self._peak_memory_bytes())
        if not self.replays:
            return replace(kept, total_s=None, wait_s=None)
        rank = self.replays[0].rank
        if rank.restarts_iterator:
            kept = replace(kept, epoch_s=[kept.total_s])
        if not rank.is_cut or rank.totals is None:
            return kept
        partial_epochs = int(rank.epochs[0].begin is None)
        dropped_epochs = min(rank.epochs[0].turns[0].epoch, _MOST_DROPPED_EPOCHS)
        total_s = max(rank.totals.moment_s, self.replays[0].ends_s[-1]) - rank.totals.first_s
        return replace(
            kept,
            total_s=total_s,
            device_s=kept.device_s and kept.device_s * _share(total_s, kept.total_s or 0.0),
            epoch_s=[*[None] * (dropped_epochs + partial_epochs), *kept.epoch_s[partial_epochs:]],
            batches=rank.totals.batches,
            samples=kept.samples and kept.samples / kept.batches * rank.totals.batches,
            # The totals have a prefetch thread's waits, so only the batches that were kept tell the loop's.
            wait_s=None if rank.has_prefetch_thread else rank.totals.wait_s,
            sampled_wait_fraction=kept.wait_fraction,
        )

    def _peak_memory_bytes(self) -> int | None:
        """Each process's largest look, summed over the first node. Batches on their way are not seen."""
        peaks: dict[tuple[int, int], int] = {}
        for rank in (rank for rank in self.loader.ranks if rank.row.host == self.loader.ranks[0].row.host):
            for look in rank.vitals:
                place = (rank.row.pid, look.worker)
                peaks[place] = max(peaks.get(place, 0), look.private_bytes + look.batch_bytes)
        return sum(peaks.values()) or None

    @property
    def _unrecorded_ranks(self) -> int:
        row = self.loader.ranks[0].row
        return max(0, row.ranks - len(self.replays)) if self.loader.is_training and not row.fed_ranks else 0

    def _evidence(self) -> Evidence:
        if self._slowest is None or self._is_loop_unseen or any(map(_ended_hanging, self.loader.ranks)):
            return Evidence()
        evidence = replace(_evidence_in_rows(self._slowest), is_complete=not self._unrecorded_ranks)
        # A loop that hardly waits has less to gain than the fit's own error.
        if not evidence.is_starved:
            return evidence
        rank, gains, doubted = self._slowest.rank, self._gains(), list[Bottleneck]()
        # The model's cores are the job's own, so one that fits is not misled by other programs.
        if not gains and (rank.interference.is_crowded(rank.host.cores) or rank.interference.is_stolen_from):
            doubted.append("cpu")
        if may_hide_queueing(rank) and not rank.has_own_feed:
            doubted.append("storage")
        return replace(evidence, gains=gains, doubted=tuple(doubted))

    @cached_property
    def fitted(self) -> Fit:
        return checked_fit(self.recording, self.loader)

    @cached_property
    def _model(self) -> Scenario | None:
        """The fitted scenario as it was run, if one can be fitted. It knows how well it fits."""
        if self._slowest is None:
            return None
        try:
            return as_recorded(self.fitted.scenario, self._slowest)
        except InputError:
            return None

    def _gains(self) -> dict[Bottleneck, float]:
        if self._model is None or not self._model.can_promise_gains:
            return {}
        steady = variants.without_warm_up(self._model)
        return relief_gains(steady, quick_totals(steady))

    def stages(self) -> StageTable:
        """Gains are simulated, so there are none unless the model fits the recording."""
        rank = self._slowest.rank if self._slowest else None
        if rank and (rank.stacks or rank.has_own_feed or sampler_fields(rank) or garbage_share(rank)) and self._model:
            return stage_table(self._model, has_gains=not self._is_loop_unseen)
        return StageTable([], None)

    def _limit(self, rank: RecordedRank, diagnosis: Diagnosis, findings: list[Finding]) -> Finding | None:
        if rank.has_own_feed and (limit := feed_is_limit(self._model, diagnosis.bottleneck)):
            return limit
        if limit := limit_in_words(self._model if diagnosis.gains else None, diagnosis, findings):
            return limit
        if diagnosis.bottleneck == "workers" and rank.row.is_iterable and not diagnosis.gains:
            return stream_is_limit(None)
        if diagnosis.doubted == "cpu":
            return Note(
                "The machine was busy with other work, so it cannot be told what limits the loader on a quiet one."
            )
        if diagnosis.bottleneck == "cpu" and rank.interference.is_throttled:
            return Note(f"The container's CPU quota, worth {plural(rank.host.cores, 'core')}, is the limit.")
        idle = next((finding for finding in findings if isinstance(finding, IdleWorkers)), None)
        if idle and rank.row.is_iterable and diagnosis.bottleneck == "unknown":
            return too_few_shards(idle.busy, idle.workers)
        return None

    def _verdict(
        self, figures: Figures, evidence: Evidence, diagnosis: Diagnosis, findings: list[Finding]
    ) -> list[Finding]:
        ranks, replay, bottleneck = self.loader.ranks, self._slowest, diagnosis.bottleneck
        if any(report.code == UnevenRanks.CODE for rank in ranks for report in rank.reports):
            cause = "one rank ran out of batches while another went on, and waited for it"
            return [Unfinished(f"Training stood still: {cause}.")]
        if any(map(_ended_hanging, ranks)):
            return [Unfinished(f"The loader hung after {plural(figures.batches, 'batch')}. The findings say where.")]
        if replay is None or any(map(_ended_failing, ranks)):
            return [Unfinished(f"The loader failed after {plural(figures.batches, 'batch')}. The findings say why.")]
        if self._is_loop_unseen:
            return [_LOOP_UNSEEN]
        verdict: list[Finding] = [finding for finding in findings if isinstance(finding, PoorFit)]
        if self._whole_run and notable_waits(self._whole_run):
            verdict.append(self._whole_run)
        wait_fraction, own_fraction = (_share(each.lost_s, each.total_s) for each in (replay, self.replays[0]))
        waits_more = wait_fraction > own_fraction + NOTICEABLE_GAIN
        if holds_up := waits_more and bottleneck != "trainer":
            waits = f"waits for data {percent(wait_fraction)} of the time"
            verdict.append(Note(f"Rank {replay.rank.row.rank} {waits}, and holds up the others."))
        has_faults = (
            bool(self.faults)
            or any(rank.failures or rank.reports for rank in ranks)
            or any(isinstance(finding, InOtherLoader | IteratorRestarts) for finding in findings)
            or any(finding.code in (OTHER_LOADER, SLOW_LOOP, SLOW_VALIDATION) for finding in findings)
        )
        steady = None if holds_up else past_warm_up(figures, evidence, replay.warm_up_s)
        verdict += verdict_of(
            figures,
            bottleneck,
            has_faults=has_faults,
            names_rank=holds_up,
            steady=steady,
            has_reads=replay.rank.has_reads,
            has_workers=replay.rank.loader.num_workers > 0,
            limit=(limit := self._limit(replay.rank, diagnosis, findings)),
        )
        if not replay.rank.row.sees_fetches and not replay.rank.has_own_feed:
            verdict.append(
                Note(f"simloader can time this {replay.rank.row.feed} loader, but cannot see what its time goes to.")
            )
        fetches = replay.rank.fetches
        if (
            bottleneck == "workers"
            and limit is None
            and sum(fetch.wait_s for fetch in fetches) > _MUCH_WAITING * sum(fetch.wall_s for fetch in fetches)
        ):
            what = "the storage" if replay.rank.has_reads else "what they wait for"
            verdict.append(
                Note(f"If {what} is already saturated, more workers will not help. `simloader calibrate` tests that.")
            )
        if self._unrecorded_ranks:
            verdict.append(
                Note(f"{plural(self._unrecorded_ranks, 'other rank')} went unrecorded, and may hold up each step.")
            )
        beyond = beyond_loading(self.run_time, figures.wait_fraction, keeps_up=False)
        return verdict + upper_bound(bottleneck, findings) + beyond
