"""Puts the fitted parts together into a scenario."""

import datetime
from statistics import median
from typing import Any

from simloader.fit.drift import Drift
from simloader.fit.handover import handover_fields, shape_fields
from simloader.fit.loading import Loading
from simloader.fit.sharding import count_stream, sharding_fields
from simloader.fit.startup import fit_startup
from simloader.fit.step import step_error, step_fields
from simloader.scenario.checking import check
from simloader.scenario.schema import Data, Origin, Scenario
from simloader.scenario.typical import COLLECTION_S_PER_OBJECT
from simloader.scenario.units import format_seconds, plural
from simloader.trace.readings import Readings

_NOTABLE_SWING = 1.3


def fit_scenario(readings: Readings, given_samples: int | None = None) -> Scenario:
    loading, drift, notes = Loading(readings), Drift(readings), list(readings.notes)
    samples = given_samples or (count_stream(readings) if readings.is_iterable else None) or readings.samples
    if samples is None:
        samples = readings.distinct_samples
        notes.append(
            f"The dataset does not tell its length, so an epoch is taken to be the {samples:,} samples that "
            "were seen. Times for a whole epoch mean nothing until you give its length (--samples)."
        )
    fields: dict[str, Any] = {"samples": samples, "shuffle_cpu": readings.shuffle_cpu_s}
    fields |= loading.data_fields() | shape_fields(readings)
    crowding = loading.crowding()
    if readings.is_iterable:
        sample_s = fields["sample_cpu"].mean / fields["threads"] + fields["sample_wait"].mean
        fields |= sharding_fields(readings, loading, samples, sample_s)
        if fields.get("sharding") in ("skip", "stride"):
            crowding = ()  # the growth was the discarding
    sizes_bytes = [record.worker_memory_bytes for record in readings.passes if record.worker_memory_bytes]
    data = check(Data, fields | {"worker_memory": median(sizes_bytes or [0.0])})

    host, step = readings.host, readings.step
    machine = {
        "cores": host.cores,
        "memory": host.memory_bytes,
        "shm": host.shm_bytes,
        "open_files": host.open_files,
        "cache": readings.found_cache,
        "storage": loading.storage(),
        "crowding": crowding,
        "startup": fit_startup(readings),
        "fault_time": loading.fault_s,
        **handover_fields(readings, data),
    }
    origin = Origin(
        source=readings.source,
        date=datetime.date.today().isoformat(),
        system=host.system,
        device=step.device if step else "",
        cores=host.cores,
        batch_size=readings.loader.batch_size,
        workers=tuple(sorted({record.loader.num_workers for record in readings.passes})),
        start_methods=(readings.loader.start_method,),
        caches=tuple(loading.states),
        samples_seen=min(readings.distinct_samples, samples),
        measured_s=round(readings.measured_s, 2),
        cpu_error=round(loading.error("cpu_s"), 4),
        wait_error=round(loading.error("wait_s"), 4),
        step_error=round(step_error(step), 4) if step else 0.0,
        yardstick_time=float(f"{drift.usual_s:.3g}"),
        collection_cpu=round(readings.tracked_objects * COLLECTION_S_PER_OBJECT, 3),
        notes=(*notes, *_warnings(readings, loading, drift, data), *(step.notes if step else ())),
        findings=tuple(readings.findings),
    )
    trainer = {
        "process_memory": readings.process_memory_bytes,
        **(step_fields(readings, step) if step else {}),
    }
    tables = {"data": data, "loader": readings.loader, "trainer": trainer, "machine": machine}
    return check(Scenario, {"name": readings.source, **tables, "origin": origin})


def _warnings(readings: Readings, loading: Loading, drift: Drift, data: Data) -> list[str]:
    warnings = []
    problems = list(dict.fromkeys(problem for fetch in loading.fetches for problem in fetch.reading.problems))
    if problems:
        warnings.append(f"The reader passed over {plural(len(problems), 'file')}. For one, {problems[0]}.")
    if readings.found_cache == "warm" and data.samples * data.sample_bytes.mean > readings.host.memory_bytes:
        warnings.append(
            "The samples that were read came from the page cache, but all of the data does not fit there: "
            "most reads of a real epoch will be cold."
        )
    if drift.swing > _NOTABLE_SWING and data.sample_cpu.mean > data.sample_wait.mean:
        warnings.append(
            f"This machine's speed changed {drift.swing:.1f}-fold while it was measured, as a shared one's does. Real "
            "runs may differ as much from each other, and from the prediction."
        )
    first_s = data.first_batch_cpu + data.first_batch_time
    usual_s = (data.sample_cpu.mean + data.sample_wait.mean) * readings.loader.batch_size
    if readings.is_iterable and not loading.found.rhythm and first_s > max(0.1, 10 * usual_s):
        warnings.append(
            f"A worker's first batch took {format_seconds(first_s)} longer than the others, and no second such "
            "batch was seen. If that was a refill that recurs, predictions are too fast: measure for longer (--budget)."
        )
    return warnings
