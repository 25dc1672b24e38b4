"""What loading costs: for each sample, for each batch, and for a new worker."""

import math
from statistics import fmean, median, variance
from typing import Any

from simloader.fit import thresholds
from simloader.fit.contention import Ceiling, crowding_by_workers, find_ceiling, growth
from simloader.fit.fetches import Fetch, after_firsts, by_pass, fetches_of, per_sample, streams_of, total_of
from simloader.fit.passes import Pass
from simloader.fit.sample_cache import SampleCache
from simloader.fit.series import Piece, Rhythm, cost_series, find_rhythm, whole
from simloader.scenario.fields import Cost
from simloader.scenario.storage import Storage
from simloader.scenario.typical import fresh_bytes
from simloader.trace import rows
from simloader.trace.recording import RecordedRank


class CacheState:
    """The fetches of the passes that met one state of the page cache."""

    def __init__(self, fetches: list[Fetch], is_stream: bool, cores: float) -> None:
        self.is_stream = is_stream
        lone = self.lone = [fetch for fetch in fetches if fetch.workers == 1] or fetches
        self.firsts = [fetch for fetch in lone if fetch.row.number == 0]
        self.crowd_firsts = [fetch for fetch in fetches if fetch.row.number == 0 and fetch.workers > 1]
        self.rhythm: Rhythm | None = find_rhythm(lone) if is_stream else None
        self.single_worker = self._steady(lone)
        self.multi_worker = (
            self._steady([fetch for fetch in fetches if fetch.workers > 1]) if lone is not fetches else []
        )
        self.crowding = crowding_by_workers(self.single_worker, self.multi_worker, cores, is_stream)
        self.ceiling: Ceiling = find_ceiling(self.single_worker, self.multi_worker, is_stream)

    def _steady(self, fetches: list[Fetch]) -> list[Fetch]:
        """Without each worker's dearer first fetch, unless that is a refill like the later ones."""
        return fetches if self.rhythm else after_firsts(fetches) or fetches

    def pieces(self, pooled: list[Fetch]) -> list[Piece]:
        """`pooled` adds to the lone workers' samples where order does not matter."""
        return self.rhythm.pieces if self.rhythm else whole(self.single_worker + ([] if self.is_stream else pooled))

    def crowding_of(self, fetch: Fetch) -> float:
        return self.crowding.get(fetch.workers, (0.0, 1.0))[1]

    def cpu(self) -> Cost:
        return cost_series(self.pieces(self.multi_worker), "cpu_s", self.crowding_of)

    def wait(self) -> Cost:
        """Samples from several workers count too where these had cores to spare and their waiting did not grow."""
        unhindered = [
            fetch
            for fetch in self.multi_worker
            if self.ceiling.factors.get(fetch.workers) == 1 and fetch.workers not in self.crowding
        ]
        return cost_series(self.pieces(unhindered), "wait_s")


