"""What loading costs: for each sample, for each batch, and for a new worker."""

import math
from statistics import fmean, median, stdev
from typing import Any

from simloader.fit.contention import Ceiling, crowding_by_workers, find_ceiling, growth, pace_by_pass
from simloader.fit.drift import Drift
from simloader.fit.fetches import Fetch, analyse, by_pass, per_sample, streams_of
from simloader.fit.series import Piece, Rhythm, cost_series, find_rhythm, whole
from simloader.scenario.fields import Cost
from simloader.scenario.storage import Storage
from simloader.scenario.typical import FAULT_S_PER_BYTE, fresh_bytes
from simloader.trace.readings import Readings

# Waiting below this share of the CPU time is the scheduler's and the clocks', not the storage's.
_NEGLIGIBLE_WAIT = 0.02
# A machine's speed wanders by about this much between the probe and a later run, beyond what the probe saw.
_LEAST_CPU_ERROR = 0.08
_LEAST_WAIT_ERROR = 0.01


class State:
    """The fetches of the passes that met one state of the page cache."""

    def __init__(self, fetches: list[Fetch], readings: Readings) -> None:
        self.is_stream = readings.is_iterable
        # Otherwise they read different parts of data that may be sorted.
        self._are_passes_alike = self.is_stream or readings.loader.shuffle
        lone = [fetch for fetch in fetches if fetch.workers == 1] or fetches
        self.firsts = [fetch for fetch in lone if fetch.number == 0]
        self.crowd_firsts = [fetch for fetch in fetches if fetch.number == 0 and fetch.workers > 1]
        self.rhythm: Rhythm | None = find_rhythm(lone) if self.is_stream else None
        self.alone = self._steady(lone)
        self.crowds = self._steady([fetch for fetch in fetches if fetch.workers > 1]) if lone is not fetches else []
        self.crowding = crowding_by_workers(self.alone, self.crowds, readings.host.cores, self.is_stream)
        self.ceiling: Ceiling = find_ceiling(self.alone, self.crowds, self.is_stream)

    def _steady(self, fetches: list[Fetch]) -> list[Fetch]:
        """Without each worker's dearer first fetch, unless that is a refill like the later ones."""
        return fetches if self.rhythm else [fetch for fetch in fetches if fetch.number] or fetches

    def pieces(self, pooled: list[Fetch]) -> list[Piece]:
        """`pooled` adds to the lone workers' samples where order does not matter."""
        return self.rhythm.pieces if self.rhythm else whole(self.alone + ([] if self.is_stream else pooled))

    def crowding_of(self, fetch: Fetch) -> float:
        return self.crowding.get(fetch.workers, (0.0, 1.0))[1]

    def cpu(self) -> Cost:
        """A slow spell of the machine befalls all workers at once, so it must not pass for a run of slow samples."""
        pieces = self.pieces(self.crowds)
        seen = cost_series(pieces, "cpu_s", self.crowding_of)
        if not self._are_passes_alike:
            return seen
        paces = pace_by_pass(self.alone, self.crowds, self.crowding_of, self.is_stream)
        even = cost_series(pieces, "cpu_s", lambda fetch: self.crowding_of(fetch) * paces.get(id(fetch.record), 1.0))
        return even.but(mean=seen.mean)

    def wait(self) -> Cost:
        """A crowd's samples count too where it had cores to spare and its waiting did not grow."""
        unhindered = [
            fetch
            for fetch in self.crowds
            if self.ceiling.factors.get(fetch.workers) == 1 and fetch.workers not in self.crowding
        ]
        return cost_series(self.pieces(unhindered), "wait_s")


