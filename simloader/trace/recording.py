"""A recording in memory: of a program that was watched, of the probe's passes, or of both."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from statistics import median, mode
from typing import Any, NamedTuple

from simloader.scenario.schema import START_METHODS, Loader
from simloader.trace.feed_libraries import library_named
from simloader.trace.interference import Interference
from simloader.trace.loop_profile import LoopProfile
from simloader.trace.loop_rows import OWN_FEED, FeedTime
from simloader.trace.rows import (
    BatchField,
    BeginRow,
    CalibrationRow,
    ChangeRow,
    ConsumerRow,
    DeviceRow,
    EndRow,
    FailureRow,
    FetchRow,
    GeneratorRow,
    LaunchRow,
    LoaderRow,
    MachineRow,
    PassRow,
    ReportRow,
    SamplerRow,
    StackRow,
    TotalsRow,
    TurnRow,
    VitalsRow,
)

# Reads count as cold if this share of their bytes came from a device, and more than one page in all.
_COLD_BYTES_SHARE = 0.2
_PAGE_BYTES = 4096
_MESSAGE_BYTES = 2048
_COLD_FETCHES_SHARE = 0.05
_LEAST_RESTARTS = 5
_RESTARTED_SHARE = 0.9
_PROCESS_METHODS = (*START_METHODS, "loky", "loky_init_main")


class Host(NamedTuple):
    """One node, as the job really has it."""

    cores: float
    memory_bytes: int
    shm_bytes: int | None
    open_files: int | None = None
    threads_per_core: float = 1.0


@dataclass
class RecordedEpoch:
    """Without a `begin` its first rows were dropped, and without an `end` the program never left it."""

    begin: BeginRow | None = None
    end: EndRow | None = None
    turns: list[TurnRow] = field(default_factory=list)
    fetches: list[FetchRow] = field(default_factory=list)
    device: dict[int, DeviceRow] = field(default_factory=dict)  # by batch
    # Behind a prefetch thread, the loop's side of the first `turns`. Empty unless the two match in every epoch.
    taken: list[ConsumerRow] = field(default_factory=list)
    # The program went through it on an iterator that it keeps, so no row tells its end
    is_finished: bool = False

    @property
    def loop_turns(self) -> list[TurnRow]:
        """The turns as the loop had them. A prefetch thread has received the batches already."""
        if not self.taken:
            return self.turns
        return [
            turn._replace(
                asked_s=taken.asked_s,
                delivered_s=taken.delivered_s,
                receive_s=0.0,
                step_cpu_s=taken.step_cpu_s,
                step_queued_s=0.0,
                updates=taken.updates,
            )
            for turn, taken in zip(self.turns, self.taken, strict=False)
        ]

    @property
    def start_s(self) -> float:
        return self.begin.start_s if self.begin else self.turns[0].asked_s

    @property
    def last_s(self) -> float:
        return (self.taken or self.turns)[-1].delivered_s

    @property
    def came_from_disk(self) -> bool:
        fetches = self.fetches
        if len(fetches) > 2 and not fetches[0].opens:
            fetches = fetches[1:]  # A new worker's first fetch may read libraries as well as data.
        least_fetches = max(min(2, len(fetches) // 4), _COLD_FETCHES_SHARE * len(fetches))
        least_bytes = max(_PAGE_BYTES, _COLD_BYTES_SHARE * sum(fetch.read_bytes for fetch in fetches))
        disk_bytes = [fetch.disk_bytes for fetch in fetches if fetch.disk_bytes]
        return len(disk_bytes) >= least_fetches and sum(disk_bytes) > least_bytes


@dataclass
class RecordedRank:
    """One loader in one process. `epochs` has those that delivered a batch."""

    row: LoaderRow
    loader: Loader
    epochs: list[RecordedEpoch] = field(default_factory=list)
    vitals: list[VitalsRow] = field(default_factory=list)
    failures: list[FailureRow] = field(default_factory=list)
    totals: TotalsRow | None = None
    sampler: SamplerRow | None = None
    stacks: dict[int, StackRow] = field(default_factory=dict)
    is_cut: bool = False  # the limit on disk use has dropped its oldest rows
    damaged_lines: int = 0
    host: Host = Host(1, 2**40, None)  # noqa: RUF009
    launch: LaunchRow | None = None
    machine: list[MachineRow] = field(default_factory=list)  # of its launch
    interference: Interference = Interference()  # noqa: RUF009
    shared_files: tuple[str, ...] = ()
    generators: list[GeneratorRow] = field(default_factory=list)
    reports: list[ReportRow] = field(default_factory=list)
    changes: list[ChangeRow] = field(default_factory=list)
    status: int | None = None
    # Of a loader that was calibrated: the same pipeline at the probe's settings, each with its `plan`
    calibration: CalibrationRow | None = None
    passes: list["RecordedRank"] = field(default_factory=list)
    plan: PassRow | None = None
    profile: LoopProfile | None = None  # of its process
    # What `replay_of` has made of it, by the windows
    replays: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def is_sampled(self) -> bool:
        """Nothing of its feed could be hooked, so its waits come from the loop's profile."""
        return self.row.feed == OWN_FEED

    @property
    def feed_time(self) -> FeedTime | None:
        return self.profile.feed(self.row.number) if self.profile else None

    @property
    def has_own_feed(self) -> bool:
        """Its loading is not a DataLoader's, or one without workers only passes on what another library loads."""
        if (time := self.feed_time) is None or not self.row.sees_fetches:
            return time is not None
        libraries = filter(None, map(library_named, time.libraries))
        is_plain = self.loader.num_workers or not self.row.is_iterable or self.has_prefetch_thread or self.calibration
        return not is_plain and any(library.is_loader for library in libraries)

    @property
    def turns(self) -> list[TurnRow]:
        return list(chain.from_iterable(epoch.turns for epoch in self.epochs))

    @property
    def fetches(self) -> list[FetchRow]:
        return list(chain.from_iterable(epoch.fetches for epoch in self.epochs))

    @cached_property
    def has_prefetch_thread(self) -> bool:
        turns = self.turns
        return 2 * sum(turn.in_thread for turn in turns) > len(turns)

    @property
    def is_loop_unseen(self) -> bool:
        """Only a prefetch thread's waits were recorded, and they say nothing of the loop's."""
        return self.has_prefetch_thread and not self.epochs[0].taken

    @property
    def has_thread_workers(self) -> bool:
        return bool(self.loader.num_workers) and self.row.settings.get("start_method", "fork") not in _PROCESS_METHODS

    @property
    def device(self) -> str:
        """The kind of accelerator that the program used, if one was seen."""
        return "" if self.totals is None else self.totals.device or ("cuda" if self.totals.uses_cuda else "")

    @property
    def sampler_s(self) -> float:
        """The sampler's mean time for a batch."""
        return self.sampler.wall_s / self.sampler.calls if self.sampler and self.sampler.calls > 0 else 0.0

    @property
    def batch_fields(self) -> tuple[BatchField, ...]:
        return next((fetch.fields for each in (self, *self.passes) for fetch in each.fetches if fetch.fields), ())

    @cached_property
    def has_reads(self) -> bool:
        """Whether its fetches read more than the hand-over's own messages."""
        fetches = self.fetches
        return (
            sum(fetch.read_bytes > _MESSAGE_BYTES for fetch in fetches if fetch.number) > 1  # refills
            or median([fetch.read_bytes for fetch in fetches] or [0]) > _MESSAGE_BYTES
            or any(epoch.came_from_disk for epoch in self.epochs)
        )

    @property
    def is_pinning_futile(self) -> bool:
        """pin_memory=True was given, and torch found no accelerator to pin for."""
        begins = [epoch.begin for epoch in self.epochs if epoch.begin]
        return bool(self.row.settings.get("pin_memory") and begins) and all(each.is_pinned is False for each in begins)

    @cached_property
    def updated_batches(self) -> list[list[int]]:
        """In each epoch, those that follow an optimizer step. No first batch counts: a validation pass's does too."""
        return [[turn.batch for turn in epoch.loop_turns if turn.updates and turn.batch] for epoch in self.epochs]

    @cached_property
    def accumulate(self) -> int:
        """The usual number of batches from one optimizer step to the next."""
        gaps = [later - batch for batches in self.updated_batches for batch, later in pairwise(batches)]
        return max(1, mode(gaps or [1]))

    @property
    def restarts_iterator(self) -> bool:
        """The program makes a new iterator for each batch, as next(iter(loader)) does."""
        single = sum(len(epoch.turns) == 1 and not self.is_whole(epoch) for epoch in self.epochs)
        return single >= max(_LEAST_RESTARTS, _RESTARTED_SHARE * len(self.epochs))

    @property
    def sees_queueing(self) -> bool:
        return self.launch is None or self.launch.has_proc

    def passes_for(self, *purposes: str) -> list["RecordedRank"]:
        return [each for each in self.passes if each.plan and each.plan.purpose in purposes and each.epochs]

    def is_whole(self, epoch: RecordedEpoch) -> bool:
        """Lightning stops at a loader's length, without asking for more."""
        if epoch.begin is None:
            return False
        if epoch.is_finished or (epoch.end and epoch.end.reason == "exhausted"):
            return True
        samples, size = self.row.samples, self.loader.batch_size
        if not samples:
            return False
        return len(epoch.turns) >= (samples // size if self.loader.drop_last else -(-samples // size))


@dataclass
class RecordedLoader:
    """One loader of the program, with a part for each rank that was recorded."""

    ranks: list[RecordedRank]
    most_updates: int = 0  # the `updates` of the recording's loader that has most

    @property
    def batches(self) -> int:
        totals = self.ranks[0].totals
        return max(totals.batches if totals else 0, len(self.ranks[0].turns))

    @cached_property
    def updates(self) -> int:
        """Its batches that follow an optimizer step."""
        return sum(map(len, self.ranks[0].updated_batches))

    @property
    def is_training(self) -> bool:
        """Optimizer steps tell, where any were seen. Otherwise, validation runs under no_grad or inference_mode."""
        turns = self.ranks[0].turns
        if self.most_updates and turns:
            # A program may train on several loaders, side by side or one after the other.
            return 2 * self.updates >= min(self.most_updates, len(turns))
        return 2 * sum(turn.has_gradients for turn in turns) >= len(turns)

    @property
    def is_calibrated(self) -> bool:
        return self.ranks[0].calibration is not None


@dataclass
class Recording:
    path: Path
    loaders: list[RecordedLoader]  # in the order of their first use
    reports: list[ReportRow] = field(default_factory=list)  # about no one loader
    faults: list[str] = field(default_factory=list)  # of the recorder's own
    # Files that are not as they were written, relative to `path`
    missing_files: list[str] = field(default_factory=list)
    cut_files: list[str] = field(default_factory=list)
    unfed: list[LoopProfile] = field(default_factory=list)  # of loops in which no feed was found
    saw_torch: bool = False  # the recorder ran in a process that imported torch


def shown_loader(recording: Recording) -> RecordedLoader:
    """The loader that was calibrated, or else the one that training used most."""
    return max(recording.loaders, key=lambda each: (each.is_calibrated, each.is_training, each.updates, each.batches))


def own_rank(recording: Recording, rank: RecordedRank) -> RecordedRank:
    """The program's own loader, if `simloader run` built this one."""
    place = (rank.row.host, rank.row.pid, rank.row.continues)
    ranks = (each for loader in recording.loaders for each in loader.ranks)
    return next((each for each in ranks if (each.row.host, each.row.pid, each.row.number) == place), rank)
