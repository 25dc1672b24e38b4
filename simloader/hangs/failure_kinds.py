"""The ways in which a pipeline fails, as findings. `worker` is None where the failure is no known worker's."""

from dataclasses import dataclass
from typing import Literal

from simloader.scenario.units import format_bytes
from simloader.trace.findings import Finding

_SHM_FIX = "Enlarge /dev/shm (in Docker, --shm-size), or lower num_workers, prefetch_factor or batch_size."
OPEN_IN_WORKER = (
    "Open the file in each worker: in worker_init_fn, or on first use in each process. Memory maps and os.pread are "
    "safe to share."
)
_MOST_FILES = 3


@dataclass(frozen=True)
class SharedMemory:
    free_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class ExitCalled(Finding):
    CODE = "dataset-error"
    argument: str  # its repr

    @property
    def sentence(self) -> str:
        return f"Your code called exit({self.argument}). Guard a script's own work with `if __name__ == '__main__':`."


@dataclass(frozen=True)
class UnpicklableDataset(Finding):
    CODE = "dataset-error"
    error: str

    @property
    def sentence(self) -> str:
        return (
            f"The pipeline cannot be sent to a worker that is not forked: {self.error}\nMake it pickle (no lambdas, "
            "locks or local classes), or, where the system can fork, use --start-method fork, and fork in your "
            "DataLoader."
        )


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
class UnsentBatch(Finding):
    CODE = "dataset-error"
    worker: int | None
    error: str

    @property
    def sentence(self) -> str:
        return (
            f"{_who(self.worker)} could not send a batch, so the loop would wait for it forever: {self.error}\n"
            "Return only what can be pickled: tensors, arrays, numbers, text."
        )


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


@dataclass(frozen=True)
class FailedOnSharedFile(Finding):
    CODE = "shared-handle"
    raised: DatasetRaised
    files: tuple[str, ...]

    @property
    def sentence(self) -> str:
        raised = self.raised
        return (
            f"{file_names(self.files)} opened before the fork, so all workers share one offset and move it under each "
            f"other. That is the likely cause of this error, and the data may well be sound. {OPEN_IN_WORKER}\n"
            f"{_who(raised.worker)} failed: {raised.error}\n{raised.traceback}"
        ).rstrip()


@dataclass(frozen=True)
class OutOfSharedMemory(Finding):
    CODE = "worker-died"
    worker: int | None
    error: str
    shm: SharedMemory | None

    @property
    def sentence(self) -> str:
        return f"{_who(self.worker)} ran out of shared memory: {_shm_state(self.shm)}. {_SHM_FIX}\n  {self.error}"


@dataclass(frozen=True)
class OutOfFileDescriptors(Finding):
    CODE = "worker-died"
    worker: int | None
    limit: int | None
    traceback: str

    @property
    def sentence(self) -> str:
        limit = "" if self.limit is None else f": the limit is {self.limit}"
        return (
            f"{_who(self.worker)} ran out of file descriptors{limit}. Each tensor of a batch holds one for as long as "
            "it lives, as does each file left open. Close files, clone() what you keep of a batch, raise `ulimit -n`, "
            f"or call torch.multiprocessing.set_sharing_strategy('file_system').\n{self.traceback}"
        ).rstrip()


@dataclass(frozen=True)
class HarmlessAbort(Finding):
    """A spawned worker's SIGABRT after the loop had left its loader."""

    CODE = "worker-died"
    worker: int | None

    @property
    def sentence(self) -> str:
        return (
            f"{_who(self.worker)} aborted after the loop had left the loader, so no batch was lost. A spawned worker "
            "does that if it is stopped while it sends a batch. Ignore it, or shorten the sampler instead of using "
            "`break`."
        )


@dataclass(frozen=True)
class Death(Finding):
    CODE = "worker-died"
    process: Literal["worker", "main"]
    worker: int | None


@dataclass(frozen=True)
class Exited(Death):
    status: int  # 0 also where it is unknown

    @property
    def sentence(self) -> str:
        status = f" with status {self.status}" if self.status else ""
        return f"{_who_died(self)} died{status}. Look for an exit() in the dataset, and at what it printed."


@dataclass(frozen=True)
class BusError(Death):
    shm: SharedMemory | None
    is_shm_short: bool

    @property
    def sentence(self) -> str:
        opening, state = _killed_by(self, "SIGBUS"), _shm_state(self.shm)
        if self.is_shm_short:
            return (
                f"{opening} Shared memory is the likely cause: {state}. {_SHM_FIX} If that does not help, look for a "
                "memory-mapped file that was truncated."
            )
        return (
            f"{opening} Torch blames shared memory, but {state}. Unless the batches in flight are that large, a "
            "memory-mapped file was truncated or its storage went away: check the files that you map."
        )


@dataclass(frozen=True)
class Killed(Death):
    """By SIGKILL."""

    oom_kills: int | None  # that the kernel counted during the run

    @property
    def sentence(self) -> str:
        opening = _killed_by(self, "SIGKILL")
        if self.oom_kills:
            return (
                f"{opening} The kernel killed a process for lack of memory during this run. Lower num_workers or "
                "prefetch_factor, or ask for more memory."
            )
        memory = "The kernel counted no kill for lack of memory" if self.oom_kills == 0 else "Memory may have run out"
        return f"{opening} {memory}; look for a scheduler's or container's limit, or another process that sent it."


@dataclass(frozen=True)
class Crashed(Death):
    signal: str

    @property
    def sentence(self) -> str:
        return (
            f"{_killed_by(self, self.signal)} That is a crash in a C library. Run with num_workers=0 and "
            "PYTHONFAULTHANDLER=1 to see the line; if it works there, open that library's handles in the worker, or "
            "use spawn instead of fork."
        )


@dataclass(frozen=True)
class Terminated(Death):
    """By a signal from outside."""

    signal: str

    @property
    def sentence(self) -> str:
        opening = _killed_by(self, self.signal)
        return f"{opening} Something outside the loader sent that: a scheduler's time limit, or a user."


def file_names(files: tuple[str, ...]) -> str:
    """With the verb that follows them."""
    more = f" and {len(files) - _MOST_FILES} more" if len(files) > _MOST_FILES else ""
    return f"{', '.join(files[:_MOST_FILES])}{more} {'were' if len(files) > 1 else 'was'}"


def _who(worker: int | None) -> str:
    return "The loop" if worker is None else f"Worker {worker}"


def _who_died(death: Death) -> str:
    if death.process == "main":
        return "The process that ran the pipeline"
    return "A worker" if death.worker is None else f"Worker {death.worker}"


def _killed_by(death: Death, signal: str) -> str:
    return f"{_who_died(death)} died: it was killed by {signal}."


def _shm_state(shm: SharedMemory | None) -> str:
    if shm is None:
        return "shared memory could not be checked"
    return f"/dev/shm has {format_bytes(shm.free_bytes)} free of {format_bytes(shm.total_bytes)}"
