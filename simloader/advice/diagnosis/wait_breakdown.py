"""Why the loop waited, read from a trace: simulated or recorded alike."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simloader.scenario.units import format_seconds, ordinal, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.idle import has_device, idle_parts_s
from simloader.trace.stalls import later_peaks
from simloader.trace.tables import TRAINER, Columns, Floats, Trace
from simloader.trace.totals import totals_of

_PARTS = {"storage": "read_s", "delay": "delay_s", "cpu": "cpu_s", "core_wait": "core_wait_s", "transfer": "send_s"}
_ROUNDING = 1e-6  # of a ratio of times
_LEAST_REFILL_PERIOD = 1.5  # in one worker's batches: below this, nearly every batch is a refill
_UNEVEN_STEPS = 1.5  # the longest step of a cycle over its shortest, from which the cycle sets the rhythm
_WHEN = {"first": "In the first epoch, the", "some": "In the epochs that stall, the", None: "The"}


@dataclass(frozen=True)
class WorkersFinishTogether(Finding):
    workers: int
    load_s: float  # for one batch
    round_s: float  # in which the loop uses a batch of each
    # Where some epochs are free of it, as when the later ones read from the page cache
    only_in: Literal["first", "some"] | None = None

    @property
    def sentence(self) -> str:
        workers, wait_s = self.workers, self.load_s - self.round_s
        subject = _WHEN[self.only_in]
        uses = f"in {format_seconds(self.round_s)}" if self.round_s else "at once"
        return (
            f"Nothing is special about every {ordinal(workers)} batch. {subject} {workers} workers each take "
            f"{format_seconds(self.load_s)} for a batch and finish together. The loop uses their {workers} batches "
            f"{uses}, then waits {format_seconds(wait_s)} for the next round."
        )


@dataclass(frozen=True)
class RuleOfThumb(Finding):
    load_s: float
    step_s: float
    workers: int

    @property
    def sentence(self) -> str:
        return (
            f"A batch takes {format_seconds(self.load_s)} and a step {format_seconds(self.step_s)}, so it takes "
            f"{plural(self.workers, 'worker')}, if the cores and the storage have room for them."
        )


def _waiting_causes_s(batches: Columns, costs_s: Floats) -> dict[str, float]:
    """`costs_s` is what each wait cost, which is its last part. It is divided as the awaited batch's time went."""
    waits_s = batches["wait_s"]
    parts_s = np.nan_to_num(np.array([batches[column] for column in _PARTS.values()]))
    sampler_s = np.minimum(np.nan_to_num(batches["sampler_s"]), costs_s)
    startup_s = np.nan_to_num(np.where(batches["batch"] == 0, batches["started_s"] - batches["asked_s"], 0.0))
    startup_s = np.clip(startup_s - (waits_s - costs_s), 0.0, costs_s - sampler_s)
    costs_s = costs_s - sampler_s
    # Once its batch is ready, the loop waits only for hand-overs.
    late_s = batches["delivered_s"] - np.maximum(batches["ready_s"], batches["asked_s"])
    receive_s = np.clip(np.nan_to_num(late_s) - sampler_s * (batches["worker"] >= 0), 0.0, costs_s - startup_s)
    loading_s, known_s = costs_s - startup_s - receive_s, parts_s.sum(axis=0)
    shares = parts_s / np.maximum(known_s, np.finfo(float).tiny)
    causes_s = dict(zip(_PARTS, (shares @ loading_s).tolist(), strict=True))
    causes_s["transfer"] += float(receive_s.sum())
    causes_s["sampler"] = float(sampler_s.sum())
    return causes_s | {"startup": float(startup_s.sum()), "unseen": float(loading_s[known_s == 0].sum())}


def _idle_causes_s(trace: Trace) -> dict[str, float]:
    own, parts_s = trace.rank(0), idle_parts_s(trace)
    causes_s = _waiting_causes_s(own, parts_s.pop("waiting"))
    causes_s |= {part: float(part_s.sum()) for part, part_s in parts_s.items()}
    causes_s["other_loaders"] = sum(trace.other_idle_s)
    totals = totals_of(trace)
    rest_s = max(0.0, totals.total_s - float(totals.device_s.sum()) - sum(causes_s.values()))
    stops = [span for span in trace.spans if (span.rank, span.worker, span.state) == (0, TRAINER, "stopping")]
    stopping_s = min(rest_s, sum(span.end_s - span.start_s for span in stops))
    return causes_s | {"startup": causes_s["startup"] + stopping_s, "host": rest_s - stopping_s}


