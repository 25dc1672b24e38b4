"""Experiments that show which samples a dataset gives to which worker.

Each worker is played by a process in which every random draw is made the same. Random augmentation then no longer
hides that two workers load the same sample.
"""

from __future__ import annotations

import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, islice
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import torch

from simloader.capture.inspection.generators import Generators
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.passes.played_worker import become_worker, digest_of, tell_new_files
from simloader.capture.requests import CompareSamples, SamplesCompared, TestSplit
from simloader.trace.rows import DROPS, PROVEN, REPEATS, UNPROVEN

_SEED = 20
_MANY_WORKERS = 2**16  # among so many, nearly nothing is left for one
_FEW_SAMPLES = 16
_MOST_SAMPLES = 50_000
_MOST_TESTED_WORKERS = 8
_GLANCE_S = 0.05
_LEAVING_S = 0.2


class _Role(NamedTuple):
    worker: int
    workers: int  # 0 is the loop's own process
    indices: list[Any] | None  # of a map-style dataset
    most_samples: int


@dataclass
class _Loaded:
    digests: list[int] = field(default_factory=list)
    asked: set[str] = field(default_factory=set)  # of get_worker_info()
    is_over: bool = False
    has_ended: bool = False  # with its data
    has_failed: bool = False

    @property
    def singles(self) -> set[int]:
        """Labels and constants recur by nature, and prove nothing."""
        return {digest for digest, count in Counter(self.digests).items() if count == 1}


def ignore_seeds() -> None:
    """A worker may seed itself from its id, the time or the system's entropy."""
    seed_python, seed_torch = random.Random.seed, torch.manual_seed
    random.Random.seed = lambda self, *_, **__: seed_python(self, _SEED)  # type: ignore[method-assign]
    random.seed = random._inst.seed
    torch.manual_seed = torch.random.manual_seed = lambda seed: seed_torch(_SEED)
    if numpy := sys.modules.get("numpy"):
        for name in ("seed", "default_rng"):
            setattr(numpy.random, name, partial(lambda call, *_, **__: call(_SEED), getattr(numpy.random, name)))
        numpy.random.bit_generator.randbits = lambda _: _SEED


def _play(line: Any, role: _Role, dataset: Any, worker_init: Callable[[int], None] | None) -> None:
    try:
        torch.set_num_threads(1)
        tell_new_files(line.send)
        reseed = partial(Generators(dataset).seed, _SEED)
        ignore_seeds()
        reseed()
        if role.workers:
            become_worker(dataset, worker_init, role.worker, role.workers, _SEED, line.send)
        samples: Iterator[Any] = iter(dataset) if role.indices is None else map(dataset.__getitem__, role.indices)
        line.send(("began", None))
        count = 0
        for sample in islice(samples, role.most_samples):
            line.send(("sample", digest_of(sample)))
            count += 1
            reseed()
        line.send(("ended" if count < role.most_samples else "enough", None))
    except BaseException:
        with suppress(OSError):
            line.send(("failed", None))
    finally:
        os._exit(0)


class _Experiment:
    def __init__(self, pipeline: Pipeline, settings: dict[str, Any], seconds: float, beat: Callable[[], None]) -> None:
        self._pipeline, self._seconds, self._beat = pipeline, seconds, beat
        self._context: Any = multiprocessing.get_context(settings["start_method"])

    def play(self, roles: list[_Role], waits_for: int | None = None, needs_one: bool = False) -> list[_Loaded]:
        """Side by side. Those after the first `waits_for` get twice as long as these. `needs_one` ends at a sample."""
        results, made, lines, processes = [_Loaded() for _ in roles], list[str](), {}, []
        began_s, limit_s = time.monotonic(), self._seconds
        try:
            for role, loaded in zip(roles, results):
                ours, theirs = self._context.Pipe(duplex=False)
                arguments = (theirs, role, self._pipeline.dataset, self._pipeline.worker_init)
                processes.append(process := self._context.Process(target=_play, args=arguments, daemon=True))
                process.start()
                theirs.close()
                lines[ours] = loaded
            while (
                lines
                and time.monotonic() - began_s < limit_s
                and not (needs_one and any(each.digests for each in results))
            ):
                self._beat()
                for line in wait(list(lines), _GLANCE_S):
                    if _hear(line, lines[line], made):
                        del lines[line]
                if waits_for and all(each.is_over for each in results[:waits_for]):
                    limit_s, waits_for = min(limit_s, 2 * (time.monotonic() - began_s) + _LEAVING_S), None
        finally:
            for process in processes:
                process.kill()
                process.join(_LEAVING_S)
            for line in lines:
                while line.poll() and not _hear(line, _Loaded(), made):
                    pass
            for path in made:
                with suppress(OSError):
                    os.unlink(path)  # noqa: PTH108
        return results

    def as_workers(self, workers: int, indices: list[Any] | None, most_samples: int) -> list[_Loaded]:
        lanes = max(workers, 1)
        return self.play(
            [_Role(lane, workers, indices and indices[lane::lanes], most_samples) for lane in range(lanes)]
        )


