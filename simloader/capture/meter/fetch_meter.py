"""The meter's fetching side: in a worker, or in the loop itself when there are none."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from simloader.capture.config import INSPECT, STAGES, TIME, WATCH, MeterConfig
from simloader.capture.inspection.batch_fields import batch_fields
from simloader.capture.inspection.contents import batch_shape, item_samples, plain_indices, sample_digest
from simloader.capture.inspection.generators import GeneratorWatch
from simloader.capture.journal import Journal, absorb, hide_frame
from simloader.capture.loaders.epoch_changes import state_of
from simloader.capture.meter import skipped
from simloader.capture.meter.sample_timer import SampleTimer
from simloader.capture.stages.sampler import StageSampler
from simloader.capture.system import gc_clock, heartbeat, opened_files, shared_files
from simloader.capture.system.counters import Counters, own_clocks
from simloader.capture.system.failure_facts import failure_of
from simloader.capture.system.vitals import Vitals
from simloader.trace.row_lines import encode, line_template
from simloader.trace.rows import FetchRow

METER = "_simloader_meter"
_LONG_FETCH_S = 0.1  # can afford to read the counters of all threads
# A fetch has helper threads if they used this share of its CPU time, and more than the clocks' noise.
_HELPERS_SHARE = 0.2
_LEAST_HELPERS_S = 1e-3
# A quick fetch in the loop's own process gets the two cheapest clocks, and the others at every so many.
_QUICK_FETCH_S = 0.002
_COUNTED_EVERY = 31
QUICK_FETCH_LINE = line_template(
    FetchRow,
    epoch="%d",
    worker="%d",
    number="%d",
    samples="%d",
    start_s="%.6f",
    end_s="%.6f",
    cpu_s="%.6f",
    indices="%s",
)
_SHOWN_INDICES = 64  # at most; the board has room for as many characters
_LONGEST_KEPT_TASK = 256
_EARLY_FETCHES = 8  # by then the hand-over's threads have usually begun
_SHAPE_EVERY = {WATCH: 499, TIME: 15, INSPECT: 499, STAGES: 499}  # odd, so that it meets both sizes of a split pass
_MOST_DIGESTS = 20_000  # in an epoch
# Checksums of samples may take this long at first, and then this share of the time.
_FIRST_DIGESTS_S = 0.03
_DIGEST_SHARE = 0.003
_COMPARED_BATCHES = 2  # of a map-style dataset, on each rank
_LARGEST_COMPARED_BYTES = 2**25
# A program's first batches get checksums, by which two runs or two epochs are compared: so many of each worker's at
# least, and at most while that is cheap.
_SUMMED_BATCHES = (2, 32)
_SUMMED_EPOCHS = 3
_SUMMING_S = 0.01
_LARGEST_SUMMED_BYTES = 2**28
after_fetch: Callable[[], None] | None = None  # in a trial, told of each fetch that returned


class _Collate:
    """Stands between an iterable dataset's fetcher and its collate function, to see the samples."""

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool) -> None:
        self._collate = collate
        self._is_batched = is_batched
        self.samples: list[Any] = []

    def __call__(self, samples: Any) -> Any:
        self.samples = list(samples) if self._is_batched else [samples]
        try:
            return self._collate(samples)
        except BaseException as error:
            hide_frame(error)
            raise


