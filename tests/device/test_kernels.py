"""A profiler's trace with kernels. The events are made up, in the form that torch.profiler writes."""

import io
import json

import pytest
from pytest import approx

import simloader


def trace(wait_s, launch_s=0.01, step_s=0.05, batches=40):
    """A loop without workers that waits for the device before each step. Two streams work at once."""
    events, now_s, done_s = [], 0.0, 0.0

    def add(category, name, start_s, length_s, pid=9, tid=9):
        fields = {"pid": pid, "tid": tid, "ts": 1e9 + start_s * 1e6, "dur": length_s * 1e6, "args": {}}
        events.append({"ph": "X", "cat": category, "name": name, **fields})

    for number in range(batches):
        asked_s = now_s
        add("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", now_s, wait_s)
        now_s = max(now_s + wait_s, done_s)
        add("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", now_s, step_s / 5, 0, 7)
        add("kernel", "void at::native::reduce<{lambda()#1}>(float)", now_s + step_s / 5, step_s * 4 / 5, 0, 7)
        add("kernel", "ncclDevKernel_AllReduce", now_s + step_s / 2, step_s / 4, 0, 20)
        add("gpu_user_annotation", "Optimizer.step#SGD.step", now_s, 9 * step_s, 0, 7)
        add("user_annotation", "Optimizer.step#SGD.step", now_s, launch_s / 2)
        done_s, now_s = now_s + step_s, now_s + launch_s
        add("user_annotation", f"ProfilerStep#{number}", asked_s, now_s - asked_s)
    return io.BytesIO(json.dumps({"traceEvents": events}, indent=1).encode())


def test_kernels_that_hide_the_wait_leave_nothing_to_gain():
    explanation = simloader.explain(trace(wait_s=0.035))
    assert explanation.wait_fraction == approx(0.7, abs=0.02) and explanation.accelerator_idle_s == approx(
        0.035, abs=1e-4
    )
    assert explanation.bottleneck == "trainer" and explanation.max_speedup < 1.02
    with pytest.raises(simloader.InputError):
        explanation.fit()


def test_the_gaps_between_kernels_are_the_loss():
    explanation = simloader.explain(trace(wait_s=0.07))
    assert explanation.accelerator_idle_s == approx(0.07 + 39 * 0.03, abs=1e-3)
    assert sum(explanation.wait_causes_s.values()) == approx(explanation.accelerator_idle_s)
    assert simloader.tune(explanation.fit()).speedup == approx(0.08 / 0.05, rel=0.05)


@pytest.mark.parametrize(("gap_s", "cause"), [(0.0002, "waits for the host to launch"), (0.004, "does other work")])
def test_idling_within_steps_gets_its_reason_in_an_old_trace(gap_s, cause):
    """Each step copies for 3 gaps, and then runs 10 kernels of 2 gaps, each with one behind it."""
    spans = []
    for step in range(8):
        start = 34 * step
        spans += [("Operator", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", start, 0.01)]
        spans += [("Operator", f"ProfilerStep#{step}", start, 34), ("Operator", "Optimizer.step#SGD", start + 9, 1)]
        spans += [("Memcpy", "Memcpy HtoD (Pageable -> Device)", start + 1, 3)]
        spans += [("Kernel", "add", start + 4 + 3 * kernel, 2) for kernel in range(10)]
    events = [
        {"ph": "X", "cat": kind, "name": name, "pid": 0, "tid": 0, "ts": 1e6 * gap_s * at, "dur": 1e6 * gap_s * length}
        for kind, name, at, length in spans
    ]
    explanation = simloader.explain(io.BytesIO(json.dumps({"traceEvents": events}).encode()))
    assert explanation.accelerator_idle_fraction == approx(11 / 34, abs=0.005)
    message = {each.code: each.message for each in explanation.findings}["idle-in-step"]
    assert cause in message and "not pinned take another 9%" in message
