"""The cures that `simloader run` applies by itself: which findings call for each, and its effect on a scenario."""

from collections.abc import Collection, Iterable

from simloader.advice.findings.live_changes import CURE_NAMES
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import scale_stages
from simloader.trace.rows import CAP_THREADS, FREEZE_OBJECTS, GARBAGE, LARGE_TENSOR_BYTES, PACK_BATCHES, REPAIR_AFFINITY

_CALLED_FOR_BY = {
    "tiny-tensors": PACK_BATCHES,
    "pickled-arrays": PACK_BATCHES,
    "oversized-storage": PACK_BATCHES,
    "garbage-collection": FREEZE_OBJECTS,
    "thread-oversubscription": CAP_THREADS,
    "cpu-affinity": REPAIR_AFFINITY,
}
_PACKING_S = 1.5e-5  # for a tensor, on each side
_COPYING_S_PER_BYTE = 4e-10
_PACKED_FROM_TENSORS = 8
_NOTABLE_RECEIVING = 0.1  # of a step


def cures_for(scenario: Scenario, codes: Iterable[str]) -> tuple[str, ...]:
    """`codes` are those of the findings about its pipeline."""
    cures = {_CALLED_FOR_BY[code] for code in codes if code in _CALLED_FOR_BY}
    shape = scenario.data.shape(scenario.loader.batch_size)
    receiving_s = scenario.machine.handover.receive.of(*shape)
    if shape[0] >= _PACKED_FROM_TENSORS and receiving_s > _NOTABLE_RECEIVING * scenario.trainer.step_s:
        cures.add(PACK_BATCHES)
    return tuple(cure for cure in CURE_NAMES if cure in cures)


def _packed(scenario: Scenario) -> Scenario:
    data, size, handover = scenario.data, scenario.loader.batch_size, scenario.machine.handover
    fields = [field[1:] for field in scenario.origin.batch_fields] if scenario.origin else []
    large = [
        (pieces, sent_bytes)
        for kind, _, pieces, own_bytes, sent_bytes in fields
        if kind == "tensor" and 2 * own_bytes >= sent_bytes >= pieces * LARGE_TENSOR_BYTES
    ]
    large_bytes = sum(sent_bytes for _, sent_bytes in large)
    copied_bytes = sum(own_bytes for kind, _, _, own_bytes, _ in fields if kind != "object") - large_bytes
    array_bytes = sum(own_bytes for kind, _, _, own_bytes, _ in fields if kind == "array")
    tensors, copied_bytes = 1 + sum(pieces for pieces, _ in large), max(0, copied_bytes)
    packing_s = _PACKING_S * max(0.0, data.shape(size)[0] - tensors) + _COPYING_S_PER_BYTE * copied_bytes
    changes = {
        "batch_tensors": float(tensors),
        "sample_tensors": 0.0,
        "tensor_bytes": (large_bytes + copied_bytes) / size if fields else data.tensor_bytes,
        "pipe_bytes": max(0.0, data.pipe_bytes - array_bytes / size),
        "batch_cpu": data.batch_cpu + packing_s,
    }
    receive = handover.receive.but(batch=handover.receive.batch + packing_s)
    packed = handover.packed.but(batch=handover.packed.batch and handover.packed.batch + packing_s)
    return scenario.edit(data=changes, machine={"handover": handover.but(receive=receive, packed=packed)})


def with_cures(scenario: Scenario, cures: Collection[str]) -> Scenario:
    """The model has no affinity: it already predicts workers that may use all cores."""
    if FREEZE_OBJECTS in cures:
        scenario = scale_stages(scenario, {each.name: 0.0 for each in scenario.data.stages if each.kind == GARBAGE})
    if CAP_THREADS in cures:
        scenario = scenario.edit(data={"threads": 1.0})
    return _packed(scenario) if PACK_BATCHES in cures else scenario
