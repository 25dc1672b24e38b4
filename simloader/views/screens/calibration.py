"""What a calibration found."""

from collections.abc import Iterator

from simloader.advice.findings.undecoded import reading_speeds
from simloader.advice.tuning.loader_speed import LoaderSpeed, Speed
from simloader.scenario.schema import Origin, Scenario
from simloader.scenario.units import format_bytes, format_rate, format_seconds, plural
from simloader.trace.summary import Record, Summary
from simloader.views.layout.blocks import Layout, Paragraph, Table
from simloader.views.layout.first_screen import Part, Rank, part
from simloader.views.screens.common import Told, title_of
from simloader.views.screens.gain import gain_of
from simloader.views.screens.stages import batch_rows
from simloader.views.screens.tuning import advice_blocks, tuning_parts


def describe_measurement(scenario: Scenario, origin: Origin) -> dict[str, str]:
    """Labels and values for what the probe saw."""
    data, machine = scenario.data, scenario.machine
    size = scenario.loader.batch_size
    if not origin.samples_seen:
        return {"Fitted to": f"{origin.source or 'a log'}. Nothing was measured."}
    workers = ", ".join([*map(str, origin.workers[:-1]), plural(max(origin.workers, default=0), "worker")])
    tensors, tensor_bytes, pipe_bytes = data.shape(size)
    costs = [f"{format_seconds(data.sample_cpu.mean + data.batch_cpu / size)} of CPU"]
    if wait_s := data.sample_wait.mean + data.batch_wait / size:
        costs.append(f"{format_seconds(wait_s)} of waiting")
    if data.sample_bytes.mean:
        costs.append(f"{format_bytes(data.sample_bytes.mean)} read")
    cache = "the data was cached, so no read from the disk was measured"
    if "cold" in origin.caches:
        cold_s = data.cold_wait.mean + data.cold_cpu
        cache = f"{machine.cache} when measured; a read from the disk adds {format_seconds(cold_s)} a sample"
    rows = {
        "Seen": f"{origin.samples_seen:,} of {data.samples:,} samples ({origin.samples_seen / data.samples:.1%}) "
        f"in {format_seconds(origin.measured_s)}, with {workers}",
        "One sample": ", ".join(costs),
        "A batch": f"{plural(size, 'sample')}, {format_bytes(tensor_bytes + pipe_bytes)}, "
        f"{plural(round(tensors), 'tensor')}; "
        f"{format_seconds(machine.handover.receive.of(tensors, tensor_bytes, pipe_bytes))} to receive",
    }
    if data.sample_bytes.mean or "cold" in origin.caches:
        rows["Page cache"] = cache
    if origin.undecoded:
        rows["One sample"] += "; not decoded"
        rows["Reading"] = reading_speeds(origin.undecoded)
    if machine.storage.streams:
        rows["Storage"] = f"saturates at about {machine.storage.streams:.1f} concurrent readers"
    if origin.device:
        rows["Step"] = f"{format_seconds(scenario.trainer.step_s)} on {origin.device}"
    return rows


def _verdict(scenario: Scenario, summary: Summary) -> str:
    if scenario.trainer.step_s or scenario.undecoded:
        return summary.verdict
    return "No training step is known, so this is the loader alone. To see its waits, give one (--step-time)."


def calibration_parts(tuning: Record, summary: Summary) -> Iterator[Part]:
    yield from tuning_parts(tuning, _verdict(tuning.given, summary))
    if not tuning.given.trainer.step_s and gain_of(tuning).is_trusted:
        sentences = [each.message for each in summary.findings if each.code == LoaderSpeed.CODE]
        yield part(Rank.CAUSE, *map(Paragraph, sentences))


def calibration_layout(tuning: Record, summary: Summary, speeds: list[Speed]) -> Layout:
    """The answer comes first, and then what it rests on."""
    scenario = tuning.given
    measured = describe_measurement(scenario, scenario.origin) if scenario.origin else {}
    measurement = Table(list(measured.items()), title="What was measured")
    title = title_of("Predicted for", scenario)
    told = Told(_verdict(scenario, summary), summary.findings, scenario)
    if scenario.undecoded:
        return Layout.of(title, *told.opening, measurement, told.below)
    workers = ["Workers", *(str(speed.workers) for speed in speeds)]
    speed_rows = (
        ["Samples a second", *(format_rate(speed.samples_per_s) for speed in speeds)],
        ["Keeps up with steps longer than", *(format_seconds(speed.batch_s) for speed in speeds)],
    )
    return Layout.of(
        title,
        *told.opening,
        *advice_blocks(tuning),
        Table(speed_rows, workers, "Predicted speed of the loader alone"),
        measurement,
        Table(batch_rows(scenario.origin.batch_fields if scenario.origin else ()), title="In a batch"),
        told.below,
    )
