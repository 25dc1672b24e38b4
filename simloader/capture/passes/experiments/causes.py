"""Runs the experiments that a pipeline calls for, side by side and within one time limit."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, Subset, default_collate

from simloader.capture.passes.experiments.child import CAN_FORK, Child, forbid_writes
from simloader.capture.passes.experiments.discarded_work import discarded_work
from simloader.capture.passes.experiments.fixed_part import fixed_part
from simloader.capture.passes.experiments.next_epoch import EpochLoop, epoch_loop, next_epoch
from simloader.capture.passes.experiments.player import Player
from simloader.capture.passes.experiments.repeated_work import of_whole_batches, repeated_work
from simloader.capture.passes.experiments.retries import retries
from simloader.capture.passes.experiments.second_fetch import Rounds, fetch_anew, fetch_thrice
from simloader.capture.passes.experiments.sites import UsersCode, users_code_in
from simloader.capture.passes.experiments.small_batches import small_batches
from simloader.capture.passes.experiments.smaller_jpegs import smaller_jpegs
from simloader.capture.passes.experiments.survey import Survey
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.requests import FindCauses
from simloader.trace import rows
from simloader.trace.rows import CauseRow

_LEAST_SAMPLES = 3
_MOST_SAMPLES = 16
_TRIED_BATCH_SIZE = 4
_ROUND_SHARE = 0.06  # of the time, for one round over the samples
_LEAST_CACHED_S = 5e-4  # a cheaper sample is not worth a cache
_LATE_SHARE = 0.5  # of the time, that an experiment gets however late it begins
_GRACE_S = 0.15  # for a child to stop by itself, between two samples
_Start = Callable[..., Callable[[], list[Any]]]  # begins an experiment, and gives what waits for its results


def _fetches_batches(pipeline: Pipeline) -> bool:
    """Then one sample alone bears what a whole batch shares."""
    dataset = pipeline.dataset
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return pipeline.is_batched and not pipeline.is_iterable and hasattr(type(dataset), "__getitems__")


def _look_into_batches(pipeline: Pipeline, until_s: float, request: FindCauses) -> Iterator[CauseRow]:
    """For repeated work in a collate function, or in a dataset that is asked for a whole batch at once."""
    player, size = Player(pipeline, until_s), pipeline.settings["batch_size"]
    player.indices.reverse()
    player.fix_draws()
    apart = [] if _fetches_batches(pipeline) else users_code_in(lambda: player.fetch([0]))
    player.batch_size, numbers = min(size, _TRIED_BATCH_SIZE), range(1, _LEAST_SAMPLES + 1)
    code = UsersCode([each for each in users_code_in(lambda: player.fetch([0])) if each not in apart])
    if not code.sites:
        return
    plain, survey = player.fetch(numbers), Survey(code, player, numbers)
    if survey.fetched.digests == plain.digests and 2 * survey.fetched.cost.total_s > plain.cost.total_s:
        forbid_writes()
        for site, row in repeated_work(code, player, numbers, plain, survey):
            runs = min(survey.timings[site].runs.values())
            yield from filter(None, [of_whole_batches(row, runs, player.batch_size, size)])


def _look_into_work(pipeline: Pipeline, until_s: float, request: FindCauses) -> Iterator[CauseRow]:
    player = Player(pipeline, until_s)
    player.indices.reverse()  # The others are left to the search for a cache, which these might fill.
    player.fix_draws()
    code = UsersCode(users_code_in(lambda: player.fetch(range(1 + pipeline.is_iterable))))
    count = min(player.affords(request.sample_s, _ROUND_SHARE, _LEAST_SAMPLES), _MOST_SAMPLES, player.most_samples - 1)
    numbers, survey, found = range(1, count + 1), None, list[CauseRow]()
    yield from retries(code, player, request.sample_s)
    plain = player.fetch(numbers)
    if request.is_own_code_slow:
        survey = Survey(code, player, numbers)
    again = survey.fetched if survey else player.fetch(numbers[:_LEAST_SAMPLES])
    is_cached = 2 * again.cost.total_s < plain.cost.total_s or 3 * plain.cost.total_s < request.sample_s
    if again.digests != plain.digests[: len(again.samples)] or is_cached:
        return  # Nothing could be told from a change.
    forbid_writes()
    if survey:
        repeated = {} if _fetches_batches(pipeline) else dict(repeated_work(code, player, numbers, plain, survey))
        yield from repeated.values()
        found = [*repeated.values(), *discarded_work(code, player, numbers, plain, survey, set(repeated))]
        yield from found[len(repeated) :]
    if request.decodes_images and "PIL.Image" in sys.modules and not found:
        yield from smaller_jpegs(player, numbers, plain)
    if not found and not pipeline.is_iterable and plain.cost.total_s > _LEAST_CACHED_S:
        yield from fixed_part(code, player, numbers, survey)


def _look_at_loop(pipeline: Pipeline, until_s: float, loop: EpochLoop, loader: DataLoader[Any]) -> Iterator[CauseRow]:
    with suppress(Exception):  # A loader may have no length.
        yield from small_batches(loop, loader)
    yield from next_epoch(pipeline, until_s, loop, loader)


def _look_at_second_fetches(start: _Start, request: FindCauses, may_repeat_draws: bool) -> Iterator[CauseRow]:
    if not (found := start(fetch_thrice, request.seconds, request.sample_s)()):
        return
    first: Rounds = found[-1]

    def draws_alike(rounds: list[Rounds]) -> bool:
        return first.is_random and any(each.digests == first.digests[:2] for each in rounds)

    other = start(fetch_anew, first, 1)() if first.cache or first.is_random else []
    # A cache in shared memory or on a disk makes the samples cheap for a new worker too.
    if first.cache and other and 2 * other[0].costs[0].total_s > first.costs[0].total_s + first.costs[1].total_s:
        yield first.cache
    if draws_alike(other):
        yield CauseRow(rows.SAME_RANDOM_STREAM, samples=len(first.digests[0]))
    elif first.is_random and may_repeat_draws and draws_alike(start(fetch_anew, first, 0)()):
        yield CauseRow(rows.REPEATED_EPOCHS, "draws", samples=len(first.digests[0]))


def find_causes(
    pipeline: Pipeline, settings: dict[str, Any], request: FindCauses, is_program: bool, beat: Callable[[], None]
) -> dict[str, Any]:
    """As fields of a CalibrationRow. With `is_program`, the caller stands within the program's loop."""
    if not CAN_FORK:
        return {}
    pipeline, until_s = replace(pipeline, settings=settings), time.monotonic() + request.seconds
    loop = loader = None
    with suppress(Exception):
        loop, loader = (is_program and epoch_loop(pipeline.dataset)) or (None, None)
    with ExitStack() as children:

        def start(experiment: Callable[..., Iterable[Any]], *arguments: Any) -> Callable[[], list[Any]]:
            own_s = max(until_s, time.monotonic() + _LATE_SHARE * request.seconds)
            children.callback((child := Child(partial(experiment, pipeline, own_s, *arguments))).end)
            return partial(child.results, own_s + _GRACE_S, beat)

        waits = [start(_look_into_work, request)]
        if _fetches_batches(pipeline) or (pipeline.is_batched and pipeline.collate is not default_collate):
            waits.append(start(_look_into_batches, request))
        may_repeat_draws = False
        if loop and loader is not None:
            waits.append(start(_look_at_loop, loop, loader))
            with suppress(Exception):
                is_restarted = bool(loader.num_workers and not loader.persistent_workers)
                may_repeat_draws = is_restarted and not any(map(loop.touches, (loader.dataset, loader.worker_init_fn)))
        causes = [] if pipeline.is_iterable else list(_look_at_second_fetches(start, request, may_repeat_draws))
        causes += [cause for wait in waits for cause in wait()]
    return {"causes": tuple(causes)}
