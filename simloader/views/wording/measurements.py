"""What simloader says about how a pipeline was measured, or run for real."""

from simloader.advice import validation_findings as real
from simloader.fit import caveats
from simloader.scenario.units import format_seconds, plural
from simloader.views.wording.sentence import word


@word.register
def _one_setting(finding: caveats.OneSetting) -> str:
    unseen = ["how much slower CPU work gets when more workers crowd the cores"]
    if finding.waits_for_storage:
        unseen.insert(0, "whether the storage slows down with more workers (it is assumed not to)")
    if not finding.workers:
        unseen.append("what starting workers and sending batches cost (typical times are assumed)")
    if finding.is_iterable:
        unseen.append("how many shards there are, and whether each worker reads the others' samples to discard them")
    unseen.append("which part of a batch's cost does not depend on its size")
    setting = plural(finding.workers, "worker")
    return f"A run with {setting} alone does not show {'; or '.join(unseen)}. `simloader calibrate` measures these."


@word.register
def _too_few_steps(finding: caveats.TooFewSteps) -> str:
    return "Too few steps were recorded to time them. Give the step time (--step-time)."


@word.register
def _time_elsewhere(finding: caveats.TimeElsewhere) -> str:
    return (
        f"The program spent {format_seconds(finding.elsewhere_s)} outside this loader's epochs (validating, saving), "
        "which predictions leave out."
    )


@word.register
def _items_are_samples(finding: caveats.ItemsAreSamples) -> str:
    return "This DataLoader has batch_size=None, so each of its items counts as one sample."


@word.register
def _items_are_batches(finding: caveats.ItemsAreBatches) -> str:
    return (
        "This DataLoader has batch_size=None, so each of its items was counted as a batch of "
        f"{plural(finding.samples, 'sample')}, by its first dimension."
    )


@word.register
def _step_unseen(finding: caveats.StepUnseen) -> str:
    return "A prefetch thread hid the loop, so its step was not timed. Give the step time (--step-time)."


@word.register
def _threads_share_gil(finding: caveats.ThreadsShareGil) -> str:
    if finding.are_workers:
        return (
            "This loader's workers are threads, which share one GIL with the loop. The model takes them for "
            "processes, so more of them will gain less than predicted where loading runs Python code."
        )
    return (
        "A prefetch thread loads beside the loop, and the two share one GIL. The model does not know that, so it is "
        "too fast where both run Python code."
    )


@word.register
def _feeds_all_ranks(finding: caveats.FeedsAllRanks) -> str:
    return (
        f"This one loader feeds all {finding.ranks} ranks (Accelerate's dispatch_batches), so its batches and "
        "workers are those of the whole job."
    )


@word.register
def _fixed_workers(finding: caveats.FixedWorkers) -> str:
    return (
        f"The dataset was built for {plural(finding.workers, 'worker')}, which simloader cannot change. With another "
        "number it may repeat or skip samples, so change the number in the dataset too."
    )


@word.register
def _fails_with_more_workers(finding: caveats.FailsWithMoreWorkers) -> str:
    if not finding.workers:
        return f"The dataset works only without workers, so only num_workers=0 was measured: {finding.error}"
    return f"With more than {plural(finding.workers, 'worker')} the dataset fails, so tune stops there: {finding.error}"


@word.register
def _wrapper_left_out(finding: caveats.WrapperLeftOut) -> str:
    return (
        f"The DataLoader inside this {finding.wrapper} was measured. What the {finding.wrapper} itself does to each "
        "batch was not: to include it, name the whole program (simloader calibrate -- python train.py)."
    )


@word.register
def _no_optimizer_seen(finding: caveats.NoOptimizerSeen) -> str:
    return (
        "No step of a torch optimizer was seen, so it is not certain that this is the loader that trains. "
        "--loader N names another."
    )


@word.register
def _fork_server_start(finding: caveats.ForkServerStart) -> str:
    return (
        f"The fork server took {format_seconds(finding.start_s)} to start. A program pays that once, before its "
        "first batch, and the prediction leaves it out."
    )


@word.register
def _cannot_evict(finding: caveats.CannotEvict) -> str:
    return "This system cannot drop files from its cache, so no cold read was measured."


