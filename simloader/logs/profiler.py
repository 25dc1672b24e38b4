"""Traces of torch.profiler: a few kinds of event, picked out of a file that may not fit in memory."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError
from simloader.logs.loggers import PROFILER
from simloader.logs.passes import select
from simloader.logs.source import MAX_LINE_BYTES
from simloader.trace.logged import MAX_TRACE_BATCHES, SHORT_GAP_S, DeviceIdle, Log, Loop, Windows
from simloader.trace.tables import Columns, Floats

_KINDS = {
    "next": "enumerate(DataLoader)#",
    "optimizer": "Optimizer.step#",
    "backward": "torch::autograd::AccumulateGrad",
    "step": "ProfilerStep#",
    # iter(loader) has no annotation, but it draws a seed, as torch.randint also does.
    "seed": "aten::random_",
    "randint": "aten::randint",
    "trace": "PyTorch Profiler (",
}
# Of the whole process: on an accelerator, the backward pass has a thread of its own.
_ANY_THREAD = ("trace", "backward")
_DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")  # old traces have capitals
_STARTS = (*_KINDS.values(), *(f'{category}",' for category in _DEVICE_CATEGORIES))
_WANTED = re.compile(b'"(?:' + b"|".join(re.escape(start.encode()) for start in _STARTS) + b")")
_EVENT_BYTES = 8192
_MOST_EVENTS = 3_000_000
_SHORT_STEP_S = 0.002
_RESOLUTION_S = 1e-6  # of a trace's timestamps
# In usual steps: what counts as a step, what does at the end of a schedule, and what is none
_USUAL_STEP = (0.7, 1.5)
_LEAST_LAST_STEP = 0.5
_NO_STEP = 0.2


def is_profiler_trace(head: bytes) -> bool:
    return re.match(rb"\s*[\[{]", head) is not None and re.search(rb'"traceEvents"\s*:|"ph"\s*:\s*"', head) is not None


def _events(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    text, done, unbroken_bytes = b"", 0, 0
    for chunk in chain(filter(None, chunks), [b""]):
        unbroken_bytes = 0 if b"}" in chunk else unbroken_bytes + len(chunk)
        if unbroken_bytes > MAX_LINE_BYTES:
            raise InputError("it has an event larger than any that the profiler writes. Is it the right file?")
        text += chunk
        limit = max(done, len(text) - _EVENT_BYTES) if chunk else len(text)
        for found in _WANTED.finditer(text, done):
            if found.start() < limit and (event := _event_around(text, found.start())):
                yield event
        kept = max(0, limit - _EVENT_BYTES)
        text, done = text[kept:], limit - kept


def _event_around(text: bytes, position: int) -> dict[str, Any] | None:
    """Its `args` may come before its name, so the nearest brace need not be its own."""
    start = position
    for _ in range(3):
        start = text.rfind(b"{", max(0, position - _EVENT_BYTES), start)
        if start < 0:
            break
        try:
            event, length = json.JSONDecoder().raw_decode(text[start : position + _EVENT_BYTES].decode("latin-1"))
        except (ValueError, RecursionError):
            break
        if start + length > position:
            return dict(event)
    return None


def read_trace(chunks: Iterable[bytes], log_name: str) -> Log:
    spans: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
    first_step, has_workers = None, False
    for count, event in enumerate(_events(chunks)):
        name, start_us, length_us = str(event.get("name")), event.get("ts"), event.get("dur")
        kind = next((kind for kind, start in _KINDS.items() if name.startswith(start)), None)
        if (category := str(event.get("cat"))) in _DEVICE_CATEGORIES:
            kind = "device"
        elif category.startswith("gpu"):  # Annotations are repeated on the accelerator's timeline.
            continue
        if not kind or not (_is_time(start_us) and _is_time(length_us)):
            continue
        if count > _MOST_EVENTS or len(spans) > 10_000:
            raise InputError(f"it has over {_MOST_EVENTS:,} kernels and events of the loop. Profile fewer steps.")
        thread = "" if kind in _ANY_THREAD else f"{event.get('pid')}/{event.get('tid')}"
        thread = str(event.get("pid")) if kind == "device" else thread
        spans[kind, thread].extend((event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6))
        if kind == "device" and "Pageable -> Device" in name:
            spans["pageable", thread].extend(spans[kind, thread][-2:])
        has_workers |= kind == "next" and "SingleProcess" not in name
        if kind == "step" and (number := re.fullmatch(r"ProfilerStep#(\d{1,9})", name)):
            first_step = min(int(number[1]), first_step if first_step is not None else 10**9)
    threads = [thread for kind, thread in spans if kind == "next"]
    if not threads:
        raise InputError(
            "this profiler trace has no `enumerate(DataLoader)` events. Profile with ProfilerActivity.CPU, "
            "and put the loop over the DataLoader inside the profiled block."
        )
    thread = max(threads, key=lambda thread: len(spans["next", thread]))
    found = {kind: np.array(spans[kind, "" if kind in _ANY_THREAD else thread]).reshape(-1, 2) for kind in _KINDS}
    found = {kind: values[np.argsort(values[:, 0], kind="stable")] for kind, values in found.items()}
    lines, accumulate = _batches(found, first_step or 0)
    devices = {name: np.array(values).reshape(-1, 2) for (kind, name), values in spans.items() if kind == "device"}
    if not len(lines["wait"]):
        raise InputError("this profiler trace holds no whole batch. Profile more steps.")
    loops = [_loop(lines, phase, accumulate) for phase in np.unique(lines["phase"])]
    idle = None
    if busiest := max(devices, key=lambda name: np.diff(devices[name]).sum(), default=None):
        pageable_s = float(np.diff(np.array(spans["pageable", busiest]).reshape(-1, 2)).sum())
        idle = _device_idle(lines, devices[busiest], pageable_s)
    stated = {} if has_workers else {"num_workers": (0,)}
    return Log(log_name, PROFILER, loops[0], other_loaders=tuple(loops[1:]), stated=stated, device_idle=idle)


def _loop(lines: Columns, phase: str, accumulate: int) -> Loop:
    own = select(lines, lines["phase"] == phase)
    epoch, end, wait_s = np.unique(own["epoch"], return_inverse=True)[1], own["counter"], own["wait"]
    times = {"wait_s": wait_s, "time_s": wait_s + own["step"]}
    windows = Windows.of(epoch=epoch, end=end, batches=np.ones(len(end)), is_start=end == 1, **times)
    return Loop(len(end), 1, windows, str(phase), accumulate=accumulate).bounded(MAX_TRACE_BATCHES, None)


def _device_idle(lines: Columns, work_s: Floats, pageable_s: float) -> DeviceIdle:
    """`work_s` has each kernel's start and end. Those of several streams overlap."""
    asked_s, trains, is_first = lines["asked"], lines["phase"] == "training", lines["counter"] == 1
    delivered_s, done_s = asked_s + lines["wait"], asked_s + lines["wait"] + lines["step"]
    starts_s, ends_s = work_s[np.argsort(work_s[:, 0])].T
    free_s = np.maximum.accumulate(np.append(min(starts_s[0], asked_s[0]), ends_s))
    gaps_s = (np.append(starts_s, done_s[-1]) - free_s).clip(0)

    def idle_s(from_s: Floats, to_s: Floats, longest_s: float = np.inf) -> Floats:
        counted_s = gaps_s * (gaps_s < longest_s)
        totals_s = np.cumsum(counted_s)
        curve = np.ravel((free_s, free_s + gaps_s), "F"), np.ravel((totals_s - counted_s, totals_s), "F")
        return np.asarray((np.interp(to_s, *curve) - np.interp(from_s, *curve)) * trains)

    waiting_s = idle_s(asked_s, delivered_s)
    return DeviceIdle(
        first_s=float(waiting_s[is_first].sum()),
        later_s=float(waiting_s[~is_first].sum()),
        in_steps_s=float(idle_s(delivered_s, done_s).sum()),
        short_gaps_s=float(idle_s(delivered_s, done_s, SHORT_GAP_S).sum()),
        kernels_per_step=round(len(work_s) / len(asked_s)),
        pageable_s=pageable_s,
    )


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e18


