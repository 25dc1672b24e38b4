"""What a calibration found."""

from simloader.advice.findings.undecoded import reading_speeds
from simloader.advice.tuning.loader_speed import Speed
from simloader.advice.tuning.recommendation import Advice
from simloader.advice.tuning.stage_gains import StageTable
from simloader.scenario.schema import Origin, Scenario
from simloader.scenario.units import format_bytes, format_rate, format_seconds, format_speedup, plural
from simloader.trace.summary import Summary
from simloader.views.layout.blocks import (
    Findings,
    Layout,
    Table,
    Verdict,
)
from simloader.views.screens.common import findings_below, title_of
from simloader.views.screens.stages import batch_rows, stages_block
from simloader.views.screens.tuning import remedy_rows
from simloader.views.snippets import arguments_text, changed_settings
from simloader.views.summarizing import worded_remedy
from simloader.views.text import at_most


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


def calibration_layout(
    scenario: Scenario,
    summary: Summary,
    speeds: list[Speed],
    advice: Advice,
    speedup: float,
    stages: StageTable,
) -> Layout:
    """The answer comes first, and then what it rests on."""
    measured = describe_measurement(scenario, scenario.origin) if scenario.origin else {}
    measurement = Table(list(measured.items()), title="What was measured")
    title = title_of("Predicted for", scenario)
    if scenario.undecoded:
        return Layout.of(title, Verdict(summary.verdict), measurement, Findings(summary.findings))
    workers = ["Workers", *(str(speed.workers) for speed in speeds)]
    speed_rows = (
        ["Samples a second", *(format_rate(speed.samples_per_s) for speed in speeds)],
        ["Keeps up with steps longer than", *(format_seconds(speed.batch_s) for speed in speeds)],
    )
    answer = f"{summary.verdict} An epoch takes {format_seconds(summary.epoch_s[0] or 0.0)}."
    if not scenario.trainer.step_s:
        answer = "No training step is known, so this is the loader alone. To see its waits, give one (--step-time)."
    rows = [("Settings", "No other loader setting is faster.")]
    if changed_settings(scenario, advice.tuned):
        rows = [(format_speedup(speedup, at_most(summary)), arguments_text(advice.tuned.loader_arguments, scenario))]
        if scenario.origin and scenario.origin.built_at and scenario.origin.framework != "transformers":
            rows.append(("where", scenario.origin.built_at))
    remedies = [worded_remedy(remedy) for remedy in advice.remedies[:2]]
    rows += [(f"then {gain}", how) for gain, how in remedy_rows(remedies, advice.tuned)]
    return Layout.of(
        title,
        Verdict(answer),
        Table(rows, title="What to change"),
        stages_block(stages, summary),
        Table(speed_rows, workers, "Predicted speed of the loader alone"),
        measurement,
        Table(batch_rows(scenario.origin.batch_fields if scenario.origin else ()), title="In a batch"),
        findings_below(summary.findings),
    )
