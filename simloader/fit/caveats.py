"""What a fitted scenario's user should know about its measurement."""

from collections.abc import Iterator
from typing import NamedTuple

from simloader.fit import thresholds
from simloader.fit.fetches import total_of
from simloader.fit.loading import Loading
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedRank
from simloader.trace.replay import Replay
from simloader.trace.rows import CalibrationRow


class Fitted(NamedTuple):
    scenario: Scenario
    rank: RecordedRank
    facts: CalibrationRow
    loading: Loading
    replay: Replay | None  # of the program's own epochs
    knows_length: bool
    has_steps: bool


def may_hide_queueing(rank: RecordedRank) -> bool:
    """Without the kernel's counter, waiting that is not far longer than the computing may be for a core."""
    epochs = [epoch for each in (rank, *rank.passes) for epoch in each.epochs]
    if rank.sees_queueing or any(epoch.came_from_disk for epoch in epochs):
        return False
    fetches = [fetch for epoch in epochs for fetch in epoch.fetches]
    return sum(each.wait_s for each in fetches) < thresholds.PLAIN_WAITING * sum(each.cpu_s for each in fetches)


def loader_caveats(rank: RecordedRank) -> Iterator[Finding]:
    """What is unusual about a loader, for its recording and its scenario alike."""
    if not rank.row.is_batched and rank.loader.batch_size > 1:
        yield Note(
            "This DataLoader has batch_size=None, so each of its items was counted as a batch of "
            f"{plural(rank.loader.batch_size, 'sample')}, by its first dimension."
        )
    if rank.has_thread_workers:
        yield Note(
            "This loader's workers are threads, which share one GIL with the loop. The model takes them for "
            "processes, so more of them will gain less than predicted where loading runs Python code."
        )
    if rank.row.fed_ranks > 1:
        yield Note(
            f"This one loader feeds all {rank.row.fed_ranks} ranks (Accelerate's dispatch_batches), so its batches and "
            "workers are those of the whole job."
        )
    if rank.is_pinning_futile:
        yield Note(
            "pin_memory=True had no effect, as torch found no accelerator here, so the loader counts as unpinned. "
            "That is no reason to switch it off where there is one."
        )


def fixed_workers(workers: int) -> Finding:
    return Note(
        f"The dataset was built for {plural(workers, 'worker')}, which simloader cannot change. With another "
        "number it may repeat or skip samples, so change the number in the dataset too.",
        code="fixed-workers",
    )


def _loader(fitted: Fitted) -> Iterator[Finding]:
    rank = fitted.rank
    yield from loader_caveats(rank)
    if fitted.scenario.trainer.thread_buffer and not rank.loader.num_workers:
        yield Note(
            "A prefetch thread loads beside the loop, and the two share one GIL. The model does not know that, so it "
            "is too fast where both run Python code."
        )
    if rank.row.fixed_workers is not None:
        yield fixed_workers(rank.row.fixed_workers)


def _one_setting(rank: RecordedRank, waits_for_storage: bool) -> Finding:
    unseen = ["how much slower CPU work gets when more workers crowd the cores"]
    if waits_for_storage:
        unseen.insert(0, "whether the storage slows down with more workers (it is assumed not to)")
    if not rank.loader.num_workers:
        unseen.append("what starting workers and sending batches cost (typical times are assumed)")
    if rank.row.is_iterable:
        unseen.append("how many shards there are, and whether each worker reads the others' samples to discard them")
    unseen.append("which part of a batch's cost does not depend on its size")
    setting = plural(rank.loader.num_workers, "worker")
    return Note(
        f"A run with {setting} alone does not show {'; or '.join(unseen)}. `simloader calibrate` measures these."
    )


def _recording(fitted: Fitted) -> Iterator[Finding]:
    rank, replay, fetches = fitted.rank, fitted.replay, fitted.loading.fetches
    if rank.calibration is None:
        waits = total_of(fetches, "wait_s") > thresholds.NOTABLE_WAIT_SHARE * total_of(fetches, "wall_s")
        yield _one_setting(rank, waits)
    if replay is not None and not fitted.has_steps:
        reason = "Too few steps were recorded to time them."
        if replay.rank.is_loop_unseen:
            reason = "A prefetch thread hid the loop, so its step was not timed."
        yield Note(f"{reason} Give the step time (--step-time).")
    if replay is not None and replay.elsewhere_s > thresholds.NOTABLE_ELSEWHERE * replay.total_s:
        yield Note(
            f"The program spent {format_seconds(replay.elsewhere_s)} outside this loader's epochs (validating, "
            "saving), which predictions leave out."
        )


