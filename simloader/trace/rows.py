"""The rows of a recording. The meter imports this, so it needs the standard library alone.

    recording.json                              the format and its version
    LAUNCH/launch.jsonl                         one for each command: what was run, where, and how it ended
    LAUNCH/HOST-PID/loaders.jsonl               one for each training process: LoaderRow
    LAUNCH/HOST-PID/N-loop[.old].jsonl          the loop's side of its Nth loader
    LAUNCH/HOST-PID/N-workerK[.old].jsonl       a worker's side, over all epochs
    LAUNCH/HOST-PID/profile[.old].jsonl         the loop's own profile, whose rows `loop_rows` has
    LAUNCH/HOST-PID/producer-PID[.old].jsonl    a child process that may make the loop's batches

A line is a JSON object: "row" names its kind, and a field that has its default is left out. So a new field needs a
default. Moments are on the writing host's monotonic clock.
"""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

from simloader.trace.loop_rows import LoopRow, PauseRow, ProducerRow

FORMAT = "simloader-recording"
VERSION = 2
MANIFEST = "recording.json"
LAUNCH_FILE = "launch.jsonl"
LOADERS_FILE = "loaders.jsonl"
NOT_READ = -1.0  # the CPU times and queueing of a TurnRow, at most batches of a quick loop


class LaunchRow(NamedTuple):
    command: str
    host: str
    pid: int
    job: str
    cores: float
    memory_bytes: int
    shm_bytes: int | None
    core_ids: tuple[int, ...] = ()
    # The limits that it shares with the job's other tasks on this node
    node_cores: float | None = None
    node_memory_bytes: int | None = None
    open_files: int | None = None
    has_proc: bool = True
    threads_per_core: float = 1.0


class MachineRow(NamedTuple):
    """Sums since the launch began, by which a reader knows whether the job had its cores to itself."""

    moment_s: float
    busy_s: float  # of the job's cores, with anyone's work
    own_s: float  # the CPU time of the job's processes
    stolen_s: float = 0.0  # from those cores, by the hypervisor
    throttled_s: float = 0.0  # the length of the periods in which the job used up its CPU quota


class ReportRow(NamedTuple):
    """What was said while the program ran. `since_s` is when the wait began, if it is about a wait."""

    code: str
    message: str
    pid: int = 0
    loader: int = -1
    since_s: float = 0.0


# The cures that leave every byte of a batch alone
PACK_BATCHES, FREEZE_OBJECTS, CAP_THREADS, REPAIR_AFFINITY = "pack", "freeze", "threads", "affinity"
LARGE_TENSOR_BYTES = 2**18  # from which one is not packed, since a descriptor costs less than a copy
KEPT, TAKEN_BACK, LEFT_ALONE = "kept", "taken back", "left alone"


class ChangeRow(NamedTuple):
    """What `simloader run` did to a loader on the ranks of one node. The last row with a serial tells how it ended."""

    pid: int
    loader: int  # the program's own
    serial: int
    outcome: str = KEPT
    reason: str = ""
    moment_s: float = 0.0
    batch: int = 0
    settings: dict[str, Any] | None = None
    cures: tuple[str, ...] = ()
    draws: bool = False  # the dataset draws random numbers, which are then other ones
    # From one batch to the next, and the part of that which the loop waited, before and after. 0 was not measured.
    before_s: float = 0.0
    before_wait_s: float = 0.0
    after_s: float = 0.0
    after_wait_s: float = 0.0


class PassRow(NamedTuple):
    """Why the probe asked for a pass, and the state of the page cache that the pass met."""

    number: int
    purpose: str
    cache: str = "warm"