class Loading:
    def __init__(
        self,
        rank: RecordedRank,
        passes: list[Pass],
        found_cache: str,
        fault_s: float,
        own_cache: SampleCache | None = None,
    ) -> None:
        """`fault_s` is what a byte of fresh memory costs. The costs are those of samples that `own_cache` lacks."""
        self._rank = rank
        self._fault_s = fault_s
        self.fetches = fetches_of(passes)
        if own_cache:
            self.fetches = [fetch._replace(row=own_cache.uncached(fetch.row)) for fetch in self.fetches]
        self.own_cache = own_cache
        loads = [fetch for fetch in self.fetches if fetch.within.purpose == rows.LOAD and fetch.workers] or self.fetches
        self.states = {
            cache: CacheState(found, rank.row.is_iterable, rank.host.cores)
            for cache in ("warm", "cold")
            if (found := _undisturbed([fetch for fetch in loads if fetch.within.cache == cache]))
        }
        self.base = self.states.get("warm") or self.states["cold"]
        self.found = self.states.get(found_cache, self.base)

    def data_fields(self) -> dict[str, Any]:
        base, cold = self.base, self.states.get("cold")
        cpu, (wait, cold_wait) = base.cpu(), self._waits()
        if wait.mean < thresholds.NEGLIGIBLE_WAIT * cpu.mean:
            cpu, wait = cpu.but(mean=cpu.mean + wait.mean), Cost()
        fields: dict[str, Any] = {"sample_cpu": cpu, "sample_wait": wait, "threads": _threads(base.single_worker)}
        if cold is not None and cold is not base:
            cold_factor = growth(base.single_worker, cold.single_worker, "cpu_s", base.is_stream).factor
            fields["cold_wait"] = cold_wait.but(mean=max(0.0, cold_wait.mean - wait.mean))
            if self.found is cold:
                # Most passes were cold, so they know the CPU time best; the warm ones tell what the cache saves.
                saved = 1 - 1 / max(cold_factor, 1.0)
                fields |= {"sample_cpu": cold.cpu().times(1 - saved), "cold_cpu": cold.cpu().mean * saved}
            else:
                fields["cold_cpu"] = max(0.0, cold_factor - 1) * cpu.mean
        if self.own_cache:
            fields |= {"cached_share": self.own_cache.share, "cache_scope": self.own_cache.scope}
        fields |= self._first_batch() | self._reads() | self._inline()
        return fields | self._batch_overhead(fields)

    def _waits(self) -> tuple[Cost, Cost]:
        """Of a sample in a warm cache, and in a cold one."""
        warm, cold = self.base, self.states.get("cold", self.base)
        if bool(warm.rhythm) == bool(cold.rhythm):
            return warm.wait(), cold.wait()
        # One state's passes ended before a second refill. Its wait goes only as far as the first was seen to go.
        if cold.rhythm:
            return cold.wait().times(min(1.0, growth(cold.lone, warm.lone, "wait_s", True).factor)), cold.wait()
        assert warm.rhythm is not None
        added_s = fmean(each.row.wait_s for each in cold.firsts) - fmean(each.row.wait_s for each in warm.firsts)
        mean_s = max(cold.wait().mean, warm.wait().mean + added_s / warm.rhythm.period_samples)
        return warm.wait(), (warm.wait() if warm.wait().values else warm.cpu()).but(mean=mean_s)

    def storage(self) -> Storage:
        """The ceiling of the state in which waiting weighs most."""

        def weight(state: CacheState) -> float:
            return per_sample(state.single_worker, "wait_s") * (
                thresholds.FOUND_CACHE_WEIGHT if state is self.found else 1
            )

        ceiling = max(self.states.values(), key=weight).ceiling
        return Storage(streams=ceiling.streams and round(ceiling.streams, 3), crowding=round(ceiling.crowding, 3))

    def crowding(self) -> tuple[tuple[float, float], ...]:
        points = tuple(self.found.crowding.values())
        return ((round(1 / self._rank.host.cores, 3), 1.0), *points) if points else ()

    def error(self, part: str) -> float:
        """The relative standard error of a mean cost, from how the passes differ. Too few have only their fetches.

        The luck of the samples evens out over the passes. Where CPU time differs by more than that, the cores' speed
        changed, and a later run may meet it as any one pass did.
        """
        state = self.found
        growths = [
            (growth(state.single_worker, fetches, part, state.is_stream), fetches[0])
            for fetches in by_pass(state.single_worker + state.multi_worker)
        ]
        if len(growths) < thresholds.LEAST_BATCHES:
            return min(1.0, max(each.error for each, _ in growths))
        ratios = [
            each.factor / (state.crowding_of(first) if part == "cpu_s" else state.ceiling.factors.get(first.workers, 1))
            for each, first in growths
        ]
        scatter, luck = variance(ratios), fmean(each.error**2 for each, _ in growths)
        drift = max(0.0, scatter - luck) if part == "cpu_s" else 0.0
        return min(1.0, math.sqrt(scatter / len(ratios) + drift))

    def _first_batch(self) -> dict[str, float]:
        state = self.found
        usual = state.rhythm.refills if state.rhythm else after_firsts(state.single_worker)
        if not usual or not state.firsts:  # A long recording has dropped its first batches.
            return {}
        firsts = state.firsts + ([] if state.is_stream else state.crowd_firsts)
        first_cpu_s = median(fetch.row.cpu_s / state.crowding_of(fetch) for fetch in firsts)
        first_waits_s, usual_wait_s = (
            [fetch.row.wait_s for fetch in state.firsts],
            total_of(usual, "wait_s") / len(usual),
        )
        waits_more = min(first_waits_s) > thresholds.FIRST_WAIT_FACTOR * usual_wait_s + thresholds.CLOCK_NOISE_S
        return {
            "first_batch_cpu": max(0.0, first_cpu_s - median(fetch.row.cpu_s for fetch in usual)),
            "first_batch_time": median(first_waits_s) - usual_wait_s if waits_more else 0.0,
        }

    def _reads(self) -> dict[str, Any]:
        """Bytes that reads asked for or, where files are mapped instead, that the disk delivered."""
        state, cold = self.found, self.states.get("cold")
        tensors = max((fetch.row.shape[0] for fetch in state.single_worker if fetch.row.shape), default=0)
        size = cost_series(state.pieces([]), "read_bytes")
        batch_bytes = size.mean * fmean(fetch.row.samples for fetch in state.single_worker)
        if batch_bytes < thresholds.MESSAGE_BYTES + thresholds.TENSOR_MESSAGE_BYTES * tensors:
            size = cost_series(cold.pieces([]), "disk_bytes") if cold else Cost()
        if not size.mean:
            return {}
        is_scattered = self._rank.loader.shuffle and not state.is_stream
        return {
            "sample_bytes": size,
            "sample_reads": max(per_sample(state.single_worker, "opens"), float(is_scattered)),
        }

    def _inline(self) -> dict[str, float]:
        """Without workers torch's thread pool is free to help, and no batch is built in shared memory."""
        inline = [fetch for fetch in self.fetches if fetch.workers == 0]
        if len(inline) in (0, len(self.fetches)):
            return {}
        state, steady = self.states.get(inline[0].within.cache, self.base), after_firsts(inline) or inline
        reference = state.single_worker if state.is_stream else state.single_worker + state.multi_worker
        crowding = fmean(map(state.crowding_of, reference))
        ratio = growth(reference, steady, "cpu_s", state.is_stream).factor * crowding
        # The engine adds the page faults of very large batches by itself.
        shapes = [fetch.row.shape for fetch in steady if fetch.row.shape]
        faults_s = self._fault_s * float(fresh_bytes(*shapes[0][:2], _threads(steady))) if shapes else 0.0
        batch_s = max(total_of(steady, "cost_s") / len(steady), 1e-12)
        ratio *= max(thresholds.LEAST_INLINE_SHARE, 1 - faults_s / batch_s)
        return {"inline_cpu_ratio": min(ratio, 1000), "inline_threads": _threads(steady)}

    def _batch_overhead(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Move what a batch costs at any size out of the samples' costs."""
        size = fmean(fetch.row.samples for fetch in self.found.single_worker)
        between_cpu_s = median(fetch.row.between_cpu_s for fetch in self.found.single_worker)
        overhead: dict[str, Any] = {"batch_cpu": between_cpu_s, "batch_wait": 0.0}
        split = after_firsts([fetch for fetch in self.fetches if fetch.within.purpose == rows.SPLIT])
        for part, sample_key, batch_key in (
            ("cpu_s", "sample_cpu", "batch_cpu"),
            ("wait_s", "sample_wait", "batch_wait"),
        ):
            if (share := 0.0 if self.base.rhythm else _fixed_share(split, part)) and fields[sample_key].mean:
                overhead[batch_key] += share * fields[sample_key].mean * size
                overhead[sample_key] = fields[sample_key].times(1 - share)
        return overhead


def _undisturbed(fetches: list[Fetch]) -> list[Fetch]:
    """Where others are left: drop a lone worker's passes in which the hand-over fought it for the GIL."""
    kept = [
        stream
        for stream in streams_of(fetches)
        if stream[0].workers != 1
        or total_of(stream, "transport_s") < thresholds.MOST_TRANSPORT_SHARE * total_of(stream, "wall_s")
    ]
    return [fetch for stream in kept for fetch in stream] if any(stream[0].workers == 1 for stream in kept) else fetches


def _threads(fetches: list[Fetch]) -> float:
    ratio = total_of(fetches, "cpu_s") / max(total_of(fetches, "wall_s"), 1e-12)
    return round(min(ratio, 4096), 3) if ratio > thresholds.LEAST_THREADS else 1.0


def _fixed_share(fetches: list[Fetch], part: str) -> float:
    """The share of a full batch's cost that a small one pays too, if that is clearly more than none."""
    small, full = ([fetch for fetch in fetches if fetch.row.number % 2 == odd] for odd in (1, 0))
    if min(len(small), len(full)) < thresholds.LEAST_BATCHES:
        return 0.0
    fraction = fmean(fetch.row.samples for fetch in small) / fmean(fetch.row.samples for fetch in full)
    ratio, error = growth(full, small, part, is_stream=False)
    if fraction >= 1 or ratio - 1 < 2 * error * ratio:
        return 0.0
    return min(1.0, (ratio - 1) * fraction / (1 - fraction))