@word.register
def _without_proc(finding: caveats.WithoutProc) -> str:
    return (
        "This system lacks some of Linux's /proc, so waiting for a core was estimated from the number of workers, "
        "and memory, busy threads and bytes read may be missing."
    )


@word.register
def _unknown_length(finding: caveats.UnknownLength) -> str:
    return (
        f"The dataset does not tell its length, so an epoch is taken to be what was seen: "
        f"{plural(finding.seen_samples, 'sample')}. Times for a whole epoch mean nothing until you give its length "
        "(--samples)."
    )


@word.register
def _files_passed_over(finding: caveats.FilesPassedOver) -> str:
    return f"The built-in reader skipped {plural(finding.files, 'file')}. For one, {finding.example}."


@word.register
def _data_outgrows_cache(finding: caveats.DataOutgrowsCache) -> str:
    return (
        "The samples that were read came from the page cache, but all of the data does not fit there: "
        "most reads of a real epoch will be cold."
    )


@word.register
def _possible_refill(finding: caveats.PossibleRefill) -> str:
    return (
        f"A worker's first batch took {format_seconds(finding.extra_s)} longer than the others, and no second such "
        "batch was seen. If that happens again for each shard, predictions are too fast: measure for longer (--budget)."
    )


@word.register
def _step_device(finding: caveats.StepDevice) -> str:
    if finding.device.startswith("cuda"):
        return "Timing on CUDA is untested: it has not yet been run on a real GPU. Check its figures."
    where = "the CPU, where it competes with the workers" if finding.device == "cpu" else finding.device.upper()
    return f"The step was timed on {where}."


@word.register
def _model_precision(finding: caveats.ModelPrecision) -> str:
    if finding.precision != "float32":
        return f"The model trained under autocast, in {finding.precision}."
    return "The model trained in float32. If yours uses mixed precision, its step is shorter: give --autocast bfloat16."


@word.register
def _cut_short(finding: real.CutShort) -> str:
    return f"Each run was cut short to fit the budget of {format_seconds(finding.budget_s)}; --budget raises it."


@word.register
def _other_batch_count(finding: real.OtherBatchCount) -> str:
    return (
        f"The real loader gave {plural(finding.measured, 'batch')} and the scenario has {finding.predicted:,}: "
        "the two runs are not alike. Check --samples."
    )


@word.register
def _other_machine(finding: real.OtherMachine) -> str:
    return f"The scenario does not describe this machine, which has {plural(finding.cores, 'core')}."


@word.register
def _nothing_pinned(finding: caveats.NothingPinned) -> str:
    return (
        "pin_memory=True had no effect, as torch found no accelerator here, so the loader counts as unpinned. "
        "That is no reason to switch it off where there is one."
    )


@word.register
def _step_stood_in(finding: real.StepStoodIn) -> str:
    return f"{'Busy work' if finding.is_busy else 'A sleep'} stood in for the training step."


@word.register
def _cold_cache(finding: real.ColdCache) -> str:
    if finding.was_cold:
        return "The real runs were cold, like the scenario: their reads were seen to come from the disk."
    return "The scenario is cold, but no real run was seen to read from a disk, so they may have been warm."


@word.register
def _ended_by_itself(finding: real.EndedByItself) -> str:
    ended = "The program came to its own end before it could be stopped, and its files were put back."
    return ended if finding.is_probed else f"{ended} Only its own settings were measured: give it more steps."


@word.register
def _time_left_out(finding: real.TimeLeftOut) -> str:
    parts = {"warming up": finding.warm_up_s, "evaluation and other work between batches": finding.elsewhere_s}
    listed = " and ".join(f"{format_seconds(part_s)} of {name}" for name, part_s in parts.items() if part_s)
    return f"The measured time leaves out {listed}, which the prediction does not have."


@word.register
def _other_ranks(finding: real.OtherRanks) -> str:
    return f"The program ran {plural(finding.real, 'rank')} and the scenario has {finding.predicted:,}."


@word.register
def _other_batch_size(finding: real.OtherBatchSize) -> str:
    return (
        f"The real batches have {plural(finding.real, 'sample')} and the scenario's have {finding.predicted:,}: the "
        "two runs are not alike."
    )
