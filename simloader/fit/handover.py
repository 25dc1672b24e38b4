"""The shape of a batch, and the price of each stage of handing it over."""

from statistics import fmean, median

import numpy as np

from simloader.fit import thresholds
from simloader.fit.passes import Pass
from simloader.scenario.fields import Price
from simloader.scenario.schema import Data, Handover
from simloader.scenario.typical import HANDOVER
from simloader.trace import rows
from simloader.trace.rows import NOT_READ
from simloader.trace.tables import Floats


def shape_fields(passes: list[Pass]) -> dict[str, float]:
    shaped = [(row.samples, *row.shape) for each in passes for row in each.fetches if row.shape and row.samples]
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


def _receipt_windows(one: Pass) -> tuple[Floats, Floats]:
    from_s, to_s = np.array([(turn.receipt_start_s, turn.receipt_end_s) for turn in one.receipts]).T
    return from_s, to_s


def _mean_receipt_s(passes: list[Pass]) -> float:
    return fmean([turn.receipt_end_s - turn.receipt_start_s for one in passes for turn in one.receipts] or [0.0])


def _is_packed(one: Pass, cores: float) -> list[bool]:
    """For each steady hand-over, whether no core was idle."""
    return list(one.runnable_during(*_receipt_windows(one)) > cores - 1 / 2)


def _from_resting_s(passes: list[Pass], cores: float) -> float:
    """The mean hand-over from a worker that was not fetching, with a core to spare; 0 if that was not seen."""
    seen_s: list[float] = []
    for one in (one for one in passes if one.receipts):
        from_s, to_s = _receipt_windows(one)
        is_quiet, senders = np.logical_not(_is_packed(one, cores)), np.array([turn.worker for turn in one.receipts])
        for worker in range(one.workers):
            own = [fetch for fetch in one.fetches if fetch.worker == worker]
            begun = np.searchsorted([fetch.start_s for fetch in own], to_s)
            ended = np.searchsorted([fetch.end_s for fetch in own], from_s)
            seen_s.extend((to_s - from_s)[(senders == worker) & is_quiet & (begun == ended)])
    return fmean(seen_s) if len(seen_s) >= thresholds.LEAST_RECEIPTS else 0.0


def _thread_s(passes: list[Pass], clock: str) -> float:
    """The CPU of one of the senders' threads for each batch. It works on a batch during the next fetch."""
    used_s = sent = 0.0
    for one in passes:
        for worker in range(one.workers):
            clocks_s = [getattr(fetch, clock) for fetch in one.fetches if fetch.worker == worker]
            # Its first batch also touches fresh memory.
            clocks_s = clocks_s[1:] if len(clocks_s) > 2 else clocks_s
            if clocks_s:
                used_s, sent = used_s + clocks_s[-1] - clocks_s[0], sent + len(clocks_s) - 1
    return used_s / sent if sent else 0.0


def _packed_s(multi_worker: list[Pass], cores: float) -> float:
    """The CPU that both sides spend on receiving a batch while no core is idle; 0 if that was not seen."""
    seen_s = [
        turn.receipt_cpu_s
        for one in multi_worker
        if one.receipts
        for turn, is_packed in zip(one.receipts, _is_packed(one, cores), strict=True)
        if is_packed
    ]
    return fmean(seen_s) + _thread_s(multi_worker, "sharer_cpu_s") if len(seen_s) >= thresholds.LEAST_RECEIPTS else 0.0


def _per_excess_s(late_s: list[Floats], excess: list[Floats]) -> float:
    """A thread that wakes waits out others' time slices: by how much, per runnable thread beyond the cores."""
    late, over = np.concatenate([[], *late_s]), np.concatenate([[], *excess])
    return max(0.0, float(late[over > 0].sum() / over.sum())) if over.sum() > thresholds.LEAST_EXCESS else 0.0


def _crowded_s(multi_worker: list[Pass], cores: float, quiet_s: float) -> float:
    windows = [(one, *_receipt_windows(one)) for one in multi_worker if one.receipts]
    late_s = [to_s - from_s - quiet_s for _, from_s, to_s in windows]
    return _per_excess_s(late_s, [one.excess_during(from_s, to_s, cores) for one, from_s, to_s in windows])


