"""Reading a running thread's stack must not let that thread run, or the interpreter may crash."""

import gc
import subprocess
import sys
import threading
import weakref

import pytest

from simloader.capture.system.thread_stacks import Selves, StackCache, other_tops, stack_of

RACING = """
import gc, threading, time
from simloader.capture.system import gc_clock
from simloader.capture.stages.sampler import StageSampler

def descend(depth):
    return descend(depth - 1) if depth else 0

def give_way(phase, details, main=threading.get_ident(), own=threading.get_ident, sleep=time.sleep):
    if own() != main:
        sleep(1e-5)

gc_clock.start()
gc.callbacks.append(give_way)
gc.set_threshold(1, 10**6, 10**6)
sampler = StageSampler(1e-4, lambda row: None, has_process=True)
sampler.begin()
while time.thread_time() < 4:
    descend(800)  # So deep that Python gives the frames' memory back to the system.
sampler.stop()
print(gc.isenabled(), sampler.cpu_s > 0)
"""


class Sample:
    def transform(self, first, second):
        sample = first.pop()
        yield
        sample = second.pop()
        yield sample is None


def test_frames_may_return_while_collections_interrupt_the_sampler():
    done = subprocess.run([sys.executable, "-c", RACING], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True True\n", "")


@pytest.mark.parametrize("is_on", [True, False])
def test_a_stack_is_read_whole_and_the_collector_stays_as_it_was(is_on):
    started, may_end = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (started.set(), may_end.wait()))
    thread.start()
    started.wait()
    try:
        gc.enable() if is_on else gc.disable()
        tops = other_tops()
        names = [frame.f_code.co_name for frame in stack_of(tops[thread.ident])]
        assert gc.isenabled() == is_on
    finally:
        gc.enable()
        may_end.set()
    assert names[:4] == ["_bootstrap", "_bootstrap_inner", "run", "<lambda>"] and threading.get_ident() not in tops


def test_a_thread_that_has_ended_has_an_empty_stack():
    (thread := threading.Thread()).start()
    thread.join()
    assert stack_of(other_tops().get(thread.ident)) == []


def test_a_second_look_at_a_frame_frees_nothing_and_its_return_frees_all():
    owner, first, second, selves = Sample(), [Sample()], [Sample()], Selves()
    samples = weakref.WeakSet(first + second)
    running = owner.transform(first, second)
    next(running)
    assert selves.of(running.gi_frame) is owner
    next(running)
    selves.forget_returned()
    held = len(samples)
    assert selves.of(running.gi_frame) is owner and len(samples) == held
    running.close()
    selves.forget_returned()
    assert not samples


def test_a_stack_is_worked_out_once_and_as_it_was_when_it_was_read():
    def lines():
        while True:
            yield
            yield

    def moving_on(frames, positions):
        worked_out.append(next(running))
        return positions[0][1] - lines.__code__.co_firstlineno

    running, cache, worked_out = lines(), StackCache(), []
    next(running)
    assert [cache.meaning_of([running.gi_frame], moving_on) for _ in range(4)] == [2, 3, 2, 2]
    assert len(worked_out) == 2
    assert cache.meaning_of([running.gi_frame], lambda *_: "another's", object()) == "another's"
