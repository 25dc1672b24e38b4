"""Each setting that has a flag, and each default of a measurement, declared once for the CLI, the app and Python."""

from typing import Literal, NamedTuple

DEFAULT_CALIBRATE_BUDGET_S = 12.0
DEFAULT_VALIDATE_BUDGET_S = 60.0
DEFAULT_HANG_AFTER_S = 60.0
DEFAULT_REPEATS = 3
DEFAULT_TARGET = "95%"
DEFAULT_MAX_SIZE = "32MB"
READERS = (
    *("auto", "files", "video", "audio", "nifti", "npz-shards", "npz-samples", "tar", "zarr", "hdf5"),
    *("parquet", "arrow", "lmdb", "jsonl", "csv", "raw"),
)

Kind = Literal["workers", "count", "switch", "choice", "number", "time", "size", "rate", "factor", "factors"]


class Flag(NamedTuple):
    """`name` is the scenario's key and the Python keyword. `label` names the control in the app."""

    name: str
    label: str
    kind: Kind
    help: str


# By the panel of --help and the group of the app's sidebar
FLAG_GROUPS = {
    "Loader": (
        Flag("num_workers", "Workers", "workers", "Worker processes on each rank."),
        Flag("prefetch_factor", "Prefetch", "count", "Batches that each worker loads ahead."),
        Flag("batch_size", "Batch size", "count", "Samples in a batch, on each rank. Scales the step, unless given."),
        Flag("in_order", "Deliver in order", "switch", "Deliver batches in the order of their dispatch."),
        Flag("persistent_workers", "Persistent workers", "switch", "Keep workers between epochs."),
        Flag("pin_memory", "Pin memory", "switch", "Copy batches into pinned memory."),
        Flag("shuffle", "Shuffle", "switch", "Read in random order."),
        Flag("drop_last", "Drop a short last batch", "switch", "Drop a short last batch."),
        Flag("start_method", "Start method", "choice", "fork, spawn or forkserver."),
    ),
    "Costs": (
        Flag("step_time", "Training step", "time", "The training step, on an accelerator: 0.25 or 250ms."),
        Flag("sample_time", "Sample delay", "time", "A sample's waiting that uses no core and no storage."),
        Flag("sample_cpu", "Sample CPU", "time", "A sample's time on a core."),
        Flag("sample_bytes", "Sample size", "size", "Read from storage for a sample: 110kB or 2MiB."),
        Flag(
            "scale_stage", "Scale stages", "factors", "NAME=FACTOR multiplies a stage's time; 0 removes it. Repeatable."
        ),
        Flag("scale_step", "Scale the step", "factor", "Multiplies the step's time: 0.5 is twice as fast."),
        Flag("scale_cpu", "Scale CPU time", "factor", "Multiplies all CPU time: 0.5 is cores twice as fast."),
    ),
    "Machine": (
        Flag("machine", "Node", "choice", "A node such as dgx-h100 or p5.48xlarge, or another scenario's file."),
        Flag("cores", "Cores", "number", "Cores on each node, as nproc counts them: vCPUs or hyper-threads."),
        Flag("threads_per_core", "Threads a core", "number", "2 where the cores are hyper-threads, as most vCPUs are."),
        Flag("memory", "Memory", "size", "Memory on each node: 64GiB."),
        Flag("shm", "/dev/shm", "size", "Shared memory (/dev/shm) on each node."),
        Flag("cache", "Page cache", "choice", "cold or warm: the page cache as the run begins."),
        Flag("storage", "Storage", "choice", "hdd, ssd, nvme, nfs, lustre, beegfs or s3: orders of magnitude."),
        Flag("gpu_price", "GPU price", "number", "For one accelerator and hour, in any currency."),
    ),
    "Run": (
        Flag("samples", "Samples", "number", "Samples in an epoch, all ranks together."),
        Flag("shards", "Shards", "number", "Parts in which an iterable dataset is dealt to the workers of all ranks."),
        Flag("sharding", "Sharding", "choice", "How a stream is split: shards, even, skip, stride or none."),
        Flag("epochs", "Epochs", "count", "Epochs to run."),
        Flag("ranks", "Ranks", "count", "Data-parallel ranks, all nodes together."),
        Flag("nodes", "Nodes", "count", "Machines that the ranks are spread over."),
        Flag("max_batches", "Batch limit", "number", "Break off each epoch after so many batches."),
        Flag("seed", "Seed", "number", "The same seed gives the same run."),
    ),
    "Training loop": (
        Flag("step_cpu", "Step CPU", "time", "The loop's own time on a core, in each step."),
        Flag("first_step_time", "First step", "time", "Extra time in the very first step."),
        Flag("sync_every", "Sync every", "number", "Steps after which the host waits for the accelerator; 0 is never."),
        Flag("accumulate", "Accumulate", "count", "Steps between the ranks' exchanges of gradients."),
        Flag("validation_samples", "Val. samples", "number", "Samples of a validation pass after each epoch."),
        Flag("validation_step_time", "Val. step", "time", "The step of the validation pass."),
        Flag("reduce_time", "Gradient exchange", "time", "One all-reduce of the gradients."),
    ),
}


def _names_in(*groups: str) -> frozenset[str]:
    return frozenset(flag.name for group in groups for flag in FLAG_GROUPS[group])


FLAG_NAMES = _names_in(*FLAG_GROUPS)
LOADER_NAMES = _names_in("Loader")
# Those that change how fast batches come, and not what is in them
SPEED_NAMES = LOADER_NAMES - {"batch_size", "shuffle", "drop_last"}
# What a real run can be made to follow
REAL_NAMES = _names_in("Loader", "Run") - {"shards", "sharding"} | {"step_time", "cache", "gpu_price"}
# A calibration measures the costs of a sample.
CALIBRATE_NAMES = FLAG_NAMES - _names_in("Costs") - {"machine"} | {"step_time"}
