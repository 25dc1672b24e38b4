"""What kind of failure the user's pipeline met, and what to do about it."""

import re
import signal
from dataclasses import dataclass
from typing import Literal

from simloader.scenario.units import format_bytes
from simloader.trace.findings import Finding, Note
from simloader.trace.rows import FailureRow

# With less than this free, a bus error may well be for lack of shared memory.
_ROOMY_SHM_BYTES = 2**30
_CRASH_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE")
# Torch 2.10 loses the error's number, and calls its failure a success.
_NO_SPACE = re.compile(r"No space left|\(28\)|unable to allocate .*Success \(0\)")
_SHARED_MEMORY = re.compile(r"shared memory|\bshm\b|/torch_\d")
_NO_DESCRIPTORS = re.compile(r"Too many open files|received 0 items of ancdata")
_SHM_FIX = "Enlarge /dev/shm (in Docker, --shm-size), or lower num_workers, prefetch_factor or batch_size."
OPEN_IN_WORKER = (
    "Open the file in each worker: in worker_init_fn, or on first use in each process. Memory maps and os.pread are "
    "safe to share."
)
_MOST_FILES = 3


@dataclass(frozen=True)
class OwnFault(Finding):
    """Raised in none of the user's code."""

    error: str
    traceback: str

    @property
    def sentence(self) -> str:
        return (
            f"simloader could not run this pipeline, and the fault is likely its own: {self.error}\n{self.traceback}"
        ).rstrip() + "\n`simloader record` only watches a whole real run, and may work where this does not."


@dataclass(frozen=True)
class DatasetRaised(Finding):
    CODE = "dataset-error"
    worker: int | None
    error: str
    sample: str  # empty where no index is known
    traceback: str  # the user's own frames

    @property
    def sentence(self) -> str:
        sample = f" on {self.sample}" if self.sample else ""
        worker = "" if self.worker is None else f" in worker {self.worker}"
        message = f"Your code failed{sample}{worker}: {self.error}\n{self.traceback}".rstrip()
        if self.sample:
            message += "\nLoad that in a plain Python session to fix it, or leave it out of the dataset."
        return message


def file_names(files: tuple[str, ...]) -> str:
    """With the verb that follows them."""
    more = f" and {len(files) - _MOST_FILES} more" if len(files) > _MOST_FILES else ""
    return f"{', '.join(files[:_MOST_FILES])}{more} {'were' if len(files) > 1 else 'was'}"


def _worker_of(failure: FailureRow) -> int | None:
    return failure.worker if failure.worker >= 0 else None


def _shm_state(failure: FailureRow) -> str:
    if failure.shm_bytes is None or failure.shm_free_bytes is None:
        return "shared memory could not be checked"
    return f"/dev/shm has {format_bytes(failure.shm_free_bytes)} free of {format_bytes(failure.shm_bytes)}"


def _cause_of_signal(name: str, failure: FailureRow) -> str:
    if name == "SIGBUS" and (failure.shm_free_bytes or 0) < _ROOMY_SHM_BYTES:
        return (
            f"Shared memory is the likely cause: {_shm_state(failure)}. {_SHM_FIX} If that does not help, look for a "
            "memory-mapped file that was truncated."
        )
    if name == "SIGBUS":
        return (
            f"Torch blames shared memory, but {_shm_state(failure)}. Unless the batches in flight are that large, a "
            "memory-mapped file was truncated or its storage went away: check the files that you map."
        )
    if name == "SIGKILL" and failure.oom_kills:
        return (
            "The kernel killed a process for lack of memory during this run. Lower num_workers or "
            "prefetch_factor, or ask for more memory."
        )
    if name == "SIGKILL":
        is_counted = failure.oom_kills is not None
        memory = "The kernel counted no kill for lack of memory" if is_counted else "Memory may have run out"
        return f"{memory}; look for a scheduler's or container's limit, or another process that sent it."
    if name in _CRASH_SIGNALS:
        return (
            "That is a crash in a C library. Run with num_workers=0 and PYTHONFAULTHANDLER=1 to see the line; if it "
            "works there, open that library's handles in the worker, or use spawn instead of fork."
        )
    return "Something outside the loader sent that: a scheduler's time limit, or a user."


def explain_death(failure: FailureRow, process: Literal["worker", "main"] = "worker") -> Finding:
    worker, exit_code = _worker_of(failure), int(failure.cause)
    who = "A worker" if worker is None else f"Worker {worker}"
    if process == "main":
        who = "The process that ran the pipeline"
    if exit_code >= 0:
        status = f" with status {exit_code}" if exit_code else ""  # 0 also where it is unknown
        return Note(f"{who} died{status}. Look for an exit() in the dataset, and at what it printed.", "worker-died")
    name = next((each.name for each in signal.Signals if each == -exit_code), f"signal {-exit_code}")
    return Note(f"{who} died: it was killed by {name}. {_cause_of_signal(name, failure)}", "worker-died")


def explain_failure(failure: FailureRow) -> Finding:
    worker, error = _worker_of(failure), failure.cause
    who = "The loop" if worker is None else f"Worker {worker}"
    if failure.kind == "died":
        return explain_death(failure)
    if failure.kind == "exited":
        return Note(
            f"Your code called exit({error}). Guard a script's own work with `if __name__ == '__main__':`.",
            code="dataset-error",
        )
    if failure.kind == "unpicklable":
        return Note(
            f"The pipeline cannot be sent to a worker that is not forked: {error}\nMake it pickle (no lambdas, "
            "locks or local classes), or, where the system can fork, use --start-method fork, and fork in your "
            "DataLoader.",
            code="dataset-error",
        )
    if failure.kind == "aborted":
        return Note(
            f"{who} aborted after the loop had left the loader, so no batch was lost. A spawned worker does that if "
            "it is stopped while it sends a batch. Ignore it, or shorten the sampler instead of using `break`.",
            code="worker-died",
        )
    if _NO_SPACE.search(error) and _SHARED_MEMORY.search(error):
        return Note(f"{who} ran out of shared memory: {_shm_state(failure)}. {_SHM_FIX}\n  {error}", code="worker-died")
    if _NO_DESCRIPTORS.search(error):
        limit = "" if failure.open_files_limit is None else f": the limit is {failure.open_files_limit}"
        text = (
            f"{who} ran out of file descriptors{limit}. Each tensor of a batch holds one for as long as "
            "it lives, as does each file left open. Close files, clone() what you keep of a batch, raise `ulimit -n`, "
            f"or call torch.multiprocessing.set_sharing_strategy('file_system').\n{failure.lines}"
        )
        return Note(text.rstrip(), code="worker-died")
    if failure.kind == "own":
        return OwnFault(error, failure.lines)
    if failure.kind == "unsent":
        return Note(
            f"{who} could not send a batch, so the loop would wait for it forever: {error}\n"
            "Return only what can be pickled: tensors, arrays, numbers, text.",
            code="dataset-error",
        )
    if failure.shared_files:
        text = (
            f"{file_names(tuple(failure.shared_files))} opened before the fork, so all workers share one offset and "
            "move it under each other. That is the likely cause of this error, and the data may well be sound. "
            f"{OPEN_IN_WORKER}\n{who} failed: {error}\n{failure.lines}"
        )
        return Note(text.rstrip(), code="shared-handle")
    return DatasetRaised(worker, error, failure.sample, failure.lines)
