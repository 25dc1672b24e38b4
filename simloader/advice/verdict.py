"""A run's outcome in a sentence or two of plain words."""

from simloader.scenario.units import ordinal
from simloader.trace.summary import Summary

_CAUSES = {
    "workers": "There are too few workers: more would help.",
    "cpu": "The cores are the limit: cheaper decoding or more cores would help most.",
    "storage": "Storage is the limit: faster storage or a cache would help most.",
    "transfer": "Handing batches over is the limit: fewer, larger tensors or fewer workers would help.",
    "stragglers": "A few slow batches hold up the rest: deeper prefetch or in_order=False would help.",
    "startup": "Getting started is the limit: starting workers, and waiting for their first batches.",
    "unknown": "",
}


def verdict_of(summary: Summary, has_step: bool = True) -> str:
    if summary.wait_fraction is None:
        return "The share of time spent waiting for data cannot be known."
    share = f"{summary.wait_fraction:.0%}" if summary.wait_fraction >= 0.01 else "under 1%"
    if not summary.total_s:
        return "Nothing here takes any time. Give a cost, such as a delay (--sample-time) or a step (--step-time)."
    if summary.bottleneck == "trainer" and has_step:
        mostly = ", mostly for the first batch" if summary.wait_fraction >= 0.1 else ""
        return f"The loader keeps up; leave it alone. The loop waits {share} of the time{mostly}."
    opening = (
        f"The loop waits for data {share} of the time" if has_step else "With no training step, the loop only waits"
    )
    rhythm = f", stalling at every {ordinal(summary.stall_period)} batch" if summary.stall_period else ""
    return f"{opening}{rhythm}. {_CAUSES.get(summary.bottleneck, '')}".strip()