LOAD = "load"
SPLIT = "split"  # every other batch is small, which tells a batch's own cost from its samples'
STEP = "step"  # the training step alone, on copies of one batch
PINNED_STEP = "pinned step"  # the same with a pinned batch, which shows whether its copy blocks the host
COMPETE = "compete"  # the training step beside workers that want its cores
INSPECT = "inspect"
STAGES = "stages"  # the stack is sampled, so its times are used only as shares
CHECK = "check"  # a real run, for `validate`
# Whether a dataset divides its samples among workers
PROVEN, REPEATS, DROPS, UNPROVEN = "proven", "repeats", "drops", "unproven"
# What a loop changes between epochs
NO_CHANGE, CHANGE_UNSEEN, DATASET_CHANGES, LOADER_REBUILT = "nothing", "unseen", "dataset", "loader"
STEP_CHANGES = "steps"  # the dataset, between batches too


# What experiments look for
REPEATED_WORK, DISCARDED_WORK, RETRY_LOOP = "repeated-work", "discarded-work", "retry-loop"
CACHE_LOST, REPEATED_EPOCHS, SAME_RANDOM_STREAM = "cache-lost", "repeated-epochs", "same-random-stream"
DRAFT_JPEG, CACHE_PREFIX = "draft-jpeg", "cache-prefix"
SMALL_BATCHES = "small-batches"
# How often work is repeated, where whole batches were tried. Its shares then include collating.
EACH_SAMPLE, EACH_BATCH = "sample", "batch"


class CauseRow(NamedTuple):
    """What an experiment on the dataset showed."""

    code: str
    form: str = ""  # which of the code's cases it is
    file: str = ""
    line: int = 0
    subject: str = ""  # the user's expression
    detail: str = ""  # a name, an error or a size, as the form needs
    # Of a sample's CPU time and of its waiting, what the cure saves
    cpu_share: float = 0.0
    wait_share: float = 0.0
    samples: int = 0  # that were tried
    number: int = 0  # of frames, of errors, or of transforms
    size_bytes: float = 0.0  # for one sample
    used_share: float = 0.0  # of that, what reaches the batch


class CalibrationRow(NamedTuple):
    """What the probe learned beside its passes. A plain recording has the defaults."""

    source: str = ""
    flags: tuple[str, ...] = ()  # that named the pipeline
    loader: dict[str, Any] | None = None  # the settings that the passes varied
    given: dict[str, Any] | None = None  # the user's own settings, which override what is fitted
    samples: int | None = None  # in an epoch on this rank
    shard_samples: int | None = None
    distinct_samples: int = 0
    found_cache: str = "warm"
    measured_s: float = 0.0
    shuffle_cpu_s: float = 0.0  # for each sample
    process_memory_bytes: float = 0.0
    fresh_gigabyte_s: float = 0.0  # touching a gigabyte of fresh memory
    # What a worker that is not forked must repeat, and what it is sent
    import_cpu_s: float = 0.0
    import_memory_bytes: float = 0.0
    pickle_bytes: int | None = None
    server_preloads: bool = False  # this Python's fork server imports the script once, for all workers
    server_start_s: float = 0.0
    # Where the step ran, and bytes a second for the copies that a device needs
    device: str = ""
    copy_rate: float | None = None
    pinned_copy_rate: float | None = None
    pin_rate: float | None = None
    precision: str = ""  # in which a built-in model trained
    reader: str = ""  # what a built-in reader did with the data
    # What it read only as bytes, and the packages that would decode that
    undecoded_kinds: tuple[str, ...] = ()
    missing_packages: tuple[str, ...] = ()
    stored_sample_bytes: float = 0.0  # where it knows them better than the meter can count them
    wrapper: str = ""  # the class around the DataLoader that was named, whose own work was not measured
    is_batched: bool = True
    can_evict: bool = True
    # The dataset failed with more than so many workers, and its error: it has too few shards, or lives on the device
    most_workers: int | None = None
    most_workers_error: str = ""
    open_files: int | None = None
    foreign_cores: float = 0.0  # that other programs kept busy, in a recording that has no MachineRow
    split: str = ""  # empty where that was not tested
    split_workers: int | None = None  # up to which it was proven, if not for any number
    causes: tuple[CauseRow, ...] = ()
    reference_s: float = 0.0  # the CPU time of a fixed task, which tells the speed of the cores