def fit_wake_s(passes: list[Pass], cores: float) -> float:
    """How late a loop that mostly sleeps woke from its steps."""
    late_s, excess = [], []
    for one in (one for one in passes if one.purpose == rows.LOAD and one.workers):
        waking = [
            (turn.asked_s - turn.step_queued_s, turn.asked_s)
            for before, turn in zip(one.turns, one.turns[1:], strict=False)
            if turn.step_cpu_s != NOT_READ
            and turn.step_cpu_s - turn.free_s
            < thresholds.SLEEPING_STEP * (turn.asked_s - before.delivered_s - turn.free_s)
        ]
        if waking:
            from_s, to_s = np.array(waking).T
            late_s.append(to_s - from_s)
            excess.append(one.excess_during(from_s - thresholds.CLOCK_NOISE_S, to_s, cores))
    return _per_excess_s(late_s, excess)


def fit_dispatch_s(passes: list[Pass], cores: float) -> float:
    """How long a task took to reach a worker that was resting, with a core to spare."""
    delays_s: list[float] = []
    for one in (one for one in passes if one.purpose == rows.LOAD and 0 < one.workers <= cores):
        fetches = {(fetch.worker, fetch.number): fetch for fetch in one.fetches}
        for turn in one.turns:
            earlier, fetch = (fetches.get((turn.worker, number)) for number in (turn.fetch - 1, turn.fetch))
            if earlier and fetch and earlier.end_s < turn.dispatched_s:
                delays_s.append(fetch.start_s - turn.dispatched_s)
    return max(0.0, median(delays_s)) if len(delays_s) >= thresholds.LEAST_RECEIPTS else 0.0


def fit_handover(all_passes: list[Pass], data: Data, cores: float, pin_rate: float | None) -> Handover:
    """Each stage's measured total is divided among a batch's parts as is typical."""
    passes = [one for one in all_passes if one.purpose == rows.LOAD and one.workers]
    lone, multi_worker = (
        [one for one in passes if one.workers == 1] or passes,
        [one for one in passes if one.workers > 1],
    )
    if not lone:
        return HANDOVER
    shape = data.shape(fmean(fetch.samples for one in lone for fetch in one.fetches))

    def priced(typical: Price, total_s: float, dispatch_s: float = 0.0) -> Price:
        price = typical.times(max(total_s, 0.0) / typical.of(*shape))
        return price.but(batch=price.batch + dispatch_s)

    idle, busy = ([one for one in lone if (one.loader.prefetch_factor > 1) == is_busy] for is_busy in (False, True))
    turns = [turn for one in lone for turn in one.turns[1:] or one.turns]
    receipts = [turn for one in lone for turn in one.receipts]
    sampler_cpu_s, usual_s = data.sampler_cpu * lone[0].loader.batch_size, _mean_receipt_s(busy)
    next_cpu_s = max(0.0, median(turn.next_cpu_s for turn in turns) - sampler_cpu_s)
    # A recording may have no pass with one slot, but its workers can rest all the same.
    idle_s = _mean_receipt_s(idle) or min(_from_resting_s(busy, cores), usual_s) or next_cpu_s
    # The rest of next(): waking up, and sending the next task.
    dispatch_s = max(0.0, next_cpu_s - median(turn.receipt_cpu_s for turn in receipts)) if receipts else 0.0
    busy_s, packed_s = max(0.0, usual_s - idle_s), _packed_s(multi_worker, cores)
    # A turn tells of freeing the batch before the one that preceded it, and the first two have none.
    frees_s = [turn.free_s for one in lone for turn in one.turns[2:]]
    return Handover(
        send=priced(HANDOVER.send, _thread_s(passes, "feeder_cpu_s")),
        receive=priced(HANDOVER.receive, idle_s, dispatch_s),
        busy=priced(HANDOVER.busy, busy_s),
        packed=priced(HANDOVER.receive, packed_s, dispatch_s) if packed_s else Price(),
        crowded=priced(HANDOVER.busy, _crowded_s(multi_worker, cores, packed_s or idle_s + busy_s)),
        pin=priced(HANDOVER.pin, shape[1] / pin_rate) if pin_rate else HANDOVER.pin,
        free=priced(HANDOVER.free, fmean(frees_s or [0.0])),
    )
