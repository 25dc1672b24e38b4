"""Puts a recording together from its folder, and notices what the folder lacks."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median, median_high
from typing import Any

from simloader.errors import InputError, quote
from simloader.files import read_bytes
from simloader.scenario.checking import check
from simloader.scenario.schema import START_METHODS, Loader
from simloader.trace import rows
from simloader.trace.changes import final_rows
from simloader.trace.loop_epochs import split_epochs, with_consumers, with_steps_between
from simloader.trace.loop_profile import LoopProfile
from simloader.trace.loop_rows import NO_LOADER, PROFILE_FILE, LoopRow, PauseRow, ProducerRow
from simloader.trace.recording import Host, RecordedEpoch, RecordedLoader, RecordedRank, Recording
from simloader.trace.row_files import RowFile
from simloader.trace.rows import (
    BeginRow,
    CalibrationRow,
    ChangeRow,
    ConsumerRow,
    DeviceRow,
    EndRow,
    ExitRow,
    FailureRow,
    FetchRow,
    GeneratorRow,
    LaunchRow,
    LoaderRow,
    MachineRow,
    PassRow,
    ReportRow,
    SamplerRow,
    SharedFileRow,
    StackRow,
    TotalsRow,
    TurnRow,
    VitalsRow,
)
from simloader.trace.shared_machine import note_interference

_LARGEST_MANIFEST_BYTES = 2**16


def launch_folders(path: Path) -> list[Path]:
    launches = {file.parent for file in path.glob(f"*/{rows.LAUNCH_FILE}")}
    return sorted(launches | {file.parents[1] for file in path.glob(f"*/*/{rows.LOADERS_FILE}")})


def is_recording(path: Path) -> bool:
    try:
        return (path / rows.MANIFEST).is_file() or any(path.glob(f"*/*/{rows.LOADERS_FILE}"))
    except OSError:
        return False


def check_manifest(path: Path) -> bool:
    """Whether it is there and whole. A recording's rows can be read without it."""
    if not is_recording(path):
        raise InputError(f"{path} is not a recording: it has no {rows.MANIFEST}. Name the folder that record wrote.")
    kind = version = None
    with suppress(InputError, ValueError, TypeError, KeyError, RecursionError):
        manifest = json.loads(read_bytes(path / rows.MANIFEST, _LARGEST_MANIFEST_BYTES))
        kind, version = manifest["format"], manifest["version"]
    if kind is None and launch_folders(path):
        return False
    if kind != rows.FORMAT:
        raise InputError(f"{path / rows.MANIFEST} is damaged, or not simloader's. Record again.")
    if version not in range(1, rows.VERSION + 1):
        raise InputError(
            f"{path} has format version {quote(version)}, and this simloader reads up to {rows.VERSION}. Upgrade it."
        )
    return True


def read_recording(path: Path) -> Recording:
    reader = _Reader()
    if not check_manifest(path):
        (reader.cut if (path / rows.MANIFEST).exists() else reader.missing).add(path / rows.MANIFEST)
    ranks = [rank for folder in launch_folders(path) for rank in reader.read_launch(folder)]
    for rank in ranks:
        rank.host = _host_of(rank, ranks)
        for each in rank.passes:
            each.host = rank.host
        note_interference(rank, ranks)
    missing, cut = (sorted(str(file.relative_to(path)) for file in files) for files in (reader.missing, reader.cut))
    loaders = _match_ranks(ranks)
    most_updates = max((loader.updates for loader in loaders), default=0)
    for loader in loaders:
        loader.most_updates = most_updates
    return Recording(path, loaders, reader.reports, reader.faults, missing, cut, reader.unfed, reader.saw_torch)


def read_pass(launch_folder: Path, number: int) -> list[RecordedRank]:
    """One of the probe's passes, on each rank that ran it, while the recording is still being written."""
    listed = [
        (file.parent, RowFile(file).take(LoaderRow)) for file in sorted(launch_folder.glob(f"*/{rows.LOADERS_FILE}"))
    ]
    return [_Reader().read_rank(folder, row) for folder, found in listed for row in found if row.pass_number == number]


