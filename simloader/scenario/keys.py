"""The tables of a scenario. docs/scenario.md explains every key."""

import math
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from simloader.errors import InputError
from simloader.masking import mask, mask_command
from simloader.scenario.fields import (
    Bytes,
    Capacity,
    Cost,
    Price,
    Rate,
    Seconds,
    Share,
    SizeCost,
    Table,
    Threads,
    TimeCost,
    between,
    one_of,
    whole,
)
from simloader.scenario.loop_keys import UNSEEN, OwnFeed, RunTime
from simloader.scenario.setting_source import SettingSource
from simloader.scenario.storage import Storage, expand_preset

FORMAT_VERSION = 1
MAX_WORKERS = 4096
MAX_STAGES = 200
RAW_READER_NAME = "raw bytes"
POOR_FIT_ERROR = 0.1  # a model that misses the run that it was fitted to by more promises no gain
# What a core does with all its hyper-threads busy, against one alone, where that was not measured
USUAL_THREAD_GAIN = 1.25
_ROUNDED_WHOLE = 1.01
MAX_SAMPLES = 10**13
START_METHODS = ("fork", "spawn", "forkserver")

StartMethod = Annotated[str, one_of(*START_METHODS)]
Amount = Annotated[float, between(0, 1e9)]
_Masked = Annotated[str, AfterValidator(mask)]  # Earlier releases saved secrets.
_FREE = Cost.model_construct()


class Stage(Table):
    """A part of loading, by its shares of the dataset's CPU time and of its waiting."""

    name: str
    kind: str = "line"
    file: str = ""
    line: Annotated[int, whole(0, 10**9)] = 0
    cpu_share: Share = 0.0
    wait_share: Share = 0.0
    # Of the differences between batches, where these differ enough to tell
    spread_share: Share | None = None
    # Its heaviest stacks, each with its share of the stage, as the calls from the outermost inwards
    stacks: tuple[tuple[Share, tuple[str, ...]], ...] = ()
    # The user's statements that lead to it, the outermost first
    callers: tuple[tuple[str, Annotated[int, whole(0, 10**9)]], ...] = ()