def _hear(line: Any, loaded: _Loaded, made: list[str]) -> bool:
    """True once that process has no more to say."""
    try:
        kind, value = line.recv()
    except (EOFError, OSError):
        kind, value = "failed", None
    if kind == "sample":
        loaded.digests.append(value)
    elif kind == "asked":
        loaded.asked.add(value)
    elif kind == "made":
        made.append(value)
    elif kind != "began":
        loaded.is_over, loaded.has_ended, loaded.has_failed = True, kind == "ended", kind == "failed"
    return loaded.is_over


def _shared(workers: list[_Loaded]) -> int:
    return sum(len(one.singles & other.singles) for one, other in combinations(workers, 2))


def _repeat_one_another(workers: list[_Loaded]) -> bool:
    return _shared(workers) > min(len(each.singles) for each in workers if each.digests) / 2


def _drops_remainder(experiment: _Experiment) -> bool:
    """Among more workers than items, a split that loses nothing gives the first or the last worker something."""
    ends = experiment.play([_Role(worker, _MANY_WORKERS, None, 1) for worker in (0, _MANY_WORKERS - 1)], needs_one=True)
    return all(each.has_ended and not each.digests for each in ends)


def test_split(
    pipeline: Pipeline,
    settings: dict[str, Any],
    request: TestSplit,
    indices: list[Any] | None,
    beat: Callable[[], None],
) -> dict[str, Any]:
    """Whether more workers would divide the data among them, as fields of a CalibrationRow."""
    experiment = _Experiment(pipeline, settings, request.seconds, beat)
    if indices is not None:
        is_same = _compare(experiment, (1, 2), indices).is_same
        return {"split": REPEATS} if is_same is False else {}
    roles = [_Role(0, 2, None, _FEW_SAMPLES), _Role(1, 2, None, _FEW_SAMPLES)]
    # Not the last of many, which may get the remainder.
    first, second, spare = experiment.play([*roles, _Role(_MANY_WORKERS - 2, _MANY_WORKERS, None, _FEW_SAMPLES)], 2)
    if not first.digests:
        return {"split": UNPROVEN}
    asks = "num_workers" in first.asked
    is_left_out = 2 * len(spare.digests) < len(first.digests) and (spare.is_over or not spare.digests)
    if asks and is_left_out and first.is_over:
        return {"split": DROPS if _drops_remainder(experiment) else PROVEN}
    if _repeat_one_another([first, second]):
        return {"split": REPEATS}
    if not asks:
        return {"split": UNPROVEN}
    # An endless or a very long stream has samples for any worker, so their samples must tell.
    workers = min(max(request.workers, 2), _MOST_TESTED_WORKERS)
    again, *crowd = experiment.play([roles[0], *(_Role(each, workers, None, _FEW_SAMPLES) for each in range(workers))])
    is_telling = 2 * len(first.singles & again.singles) > len(first.digests) and all(each.singles for each in crowd)
    return {"split": PROVEN, "split_workers": workers} if is_telling and not _shared(crowd) else {"split": UNPROVEN}


def _compare(experiment: _Experiment, counts: tuple[int, int], indices: list[Any] | None) -> SamplesCompared:
    sides = [experiment.as_workers(workers, indices, _MOST_SAMPLES) for workers in counts]
    before, after = (Counter(digest for each in side for digest in each.digests) for side in sides)
    totals = sum(before.values()), sum(after.values())
    if not all(totals) or any(each.has_failed for side in sides for each in side):
        return SamplesCompared(None, 0)
    is_whole = all(each.has_ended for side in sides for each in side)
    if is_whole:
        is_other = totals[0] != totals[1] or len(after) < len(before)
        is_same = True if before == after else False if is_other else None
    elif _repeat_one_another(sides[1]):
        is_same = None if _repeat_one_another(sides[0]) else False
    elif _drops_remainder(experiment):
        is_same = None  # Only the stream's end would show whether anything is left over.
    else:
        is_same = (
            True if sum(len(each.singles) for each in sides[1]) > 1 and not _repeat_one_another(sides[0]) else None
        )
    return SamplesCompared(is_same, totals[1])


def compare_samples(
    pipeline: Pipeline,
    settings: dict[str, Any],
    request: CompareSamples,
    indices: list[Any] | None,
    beat: Callable[[], None],
) -> SamplesCompared:
    return _compare(_Experiment(pipeline, settings, request.seconds, beat), request.workers, indices)