def _outside(moments_s: Floats, spans_s: Floats) -> Floats:
    ends_s = np.concatenate(([-np.inf], np.maximum.accumulate(spans_s[:, 1])))
    return np.asarray(moments_s[moments_s >= ends_s[np.searchsorted(spans_s[:, 0], moments_s, side="right")]])


def _batches(spans: dict[str, Floats], first_step: int) -> tuple[Columns, int]:
    calls = spans["next"]
    # A dataset may iterate a loader of its own.
    calls = calls[np.append(True, calls[1:, 0] >= np.maximum.accumulate(calls[:-1, 1]) - _RESOLUTION_S)]
    asked_s, delivered_s = calls[:, 0].copy(), calls[:, 1]

    seeds_s = _outside(_outside(spans["seed"][:, 0], spans["randint"]), calls)
    seeded = np.searchsorted(asked_s, seeds_s)
    if len(np.unique(seeded)) > len(calls) / 2 + 1:
        seeds_s, seeded = seeds_s[:0], seeded[:0]  # the step draws them
    is_first = np.zeros(len(calls), dtype=bool)
    for number in np.unique(seeded[seeded < len(calls)]):
        # The loader draws one seed, and a shuffling sampler a second.
        is_first[number], asked_s[number] = True, seeds_s[seeded == number][-2:][0]

    end_s = max((spans["step"] if len(spans["step"]) else spans["trace"])[:, 1].tolist(), default=np.nan)
    step_s = np.append(asked_s[1:], end_s) - delivered_s
    optimized, trained = (
        np.isin(np.arange(len(calls)), np.searchsorted(asked_s, spans[kind][:, 0]) - 1)
        for kind in ("optimizer", "backward")
    )
    accumulate = _accumulation(optimized, trained)
    # A batch that only adds to the gradients trains as much as one that the optimizer follows.
    updates = optimized | trained
    hides_training = accumulate > 1 and not trained.any()
    usual_steps_s = step_s[:-1][~optimized[:-1]] if hides_training else step_s[:-1]
    usual_s = float(np.median(usual_steps_s)) if len(usual_steps_s) else 0.0
    updates_mostly = 2 * updates.sum() > len(updates) and not hides_training

    # An epoch of N batches has N + 1 calls. The last only stops the workers, and no step follows it.
    is_last = np.append(is_first[1:], True)
    is_stepped = (usual_s > _SHORT_STEP_S) & (step_s > _USUAL_STEP[0] * usual_s) & (step_s < _USUAL_STEP[1] * usual_s)
    if len(spans["step"]):
        is_stepped[-1] = step_s[-1] > _LEAST_LAST_STEP * usual_s
    if updates_mostly:
        is_stepped[:] = False
    is_stop = ~updates & ((is_last & ~is_stepped) | ((usual_s > _SHORT_STEP_S) & (step_s < _NO_STEP * usual_s)))
    if updates.any() and not updates.all() and not hides_training:
        # Validation's steps are short too, and follow one another.
        is_idle = ~updates & ~is_last
        is_stop &= ~(is_idle & np.append(~updates[1:], False))
        is_stop |= ~updates & np.append(False, updates[:-1]) & updates_mostly
    is_first[1:] |= is_stop[:-1]
    epoch = np.cumsum(np.append(False, is_first[1:]))
    counter = np.arange(len(calls)) - np.searchsorted(epoch, epoch) + 1
    counter += (epoch == 0) * (0 if is_first[0] else first_step)
    # What follows a loop that was left early is more than its step.
    step_s = np.where(is_last & ~(step_s < 2 * usual_s), usual_s, step_s)
    columns = {
        "asked": asked_s,
        "epoch": epoch,
        "counter": counter,
        "wait": delivered_s - asked_s,
        "step": np.maximum(step_s, 0.0),
        "phase": np.where(np.isin(epoch, epoch[updates]) | ~updates.any(), "training", "validation"),
    }
    return select(columns, ~is_stop), accumulate


def _accumulation(optimized: NDArray[np.bool_], trained: NDArray[np.bool_]) -> int:
    """The usual number of batches from one optimizer step to the next."""
    places = np.cumsum(trained | optimized)[optimized] if trained.any() else np.flatnonzero(optimized)
    gaps = np.diff(places, prepend=0) if trained.any() else np.diff(places)
    return int(np.bincount(gaps).argmax()) if len(gaps) else 1
