"""How the host works with its accelerator: how far it runs ahead, when it waits, and what launching a step takes."""

import math
from statistics import median, mode
from typing import NamedTuple

import numpy as np

from simloader.fit import thresholds
from simloader.trace.replay import Replay
from simloader.trace.rows import NOT_READ
from simloader.trace.steady_state import WarmUp


class RunAhead(NamedTuple):
    sync_every: int
    steps_in_flight: int | None
    launch_s: float  # the host's time for a step, without waiting for the device
    launch_cpu_s: float
    spin: float  # the share of a core that the host keeps busy while it waits for the device


def _sync_period(is_drained: list[bool]) -> int:
    """The steps after which the host waits for the device, such as to log a loss; 0 if no such rhythm is seen."""
    if np.mean(is_drained) >= thresholds.ALWAYS_SYNCHRONIZED:
        return 1
    gaps = np.diff(np.flatnonzero(is_drained)).tolist()
    if not gaps:
        return 0
    usual = int(mode(gaps))
    return usual if usual > 1 and gaps.count(usual) >= thresholds.REGULAR_SYNCS * len(gaps) else 0


def fit_run_ahead(replay: Replay, warm_up: WarmUp) -> RunAhead:
    """From the steps past warm-up of a loop whose device was timed."""
    steady = np.delete(replay.cycles, list(warm_up.pauses_s), axis=0)[warm_up.cycles :]
    steps = (steady if len(steady) else replay.cycles).ravel()
    host_s, cpu_s = replay.column("step_s")[steps], np.roll(replay.column("turn.step_cpu_s"), -1)[steps]
    backlog_s, device_s = replay.device_column("backlog_s")[steps], replay.device_column("step_s")[steps]
    usual_s = max(float(device_s.mean()), 1e-9)
    slack_s = thresholds.DRAINED_SHARE * usual_s
    left_s = backlog_s + device_s - host_s  # on the device, as the host asks for the next batch
    is_drained = left_s < slack_s
    sync_every, is_clocked = _sync_period(is_drained.tolist()), cpu_s != NOT_READ
    busy_share = min(1.0, float(cpu_s[is_clocked].sum() / host_s[is_clocked].sum())) if is_clocked.any() else 0.0
    if sync_every == 1:
        # Launching and waiting follow each other within the step, and no clock tells them apart.
        return RunAhead(1, None, 0.0, 0.0, busy_share)

    in_flight = max(1, math.ceil((float(left_s.max()) - slack_s) / usual_s))
    # A step that found the device level with the host cannot have been held up by it.
    is_free = (backlog_s < slack_s) & ~is_drained
    held_s = np.maximum(0.0, backlog_s - (in_flight - 1) * usual_s)
    launches_s = host_s[is_free] if is_free.sum() >= thresholds.LEAST_BATCHES else (host_s - held_s)[~is_drained]
    launch_s = min(max(0.0, median(launches_s.tolist())), usual_s)
    # Launching is mostly computing. What the host computed beyond that, it spun.
    mean_cpu_s, waiting_s = busy_share * float(host_s.mean()), float(host_s.mean()) - launch_s
    launch_cpu_s = min(launch_s, mean_cpu_s)
    spin = min(1.0, (mean_cpu_s - launch_cpu_s) / waiting_s) if waiting_s > slack_s else 0.0
    is_limited = not sync_every or in_flight < sync_every - 1
    return RunAhead(sync_every, in_flight if is_limited else None, launch_s, launch_cpu_s, spin)