class FetchMeter:
    """Gives `keep` a row for each fetch of one worker. Only a worker that is a process has a `board`."""

    def __init__(self, config: MeterConfig, worker: int, keep: Callable[[Any], None], board: Any = None) -> None:
        self._config = config
        self._worker = worker
        self._keep = keep
        self._board = board
        # A thread shares the process's clocks with the loop and the other workers.
        self._is_thread = worker >= 0 and board is None
        is_looked_at = board is not None and config.detail in (WATCH, INSPECT)
        self._vitals = Vitals(worker, config.detail == INSPECT, config.epoch == 0) if is_looked_at else None
        self._timer = SampleTimer() if config.detail == TIME else None
        self._reads_all_threads = config.detail in (TIME, INSPECT)
        own_epoch = None if config.detail == STAGES else config.epoch
        self._sampler = StageSampler(config.tick_s, keep, not self._is_thread, own_epoch) if config.tick_s else None
        gc_clock.start()
        self._fetches = 0
        self.quick_fetches = 0  # that follow, and get only the two cheapest clocks
        self._batch_bytes = 0
        self._latest: Counters | None = None
        self._digest_credit_s = _FIRST_DIGESTS_S / (1 + config.epoch)
        self._rested_cpu_s = time.thread_time()
        self.is_fetching = False
        self.generators: GeneratorWatch | None = None

    def attach(self, fetcher: Any, epoch: int, opening: tuple[float, ...] = ()) -> None:
        """`opening` is what iter(dataset) added to the counters. It counts towards the first fetch."""
        self._epoch, self._number, self._digests, self._first_s, self._opening = epoch, 0, 0, 0.0, opening
        self._summing_s, self._dataset_state = 0.0, None
        if self._config.detail == WATCH and self._worker == 0 and epoch < _SUMMED_EPOCHS:
            with suppress(Exception):
                self._dataset_state = state_of(fetcher.dataset)
        self._epoch_start = own_clocks().read()
        self._collate = None
        if hasattr(fetcher, "dataset_iter"):
            self._collate = fetcher.collate_fn = _Collate(fetcher.collate_fn, fetcher.auto_collation)
        setattr(fetcher, METER, self)

    def show(self, fetches: int = 0, first_s: float = 0.0, indices: bytes = b"") -> None:
        """Tell the watchdog how far this worker is."""
        if self._board is not None:
            heartbeat.WORKER_SLOT.pack_into(self._board, 0, fetches, first_s, indices)

    def before(self, fetcher: Any, task: Any) -> None:
        self._size = len(task) if type(task) is list or (fetcher.auto_collation and isinstance(task, tuple)) else 1
        # In the loop's own process every microsecond counts, and the indices are spelled out as rows are written.
        can_wait = self._worker < 0 and type(task) is list and len(task) <= _LONGEST_KEPT_TASK
        self._indices: Any = () if self._collate else task[:] if can_wait else plain_indices(task)
        self._between_cpu_s = time.thread_time() - self._rested_cpu_s if self._worker >= 0 and self._number else 0.0
        if self._board is not None:
            self.show(self._number, self._first_s, encode(self._indices[:_SHOWN_INDICES]).encode())
            if self._fetches < _EARLY_FETCHES or self._fetches % _COUNTED_EVERY == 0:
                own_clocks().find_transport()
        if self._timer is not None:
            self._timer.begin(fetcher)
            opened_files.begin()
        if self._sampler is not None:
            self._sampler.begin()
        self._gc_s, self._sampler_cpu_s = gc_clock.total_s(), self._sampler.cpu_s if self._sampler else 0.0
        self._before = own_clocks().read(self._reads_all_threads)
        self._began_cpu_s = time.thread_time() if self._reads_all_threads else 0.0

    def after(self, fetcher: Any, batch: Any) -> None:
        row = self._row(fetcher, batch)
        self._number += 1
        self._fetches += 1
        self._keep(row)
        if self.generators is not None:
            self._check_generators(self.generators)
        if self._worker >= 0:
            self._first_s = self._first_s or row.wall_s
            self.show(self._number, self._first_s)
            if self._vitals is not None and row.end_s >= self._vitals.due_s:
                self._keep(self._vitals.look(self._fetches * self._batch_bytes))
            self._rested_cpu_s = time.thread_time()
        elif row.wall_s < _QUICK_FETCH_S and fetcher.auto_collation and not (self._collate or self._reads_all_threads):
            is_wanted = self._sampler or self._sums_batch
            is_wanted = is_wanted or (self._config.compares_batches and self._fetches < _COMPARED_BATCHES)
            self.quick_fetches = 0 if is_wanted else _COUNTED_EVERY - 1

    @property
    def _sums_batch(self) -> bool:
        """Only a stream's epochs can be compared by their batches."""
        least, most = _SUMMED_BATCHES
        is_due = self._number < least or (self._number < most and self._summing_s < _SUMMING_S)
        return is_due and self._config.detail == WATCH and self._epoch < (_SUMMED_EPOCHS if self._collate else 1)

    def _check_generators(self, generators: GeneratorWatch) -> None:
        if self._fetches == 1:
            generators.after_first_fetch()
            return
        self.generators = None
        for row in generators.after_second_fetch():
            self._keep(row)

    def keep_quick(self, task: list[Any], start_s: float, start_cpu_s: float) -> None:
        """As the fields of QUICK_FETCH_LINE."""
        end_s, cpu_s = time.monotonic(), time.process_time() - start_cpu_s
        self._keep((self._epoch, -1, self._number, len(task), start_s, end_s, cpu_s, task))
        self._number += 1
        self.quick_fetches = self.quick_fetches - 1 if end_s - start_s < _QUICK_FETCH_S else 0

    def _row(self, fetcher: Any, batch: Any) -> FetchRow:
        ended_cpu_s = time.thread_time() if self._reads_all_threads else 0.0
        if self._board is not None and self._fetches < _EARLY_FETCHES:
            own_clocks().find_transport()
        before, after = self._before, own_clocks().read(self._reads_all_threads)
        # Reading the counters of all threads is no part of the fetch, and neither is timing its samples.
        own_s = ended_cpu_s and self._began_cpu_s - before.thread_cpu_s + after.thread_cpu_s - ended_cpu_s
        gc_s, details = gc_clock.total_s() - self._gc_s, self._details(fetcher) if self._timer else {}
        sampler_cpu_s = 0.0
        if self._sampler is not None:
            self._sampler.stop()
            sampler_cpu_s = self._sampler.cpu_s - self._sampler_cpu_s
        if self._timer is not None:
            own_s += self._timer.price_s * len(details["sample_cpu_s"])
        if self._opening:
            before, self._opening = Counters._make(map(operator.sub, before, self._opening)), ()
        used = Counters._make(map(operator.sub, after, before))
        transport_cpu_s = used.feeder_cpu_s + used.sharer_cpu_s
        cpu_s = (used.thread_cpu_s if self._is_thread else used.process_cpu_s - transport_cpu_s - sampler_cpu_s) - own_s
        size = self._size
        if self._collate:
            samples, self._collate.samples = self._collate.samples, []
            size = len(samples)
            if self._config.checks_repeats:
                details["digests"] = self._digest(samples, after.moment_s - (self._latest or before).moment_s)
        if size == 1 and not fetcher.auto_collation:
            size = item_samples(batch)
        if self._fetches < 2 or self._fetches % _SHAPE_EVERY[self._config.detail] == 0:
            details["shape"] = batch_shape(batch)
            self._batch_bytes = details["shape"][1]
        is_compared = self._config.compares_batches and self._worker <= 0 and self._fetches < _COMPARED_BATCHES
        if is_compared and sum(details["shape"][1:]) < _LARGEST_COMPARED_BYTES and (digest := sample_digest(batch)):
            details["digests"] = (digest,)
        if self._sums_batch and self._batch_bytes < _LARGEST_SUMMED_BYTES:
            began_s = time.perf_counter()
            details["batch_digest"] = sample_digest(batch)
            self._summing_s += time.perf_counter() - began_s
        if self._number == 0:
            details["dataset_state"] = self._dataset_state
        if self._fetches == 0 and self._worker <= 0 and not self._config.epoch:
            details["fields"] = batch_fields(batch)
        if self._sampler is not None:
            details["stacks"] = self._sampler.take(used.moment_s)
        if self._timer is not None:
            self._timer.expect(max(cpu_s, used.moment_s - used.queued_s) / max(size, 1))
        elif self._config.detail == WATCH and not self._is_thread:
            # Helper threads queue for cores too, and only their own counters tell that from waiting for storage.
            has_helpers = cpu_s - used.thread_cpu_s > _HELPERS_SHARE * cpu_s + _LEAST_HELPERS_S
            self._reads_all_threads = has_helpers or used.moment_s > _LONG_FETCH_S
        self._latest = after
        return FetchRow(
            epoch=self._epoch,
            worker=self._worker,
            number=self._number,
            samples=size,
            start_s=before.moment_s,
            end_s=max(before.moment_s, after.moment_s - own_s),
            cpu_s=max(0.0, cpu_s),
            queued_s=max(0.0, used.queued_s),
            transport_s=max(0.0, transport_cpu_s + used.transport_queued_s),
            read_bytes=used.read_bytes,
            disk_bytes=used.disk_bytes,
            process_cpu_s=after.thread_cpu_s if self._is_thread else after.process_cpu_s,
            feeder_cpu_s=max(0.0, after.feeder_cpu_s - self._epoch_start.feeder_cpu_s),
            sharer_cpu_s=max(0.0, after.sharer_cpu_s - self._epoch_start.sharer_cpu_s),
            between_cpu_s=self._between_cpu_s,
            indices=self._indices,
            gc_s=gc_s,
            **details,
        )

    def _details(self, fetcher: Any) -> dict[str, Any]:
        """The files' names go to the live folder, so that a recording that is kept does not list the user's data."""
        assert self._timer is not None
        files, (wall_s, cpu_s) = opened_files.end(), self._timer.end(fetcher)
        named = files or (opened_files.held() if self._fetches == 1 else [])
        if named and self._config.live_stem:
            listing = Journal(Path(f"{self._config.live_stem}-{self._worker}.files"), float("inf"), "")
            listing.write(encode([self._before.moment_s, named]) + "\n")
            listing.close()
        problems, skipped.problems[:] = tuple(skipped.problems), []
        return {"opens": len(files), "sample_wall_s": tuple(wall_s), "sample_cpu_s": tuple(cpu_s), "problems": problems}

    def _digest(self, samples: list[Any], elapsed_s: float) -> tuple[int, ...]:
        self._digest_credit_s += elapsed_s * _DIGEST_SHARE
        digests, began_s = [], time.perf_counter()
        for sample in samples[: _MOST_DIGESTS - self._digests]:
            if time.perf_counter() - began_s > self._digest_credit_s and self._config.detail != INSPECT:
                break
            if (digest := sample_digest(sample)) is not None:
                digests.append(digest)
        self._digest_credit_s -= time.perf_counter() - began_s
        self._digests += len(digests)
        return tuple(digests)

    def failed(self, error: BaseException, fetcher: Any = None) -> None:
        with suppress(Exception):
            if self._sampler is not None:
                self._sampler.stop()
            if self._timer is not None and fetcher is not None:
                opened_files.end()
                self._timer.end(fetcher)
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                shared = shared_files.at_fork.moved() if shared_files.at_fork and self._board is not None else ()
                self._keep(failure_of(error, self._worker)._replace(shared_files=shared))

    def give_up(self, fetcher: Any, fault: Exception) -> None:
        absorb(fault, self._config.live_folder)
        with suppress(Exception):
            setattr(fetcher, METER, None)
        with suppress(Exception):
            if self._sampler is not None:
                self._sampler.stop()


def metered(original: Callable[..., Any]) -> Callable[..., Any]:
    """A fetcher's `fetch`, which records if the fetcher has a meter."""

    @wraps(original)
    def fetch(fetcher: Any, *arguments: Any, **keywords: Any) -> Any:
        meter, quick = getattr(fetcher, METER, None), None
        if meter is not None:
            try:
                if meter.quick_fetches and type(task := arguments[0]) is list and len(task) <= _LONGEST_KEPT_TASK:
                    quick = task[:], time.monotonic(), time.process_time()
                else:
                    meter.before(fetcher, *arguments)
                meter.is_fetching = True
            except Exception as fault:
                meter.give_up(fetcher, fault)
                meter = None
        try:
            batch = original(fetcher, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            if meter is not None:
                meter.is_fetching = False
                meter.failed(error, fetcher)
            raise
        if meter is not None:
            meter.is_fetching = False
            try:
                if quick:
                    meter.keep_quick(*quick)
                else:
                    meter.after(fetcher, batch)
            except Exception as fault:
                meter.give_up(fetcher, fault)
        if after_fetch is not None:
            after_fetch()
        return batch

    return fetch