class _Reader:
    def __init__(self) -> None:
        self.reports: list[ReportRow] = []
        self.faults: list[str] = []
        self.missing: set[Path] = set()
        self.cut: set[Path] = set()
        self.unfed: list[LoopProfile] = []
        self.saw_torch = False
        self._has_ended = False

    def _open(self, path: Path) -> RowFile:
        file = RowFile(path)
        # While the program runs, a file may be in the middle of a write or not yet begun.
        if self._has_ended:
            self.missing.update(file.missing)
            self.cut.update(file.unfinished)
        return file

    def read_launch(self, folder: Path) -> list[RecordedRank]:
        file = RowFile(folder / rows.LAUNCH_FILE)
        launch, ending, reports = file.take_last(LaunchRow), file.take_last(ExitRow), file.take(ReportRow)
        self.missing.update(file.missing)
        self.cut.update(file.unfinished if launch else {folder / rows.LAUNCH_FILE} - self.missing)
        self.reports += [report for report in reports if report.loader < 0]
        # A recorder that met a fault has said so, and what it never wrote is not lost.
        self._has_ended = ending is not None and not ending.fault
        if ending is not None:
            self.faults += filter(None, [ending.fault])
            self.saw_torch |= ending.saw_torch
            self._check_sizes(folder, ending.file_bytes or {})
        ranks = _fed([rank for process in sorted(folder.glob("*/")) for rank in self._read_process(process)])
        for rank in ranks:
            rank.launch, rank.status = launch, ending and ending.status
            rank.reports = [each for each in reports if (each.pid, each.loader) == (rank.row.pid, rank.row.number)]
        for change in final_rows(file.take(ChangeRow)):
            for rank in ranks:
                rank.changes += [change] if (rank.row.pid, rank.row.number) == (change.pid, change.loader) else []
        ranks = _with_passes(ranks, file.take(PassRow), file.take_last(CalibrationRow))
        machine = sorted(file.take(MachineRow))
        for rank in ranks:
            rank.machine = machine
            _count_calibrated_samples(rank)
        return ranks

    def _check_sizes(self, folder: Path, file_bytes: dict[str, int]) -> None:
        found_bytes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.glob("*/*.jsonl")}
        for name, size_bytes in file_bytes.items():
            if name.endswith(PROFILE_FILE) and not (folder / name).parent.is_dir() and len(file_bytes) > 1:
                continue  # The process's other files tell of that loss.
            if name not in found_bytes:
                self.missing.add(folder / name.lstrip("/"))
            elif found_bytes[name] < size_bytes:
                self.cut.add(folder / name)

    def _read_process(self, folder: Path) -> list[RecordedRank]:
        profiled = RowFile(folder / PROFILE_FILE)
        own_row, totals = profiled.take_last(LoaderRow), profiled.take_last(LoopRow)
        has_loaders = bool(profiled.missing) or any(folder.glob("*-loop.jsonl"))
        listed = self._open(folder / rows.LOADERS_FILE) if has_loaders else RowFile(folder / rows.LOADERS_FILE)
        loaders = listed.take(LoaderRow)
        if listed.damaged_lines:
            raise InputError(f"{folder / rows.LOADERS_FILE} is damaged, so its loaders cannot be read. Record again.")
        ranks = [self.read_rank(folder, row) for row in loaders]
        if totals is None:
            return ranks
        children = {f"{path.name.partition('.')[0]}.jsonl" for path in folder.glob("producer-*.jsonl")}
        files = [profiled, *(RowFile(folder / name) for name in sorted(children))]
        profile = LoopProfile(
            totals, profiled.take(PauseRow), [row for each in files for row in each.take(ProducerRow)]
        )
        if own_row is not None and (feed := profile.feed(NO_LOADER)):
            own_row = own_row._replace(dataset=feed.call or "the loop's feed", site=f"{feed.file}:{feed.line}")
            ranks.append(own := self.read_rank(folder, own_row, profiled))
            own.epochs = own.epochs[-1:]  # Earlier ones were a model's runs during the set-up.
        elif own_row is not None:
            self.unfed.append(profile)
        for rank in (rank for rank in ranks if rank.row.pass_number is None):
            rank.profile = profile
        return ranks

    def read_rank(self, folder: Path, row: LoaderRow, loop: RowFile | None = None) -> RecordedRank:
        loop = loop or self._open(folder / f"{row.number}-loop.jsonl")
        turns = loop.take(TurnRow)
        names = {path.name.partition(".")[0] for path in folder.glob(f"{row.number}-worker*.jsonl")}
        names |= {f"{row.number}-worker{turn.worker}" for turn in turns if turn.worker >= 0}
        lanes = [loop, *(self._open(folder / f"{name}.jsonl") for name in sorted(names))]
        by_lane = [lane.take(FetchRow) for lane in lanes]
        # Files fill at different speeds. Only the stretch that all of them still cover is told.
        beginnings_s = [own[0].start_s for lane, own in zip(lanes, by_lane, strict=True) if lane.lost_beginning and own]
        kept_s = max([0.0, *beginnings_s, *(turn.dispatched_s for turn in turns[:1] if loop.lost_beginning)])
        epochs: dict[int, RecordedEpoch] = defaultdict(RecordedEpoch)
        for begin in loop.take(BeginRow):
            epochs[begin.epoch].begin = begin if begin.start_s >= kept_s else None
        for end in loop.take(EndRow):
            epochs[end.epoch].end = end
        for turn in turns:
            if turn.dispatched_s >= kept_s:
                epochs[turn.epoch].turns.append(turn)
        for timed in loop.take(DeviceRow):
            epochs[timed.epoch].device[timed.batch] = timed
        fetches = sorted((fetch for own in by_lane for fetch in own), key=lambda fetch: fetch.start_s)
        for fetch in fetches:
            if fetch.end_s >= kept_s:
                epochs[fetch.epoch].fetches.append(fetch)
        iterated = with_consumers([epoch for _, epoch in sorted(epochs.items()) if epoch.turns], loop.take(ConsumerRow))
        split = split_epochs(iterated)
        if not row.sees_fetches:
            loader = _loader_of(
                {"batch_size": _usual_size([turn.samples for turn in turns]), "start_method": "fork"}, []
            )
        elif row.is_batched:
            loader = _loader_of(row.settings, fetches)
        else:
            size = _usual_size([fetch.samples for fetch in fetches])
            loader = _loader_of(row.settings | {"batch_size": size}, [])
            row = row._replace(samples=_times(row.samples, size), dataset_samples=_times(row.dataset_samples, size))
        if len(split) > len(iterated) and loader.num_workers:
            loader = loader.but(persistent_workers=True)  # the nearest setting to an iterator that is kept
        rank = RecordedRank(
            row=row,
            loader=loader,
            epochs=split,
            vitals=[vitals for lane in lanes for vitals in lane.take(VitalsRow)],
            failures=[failure for lane in lanes for failure in lane.take(FailureRow)],
            totals=loop.take_last(TotalsRow),
            sampler=loop.take_last(SamplerRow),
            shared_files=tuple(name for shared in loop.take(SharedFileRow) for name in shared.names),
            generators=[generator for lane in lanes for generator in lane.take(GeneratorRow)],
            stacks={stack.number: stack for lane in lanes for stack in lane.take(StackRow)},
            is_cut=any(lane.lost_beginning for lane in lanes),
            damaged_lines=sum(lane.damaged_lines for lane in lanes),
        )
        _note_pinning_in_effect(rank)
        if rank.restarts_iterator:
            rank.epochs = with_steps_between(rank.epochs)
        return rank


