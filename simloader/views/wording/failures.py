"""What simloader says about a pipeline that raised an error, or whose process died."""

from simloader.hangs import failure_kinds as kinds
from simloader.hangs.program_kinds import ProgramFailed, ProgramHangs
from simloader.scenario.units import format_bytes, format_seconds
from simloader.views.wording.sentence import word

_SHM_FIX = "Enlarge /dev/shm (in Docker, --shm-size), or lower num_workers, prefetch_factor or batch_size."
OPEN_IN_WORKER = (
    "Open the file in each worker: in worker_init_fn, or on first use in each process. Memory maps and os.pread are "
    "safe to share."
)
_MOST_FILES = 3


def file_names(files: tuple[str, ...]) -> str:
    """With the verb that follows them."""
    more = f" and {len(files) - _MOST_FILES} more" if len(files) > _MOST_FILES else ""
    return f"{', '.join(files[:_MOST_FILES])}{more} {'were' if len(files) > 1 else 'was'}"


def _who(worker: int | None) -> str:
    return "The loop" if worker is None else f"Worker {worker}"


def _who_died(death: kinds.Death) -> str:
    if death.process == "main":
        return "The process that ran the pipeline"
    return "A worker" if death.worker is None else f"Worker {death.worker}"


def _killed_by(death: kinds.Death, signal: str) -> str:
    return f"{_who_died(death)} died: it was killed by {signal}."


def _shm_state(shm: kinds.SharedMemory | None) -> str:
    if shm is None:
        return "shared memory could not be checked"
    return f"/dev/shm has {format_bytes(shm.free_bytes)} free of {format_bytes(shm.total_bytes)}"


@word.register
def _exit_called(finding: kinds.ExitCalled) -> str:
    return f"Your code called exit({finding.argument}). Guard a script's own work with `if __name__ == '__main__':`."


@word.register
def _unpicklable_dataset(finding: kinds.UnpicklableDataset) -> str:
    return (
        f"The pipeline cannot be sent to a worker that is not forked: {finding.error}\nMake it pickle (no lambdas, "
        "locks or local classes), or, where the system can fork, use --start-method fork, and fork in your DataLoader."
    )


@word.register
def _own_fault(finding: kinds.OwnFault) -> str:
    return (
        f"simloader could not run this pipeline, and the fault is likely its own: {finding.error}\n{finding.traceback}"
    ).rstrip() + "\n`simloader record` only watches a whole real run, and may work where this does not."


@word.register
def _unsent_batch(finding: kinds.UnsentBatch) -> str:
    return (
        f"{_who(finding.worker)} could not send a batch, so the loop would wait for it forever: {finding.error}\n"
        "Return only what can be pickled: tensors, arrays, numbers, text."
    )


@word.register
def _dataset_raised(finding: kinds.DatasetRaised) -> str:
    sample = f" on {finding.sample}" if finding.sample else ""
    worker = "" if finding.worker is None else f" in worker {finding.worker}"
    message = f"Your code failed{sample}{worker}: {finding.error}\n{finding.traceback}".rstrip()
    if finding.sample:
        message += "\nLoad that in a plain Python session to fix it, or leave it out of the dataset."
    return message


@word.register
def _failed_on_shared_file(finding: kinds.FailedOnSharedFile) -> str:
    raised = finding.raised
    return (
        f"{file_names(finding.files)} opened before the fork, so all workers share one offset and move it under each "
        f"other. That is the likely cause of this error, and the data may well be sound. {OPEN_IN_WORKER}\n"
        f"{_who(raised.worker)} failed: {raised.error}\n{raised.traceback}"
    ).rstrip()


@word.register
def _out_of_shared_memory(finding: kinds.OutOfSharedMemory) -> str:
    return f"{_who(finding.worker)} ran out of shared memory: {_shm_state(finding.shm)}. {_SHM_FIX}\n  {finding.error}"


@word.register
def _out_of_file_descriptors(finding: kinds.OutOfFileDescriptors) -> str:
    limit = "" if finding.limit is None else f": the limit is {finding.limit}"
    return (
        f"{_who(finding.worker)} ran out of file descriptors{limit}. Each tensor of a batch holds one for as long as "
        "it lives, as does each file left open. Close files, clone() what you keep of a batch, raise `ulimit -n`, or "
        f"call torch.multiprocessing.set_sharing_strategy('file_system').\n{finding.traceback}"
    ).rstrip()


@word.register
def _harmless_abort(finding: kinds.HarmlessAbort) -> str:
    return (
        f"{_who(finding.worker)} aborted after the loop had left the loader, so no batch was lost. A spawned worker "
        "does that if it is stopped while it sends a batch. Ignore it, or shorten the sampler instead of using `break`."
    )


@word.register
def _exited(finding: kinds.Exited) -> str:
    status = f" with status {finding.status}" if finding.status else ""
    return f"{_who_died(finding)} died{status}. Look for an exit() in the dataset, and at what it printed."


@word.register
def _bus_error(finding: kinds.BusError) -> str:
    opening, state = _killed_by(finding, "SIGBUS"), _shm_state(finding.shm)
    if finding.is_shm_short:
        return (
            f"{opening} Shared memory is the likely cause: {state}. {_SHM_FIX} If that does not help, look for a "
            "memory-mapped file that was truncated."
        )
    return (
        f"{opening} Torch blames shared memory, but {state}. Unless the batches in flight are that large, a "
        "memory-mapped file was truncated or its storage went away: check the files that you map."
    )


@word.register
def _killed(finding: kinds.Killed) -> str:
    opening = _killed_by(finding, "SIGKILL")
    if finding.oom_kills:
        return (
            f"{opening} The kernel killed a process for lack of memory during this run. Lower num_workers or "
            "prefetch_factor, or ask for more memory."
        )
    memory = "The kernel counted no kill for lack of memory" if finding.oom_kills == 0 else "Memory may have run out"
    return f"{opening} {memory}; look for a scheduler's or container's limit, or another process that sent it."


@word.register
def _crashed(finding: kinds.Crashed) -> str:
    return (
        f"{_killed_by(finding, finding.signal)} That is a crash in a C library. Run with num_workers=0 and "
        "PYTHONFAULTHANDLER=1 to see the line; if it works there, open that library's handles in the worker, or use "
        "spawn instead of fork."
    )


@word.register
def _terminated(finding: kinds.Terminated) -> str:
    opening = _killed_by(finding, finding.signal)
    return f"{opening} Something outside the loader sent that: a scheduler's time limit, or a user."


@word.register
def _program_failed(finding: ProgramFailed) -> str:
    how = f"with status {finding.status}" if finding.status > 0 else f"by signal {-finding.status}"
    when = "during its first steps" if finding.has_begun else "before it asked for a batch"
    return f"The program failed: it ended {how} {when}. Its own output is above. Check that it runs by itself."


@word.register
def _program_hangs(finding: ProgramHangs) -> str:
    batch = "another batch" if finding.has_begun else "its first batch"
    where = "The loader is not what it waits for." if finding.has_begun else "It may be waiting for input or a peer."
    waited = format_seconds(finding.waited_s)
    if finding.is_idle:
        return (
            f"The program hangs: for {waited} it has not asked for {batch}, and has done no other work. {where} "
            "If it really needs this long, raise --hang-after."
        )
    return (
        f"The program is busy, but for {waited} it has not asked for {batch}. If it needs longer, raise --hang-after."
    )