class Loading:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self.fault_s = fmean(readings.fault_times_s or [0.0]) or FAULT_S_PER_BYTE
        self.fetches = [fetch for record in readings.passes for fetch in analyse(record)]
        loads = [fetch for fetch in self.fetches if fetch.record.purpose == "load" and fetch.workers] or self.fetches
        self.states = {
            cache: State(found, readings)
            for cache in ("warm", "cold")
            if (found := _undisturbed([fetch for fetch in loads if fetch.record.cache == cache]))
        }
        self.base = self.states.get("warm") or self.states["cold"]
        self.found = self.states.get(readings.found_cache, self.base)

    def data_fields(self) -> dict[str, Any]:
        base, cold = self.base, self.states.get("cold")
        cpu, wait = base.cpu(), base.wait()
        if wait.mean < _NEGLIGIBLE_WAIT * cpu.mean:
            cpu, wait = cpu.but(mean=cpu.mean + wait.mean), Cost()
        fields: dict[str, Any] = {"sample_cpu": cpu, "sample_wait": wait, "threads": _threads(base.alone)}
        if cold is not None and cold is not base:
            cold_wait = cold.wait()
            fields["cold_wait"] = cold_wait.but(mean=max(0.0, cold_wait.mean - wait.mean))
            if self.found is cold:
                # Most passes were cold, so they know the CPU time best; the warm ones tell what the cache saves.
                saved = max(0.0, 1 - 1 / growth(base.alone, cold.alone, "cpu_s", base.is_stream).factor)
                fields |= {"sample_cpu": cold.cpu().times(1 - saved), "cold_cpu": cold.cpu().mean * saved}
            else:
                fields["cold_cpu"] = (
                    max(0.0, growth(base.alone, cold.alone, "cpu_s", base.is_stream).factor - 1) * cpu.mean
                )
        fields |= self._first_batch() | self._reads() | self._inline()
        return fields | self._batch_overhead(fields)

    def storage(self) -> Storage:
        """The ceiling of the state in which waiting weighs most; on a tie, of the one that was found."""
        waits = {
            state: per_sample(state.alone, "wait_s") * (1.5 if state is self.found else 1)
            for state in self.states.values()
        }
        ceiling = max(waits, key=lambda state: waits[state]).ceiling
        return Storage(streams=ceiling.streams and round(ceiling.streams, 3), crowding=round(ceiling.crowding, 3))

    def crowding(self) -> tuple[tuple[float, float], ...]:
        points = tuple(self.found.crowding.values())
        return ((round(1 / self._readings.host.cores, 3), 1.0), *points) if points else ()

    def error(self, part: str) -> float:
        """The relative standard error of a mean cost, for a later run: passes differ, and so will that."""
        state, ratios = self.found, []
        for fetches in by_pass(state.alone + state.crowds):
            expected = (
                state.crowding_of(fetches[0]) if part == "cpu_s" else state.ceiling.factors.get(fetches[0].workers, 1.0)
            )
            ratios.append(growth(state.alone, fetches, part, state.is_stream).factor / expected)
        scatter = stdev(ratios) if len(ratios) > 2 else 0.1
        if part == "cpu_s":
            return min(1.0, math.hypot(_LEAST_CPU_ERROR, scatter * math.sqrt(1 / len(ratios) + 0.25)))
        return min(1.0, math.hypot(_LEAST_WAIT_ERROR, scatter / math.sqrt(len(ratios))))

    def _first_batch(self) -> dict[str, float]:
        state = self.found
        usual = state.rhythm.refills if state.rhythm else [fetch for fetch in state.alone if fetch.number]
        if not usual:
            return {}
        firsts = state.firsts + [fetch for fetch in state.crowd_firsts if not state.is_stream]
        extra_cpu_s = median(fetch.cpu_s / state.crowding_of(fetch) for fetch in firsts) - median(
            fetch.cpu_s for fetch in usual
        )
        # Waiting is noisy, so it counts only if every new worker did clearly more of it.
        least_wait_s, usual_wait_s = (
            min(fetch.wait_s for fetch in state.firsts),
            fmean(fetch.wait_s for fetch in usual),
        )
        extra_wait_s = median(fetch.wait_s for fetch in state.firsts) - usual_wait_s
        return {
            "first_batch_cpu": max(0.0, extra_cpu_s),
            "first_batch_time": extra_wait_s if least_wait_s > 1.5 * usual_wait_s + 1e-3 else 0.0,
        }

    def _reads(self) -> dict[str, Any]:
        """Bytes that reads asked for or, where files are mapped instead, that the disk delivered."""
        state, cold = self.found, self.states.get("cold")
        # The hand-over's own messages are reads too.
        noise_bytes = 2048 + 512 * max(
            (fetch.reading.shape[0] for fetch in state.alone if fetch.reading.shape), default=0
        )
        size = cost_series(state.pieces([]), "read_bytes")
        if size.mean * fmean(fetch.samples for fetch in state.alone) < noise_bytes:
            size = cost_series(cold.pieces([]), "disk_bytes") if cold else Cost()
        if not size.mean:
            return {}
        opens = per_sample(state.alone, "opens")
        is_scattered = self._readings.loader.shuffle and not state.is_stream
        return {"sample_bytes": size, "sample_reads": max(opens, float(is_scattered))}

    def _inline(self) -> dict[str, float]:
        """Without workers torch's thread pool is free to help, and no batch is built in shared memory."""
        inline = [fetch for fetch in self.fetches if fetch.workers == 0]
        if not inline or inline == self.fetches:
            return {}
        state = self.states.get(inline[0].record.cache, self.base)
        steady = [fetch for fetch in inline if fetch.number] or inline
        ratio = growth(state.alone, steady, "cpu_s", state.is_stream).factor
        # There is only one such pass, so the machine's speed during it must not pass for a property of the loader.
        drift = Drift(self._readings)
        power = drift.loading_power()
        if not state.is_stream:
            usual_s = sum(fetch.cpu_s * drift.of_pass(fetch.record, power) for fetch in state.alone)
            ratio = per_sample(steady, "cpu_s") / max(usual_s / sum(fetch.samples for fetch in state.alone), 1e-12)
        ratio *= drift.of_pass(inline[0].record, power)
        # The engine adds the page faults of very large batches by itself.
        shapes = [fetch.reading.shape for fetch in steady if fetch.reading.shape]
        faults_s = self.fault_s * float(fresh_bytes(*shapes[0][:2], _threads(steady))) if shapes else 0.0
        ratio *= max(0.4, 1 - faults_s / max(fmean(fetch.cost_s for fetch in steady), 1e-12))
        return {"inline_cpu_ratio": min(ratio, 1000), "inline_threads": _threads(steady)}

    def _batch_overhead(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Move what a batch costs at any size out of the samples' costs."""
        size = fmean(fetch.samples for fetch in self.found.alone)
        overhead: dict[str, Any] = {
            "batch_cpu": median(fetch.reading.between_cpu_s for fetch in self.found.alone),
            "batch_wait": 0.0,
        }
        split = [fetch for fetch in self.fetches if fetch.record.purpose == "split" and fetch.number]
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
    streams = streams_of(fetches)
    kept = [
        stream for stream in streams
        if stream[0].workers != 1
        or sum(fetch.reading.transport_s for fetch in stream) < 0.25 * sum(fetch.wall_s for fetch in stream)
    ]  # fmt: skip
    return [fetch for stream in kept for fetch in stream] if any(stream[0].workers == 1 for stream in kept) else fetches


def _threads(fetches: list[Fetch]) -> float:
    ratio = per_sample(fetches, "cpu_s") / max(per_sample(fetches, "wall_s"), 1e-12)
    return round(min(ratio, 4096), 3) if ratio > 1.02 else 1.0


def _fixed_share(fetches: list[Fetch], part: str) -> float:
    """The share of a full batch's cost that a small one pays too, if that is clearly more than none."""
    small, full = ([fetch for fetch in fetches if fetch.number % 2 == odd] for odd in (1, 0))
    if min(len(small), len(full)) < 3:
        return 0.0
    fraction = fmean(fetch.samples for fetch in small) / fmean(fetch.samples for fetch in full)
    ratio, error = growth(full, small, part, is_stream=False)
    if fraction >= 1 or ratio - 1 < 2 * error * ratio:
        return 0.0
    return min(1.0, (ratio - 1) * fraction / (1 - fraction))