class ExitRow(NamedTuple):
    status: int
    # Every file of the launch as it ended, by which a reader knows one that was lost or cut since
    file_bytes: dict[str, int] | None = None
    fault: str = ""  # of the recorder's own
    saw_torch: bool = False  # the recorder was loaded, in a process that imported torch


DATALOADER = "DataLoader"
# What can be done with a feed, beyond timing the loop's waits for it
FETCHES_SEEN = "fetches"  # its loading is recorded, so it has stages and a scenario
PROBED = "probed"  # it can be run at other settings


class LoaderRow(NamedTuple):
    number: int
    dataset: str
    site: str  # the user's line that first iterated it
    settings: dict[str, Any]
    is_iterable: bool
    samples: int | None  # in an epoch on this rank
    dataset_samples: int | None
    rank: int
    ranks: int
    host: str
    pid: int
    clock_offset_s: float  # the calendar's time less the monotonic clock's
    cores: list[int]  # that the process could use as it began
    system: str
    # If the probe built it: which pass it is, and which of the program's own loaders it varies
    pass_number: int | None = None
    probes: int | None = None
    built_at: str = ""  # the user's line that built it
    framework: str = ""  # that runs the loop: "transformers", "lightning" or "accelerate"
    feed: str = DATALOADER
    abilities: tuple[str, ...] = (FETCHES_SEEN, PROBED)
    # False for batch_size=None. Its fetches then count the samples in each item, and the two lengths count items.
    is_batched: bool = True
    fed_ranks: int = 0  # under Accelerate's dispatch_batches, the ranks that this one loader feeds; `ranks` is 1
    fixed_workers: int | None = None  # that the dataset was built for, and that simloader cannot change in it
    # Settings that simloader was asked to replace: the values that it put in, and the names of those that it could not
    replaced: dict[str, Any] | None = None
    unreplaced: tuple[str, ...] = ()
    sampler: str = ""  # its class
    # Under several ranks: a checksum of what a map-style dataset holds. None where it may depend on the rank.
    dataset_digest: int | None = None
    is_cycled: bool = False  # it was handed to itertools.cycle
    is_passed_over: bool = False  # settings were to be replaced, and it was not taken for the training loader
    # If `simloader run` built it: the number of the program's own loader, and what else than settings it changed
    continues: int | None = None
    cures: tuple[str, ...] = ()
    planned_epochs: float | None = None  # that the program's source or its trainer showed as the first began
    dataset_at: str = ""  # the user's line that made the dataset
    sources: tuple[dict[str, Any], ...] = ()  # of its settings; each has the fields of a SettingSource
    # Under tensor parallelism: the ranks that work on each batch together, and the lowest of them
    batch_sharers: int = 1
    first_sharer: int | None = None

    @property
    def sees_fetches(self) -> bool:
        return FETCHES_SEEN in self.abilities

    @property
    def is_probed(self) -> bool:
        return PROBED in self.abilities


class BeginRow(NamedTuple):
    """iter(loader)"""

    epoch: int
    start_s: float
    launched_s: float
    launch_cpu_s: float
    has_new_workers: bool
    is_pinned: bool | None = None  # whether pin_memory took effect, which it does not without an accelerator
    # Since the epoch before or, for the first, in the loop's source. Empty for nothing; None if it was not looked for.
    change: str | None = None


class TurnRow(NamedTuple):
    """One batch reaching the loop. It was the `fetch`th of its `worker` in this epoch."""

    epoch: int
    batch: int
    task: int
    worker: int
    fetch: int
    dispatched_s: float
    asked_s: float
    delivered_s: float
    next_cpu_s: float = NOT_READ
    receive_s: float = 0.0  # receiving any batch, during this wait
    # Receiving this batch, perhaps in an earlier wait; zeros where a pin thread did it
    receipt_start_s: float = 0.0
    receipt_end_s: float = 0.0
    receipt_cpu_s: float = NOT_READ
    # Of the step before this wait. Only the probe's own loop can tell freeing a batch from the rest of it.
    step_cpu_s: float = NOT_READ
    step_queued_s: float = NOT_READ
    free_s: float = 0.0
    has_gradients: bool = True
    updates: int = 0  # optimizer steps since this loader's previous batch
    begins_epoch: bool = False  # the program began an epoch here, on an iterator that it kept from the one before
    in_thread: bool = False  # a prefetch thread asked, so this wait and step are not the loop's
    samples: int = 0  # where no fetch tells them


