"""Whether a real run loaded the data that a scenario was measured on."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_bytes, format_seconds
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedRank

# By how many times two measurements of the same data may differ
_SIZE_FACTOR = 1.5
_READ_FACTOR = 2.0  # files differ more than what is made of them
_CPU_FACTOR = 3.0  # machines change speed, and loading without workers is cheaper
_LEAST_READ_BYTES = 4096  # of a sample: less may be the hand-over's own messages
_LEAST_CPU_S = 5e-4
_MEASURES = {
    "batch_bytes": ("a sample's part of the batch is", format_bytes),
    "read_bytes": ("a sample reads", format_bytes),
    "cpu_s": ("a sample's CPU time is", format_seconds),
}


class Difference(NamedTuple):
    """For a sample."""

    measure: Literal["batch_bytes", "read_bytes", "cpu_s"]
    in_scenario: float
    real: float


def _differ(one: float, other: float, factor: float, least: float = 0.0) -> bool:
    return max(one, other) > max(factor * min(one, other), least)


def other_data(scenario: Scenario, rank: RecordedRank) -> Iterator[Finding]:
    origin, data, fetches = scenario.origin, scenario.data, rank.fetches
    if origin is None or origin.cores is None or not (samples := sum(fetch.samples for fetch in fetches)):
        return  # Only a measurement knows its data.
    found = []
    if shaped := [fetch for fetch in fetches if fetch.shape]:
        real_bytes = sum(sum(fetch.shape[1:]) for fetch in shaped if fetch.shape) / sum(f.samples for f in shaped)
        if _differ(data.tensor_bytes + data.pipe_bytes, real_bytes, _SIZE_FACTOR):
            found.append(Difference("batch_bytes", data.tensor_bytes + data.pipe_bytes, real_bytes))
    # A stream reads whole shards, a part of which is still unused when the run ends.
    read_bytes = sum(fetch.read_bytes for fetch in fetches) / samples if rank.has_reads else 0.0
    are_comparable = data.kind == "map" and not rank.row.is_iterable and read_bytes and data.sample_bytes.mean
    if are_comparable and _differ(data.sample_bytes.mean, read_bytes, _READ_FACTOR, _LEAST_READ_BYTES):
        found.append(Difference("read_bytes", data.sample_bytes.mean, read_bytes))
    if (later := [fetch for fetch in fetches if fetch.number]) and data.kind == "map":
        cpu_s = sum(fetch.cpu_s for fetch in later) / max(1, sum(fetch.samples for fetch in later))
        expected_s = data.sample_cpu.mean + data.batch_cpu / scenario.loader.batch_size
        if _differ(expected_s, cpu_s, _CPU_FACTOR, _LEAST_CPU_S):
            found.append(Difference("cpu_s", expected_s, cpu_s))
    fields = [{(name, dtype) for name, _, dtype, *_ in each} for each in (origin.batch_fields, rank.batch_fields)]
    has_other_fields = all(fields) and fields[0] != fields[1]
    if found or has_other_fields:
        signs = ["its batches have other fields"] if has_other_fields else []
        for measure, in_scenario, real in found:
            subject, shown = _MEASURES[measure]
            signs.append(f"{subject} {shown(real)} instead of {shown(in_scenario)}")
        yield Note(
            f"This does not look like the data that the scenario was measured on ({origin.source}): "
            f"{'; '.join(signs)}. The comparison then says nothing about the model. Name the same data, or calibrate "
            "on this.",
            code="other-data",
        )