def _fed(ranks: list[RecordedRank]) -> list[RecordedRank]:
    """A loop's own feed counts unless loaders fed as many steps, as they do beside ranks that get batches sent."""
    hooked = [rank for rank in ranks if not rank.is_sampled and rank.epochs]
    steps = max((sum(map(len, rank.updated_batches)) for rank in hooked), default=0)

    def counts(rank: RecordedRank) -> bool:
        turns = rank.turns
        is_elsewhere = any(each.profile is not rank.profile for each in hooked)
        return not hooked or (bool(turns) and turns[-1].has_gradients and not is_elsewhere and len(turns) > 2 * steps)

    return [rank for rank in ranks if not rank.is_sampled or counts(rank)]


def _note_pinning_in_effect(rank: RecordedRank) -> None:
    if rank.is_pinning_futile:
        rank.loader = rank.loader.but(pin_memory=False)


def _usual_size(sizes: list[int]) -> int:
    return median_high([size for size in sizes if size > 0] or [1])


def _times(items: int | None, size: int) -> int | None:
    return items and items * size


def _count_calibrated_samples(rank: RecordedRank) -> None:
    """Under batch_size=None the probe counted items, each of which is a batch."""
    facts = rank.calibration
    if facts is None or facts.is_batched:
        return
    size = _usual_size([fetch.samples for each in rank.passes for fetch in each.fetches])
    # A stream's samples were counted by its fetches, which look into the items.
    distinct_samples = facts.distinct_samples * (1 if rank.row.is_iterable else size)
    rank.calibration = facts._replace(samples=_times(facts.samples, size), distinct_samples=distinct_samples)
    rank.row = rank.row._replace(samples=rank.calibration.samples or rank.row.samples, is_batched=False)
    for each in (rank, *rank.passes):
        each.loader = each.loader.but(batch_size=size)


