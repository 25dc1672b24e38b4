"""What the training step costs."""

import math
from statistics import fmean, stdev
from typing import Any

import numpy as np

from simloader.fit.fetches import runnable_during
from simloader.scenario.fields import Cost
from simloader.trace.readings import Readings, StepReading

# A host that never waits for the device stops at a full launch queue, about this many steps ahead.
_STEPS_IN_LAUNCH_QUEUE = 4


def _series(times_s: list[float]) -> Cost:
    return Cost(mean=fmean(times_s), values=tuple(float(f"{time_s:.4g}") for time_s in times_s))


def step_fields(readings: Readings, step: StepReading) -> dict[str, Any]:
    usual_s = fmean(step.device_s or step.host_s)
    fields: dict[str, Any] = {"first_step_time": max(0.0, step.first_s - usual_s)}
    if step.device_s:
        # A host that waits for the device spins meanwhile, which is no work of the step's.
        launch_s = [min(host_s, cpu_s) for host_s, cpu_s in zip(step.host_s, step.host_cpu_s, strict=True)]
        return fields | {
            "step_time": _series(step.device_s),
            "step_cpu": _series(launch_s),
            "sync_every": 1 if step.synchronizes else _STEPS_IN_LAUNCH_QUEUE,
            "copy_rate": step.copy_rate,
            "pinned_copy_rate": step.pinned_copy_rate,
        }
    threads = sum(step.host_cpu_s) / sum(step.host_s)
    if threads < 0.8:
        # It mostly waits, for something that is not a core.
        return fields | {"step_time": _series(step.host_s), "step_cpu": Cost(mean=fmean(step.host_cpu_s))}
    threads = max(1.0, round(threads, 2))
    return fields | {
        "step_cpu": _series(step.host_s).times(threads),
        "step_threads": threads,
        "step_crowding": _spinning(readings, usual_s, threads) if threads > 1.2 else 0.0,
    }


def _spinning(readings: Readings, alone_s: float, threads: float) -> float:
    """The step's extra work for each second that its threads queued behind workers."""
    extra_s = queued_s = 0.0
    quiet_next_cpu_s = fmean(turn.next_cpu_s for turn in readings.passes[0].turns) if readings.passes[0].turns else 0.0
    for record in readings.passes:
        if record.purpose == "step" and record.fetches and (turns := record.turns):
            from_s = np.array([turn.delivered_s + turn.free_s for turn in turns])
            steps_s = np.array([turn.step_s for turn in turns])
            wanting = threads + runnable_during(record, from_s, from_s + steps_s)
            running_s = float((steps_s * np.minimum(1.0, readings.host.cores / wanting)).sum())
            queued_s += float(steps_s.sum()) - running_s
            # The threads go on spinning for a while after the step, during the next hand-over.
            lingering_s = sum(max(0.0, turn.next_cpu_s - quiet_next_cpu_s) for turn in turns[1:]) / (threads - 1)
            extra_s += running_s + lingering_s - alone_s * len(turns)
    return max(0.0, extra_s / queued_s) if queued_s > alone_s / 2 else 0.0


def step_error(step: StepReading) -> float:
    times_s = step.device_s or step.host_s
    drift = 0.01 if step.device_s or sum(step.host_cpu_s) < 0.8 * sum(times_s) else 0.05
    return min(1.0, math.hypot(drift, stdev(times_s) / fmean(times_s) / math.sqrt(len(times_s))))