def _fails_with_more_workers(workers: int, error: str) -> Finding:
    if not workers:
        return Note(f"The dataset works only without workers, so only num_workers=0 was measured: {error}")
    return Note(f"With more than {plural(workers, 'worker')} the dataset fails, so tune stops there: {error}")


def without_proc() -> Finding:
    return Note(
        "This system lacks some of Linux's /proc, so waiting for a core was estimated from the number of workers, "
        "and memory, busy threads and bytes read may be missing."
    )


def _probe(fitted: Fitted) -> Iterator[Finding]:
    facts = fitted.facts
    if facts.reader:
        yield Note(facts.reader)
    if not facts.is_batched and fitted.rank.loader.batch_size == 1:
        yield Note("This DataLoader has batch_size=None, so each of its items counts as one sample.")
    if facts.most_workers is not None:
        yield _fails_with_more_workers(facts.most_workers, facts.most_workers_error)
    if facts.wrapper:
        yield Note(
            f"The DataLoader inside this {facts.wrapper} was measured. What the {facts.wrapper} itself does to each "
            "batch was not: to include it, name the whole program (simloader calibrate -- python train.py)."
        )
    if fitted.rank.calibration and fitted.replay and not any(fitted.rank.updated_batches):
        yield Note(
            "No step of a torch optimizer was seen, so it is not certain that this is the loader that trains. "
            "--loader N names another."
        )
    if facts.server_start_s:
        yield Note(
            f"The fork server took {format_seconds(facts.server_start_s)} to start. A program pays that once, before "
            "its first batch, and the prediction leaves it out."
        )
    if not facts.can_evict:
        yield Note("This system cannot drop files from its cache, so no cold read was measured.")
    if not fitted.rank.sees_queueing:
        yield without_proc()


def _data(fitted: Fitted) -> Iterator[Finding]:
    data, loading = fitted.scenario.data, fitted.loading
    if not fitted.knows_length:
        yield Note(
            f"The dataset does not tell its length, so an epoch is taken to be what was seen: "
            f"{plural(data.samples, 'sample')}. Times for a whole epoch mean nothing until you give its length "
            "(--samples)."
        )
    if problems := list(dict.fromkeys(problem for fetch in loading.fetches for problem in fetch.row.problems)):
        yield Note(f"The built-in reader skipped {plural(len(problems), 'file')}. For one, {problems[0]}.")
    if fitted.facts.found_cache == "warm" and data.samples * data.sample_bytes.mean > fitted.rank.host.memory_bytes:
        yield Note(
            "The samples that were read came from the page cache, but all of the data does not fit there: "
            "most reads of a real epoch will be cold."
        )
    first_s = data.first_batch_cpu + data.first_batch_time
    usual_s = (data.sample_cpu.mean + data.sample_wait.mean) * fitted.rank.loader.batch_size
    is_dear = first_s > max(thresholds.LEAST_LONE_REFILL_S, thresholds.LONE_REFILL_FACTOR * usual_s)
    if fitted.rank.row.is_iterable and not loading.found.rhythm and is_dear:
        yield Note(
            f"A worker's first batch took {format_seconds(first_s)} longer than the others, and no second such "
            "batch was seen. If that happens again for each shard, predictions are too fast: measure for longer "
            "(--budget)."
        )


def _step(fitted: Fitted) -> Iterator[Finding]:
    device = fitted.facts.device
    if fitted.has_steps and device != "host" and not device.startswith("cuda"):
        where = "the CPU, where it competes with the workers" if device == "cpu" else device.upper()
        yield Note(f"The step was timed on {where}.")
    if fitted.facts.precision == "float32":
        yield Note(
            "The model trained in float32. If yours uses mixed precision, its step is shorter: give --autocast "
            "bfloat16."
        )
    elif fitted.facts.precision:
        yield Note(f"The model trained under autocast, in {fitted.facts.precision}.")


_DETECTORS = (_probe, _loader, _recording, _data, _step)


def find_caveats(fitted: Fitted) -> list[Finding]:
    return [finding for detect in _DETECTORS for finding in detect(fitted)]
