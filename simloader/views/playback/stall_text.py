"""A stall in words: which batch and worker the loop was waiting for, and on what."""

import math

from simloader.scenario.units import format_seconds, plural
from simloader.trace.stall_causes import Cause
from simloader.trace.tables import TRAINER, Columns

_SPENT_ON = {
    "reading": "reading",
    "delay": "waiting in the dataset",
    "core_wait": "waiting for a core",
    "computing": "computing",
    "handing_over": "sending it",
    "loading": "not broken down",
}
_WORTH_NAMING = 0.05


def tell_stall(batches: Columns, cause: Cause, has_epochs: bool) -> str:
    worker, number, wait_s = (batches[name][cause.row] for name in ("worker", "batch", "wait_s"))
    batch = f"batch {number:,}" + (f" of epoch {batches['epoch'][cause.row]}" if has_epochs else "")
    opening = f"The loop waits {format_seconds(wait_s)} for {batch}"
    if math.isnan(cause.fetching_s):
        return f"{opening}. This run does not show what held it up."
    if worker == TRAINER:
        return f"{opening}, which it loads itself, having no workers{_breakdown(cause)}."
    sentences = [f"{opening} from worker {worker}." if worker >= 0 else f"{opening}."]
    if cause.unstarted_s >= _WORTH_NAMING * wait_s:
        reason = "go to starting up" if number == 0 else "pass before the worker begins it"
        sentences.append(f"{format_seconds(cause.unstarted_s)} {reason}.")
    if cause.fetching_s >= _WORTH_NAMING * wait_s:
        fetch_s = sum(cause.fetch_parts_s.values())
        sentences.append(f"The worker is still loading it, which takes {format_seconds(fetch_s)}{_breakdown(cause)}.")
    if cause.handing_over_s >= _WORTH_NAMING * wait_s:
        sentences.append(f"Once it is finished, reaching the loop takes {format_seconds(cause.handing_over_s)}.")
    if cause.held:
        sentences.append(f"By the end it holds back {plural(cause.held, 'finished batch')}.")
    return " ".join(sentences)


def _breakdown(cause: Cause) -> str:
    fetch_s = sum(cause.fetch_parts_s.values())
    largest_first = sorted(cause.fetch_parts_s.items(), key=lambda part: -part[1])
    shares = [
        f"{part_s / fetch_s:.0%} {_SPENT_ON[state]}"
        for state, part_s in largest_first
        if part_s >= _WORTH_NAMING * fetch_s
    ]
    return f" ({', '.join(shares)})" if shares else ""
