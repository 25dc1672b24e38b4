"""The summary of a run, as Python and `--json` give it."""

import math
from typing import Any

from simloader.trace.stalls import stall_period
from simloader.trace.tables import Trace
from simloader.trace.totals import Totals


class Record(dict[str, Any]):
    """A JSON object whose keys also read as attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


class Finding(Record):
    """Something that the user should know: a stable `code` and a `message` in plain words."""

    code: str
    message: str


class Summary(Record):
    """The figures of a run; docs/reference.md defines each. One that cannot be known is None."""

    kind: str
    total_s: float | None
    total_range_s: list[float] | None
    epoch_s: list[float | None]
    batches: int
    samples_per_s: float | None
    wait_s: float | None
    wait_fraction: float | None
    accelerator_idle_s: float | None
    stall_period: int | None
    bottleneck: str
    peak_memory_bytes: int | None
    peak_shm_bytes: int | None
    verdict: str
    findings: list[Finding]


def _known(value: float) -> float | None:
    """Twelve digits hide the rounding of event times."""
    return float(f"{value:.12g}") if math.isfinite(value) else None


def summarize_trace(trace: Trace, totals: Totals) -> Summary:
    """What a trace alone can tell; the layers above fill in the rest."""
    total_s, wait_s, device_s = totals.total_s, float(totals.wait_s.sum()), float(totals.device_s.sum())
    return Summary(
        kind=trace.kind,
        total_s=_known(total_s),
        total_range_s=None,
        epoch_s=[_known(epoch_s) for epoch_s in totals.epoch_s],
        batches=round(totals.batches.sum()),
        samples_per_s=_known(totals.samples.sum() / total_s) if total_s > 0 else None,
        wait_s=_known(wait_s),
        wait_fraction=_known(wait_s / total_s) if total_s != 0 else 0.0,
        accelerator_idle_s=_known(max(0.0, total_s - device_s)) if device_s > 0 else None,
        stall_period=stall_period(trace.rank(0)),
        bottleneck="unknown",
        peak_memory_bytes=None,
        peak_shm_bytes=None,
        verdict="",
        findings=[],
    )
