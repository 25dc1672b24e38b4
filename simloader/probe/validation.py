"""Runs the real DataLoader at a scenario's settings, with nothing in its workers but a stack dump."""

import gc
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, RandomSampler

from simloader.errors import InputError
from simloader.probe import pagecache
from simloader.probe.channel import Channel
from simloader.probe.host import Neighbours, describe_host
from simloader.probe.jobs import Validation
from simloader.probe.meter import Meter, collect_fetches
from simloader.probe.pipeline import Pipeline, WorkerInit, open_pipeline
from simloader.probe.steps import Step, make_step
from simloader.probe.yardstick import Pace
from simloader.scenario.schema import Scenario
from simloader.scenario.units import plural
from simloader.trace.tables import UNKNOWN, Trace, batch_table

_LISTING_S = 30.0


def validate(job: Validation, channel: Channel) -> tuple[list[Trace], list[str]]:
    """One trace for each repeat, and notes on how they were taken."""
    scenario = job.scenario
    channel.report("Opening the data", 0.0)
    pipeline = open_pipeline(job.source, _LISTING_S)
    pipeline.check(scenario.loader)
    notes = []
    if (cores := describe_host().cores) != scenario.machine.cores:
        notes.append(f"The scenario does not describe this machine, which has {plural(cores, 'core')}.")
    if scenario.loader.pin_memory and not torch.cuda.is_available():
        notes.append("There is no CUDA device, so torch did not pin memory in the real runs.")
    step = make_step(job.step, channel.scratch) if job.step.is_given else _stand_in(scenario, notes)
    runner = _Runner(pipeline, scenario, step, channel)

    gc.collect()  # one that is nearly due would run in every forked worker, by chance
    # A rehearsal shows which files the run reads, and pays what a process pays only once.
    channel.report("Rehearsing", 0.0)
    files = runner.rehearse()
    if scenario.machine.cache == "cold":
        can_evict = files and pagecache.CAN_EVICT
        notes.append(
            "The files were dropped from the page cache before each real run."
            if can_evict
            else "The scenario is cold, but the cache could not be emptied here: the real runs may have been warm."
        )
    traces, neighbours = [], Neighbours()
    for repeat in range(job.repeats):
        channel.report(f"Real run {repeat + 1} of {job.repeats}", (repeat + 1) / (job.repeats + 1))
        if scenario.machine.cache == "cold":
            pagecache.evict(files)
        traces.append(runner.run())
    if scenario.origin and scenario.data.sample_cpu.mean > scenario.data.sample_wait.mean:
        core_idles = 0 < scenario.loader.num_workers < cores
        notes[:0] = runner.pace.notes(scenario.origin.yardstick_time, core_idles)
    return traces, neighbours.notes(cores) + notes


def _stand_in(scenario: Scenario, notes: list[str]) -> Step:
    """Sleep for an accelerator's time, and keep the step's threads busy for the CPU's."""
    trainer = scenario.trainer
    busy_s = trainer.step_cpu.mean / trainer.step_threads
    if trainer.step_s:
        notes.append(f"{'Busy work' if busy_s > trainer.step_s / 2 else 'A sleep'} stood in for the training step.")
    block = torch.ones(*(256, 256) if trainer.step_threads > 1.5 else (16, 16))

    def step(_: object) -> None:
        began_s, began_cpu_s = time.perf_counter(), time.thread_time()
        while time.thread_time() - began_cpu_s < busy_s:
            block @ block
        if (left_s := trainer.step_time.mean - (time.perf_counter() - began_s)) > 0:
            time.sleep(left_s)

    return Step(step, "cpu")