class ConsumerRow(NamedTuple):
    """The loop taking one batch from the queue that a prefetch thread fills."""

    epoch: int
    batch: int
    asked_s: float
    delivered_s: float
    capacity: int  # of the queue; 0 is no limit
    # Of the step before this wait, in the loop's own thread
    step_cpu_s: float = NOT_READ
    updates: int = 0


class DeviceRow(NamedTuple):
    """One batch on the accelerator's own clock."""

    epoch: int
    batch: int
    idle_s: float  # with nothing left to do, while the loop waited for this batch
    step_s: float  # from then until it had done what the loop launched before asking again


class EndRow(NamedTuple):
    epoch: int
    left_s: float
    end_s: float
    reason: str  # "exhausted", "dropped", "failed" or "stopped"
    workers_cpu_s: float = 0.0  # of the child processes that ended within the epoch


class TotalsRow(NamedTuple):
    """Sums since the loader's first epoch, which outlast the rows that they count."""

    first_s: float
    moment_s: float
    batches: int
    wait_s: float
    uses_cuda: bool
    device: str = ""  # the kind of accelerator in use, if one was seen


class SamplerRow(NamedTuple):
    """The loader's sampler since its first epoch, without each epoch's first call."""

    calls: int
    wall_s: float
    # Of the calls whose CPU time was read: their whole time, and that
    clocked_s: float
    cpu_s: float


class SharedFileRow(NamedTuple):
    """Files that the loop's process had open at the fork, and whose offsets its workers moved."""

    names: tuple[str, ...]


class GeneratorRow(NamedTuple):
    """A random generator that a worker drew from in each of its first two fetches."""

    epoch: int
    worker: int
    name: str
    # Checksums of its state, after worker_init_fn and after the first fetch
    start: int
    end: int
    continues: bool  # the second was seen to follow from the first, so nothing seeded it anew


# Kinds of stage
TRANSFORM = "transform"
LINE = "line"  # of the user's own code
LIBRARY = "library"  # a step or a line of a library's dataset
COLLATE = "collate"
GARBAGE = "garbage"
UNPLACED = "unplaced"


class StackRow(NamedTuple):
    """A stack that was sampled: its stage, and the calls within that."""

    number: int
    stage: str  # equal for all stacks of one stage, in every worker
    kind: str
    name: str
    file: str = ""
    line: int = 0
    sites: tuple[tuple[str, int], ...] = ()  # the user's lines that build a transform or a dataset of this class
    calls: tuple[str, ...] = ()
    callers: tuple[tuple[str, int], ...] = ()  # the user's statements that lead to it, the outermost first


class BatchField(NamedTuple):
    """Part of a batch. A "tensor" travels through shared memory, and an "array" or "object" is pickled."""

    name: str
    kind: str
    dtype: str
    pieces: int
    own_bytes: int
    sent_bytes: int  # a view takes its whole storage along


