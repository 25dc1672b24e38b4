"""Notes on tuned settings, and how each remedy is done."""

from simloader.advice.prediction_findings import MemoryTooSmall, ShmTooSmall, TooManyOpenFiles
from simloader.advice.recommendation import (
    GainNeedsSpareResources,
    NeedsSharding,
    NothingFits,
    OrderVaries,
    PersistenceChangesRandomness,
    PersistenceWithheld,
    PersistenceWouldSave,
    PresentExceedsCap,
    SetInTrainingArguments,
    SetWhereBuilt,
    SpawnsWorkers,
    TunedWithoutStep,
    WorkersChangeRandomness,
)
from simloader.advice.remedies import (
    CheaperDecoding,
    FasterStorage,
    FewerBytes,
    FewerTensors,
    KeepIterator,
    MemoryToCache,
    MoreCores,
    MoreShards,
    ReadAhead,
    Reorder,
    SeekToShare,
    SmallerShards,
)
from simloader.advice.search import SearchBound
from simloader.advice.streams import SplitStream
from simloader.scenario.units import format_bytes, format_speedup, plural
from simloader.views.snippets import training_arguments
from simloader.views.wording.sentence import word

REMEDY_TITLES = {
    FasterStorage.CODE: "Faster storage",
    MoreShards.CODE: "More shards",
    SplitStream.CODE: "Split the data among workers",
    KeepIterator.CODE: "Keep one iterator",
    MemoryToCache.CODE: "Enough memory to cache",
    SeekToShare.CODE: "Seek to each worker's share",
    MoreCores.CODE: "More cores",
    CheaperDecoding.CODE: "Cheaper decoding",
    FewerBytes.CODE: "Batches of a quarter of the bytes",
    FewerTensors.CODE: "Fewer tensors a batch",
    SmallerShards.CODE: "Smaller or memory-mapped shards",
    ReadAhead.CODE: "Reading ahead in the dataset",
    Reorder.CODE: "Out-of-order delivery",
}


@word.register
def _faster_storage(finding: FasterStorage) -> str:
    return "Copy the data to a local NVMe disk. The gain assumes a typical one."


@word.register
def _more_shards(finding: MoreShards) -> str:
    return f"Split the {plural(finding.shards, 'shard')} into enough for every worker to have some."


@word.register
def _keep_iterator(finding: KeepIterator) -> str:
    return "Call iter(loader) once, before the loop, and next() on that."


@word.register
def _memory_to_cache(finding: MemoryToCache) -> str:
    return f"With {format_bytes(finding.memory_bytes)} of memory on each node, Linux keeps all the data cached."


@word.register
def _seek_to_share(finding: SeekToShare) -> str:
    return "Index or slice the data by worker instead of reading and discarding the others' samples."


@word.register
def _more_cores(finding: MoreCores) -> str:
    return f"Ask for {plural(finding.more_cores, 'core')} a node instead of {finding.cores:g}."


@word.register
def _cheaper_decoding(finding: CheaperDecoding) -> str:
    return "The gain assumes half the CPU time. Store the data smaller or decoded, or augment on the accelerator."


@word.register
def _fewer_bytes(finding: FewerBytes) -> str:
    return "If they hold float32 images, send uint8, and convert and normalize on the accelerator."


@word.register
def _fewer_tensors(finding: FewerTensors) -> str:
    packed = finding.packed_tensors
    return f"Pack the {finding.tensors:.0f} tensors into {packed} in collate_fn, and split them in the loop."


@word.register
def _smaller_shards(finding: SmallerShards) -> str:
    return "Read a batch's worth at a time: smaller files, or .npy with mmap_mode='r'."


@word.register
def _read_ahead(finding: ReadAhead) -> str:
    keep = "Keep" if finding.has_reads else "No read was seen. If the waiting is for a network, keep"
    return f"{keep} {finding.reads_in_flight} reads in flight with a thread pool, made inside each worker."