class _Runner:
    def __init__(self, pipeline: Pipeline, scenario: Scenario, step: Step, channel: Channel) -> None:
        self._pipeline = pipeline
        self._scenario = scenario
        self._step = step
        self._channel = channel
        self.pace = Pace()
        self._max_batches = scenario.trainer.max_batches
        wanted, known = scenario.data.samples, pipeline.count_samples()
        if pipeline.reader and not pipeline.is_iterable and wanted > (known or 0) and self._max_batches:
            wanted = known or wanted  # a listing that was cut short is enough for a run that is
        if known is not None and wanted > known and not pipeline.is_iterable:
            raise InputError(
                f"The scenario has {wanted:,} samples and the data only {known:,}. Give --samples {known}."
            )
        self._own_indices = self._cut_own_indices(wanted, known)
        self._samples = wanted

    def _cut_own_indices(self, wanted: int, known: int | None) -> dict[str, Any]:
        pipeline = self._pipeline
        for name, length in (
            ("batch_sampler", -(-wanted // pipeline.settings.batch_size)),
            ("sampler", wanted),
        ):
            if (own := getattr(pipeline, name)) is not None:
                return {name: own if wanted == known else list(islice(own, length))}
        return {}

    def _loader(self, init: Callable[[int], None] | None, **changes: Any) -> DataLoader[Any]:
        indices = self._own_indices
        if not indices and not self._pipeline.is_iterable:
            # One seed, so that every repeat reads what the rehearsal read.
            order = range(self._samples)
            generator = torch.Generator().manual_seed(self._scenario.trainer.seed)
            indices = {"sampler": RandomSampler(order, generator=generator) if self._scenario.loader.shuffle else order}
        settings = self._scenario.loader.but(**changes)
        return self._pipeline.loader(settings, WorkerInit(self._channel.scratch, init), **indices)

    def rehearse(self) -> set[str]:
        meter = Meter(self._channel.scratch, self._pipeline.worker_init)
        reads_files = self._scenario.data.sample_bytes.mean > 0
        loader = self._loader(meter, persistent_workers=False)
        self._channel.beat()
        with meter.installed_unless(self._scenario.loader.num_workers > 0):
            for number, batch in enumerate(islice(loader, self._max_batches if reads_files else 2)):
                self._channel.beat()
                if number < 2:
                    self._step(batch)
        self._channel.rest()
        return {file for fetch in collect_fetches(self._channel.scratch) for file in fetch.files}

    def run(self) -> Trace:
        loader, channel, step = self._loader(self._pipeline.worker_init), self._channel, self._step
        rows, epoch_ends_s = [], []
        channel.beat()
        zero_s = time.perf_counter()
        for epoch in range(self._scenario.trainer.epochs):
            asked_s, iterator = time.perf_counter(), iter(loader)
            batch = None
            for number, arrived in enumerate(islice(iterator, self._max_batches)):
                delivered_s = time.perf_counter()
                batch = arrived  # frees the one before, which is the step's cost and not the wait's
                step(batch)
                channel.beat()
                self.pace.glance()
                done_s = time.perf_counter()
                rows.append((epoch, number, asked_s - zero_s, delivered_s - zero_s, done_s - delivered_s))
                asked_s = done_s
            del iterator
            step.finish()
            epoch_ends_s.append(time.perf_counter() - zero_s)
        channel.rest()
        if not rows:
            raise InputError("The real loader gave no batch. Check the data, batch_size and drop_last.")
        columns = dict(zip(("epoch", "batch", "asked_s", "delivered_s", "step_s"), np.array(rows).T, strict=True))
        columns["wait_s"] = columns["delivered_s"] - columns["asked_s"]
        columns["samples"] = self._samples_in(columns["batch"])
        return Trace("measured", batch_table(columns), tuple(epoch_ends_s))

    def _samples_in(self, positions: Any) -> Any:
        """What the sampler put in each batch. What an iterable dataset put there cannot be seen from here."""
        if self._pipeline.is_iterable or self._pipeline.batch_sampler is not None:
            return np.full(len(positions), UNKNOWN)
        size = self._scenario.loader.batch_size
        return np.minimum(size, self._samples - positions * size)