def _check_stages(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    if len({stage.name for stage in stages}) < len(stages):
        raise InputError("Two stages have one name. Give each its own.")
    if max(sum(stage.cpu_share for stage in stages), sum(stage.wait_share for stage in stages)) > _ROUNDED_WHOLE:
        raise InputError("The stages' shares add up to more than 1. Lower them.")
    return stages


class Data(Table):
    """The dataset. Costs are per sample unless their name says otherwise."""

    kind: Annotated[str, one_of("map", "iterable")] = "map"
    samples: Annotated[int, whole(1, MAX_SAMPLES)] = 1000

    sample_time: TimeCost = _FREE
    sample_cpu: TimeCost = _FREE
    sample_bytes: SizeCost = _FREE
    sample_reads: Amount | None = None
    sample_wait: TimeCost = _FREE
    cold_wait: TimeCost = _FREE
    cold_cpu: Seconds = 0.0
    batch_cpu: Seconds = 0.0
    batch_wait: Seconds = 0.0
    first_batch_cpu: Seconds = 0.0
    first_batch_time: Seconds = 0.0
    shuffle_cpu: Seconds = 0.0
    # Of a sample's cost, what the dataset's own cache saves once it holds the sample, and whom that cache serves
    cached_share: Share = 0.0
    cache_scope: Annotated[str, one_of("process", "shared")] = "process"
    # Drawing a sample's index, in the loop's own process
    sampler_cpu: Seconds = 0.0
    sampler_time: Seconds = 0.0

    threads: Threads = 1.0
    inline_threads: Threads | None = None
    inline_cpu_ratio: Annotated[float, between(0, 1000)] = 1.0

    sharding: Annotated[str, one_of("shards", "even", "skip", "stride", "none")] = "shards"
    shard_samples: Annotated[int, whole(1, MAX_SAMPLES)] = 1
    # Over all ranks. With it the samples are dealt in so many parts, and `shard_samples` is only a refill's size.
    shards: Annotated[int, whole(1, MAX_SAMPLES)] | None = None
    refill_cpu: TimeCost = _FREE
    refill_time: TimeCost = _FREE
    discard_share: Annotated[float, between(0, 10)] = 1.0

    batch_tensors: Amount = 0.0
    sample_tensors: Amount = 0.0
    tensor_bytes: Bytes = 0.0
    pipe_bytes: Bytes = 0.0
    worker_memory: Bytes = 0.0
    hangs_after_fork: bool = False  # it holds threads or locks that a forked worker waits on for ever

    stages: Annotated[tuple[Stage, ...], Field(max_length=MAX_STAGES), AfterValidator(_check_stages)] = ()

    def shape(self, samples: Any) -> tuple[Any, Any, Any]:
        """Tensors, bytes in tensors and bytes through the pipe, for batches of so many samples."""
        return (
            self.batch_tensors + self.sample_tensors * samples,
            self.tensor_bytes * samples,
            self.pipe_bytes * samples,
        )


class Loader(Table):
    """DataLoader's own arguments, with its defaults."""

    batch_size: Annotated[int, whole(1, 10**9)] = 1
    num_workers: Annotated[int, whole(0, MAX_WORKERS)] = 0
    prefetch_factor: Annotated[int, whole(1, 4096)] = 2
    persistent_workers: bool = False
    pin_memory: bool = False
    in_order: bool = True
    drop_last: bool = False
    shuffle: bool = False
    start_method: StartMethod = "fork"

    def arguments(self) -> dict[str, Any]:
        """The settings that affect speed, as keyword arguments that DataLoader accepts as they stand."""
        has_workers = self.num_workers > 0
        arguments: dict[str, Any] = {
            "num_workers": self.num_workers,
            "prefetch_factor": self.prefetch_factor if has_workers else None,
            "persistent_workers": self.persistent_workers and has_workers,
            "pin_memory": self.pin_memory,
        }
        # Before 2.6 torch does not know this keyword, so its default is left unsaid.
        if has_workers and not self.in_order:
            arguments["in_order"] = False
        return arguments


class Trainer(Table):
    """The training loop. Costs are per batch."""

    step_time: TimeCost = _FREE
    step_cpu: TimeCost = _FREE
    step_threads: Threads = 1.0
    step_crowding: Annotated[float, between(0, 1000)] = 0.0
    launch_time: Seconds = 0.0  # the host's time in a step off its cores, beside the accelerator's
    first_step_time: Seconds = 0.0
    scaled_from_batch_size: Annotated[int, whole(1, 10**9)] | None = None

    copy_rate: Rate | None = None
    pinned_copy_rate: Rate | None = None
    non_blocking: bool = True  # a copy from pinned memory leaves the host free
    # The host waits for the accelerator after so many steps (0 is never), and before launching more than so many.
    sync_every: Annotated[int, whole(0, 10**6)] = 1
    steps_in_flight: Annotated[int, whole(1, 10**6)] | None = None
    sync_spin: Share = 0.0  # of a core, that the host keeps busy meanwhile
    accumulate: Annotated[int, whole(1, 10**6)] = 1
    reduce_time: Seconds = 0.0
    # Batches that a prefetch thread keeps ready between the loader and the loop; 0 is no thread
    thread_buffer: Annotated[int, whole(0, 4096)] = 0

    epochs: Annotated[int, whole(1, 100_000)] = 1
    max_batches: Annotated[int, whole(1, MAX_SAMPLES)] | None = None
    validation_samples: Annotated[int, whole(0, MAX_SAMPLES)] = 0
    validation_step_time: Seconds = 0.0
    ranks: Annotated[int, whole(1, 16_384)] = 1
    nodes: Annotated[int, whole(1, 16_384)] = 1
    seed: Annotated[int, whole(0, 2**53)] = 0
    process_memory: Bytes = 0.0

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes

    @property
    def runs_ahead(self) -> bool:
        return self.sync_every != 1

    @property
    def step_s(self) -> float:
        """The mean step on a quiet machine: the host's part runs beside the accelerator's."""
        return max(self.step_time.mean, self.step_cpu.mean / self.step_threads + self.launch_time)


class Handover(Table):
    """The price of moving a batch from a worker to the loop, stage by stage."""

    send: Price = Field(default_factory=Price)
    receive: Price = Field(default_factory=Price)
    busy: Price = Field(default_factory=Price)
    packed: Price = Field(default_factory=Price)
    crowded: Price = Field(default_factory=Price)
    pin: Price = Field(default_factory=Price)
    free: Price = Field(default_factory=Price)


class Startup(Table):
    """What each worker costs to start and to stop, under one start method."""

    launch_cpu: Seconds = 0.0
    boot_cpu: Seconds = 0.0
    boot_time: Seconds = 0.0
    serial: bool = False
    stop_cpu: Seconds = 0.0
    stop_time: Seconds = 0.0
    memory: Bytes = 0.0


class Machine(Table):
    """One node. Limits that are not given are absent."""

    node_name: str = ""  # of the preset or the scenario that `machine=` took the limits from
    cores: Annotated[float, between(0.01, 100_000)] | None = None  # as the system counts them: hyper-threads, vCPUs
    threads_per_core: Annotated[float, between(1, 8)] = 1.0
    thread_gain: Annotated[float, between(1, 8)] = USUAL_THREAD_GAIN
    gpu_price: Amount | None = None  # for one accelerator and hour
    memory: Capacity | None = None
    shm: Capacity | None = None
    open_files: Annotated[int, whole(1, 2**53)] | None = None
    storage: Annotated[Storage, BeforeValidator(expand_preset)] = Field(default_factory=Storage)
    cache: Annotated[str, one_of("cold", "warm")] = "cold"
    # Points of (running threads per core, factor on CPU time).
    crowding: tuple[tuple[Amount, Annotated[float, between(0.1, 100)]], ...] = ()
    # How late the loop wakes after a step, times the runnable threads per core beyond one
    wake_time: Seconds = 0.0
    # From sending a task to a resting worker until it begins, with a core to spare
    dispatch_time: Seconds = 0.0
    # For each byte of memory that is touched for the first time
    fault_time: Seconds = 0.0
    handover: Handover = Field(default_factory=Handover)
    startup: dict[StartMethod, Startup] = Field(default_factory=dict)


class Undecoded(Table):
    """What a built-in reader read only as bytes, and how fast."""

    kinds: tuple[str, ...] = ()
    missing_packages: tuple[str, ...] = ()
    # Each is the page cache's state, a number of workers, and their bytes a second together.
    rates: tuple[tuple[Annotated[str, one_of("cold", "warm")], Annotated[int, whole(0, MAX_WORKERS)], Bytes], ...] = ()


class Feeder(Table):
    """Another loader that feeds each step. Its costs are for one step."""

    number: Annotated[int, whole(0, 10**6)] = 0
    built_at: str = ""
    sources: tuple[SettingSource, ...] = ()
    num_workers: Annotated[int, whole(0, MAX_WORKERS)] = 0
    cost_s: Seconds = 0.0
    cpu_s: Seconds = 0.0
    is_stream: bool = False


class Cause(Table):
    """What an experiment showed about a sample's cost. `CauseRow` explains the fields."""

    code: str
    form: str = ""
    file: str = ""
    line: Annotated[int, whole(0, 10**9)] = 0
    subject: _Masked = ""
    detail: _Masked = ""
    cpu_share: Share = 0.0
    wait_share: Share = 0.0
    samples: Annotated[int, whole(0, 10**9)] = 0
    number: Annotated[int, whole(0, 10**9)] = 0
    size_bytes: Bytes = 0.0
    used_share: Share = 0.0


class Origin(Table):
    """Where a fitted scenario's figures came from, and so what a prediction may lean on."""

    source: _Masked = ""
    # The flags that named the pipeline, only ever printed
    flags: Annotated[tuple[str, ...], AfterValidator(lambda words: tuple(mask_command(words)))] = ()
    date: str = ""
    system: str = ""
    device: str = ""
    is_device_untimed: bool = False  # the step ran on an accelerator, and only the host's times were seen
    # That ran the loop, and the user's line that built the loader: where advice is to be applied
    framework: str = ""
    built_at: str = ""
    dataset_at: str = ""  # the user's line that made the dataset, where that is clear
    # The program was stopped, so `epochs` are only those that were seen; and how many it would have run, if that showed
    is_cut_short: bool = False
    planned_epochs: Annotated[float, between(0, 100_000)] | None = None
    guessed_samples: Annotated[int, whole(1, MAX_SAMPLES)] | None = None  # in place of a length that nothing told
    was_crowded: bool | None = None  # other programs or machines took the job's cores
    sources: tuple[SettingSource, ...] = ()
    ranks: Annotated[int, whole(1, 16_384)] = 1
    batch_sharers: Annotated[int, whole(1, 16_384)] = 1  # tensor-parallel ranks, which each load the same batch
    restarts_iterator: bool = False  # for each batch, so that its epochs are the program's steps
    may_hide_queueing: bool = False  # the system could not tell waiting for a core from waiting for storage
    # After which the recorded program left its epochs
    max_batches: Annotated[int, whole(1, MAX_SAMPLES)] | None = None
    cores: Amount | None = None
    # The rest of the measuring machine, and its step: what still has these values elsewhere was carried over
    threads_per_core: Annotated[float, between(1, 8)] = 1.0
    memory: Capacity | None = None
    shm: Capacity | None = None
    open_files: Annotated[int, whole(1, 2**53)] | None = None
    step_s: Seconds | None = None
    is_cpu_scaled: bool = False
    reference_s: Seconds | None = None  # the CPU time of a fixed task, which tells the speed of the cores
    batch_size: Annotated[int, whole(1, 10**9)] | None = None
    workers: tuple[Annotated[int, whole(0, MAX_WORKERS)], ...] = ()  # on the node
    # On a rank: with more, the dataset raised an error
    most_workers: Annotated[int, whole(0, MAX_WORKERS)] | None = None
    # Whether the dataset divides its samples among workers (empty if untested), and up to how many if not any
    split: Annotated[str, one_of("", "proven", "repeats", "drops", "unproven")] = ""
    split_workers: Annotated[int, whole(1, MAX_WORKERS)] | None = None
    # What the program changes between epochs; empty if no program was seen
    epoch_change: Annotated[str, one_of("", "nothing", "unseen", "dataset", "steps", "loader")] = ""
    loader_number: Annotated[int, whole(0, 10**6)] | None = None
    feeders: tuple[Feeder, ...] = ()
    feed: OwnFeed | None = None
    run_time: RunTime | None = None
    start_methods: tuple[StartMethod, ...] = ()
    caches: tuple[Annotated[str, one_of("cold", "warm")], ...] = ()
    samples_seen: Annotated[int, whole(0, MAX_SAMPLES)] = 0
    measured_s: Seconds = 0.0
    # Relative standard errors of the measured means, from how the passes differed
    cpu_error: Share = 0.0
    wait_error: Share = 0.0
    step_error: Share = 0.0
    # Of the recording or log that was fitted: the time that it took, and that its simulation takes
    observed_s: Seconds = 0.0
    replayed_s: Seconds = 0.0
    # Earlier releases wrote these two, and nothing reads them.
    yardstick_time: Seconds = 0.0
    collection_cpu: Seconds = 0.0
    # Of one batch: each field's name, kind, type, pieces, own bytes and the bytes that are sent
    batch_fields: tuple[tuple[str, str, str, Amount, Bytes, Bytes], ...] = ()
    undecoded: Undecoded | None = None
    causes: tuple[Cause, ...] = ()
    notes: tuple[_Masked, ...] = ()
    # Faults that were seen in the real pipeline, as (code, message)
    findings: tuple[tuple[str, _Masked], ...] = ()

    @property
    def is_poor_fit(self) -> bool:
        return abs(self.replayed_s - self.observed_s) > POOR_FIT_ERROR * self.observed_s


class ScenarioContent(Table):
    """What a scenario holds. `Scenario` adds the methods whose modules build on this one."""

    version: Annotated[int, whole(1, FORMAT_VERSION)] = FORMAT_VERSION
    name: str = ""
    description: str = ""
    data: Data = Field(default_factory=Data)
    loader: Loader = Field(default_factory=Loader)
    trainer: Trainer = Field(default_factory=Trainer)
    machine: Machine = Field(default_factory=Machine)
    origin: Origin | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        trainer = self.trainer
        if trainer.ranks % trainer.nodes:
            raise InputError(
                f"ranks = {trainer.ranks} cannot be spread evenly over nodes = {trainer.nodes}. "
                "ranks counts all nodes together: make it a multiple of nodes.",
                mended_by=("ranks", "nodes"),
            )
        if self.loader.drop_last and self.rank_samples < self.loader.batch_size:
            raise InputError(
                f"drop_last leaves no batch: a rank has too few samples ({self.rank_samples}) for one of "
                f"{self.loader.batch_size}. Lower batch_size, or turn drop_last off.",
                mended_by=("batch_size", "drop_last"),
            )
        return self

    @property
    def batch_sharers(self) -> int:
        return min(self.origin.batch_sharers, self.trainer.ranks) if self.origin else 1

    @property
    def rank_samples(self) -> int:
        """Samples on one rank in an epoch, padded as DistributedSampler pads them."""
        return -(-self.data.samples // self.trainer.ranks)

    @property
    def most_workers(self) -> int:
        """On a rank, as far as the dataset allows."""
        most = None if self.origin is None else self.origin.most_workers
        return MAX_WORKERS if most is None else most and min(MAX_WORKERS, max(most, self.rank_shards or 0))

    @property
    def needs_own_process(self) -> bool:
        """The loop changes the dataset between batches, and without workers the next batch sees that."""
        return bool(self.origin and self.origin.epoch_change == "steps" and not self.loader.num_workers)

    @property
    def holds_workers(self) -> bool:
        """Whether another number of workers might give other samples, as far as a measurement has shown."""
        origin = self.origin
        if self.needs_own_process:
            return True
        if origin is None or origin.cores is None or origin.split == "proven" or "--data" in origin.flags:
            return False
        if self.data.sharding == "none" and self.loader.num_workers > 1:
            return False  # These workers repeat one another already.
        return self.data.kind == "iterable" or origin.split == "repeats"

    @property
    def own_feed(self) -> OwnFeed | None:
        return self.origin.feed if self.origin else None

    @property
    def run_time(self) -> RunTime | None:
        """As it was measured, whatever the settings are now."""
        return self.origin.run_time if self.origin else None

    @property
    def most_safe_workers(self) -> int:
        """On a rank, that advice may name."""
        if (feed := self.own_feed) and (feed.kind == UNSEEN or feed.most_threads is not None):
            # Where threads must take turns with the loop, even one gains nothing.
            return max(self.loader.num_workers, most if (most := feed.most_threads or 0) > 1 else 0)
        if self.holds_workers:
            return self.loader.num_workers
        proven = self.origin and self.origin.split_workers
        return min(self.most_workers, max(proven, self.loader.num_workers) if proven else MAX_WORKERS)

    @property
    def may_keep_workers(self) -> bool:
        """Whether persistent workers would last, and would miss no change to the dataset."""
        origin = self.origin
        return origin is None or origin.epoch_change == "nothing" or not (origin.epoch_change or origin.built_at)

    @property
    def loader_arguments(self) -> dict[str, Any]:
        """The loader's `arguments`, with the start method where torch's default would hang."""
        loader = self.loader
        needs_method = self.data.hangs_after_fork and loader.num_workers and loader.start_method != "fork"
        return loader.arguments() | ({"multiprocessing_context": loader.start_method} if needs_method else {})

    @property
    def has_reads(self) -> bool:
        """Without any, measured waiting may be a network's, a lock's or a sleep's, and is not called storage."""
        data = self.data
        return bool(not self.origin or data.sample_bytes.mean or data.cold_wait.mean or self.machine.storage.name)

    @property
    def is_step_host_timed(self) -> bool:
        """Then no device was seen, and the step's time off the cores is only taken for an accelerator's."""
        return self.origin is not None and (self.origin.device in ("cpu", "host") or self.origin.is_device_untimed)

    @property
    def has_measured_step(self) -> bool:
        return bool(self.origin and self.origin.step_s and math.isclose(self.trainer.step_s, self.origin.step_s))

    @property
    def can_promise_gains(self) -> bool:
        return self.origin is None or not (self.origin.is_poor_fit or self.undecoded)

    @property
    def rank_shards(self) -> int | None:
        """Where their number is given. Every rank is taken to get one at least."""
        return self.data.shards and max(1, self.data.shards // self.trainer.ranks)

    @property
    def undecoded(self) -> Undecoded | None:
        """With this, the costs leave out decoding, and nothing may be concluded about the loader."""
        if self.origin is None:
            return None
        # Earlier releases saved only the reader's name.
        return self.origin.undecoded or (Undecoded() if self.origin.source == RAW_READER_NAME else None)

    @property
    def has_fitted_limit(self) -> bool:
        """Whether `max_batches` is the recorded program's, and not one that the user gave."""
        limit = self.trainer.max_batches
        return limit is not None and self.origin is not None and limit == self.origin.max_batches

    def edit(self, **tables: dict[str, Any]) -> Self:
        """An unchecked copy with fields of some tables changed: for the package's own experiments."""
        return self.but(**{name: getattr(self, name).but(**fields) for name, fields in tables.items()})


AnyScenario = TypeVar("AnyScenario", bound=ScenarioContent)
TABLES: dict[str, type[Table]] = {"data": Data, "loader": Loader, "trainer": Trainer, "machine": Machine}
