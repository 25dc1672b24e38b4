"""The shape of a batch, and the price of each stage of handing it over."""

from collections.abc import Callable
from statistics import fmean, median
from typing import Any

import numpy as np

from simloader.fit.drift import Drift
from simloader.fit.fetches import runnable_during
from simloader.scenario.fields import Price
from simloader.scenario.schema import Data, Handover
from simloader.scenario.typical import HANDOVER
from simloader.trace.readings import NAP_S, Pass, Readings, Receipt

_TIMER_SLACK_S = 1e-4
_LEAST_RECEIPTS = 8
_Windows = list[tuple[float, float]]


def shape_fields(readings: Readings) -> dict[str, float]:
    shaped = [(fetch.samples, *fetch.shape) for record in readings.passes for fetch in record.fetches if fetch.shape]
    if not shaped:
        return {}
    samples, tensors, tensor_bytes, pipe_bytes = np.array(shaped, dtype=float).T
    # The default collate makes one tensor a field; one that returns lists makes some for each sample.
    slope = float(np.polyfit(samples, tensors, 1)[0]) if np.ptp(samples) and np.ptp(tensors) else 0.0
    if not np.ptp(samples) and tensors.mean() >= samples.mean() > 1:
        slope = float(tensors.mean() // samples.mean())
    slope = min(max(slope, 0.0), tensors.mean() / samples.mean())
    return {
        "sample_tensors": round(slope, 3),
        "batch_tensors": max(0.0, round(float(tensors.mean() - slope * samples.mean()), 3)),
        "tensor_bytes": round(tensor_bytes.sum() / samples.sum(), 1),
        "pipe_bytes": round(pipe_bytes.sum() / samples.sum(), 1),
    }


def _steady(record: Pass) -> list[Receipt]:
    """A worker's first hand-over also starts its threads."""
    return record.receipts[record.loader.num_workers :] or record.receipts


def _typical_s(passes: list[Pass], drift: Drift) -> float:
    """The mean hand-over of the median pass: a burst of other work on the machine spoils one pass, not most."""
    means_s = [
        drift.of_pass(one) * fmean(receipt.end_s - receipt.start_s for receipt in _steady(one))
        for one in passes
        if one.receipts
    ]
    return median(means_s) if means_s else 0.0


def _is_packed(record: Pass, cores: float) -> list[bool]:
    """For each steady hand-over, whether no core was idle."""
    from_s, to_s = np.array(_receipt_windows(record)).T
    return list(runnable_during(record, from_s, to_s) > cores - 0.5)


def _from_resting_s(passes: list[Pass], cores: float) -> float:
    """The mean hand-over from a worker that was not fetching, with a core to spare; 0 if that was not seen."""
    seen_s: list[float] = []
    for record in passes:
        if receipts := _steady(record):
            from_s, to_s = np.array(_receipt_windows(record)).T
            is_quiet = np.logical_not(_is_packed(record, cores))
            senders = np.array([receipt.worker for receipt in receipts])
            for worker in range(record.loader.num_workers):
                own = [fetch for fetch in record.fetches if fetch.worker == worker]
                begun = np.searchsorted([fetch.start_s for fetch in own], to_s)
                ended = np.searchsorted([fetch.end_s for fetch in own], from_s)
                seen_s.extend((to_s - from_s)[(senders == worker) & is_quiet & (begun == ended)])
    return fmean(seen_s) if len(seen_s) >= _LEAST_RECEIPTS else 0.0


def _thread_s(passes: list[Pass], clock: str) -> float:
    """The CPU of one of the senders' threads for each batch. It works on a batch during the next fetch."""
    used_s = sent = 0.0
    for record in passes:
        for worker in range(record.loader.num_workers):
            clocks_s = [getattr(fetch, clock) for fetch in record.fetches if fetch.worker == worker]
            # Its first batch also touches fresh memory.
            clocks_s = clocks_s[1:] if len(clocks_s) > 2 else clocks_s
            if clocks_s:
                used_s, sent = used_s + clocks_s[-1] - clocks_s[0], sent + len(clocks_s) - 1
    return used_s / sent if sent else 0.0


def _packed_s(crowds: list[Pass], cores: float) -> float:
    """The CPU that both sides spend on taking a batch over while no core is idle; 0 if that was not seen."""
    seen_s = []
    for record in crowds:
        if receipts := _steady(record):
            is_packed = _is_packed(record, cores)
            seen_s += [receipt.cpu_s for receipt, packed in zip(receipts, is_packed, strict=True) if packed]
    return fmean(seen_s) + _thread_s(crowds, "sharer_cpu_s") if len(seen_s) >= _LEAST_RECEIPTS else 0.0


def handover_fields(readings: Readings, data: Data) -> dict[str, Any]:
    """Fields of the machine. Each stage's measured total is divided among a batch's parts as is typical."""
    passes = [
        record for record in readings.passes if record.purpose == "load" and record.turns and record.loader.num_workers
    ]
    lone = [record for record in passes if record.loader.num_workers == 1] or passes
    if not lone:
        return {"handover": HANDOVER}
    shape = data.shape(fmean(fetch.samples for record in lone for fetch in record.fetches))

    def priced(typical: Price, total_s: float) -> Price:
        return typical.times(max(total_s, 0.0) / typical.of(*shape))

    idle, busy = ([one for one in lone if (one.loader.prefetch_factor > 1) == is_busy] for is_busy in (False, True))
    turns = [turn for record in lone for turn in record.turns[1:] or record.turns]
    receipts = [receipt for record in lone for receipt in _steady(record)]
    drift, cores = Drift(readings), readings.host.cores
    next_cpu_s = median(turn.next_cpu_s for turn in turns)
    usual_s = _typical_s(busy, drift)
    # A recording may have no pass with one slot, but its workers can rest all the same.
    idle_s = _typical_s(idle, drift) or min(_from_resting_s(busy, cores), usual_s) or next_cpu_s
    # The rest of next(): waking up, and sending the next task.
    dispatch_s = max(0.0, next_cpu_s - median(receipt.cpu_s for receipt in receipts)) if receipts else 0.0
    receive = priced(HANDOVER.receive, idle_s)
    pin_rate = readings.step.pin_rate if readings.step else None
    busy_s = max(0.0, usual_s - idle_s)
    crowds = [record for record in passes if record.loader.num_workers > 1]
    packed_s = _packed_s(crowds, cores)
    packed = priced(HANDOVER.receive, packed_s)
    handover = Handover(
        send=priced(HANDOVER.send, _thread_s(passes, "feeder_cpu_s")),
        receive=receive.but(batch=receive.batch + dispatch_s),
        busy=priced(HANDOVER.busy, busy_s),
        packed=packed.but(batch=packed.batch + dispatch_s) if packed_s else Price(),
        crowded=priced(HANDOVER.busy, _lateness_s(crowds, cores, _receipt_windows, packed_s or idle_s + busy_s)),
        pin=priced(HANDOVER.pin, shape[1] / pin_rate) if pin_rate else HANDOVER.pin,
        free=priced(HANDOVER.free, fmean(turn.free_s for turn in turns)),
    )
    return {
        "handover": handover,
        "wake_time": _lateness_s(crowds, cores, _nap_windows, NAP_S + _TIMER_SLACK_S),
    }


def _receipt_windows(record: Pass) -> _Windows:
    return [(receipt.start_s, receipt.end_s) for receipt in _steady(record)]


def _nap_windows(record: Pass) -> _Windows:
    return [(began_s := turn.delivered_s + turn.free_s, began_s + turn.step_s) for turn in record.turns]


def _lateness_s(crowds: list[Pass], cores: float, windows_of: Callable[[Pass], _Windows], quiet_s: float) -> float:
    """A thread that wakes waits out others' time slices: by how much, for each thread a core too many."""
    late_s = excess = 0.0
    for record in crowds:
        if windows := windows_of(record):
            from_s, to_s = np.array(windows).T
            too_many = np.maximum(0.0, (runnable_during(record, from_s, to_s) + 1) / cores - 1)
            late_s += float((to_s - from_s - quiet_s)[too_many > 0].sum())
            excess += float(too_many.sum())
    return max(0.0, late_s / excess) if excess > 3 else 0.0