@word.register
def _reorder(finding: Reorder) -> str:
    return "Set in_order=False (tune --allow-reorder). The order of batches then differs from run to run."


@word.register
def _nothing_fits(finding: NothingFits) -> str:
    return "No setting fits this machine's limits, not even num_workers=0. See the findings."


@word.register
def _workers_change_randomness(finding: WorkersChangeRandomness) -> str:
    also = ", and which samples share a batch" if finding.regroups_samples else ""
    return f"Another number of workers changes the random numbers that augmentations get{also}."


@word.register
def _persistence_changes_randomness(finding: PersistenceChangesRandomness) -> str:
    return "Persistent workers are seeded once, not each epoch, so augmentations get other random numbers."


@word.register
def _order_varies(finding: OrderVaries) -> str:
    return "With in_order=False the order of batches depends on timing, so runs do not repeat exactly."


@word.register
def _present_exceeds_cap(finding: PresentExceedsCap) -> str:
    return f"The present num_workers={finding.workers} is above the limit of {finding.cap}."


@word.register
def _search_bound(finding: SearchBound) -> str:
    faster = f"{finding.setting}={finding.value} would make the tuned run {format_speedup(finding.speedup)}"
    match finding.obstacle:
        case ShmTooSmall(needed_bytes, available_bytes) | MemoryTooSmall(needed_bytes, available_bytes):
            what, flag = ("/dev/shm", "shm") if isinstance(finding.obstacle, ShmTooSmall) else ("memory", "memory")
            return (
                f"The {format_bytes(available_bytes)} of {what} bound the search: {faster}, but needs "
                f"{format_bytes(needed_bytes)}. If the machine has more, give --{flag}."
            )
        case TooManyOpenFiles(needed, limit):
            return f"The limit of {limit:,} open files bound the search: {faster}, but needs {needed:,} (ulimit -n)."
    if finding.is_users_cap:
        return f"Your limit on workers bound the search: {faster}."
    further = " --max-workers takes it further." if finding.setting == "num_workers" else ""
    return f"The search stopped at its own limit: {faster}.{further}"


@word.register
def _spawns_workers(finding: SpawnsWorkers) -> str:
    unpriced = "" if finding.is_start_priced else " Their start, which often takes seconds, is not included."
    return f"Forked workers hang with this dataset, so start them with multiprocessing_context='spawn'.{unpriced}"


@word.register
def _needs_sharding(finding: NeedsSharding) -> str:
    return "Until the dataset splits itself among workers, more than one would only repeat its samples."


@word.register
def _gain_needs_spare_resources(finding: GainNeedsSpareResources) -> str:
    return "This gain holds only if the cores and the storage are not already full. `simloader calibrate` can tell."


@word.register
def _tuned_without_step(finding: TunedWithoutStep) -> str:
    return "No training step is known, so this is the fastest loader. With one (--step-time), fewer workers may do."


@word.register
def _persistence_would_save(finding: PersistenceWouldSave) -> str:
    if finding.is_shown_safe:
        return f"This is for one epoch. persistent_workers=True would save {finding.epoch_share:.0%} of each later one."
    return (
        f"Starting the workers takes {finding.epoch_share:.0%} of each epoch. Persistent workers save that if the "
        "loader is kept and the loop never changes the dataset, which simloader has not seen for itself."
    )


@word.register
def _persistence_withheld(finding: PersistenceWithheld) -> str:
    if finding.is_rebuilt:
        return "The loader is built anew for each epoch. Its workers could persist only if the loader is kept."
    return "The dataset changes between epochs, and workers that persist would not see that, so they are not advised."


@word.register
def _set_in_training_arguments(finding: SetInTrainingArguments) -> str:
    return f"The Trainer builds this loader, so give the settings as {training_arguments(finding.settings)}."


@word.register
def _set_where_built(finding: SetWhereBuilt) -> str:
    return f"Change the settings where the loader is built, at {finding.built_at}."
