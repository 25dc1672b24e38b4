"""How an iterable dataset divides itself among workers, and how long it is."""

import math
from statistics import fmean, median
from typing import Any

import numpy as np

from simloader.fit import thresholds
from simloader.fit.contention import growth
from simloader.fit.fetches import Fetch, by_workers, streams_of
from simloader.fit.loading import CacheState, Loading
from simloader.fit.passes import Pass
from simloader.scenario.schema import Loader
from simloader.scenario.shard_split import deal_shards
from simloader.trace import rows


def count_stream(passes: list[Pass], repeats_itself: bool) -> int | None:
    """The length of an epoch, if a pass reached its end. The fewer the workers, the less chance of repeats."""
    ended = [one for one in passes if one.reached_end and one.purpose != rows.SPLIT]
    if not ended:
        return None
    least = min(ended, key=lambda one: one.workers)
    return max(1, least.samples // (max(1, least.workers) if repeats_itself else 1))


def _grows_with_workers(passes: list[Pass]) -> bool:
    loads = [one for one in passes if one.purpose == rows.LOAD]
    lengths = [one.samples for one in loads if one.reached_end and one.workers <= 1]
    multi_worker = [one.samples for one in loads if one.workers > 1]
    return bool(lengths and multi_worker and max(multi_worker) > thresholds.UNSHARDED_GROWTH * max(lengths))


def sharding_fields(
    passes: list[Pass], loading: Loading, shard_samples: int | None, repeats_itself: bool, samples: int, sample_s: float
) -> dict[str, Any]:
    """`shard_samples` is given where a built-in reader deals the shards, and `sample_s` is a sample's whole cost."""
    state = loading.found
    fields: dict[str, Any] = {"kind": "iterable"}
    fields["shard_samples"] = shard_samples or (state.rhythm.period_samples if state.rhythm else 1)
    multi_worker = by_workers(
        fetch for fetch in loading.fetches if fetch.workers > 1 and fetch.within.purpose == rows.LOAD
    )
    if shard_samples or not multi_worker:
        return fields
    workers, fetches = max(multi_worker.items())
    if repeats_itself or _grows_with_workers(passes):
        return fields | {"sharding": "none"}
    if (step_s := _first_fetch_step_s(fetches)) and sample_s:
        discard_share = min(thresholds.MOST_DISCARD_SHARE, step_s / (samples / workers * sample_s))
        return fields | {"sharding": "skip", "discard_share": discard_share}
    if (stride_share := _stride_share(state, workers)) is not None:
        return fields | {"sharding": "stride", "discard_share": stride_share}
    if shares := _whole_shares(passes):
        return fields | _dealing_fields(shares, fields["shard_samples"], passes[0].loader)
    # Workers that got nothing show how few shards there are.
    if (busy := len({fetch.row.worker for fetch in fetches})) < workers:
        fields["shards"] = busy
    return fields


def _stride_share(state: CacheState, workers: int) -> float | None:
    """What a discarded sample costs, if each worker reads the others' samples too."""
    concurrent = [fetch for fetch in state.multi_worker if fetch.workers == workers]
    if not concurrent:
        return None
    # The share applies to waiting too, and the little CPU time of a stream that mostly waits may double in any crowd.
    factor = min(growth(state.single_worker, concurrent, part, True).factor for part in ("cpu_s", "cost_s"))
    # Bytes tell even where discarding is cheap. CPU time must grow by more than crowding explains.
    reads_all = (
        fmean(fetch.row.read_bytes for fetch in concurrent) > thresholds.LEAST_TELLING_BYTES
        and growth(state.single_worker, concurrent, "read_bytes", True).factor > thresholds.READS_ALL_SHARE * workers
    )
    is_dear = fmean(fetch.row.cpu_s for fetch in concurrent) > thresholds.CLOCK_NOISE_S
    least_factor = max(thresholds.LEAST_STRIDE_GROWTH, 1 + thresholds.LEAST_DISCARD_SHARE * (workers - 1))
    if reads_all or (is_dear and factor > least_factor):
        return min(thresholds.MOST_DISCARD_SHARE, max(0.0, factor - 1) / (workers - 1))
    return None


def _whole_shares(passes: list[Pass]) -> list[list[int]]:
    """The samples that each worker gave, in the passes of several workers that reached the end."""
    return [
        [sum(fetch.samples for fetch in one.fetches if fetch.worker == worker) for worker in range(one.workers)]
        for one in passes
        if one.reached_end and one.workers > 1
    ]


def _dealing_fields(shares: list[list[int]], refill_samples: int, loader: Loader) -> dict[str, Any]:
    """The way of dealing that comes closest to the shares that were seen. A refill need not be a shard."""

    def misfit(unit: int) -> int:
        # Sorted, because shards may be shuffled or dealt from another worker on.
        return sum(
            int(np.abs(np.sort(deal_shards(sum(seen), unit, len(seen))) - np.sort(seen)).sum()) for seen in shares
        )

    # Under drop_last a worker's share is seen only in whole batches.
    slack = sum(map(len, shares)) * (loader.batch_size - 1) * loader.drop_last
    if refill_samples > 1:
        return {"sharding": "even"} if 2 * misfit(1) + slack < misfit(refill_samples) else {}
    units = {unit for seen in shares for unit in (math.gcd(*seen), max(seen) - min(seen), max(seen)) if unit}
    unit = min(sorted(units), key=misfit)
    return {"shard_samples": unit} if 2 * misfit(unit) + slack < misfit(1) else {}


def _first_fetch_step_s(fetches: list[Fetch]) -> float:
    """How much longer each worker's first fetch took than that of the worker before, if they clearly rise."""
    firsts: dict[int, list[float]] = {}
    for stream in streams_of(fetches):
        firsts.setdefault(stream[0].row.worker, []).append(stream[0].row.cost_s)
    if len(firsts) < 2:
        return 0.0
    numbers, costs_s = np.array([(worker, median(found)) for worker, found in sorted(firsts.items())]).T
    rises = (
        costs_s[-1] > thresholds.SKIP_FACTOR * costs_s[0] + thresholds.LEAST_SKIP_S
        and np.corrcoef(numbers, costs_s)[0, 1] > thresholds.SKIP_CORRELATION
    )
    return float(np.polyfit(numbers, costs_s, 1)[0]) if rises else 0.0