def loss_causes_s(trace: Trace, loss_s: float, epochs: int) -> dict[str, float] | None:
    """The accelerator's idle time by cause, or the loop's wait where it has none. They add up to `loss_s`.

    The trace may be a shortened run, and `loss_s` that of a whole one of so many `epochs`.
    """
    own = trace.rank(0)
    if not has_device(own) and not np.isfinite(own["started_s"]).any():
        return None
    causes_s = _idle_causes_s(trace) if has_device(own) else _waiting_causes_s(own, own["wait_s"])
    # Starting takes as long in a long epoch as in a short one.
    startup_s = min(loss_s, causes_s.pop("startup") / len(trace.epoch_ends_s) * epochs)
    others_s = sum(causes_s.values())
    if not others_s > _ROUNDING * loss_s:
        return {"startup": loss_s} if startup_s > 0 else None
    causes_s = {cause: cause_s / others_s * (loss_s - startup_s) for cause, cause_s in causes_s.items()}
    ranked = sorted({**causes_s, "startup": startup_s}.items(), key=lambda item: -item[1])
    return {cause: cause_s for cause, cause_s in ranked if cause_s > _ROUNDING * loss_s}


def _steps_s(batches: Columns) -> Floats:
    """A host that runs ahead has left its step long before the accelerator has."""
    return np.asarray(np.fmax(batches["step_s"], batches["device_s"]))


def _uneven_cycle(batches: Columns, accumulate: int) -> Finding | None:
    """Accumulation over steps that are all alike gives the waits no rhythm."""
    is_timed = np.isfinite(batches["step_s"])
    phases, steps_s = batches["batch"][is_timed] % accumulate, batches["step_s"][is_timed]
    usual_s = [float(np.median(steps_s[phases == phase])) for phase in np.unique(phases)]
    if not usual_s or max(usual_s) <= _UNEVEN_STEPS * min(usual_s):
        return None
    other_steps_s = sum(usual_s) - max(usual_s)
    return Note(
        f"The optimizer steps once in {accumulate} batches, as under gradient accumulation. The loop asks for "
        f"those batches with only {format_seconds(other_steps_s)} of work between them, and then computes for "
        f"{format_seconds(max(usual_s))}. It waits for those that were not loaded by then, so "
        f"num_workers x prefetch_factor should be at least {accumulate}."
    )


def _stalling_epochs(batches: Columns) -> Columns:
    """The figures of an epoch without the stall say nothing about it."""
    epochs = batches["epoch"][later_peaks(batches)]
    kept = np.isin(batches["epoch"], epochs) | (len(epochs) == 0)
    return {name: values[kept] for name, values in batches.items()}


def _finish_together(whole_run: Columns, workers: int) -> WorkersFinishTogether | None:
    """None where the workers' figures would give no stall, so that something else makes it."""
    batches = _stalling_epochs(whole_run)
    loads_s = batches["ready_s"] - batches["started_s"]
    awaited_s = loads_s[later_peaks(batches) & np.isfinite(loads_s)]
    step_s = float(np.nanmedian(_steps_s(batches)) + np.nanmean(np.nan_to_num(batches["receive_s"])))
    if not len(awaited_s) or not (load_s := float(np.median(awaited_s))) > workers * step_s:
        return None
    if len(loads_s) == len(whole_run["epoch"]):
        return WorkersFinishTogether(workers, load_s, workers * step_s)
    is_first = batches["epoch"].max() == whole_run["epoch"].min()
    return WorkersFinishTogether(workers, load_s, workers * step_s, "first" if is_first else "some")


def explain_period(batches: Columns, period: int, accumulate: int = 1) -> Finding | None:
    """A periodic stall in the run's own numbers."""
    if period == accumulate and (cycle := _uneven_cycle(batches, accumulate)):
        return cycle
    if not np.isfinite(batches["ready_s"] - batches["started_s"]).any():
        return None
    workers = len(np.unique(batches["worker"][batches["worker"] >= 0]))
    if period == workers:
        return _finish_together(batches, workers)
    batches = _stalling_epochs(batches)
    loads_s = batches["ready_s"] - batches["started_s"]
    own_period = period / max(workers, 1)
    # The middle one of the slowest loads, if one in every `own_period` is slow
    refill_s = float(np.nanquantile(loads_s, 1 - 1 / (2 * max(own_period, 1))))
    if own_period < _LEAST_REFILL_PERIOD or refill_s < 2 * float(np.nanmin(loads_s)):
        return None
    spends = f"spends {format_seconds(refill_s)} on one batch in {own_period:.0f}, as when it refills a buffer"
    if workers < 2:
        return Note(f"The dataset {spends}.")
    return Note(
        f"Each of the {workers} workers {spends}. They refill together, so every {ordinal(period)} batch stalls."
    )


def rule_of_thumb(batches: Columns) -> RuleOfThumb | None:
    batches = _stalling_epochs(batches)
    load_s, step_s = float(np.nanmean(batches["ready_s"] - batches["started_s"])), float(np.nanmean(_steps_s(batches)))
    if not step_s > 0 or not load_s > 0:
        return None
    return RuleOfThumb(load_s, step_s, workers_needed(load_s, step_s))


def workers_needed(load_s: float, step_s: float) -> int:
    """To deliver a batch in every step, with cores and storage to spare."""
    return max(1, math.ceil(load_s / step_s - _ROUNDING))