def _loader_of(settings: dict[str, Any], fetches: list[FetchRow]) -> Loader:
    size = settings.get("batch_size") or max(1, round(median([fetch.samples for fetch in fetches] or [1])))
    # Other libraries' contexts, such as loky's, start a new interpreter as spawn does.
    method = settings.get("start_method") if settings.get("start_method") in START_METHODS else "spawn"
    return check(Loader, settings | {"batch_size": size, "start_method": method})


def _with_passes(
    ranks: list[RecordedRank], plans: list[PassRow], calibration: CalibrationRow | None
) -> list[RecordedRank]:
    """The program's own loaders, and the probe's passes as parts of the pipeline that they ran."""
    own = [rank for rank in ranks if rank.row.pass_number is None]
    by_number: dict[int | None, PassRow] = {plan.number: plan for plan in plans}
    passes = sorted(
        (rank for rank in ranks if rank.row.pass_number in by_number), key=lambda each: each.row.pass_number or 0
    )
    for each in passes:
        each.plan = by_number[each.row.pass_number]
    if calibration is None or not passes:
        return own + passes
    first, settings = passes[0], calibration.loader or {}
    if first.row.probes is None:
        row = first.row._replace(dataset=calibration.source, samples=calibration.samples)
        own.append(
            RecordedRank(row._replace(settings=settings), first.loader, launch=first.launch, status=first.status)
        )
    for rank in own:
        place = (rank.row.pid, rank.row.number)
        rank.passes = [
            each for each in passes if rank.row.pass_number is not None or (each.row.pid, each.row.probes) == place
        ]
        if rank.passes:
            rank.calibration, rank.loader = calibration, _loader_of(settings, first.fetches)
            _note_pinning_in_effect(rank)
    return own


def _host_of(rank: RecordedRank, everyone: list[RecordedRank]) -> Host:
    """The limits that the command saw, unless it ran on another machine than this rank."""
    launch = rank.launch
    if launch is None or launch.host != rank.row.host:
        memory_bytes = max((look.free_bytes + look.anonymous_bytes for look in rank.vitals), default=0)
        return Host(len(rank.row.cores) or 1, memory_bytes or rank.host.memory_bytes, None)
    # With one command for each task of a job, each saw only the cores that it was bound to.
    fellows = [other.launch for other in everyone if other.launch and other.launch.host == launch.host]
    core_ids = {core for fellow in fellows for core in fellow.core_ids}
    cores = max(launch.cores, min(len(core_ids), launch.node_cores or 0))
    memory_bytes = min(
        round(launch.memory_bytes * cores / launch.cores), launch.node_memory_bytes or launch.memory_bytes
    )
    return Host(cores, memory_bytes, launch.shm_bytes, launch.open_files, launch.threads_per_core)


def _match_ranks(ranks: list[RecordedRank]) -> list[RecordedLoader]:
    """A rank's nth loader of a kind belongs with the other ranks' nth, even if one rank has more loaders."""

    def began_s(rank: RecordedRank) -> float:
        return rank.row.clock_offset_s + rank.totals.first_s if rank.totals else float("inf")

    groups: dict[tuple[Any, ...], list[RecordedRank]] = defaultdict(list)
    seen: Counter[tuple[Any, ...]] = Counter()
    # A loop's own feed comes last, so that the loaders keep the numbers that they had in the program.
    for rank in sorted(ranks, key=lambda rank: (rank.is_sampled, began_s(rank))):
        name = rank.row.feed if rank.is_sampled else rank.row.dataset
        added = rank.row.continues is not None and repr((rank.row.settings, rank.row.cures))
        kind = (name, rank.row.settings.get("batch_size"), rank.loader.num_workers, rank.row.ranks, added)
        seen[*kind, rank.row.rank] += 1
        # An iterator that was made and never asked says nothing.
        if rank.epochs or rank.failures or rank.reports or rank.passes or rank.changes:
            groups[*kind, seen[*kind, rank.row.rank]].append(rank)
    return [RecordedLoader(sorted(group, key=lambda rank: rank.row.rank)) for group in groups.values()]
