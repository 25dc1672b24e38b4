"""What a worker costs to start and to stop."""

from statistics import median

from simloader.fit.drift import Drift
from simloader.scenario.schema import Startup
from simloader.scenario.typical import STARTUP
from simloader.trace.readings import Pass, Readings

_PIPE_BYTES = 65_536


def fit_startup(readings: Readings) -> dict[str, Startup]:
    """The measured start method, and estimates of the others from what importing cost the probe."""
    passes = [record for record in readings.passes if record.loader.num_workers and record.fetches]
    lone = [record for record in passes if record.loader.num_workers == 1] or passes
    if not lone:
        return dict(STARTUP)
    method = readings.loader.start_method
    # A pickle that outgrows the pipe blocks start() until the new worker has done its imports.
    outgrows_pipe = (readings.pickle_bytes or 0) > _PIPE_BYTES
    measured = _measure(lone, passes, serial=outgrows_pipe and method != "fork")
    known = {method: measured}
    import_cpu_s = (readings.import_cpu_s or 0.0) * Drift(readings).of_imports(readings.import_yardstick_s)
    for other, typical in STARTUP.items():
        if method == "fork" and other != method and import_cpu_s:
            known[other] = typical.but(
                boot_cpu=import_cpu_s + measured.boot_cpu,
                boot_time=measured.boot_time,
                serial=outgrows_pipe,
                # Unloading modules takes a steady share of the time that loading them took.
                stop_cpu=typical.stop_cpu * import_cpu_s / typical.boot_cpu,
                memory=readings.import_memory_bytes,
            )
    if readings.server_preloads and method != "spawn":
        known = {**known, "fork": measured, "forkserver": measured}
    return known


def _first_handover_s(lone: list[Pass]) -> float:
    """What a worker's first hand-over takes beyond the later ones: it imports modules and starts threads."""
    extras_s = []
    for record in lone:
        delays_s = [turn.delivered_s - fetch.end_s for turn, fetch in zip(record.turns, record.fetches, strict=False)]
        if record.loader.prefetch_factor == 1 and record.purpose == "load" and len(delays_s) > 1:
            extras_s.append(delays_s[0] - median(delays_s[1:]))
    return max(0.0, min(extras_s, default=0.0))


def _measure(lone: list[Pass], passes: list[Pass], serial: bool) -> Startup:
    launch_cpu_s = median(record.launch_cpu_s / record.loader.num_workers for record in passes)
    boot_cpu_s = median(record.fetches[0].process_cpu_s - record.fetches[0].cpu_s for record in lone)
    first_fetch_s = median(record.fetches[0].start_s - record.start_s for record in lone)
    stop_s = median(record.end_s - max(record.left_s, record.fetches[-1].end_s) for record in lone)
    # Workers of a fork server are not this process's children, so their CPU time is not seen at all.
    stop_cpu_s = median(record.workers_cpu_s - record.fetches[-1].process_cpu_s for record in lone)
    stop_cpu_s = min(stop_cpu_s, stop_s) if stop_cpu_s > 0 else stop_s
    return Startup(
        launch_cpu=launch_cpu_s,
        boot_cpu=max(0.0, boot_cpu_s) + _first_handover_s(lone),
        boot_time=max(0.0, first_fetch_s - launch_cpu_s - boot_cpu_s),
        serial=serial,
        stop_cpu=max(0.0, stop_cpu_s),
        stop_time=max(0.0, stop_s - stop_cpu_s),
    )