class FetchRow(NamedTuple):
    """One batch being loaded, by a worker or by the loop itself."""

    epoch: int
    worker: int
    number: int  # among this worker's fetches
    samples: int
    start_s: float
    end_s: float
    cpu_s: float  # of all threads and child processes, less the hand-over's threads
    queued_s: float = 0.0  # runnable, but without a core
    transport_s: float = 0.0  # the hand-over's threads ran or queued meanwhile
    read_bytes: int = 0
    disk_bytes: int = 0
    # CPU that the process and the hand-over's two threads had used when the fetch ended
    process_cpu_s: float = 0.0
    feeder_cpu_s: float = 0.0
    sharer_cpu_s: float = 0.0
    between_cpu_s: float = 0.0  # since the previous fetch, posting the result and taking the task
    # Text is a range, "FIRST..LAST". Numbers are read into an array: as a list they are most of a recording's memory.
    indices: str | array | list[int | str] | tuple[()] = ()  # type: ignore[type-arg]
    shape: tuple[int, int, int] | None = None  # in some fetches: tensors, their bytes, and bytes through the pipe
    digests: tuple[int, ...] = ()  # in some fetches: of an iterable dataset's samples, or of another's whole batch
    # In the probe's timed passes. Samples that are too quick, or not loaded one by one, have no times of their own.
    opens: int = 0
    sample_wall_s: tuple[float, ...] = ()
    sample_cpu_s: tuple[float, ...] = ()
    problems: tuple[str, ...] = ()  # what a built-in reader passed over
    gc_s: float = 0.0  # of its time, in Python's garbage collector
    fields: tuple[BatchField, ...] = ()  # in a loader's first fetch
    stacks: tuple[tuple[int, float, float], ...] = ()  # if sampled: a StackRow's number, its CPU time and its waiting
    batch_digest: int | None = None  # in a program's first fetches of its first epochs
    dataset_state: int | None = None  # of the first worker's copy, as those epochs begin

    @property
    def wall_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def wait_s(self) -> float:
        """Neither running nor queueing for a core, nor held up while the hand-over's threads had the GIL."""
        cpu_s, transport_s = self.cpu_s, self.transport_s
        if (left_s := self.end_s - self.start_s - cpu_s - self.queued_s) > 0 and transport_s:
            # Those threads hold a fetch up only in the part of its time in which it wants the GIL.
            left_s -= transport_s * (cpu_s / max(cpu_s + left_s - transport_s, cpu_s, 1e-9))
        return left_s if left_s > 0 else 0.0

    @property
    def cost_s(self) -> float:
        """Its length, had it never queued for a core."""
        return min(self.cpu_s + self.wait_s, self.wall_s)


class VitalsRow(NamedTuple):
    """A look at one process. Its memory is zero where the system does not tell."""

    worker: int
    pid: int
    moment_s: float
    anonymous_bytes: int
    private_bytes: int  # of the anonymous memory, what it does not share with its parent
    batch_bytes: int  # batches in shared memory that it holds
    free_bytes: int
    shm_free_bytes: int
    busy_threads: int  # the fetching thread and those of C libraries; 0 if too little ran to tell
    cores: list[int]


class FailureRow(NamedTuple):
    """An exception ("raised"), a batch that could not be sent ("unsent") or a worker's death ("died").

    A spawned worker's SIGABRT after the loop had left its loader ("aborted") cost no batch. The probe also tells
    of code that called exit ("exited"), of a pipeline that could not be sent to a worker ("unpicklable"), and of
    a fault in simloader's own code ("own").
    """

    kind: str
    worker: int
    cause: str  # for a death, the exit code
    lines: str  # the user's own frames
    sample: str
    shm_free_bytes: int | None
    shm_bytes: int | None
    open_files_limit: int | None
    oom_kills: int | None  # by the kernel, since the process began
    shared_files: tuple[str, ...] = ()  # whose offsets this worker shared with other workers


class CutRow(NamedTuple):
    """Begins a file that continues an older one."""

    moment_s: float


TAGS: dict[Any, str] = {
    LaunchRow: "launch",
    MachineRow: "machine",
    ReportRow: "report",
    ChangeRow: "change",
    PassRow: "pass",
    CalibrationRow: "calibration",
    ExitRow: "exit",
    LoaderRow: "loader",
    BeginRow: "begin",
    TurnRow: "turn",
    ConsumerRow: "consumer",
    DeviceRow: "device",
    EndRow: "end",
    TotalsRow: "totals",
    SamplerRow: "sampler",
    SharedFileRow: "shared_file",
    GeneratorRow: "generator",
    StackRow: "stack",
    FetchRow: "fetch",
    VitalsRow: "vitals",
    FailureRow: "failure",
    CutRow: "cut",
    LoopRow: "loop",
    PauseRow: "pause",
    ProducerRow: "producer",
}
