"""Reads a recording. Nothing in it is ever run, and a line that is damaged is counted and passed over."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from simloader.errors import InputError, quote
from simloader.files import read_bytes
from simloader.scenario.checking import check
from simloader.scenario.schema import Loader
from simloader.trace import rows
from simloader.trace.rows import (
    BeginRow,
    CutRow,
    EndRow,
    ExitRow,
    FailureRow,
    FetchRow,
    LaunchRow,
    LoaderRow,
    ReportRow,
    TotalsRow,
    TurnRow,
    VitalsRow,
)

Row = TypeVar("Row")
_KINDS = {tag: kind for kind, tag in rows.TAGS.items()}
_LARGEST_FILE_BYTES = 2**31


@cache
def _checker(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False))


class Rows:
    """The rows of a file and of its `.old` half, by kind."""

    def __init__(self, path: Path) -> None:
        self._listed: dict[str, list[Any]] = defaultdict(list)
        self.damaged_lines = 0
        lines: list[bytes] = []
        for part in (path.with_suffix(".old.jsonl"), path):
            # The last line is unfinished, or empty.
            lines += read_bytes(part, _LARGEST_FILE_BYTES).split(b"\n")[:-1] if part.is_file() else []
        for line in lines:
            try:
                tag, *fields = json.loads(line)
                self._listed[rows.TAGS[_KINDS[tag]]].append(fields)
            except (ValueError, TypeError, KeyError, RecursionError):
                self.damaged_lines += 1
        self.lost_beginning = bool(lines) and lines[0].startswith(f'["{rows.TAGS[CutRow]}"'.encode())

    def of(self, kind: type[Row]) -> list[Row]:
        listed = self._listed.pop(rows.TAGS[kind], [])
        any_kind: Any = kind
        try:
            return list(_checker(any_kind).validate_python(listed))
        except ValidationError as error:
            damaged = {problem["loc"][0] for problem in error.errors()}
            self.damaged_lines += len(damaged)
            return list(_checker(any_kind).validate_python([row for at, row in enumerate(listed) if at not in damaged]))


@dataclass
class RecordedEpoch:
    """Without a `begin` its first rows were dropped, and without an `end` the program never left it."""

    begin: BeginRow | None = None
    end: EndRow | None = None
    turns: list[TurnRow] = field(default_factory=list)
    fetches: list[FetchRow] = field(default_factory=list)

    @property
    def start_s(self) -> float:
        return self.begin.start_s if self.begin else self.turns[0].asked_s

    @property
    def last_s(self) -> float:
        return self.turns[-1].delivered_s


@dataclass
class RecordedRank:
    """One loader in one process. `epochs` has those that delivered a batch."""

    row: LoaderRow
    loader: Loader
    epochs: list[RecordedEpoch]
    vitals: list[VitalsRow]
    failures: list[FailureRow]
    totals: TotalsRow | None
    is_cut: bool  # the limit on disk use has dropped its oldest rows
    damaged_lines: int
    launch: LaunchRow | None = None
    reports: list[ReportRow] = field(default_factory=list)
    status: int | None = None

    @property
    def turns(self) -> list[TurnRow]:
        return [turn for epoch in self.epochs for turn in epoch.turns]

    def is_whole(self, epoch: RecordedEpoch) -> bool:
        """Lightning stops at a loader's length, without asking for more."""
        if epoch.begin is None:
            return False
        if epoch.end and epoch.end.reason == "exhausted":
            return True
        samples, size = self.row.samples, self.loader.batch_size
        return bool(samples) and len(epoch.turns) >= ((samples or 0) + (size - 1) * (not self.loader.drop_last)) // size


@dataclass
class RecordedLoader:
    """One loader of the program, with a part for each rank that was recorded."""

    ranks: list[RecordedRank]

    @property
    def batches(self) -> int:
        totals = self.ranks[0].totals
        return max(totals.batches if totals else 0, len(self.ranks[0].turns))

    @property
    def is_training(self) -> bool:
        """Validation runs under no_grad or inference_mode."""
        turns = self.ranks[0].turns
        return 2 * sum(turn.has_gradients for turn in turns) >= len(turns)


@dataclass
class Recording:
    path: Path
    loaders: list[RecordedLoader]  # in the order of their first use
    reports: list[ReportRow]  # about no one loader


def read_process(folder: Path) -> list[RecordedRank]:
    listed = Rows(folder / rows.LOADERS_FILE)
    ranks = [_read_rank(folder, row) for row in listed.of(LoaderRow)]
    if listed.damaged_lines:
        raise InputError(f"{folder / rows.LOADERS_FILE} is damaged, so its loaders cannot be read. Record again.")
    return ranks


def _read_rank(folder: Path, row: LoaderRow) -> RecordedRank:
    names = {path.name.partition(".")[0] for path in folder.glob(f"{row.number}-worker*.jsonl")}
    loop = Rows(folder / f"{row.number}-loop.jsonl")
    lanes = [loop, *(Rows(folder / f"{name}.jsonl") for name in sorted(names))]
    fetches = [lane.of(FetchRow) for lane in lanes]
    # Files fill at different speeds. Only the stretch that all of them still cover is told.
    kept_s = max(
        (own[0].start_s for lane, own in zip(lanes, fetches, strict=True) if lane.lost_beginning and own), default=0
    )
    epochs: dict[int, RecordedEpoch] = defaultdict(RecordedEpoch)
    for begin in loop.of(BeginRow):
        epochs[begin.epoch].begin = begin if begin.start_s >= kept_s else None
    for end in loop.of(EndRow):
        epochs[end.epoch].end = end
    for turn in loop.of(TurnRow):
        if turn.dispatched_s >= kept_s:
            epochs[turn.epoch].turns.append(turn)
    everyone = sorted((fetch for own in fetches for fetch in own), key=lambda fetch: fetch.start_s)
    for fetch in everyone:
        epochs[fetch.epoch].fetches.append(fetch)
    size = row.settings.get("batch_size") or max(1, round(median([fetch.samples for fetch in everyone] or [1])))
    return RecordedRank(
        row=row,
        loader=check(Loader, row.settings | {"batch_size": size}),
        epochs=[epoch for _, epoch in sorted(epochs.items()) if epoch.turns],
        vitals=[vitals for lane in lanes for vitals in lane.of(VitalsRow)],
        failures=[failure for lane in lanes for failure in lane.of(FailureRow)],
        totals=next(reversed(loop.of(TotalsRow)), None),
        is_cut=any(lane.lost_beginning for lane in lanes),
        damaged_lines=sum(lane.damaged_lines for lane in lanes),
    )


def is_recording(path: Path) -> bool:
    try:
        return (path / rows.MANIFEST).is_file()
    except OSError:
        return False


def check_manifest(path: Path) -> None:
    if not is_recording(path):
        raise InputError(f"{path} is not a recording: it has no {rows.MANIFEST}. Name the folder that record wrote.")
    content = read_bytes(path / rows.MANIFEST, 2**16)
    try:
        manifest = json.loads(content)
        kind, version = manifest["format"], manifest["version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        kind = version = None
    if kind != rows.FORMAT:
        raise InputError(f"{path / rows.MANIFEST} is damaged, or not simloader's. Record again.")
    if version != rows.VERSION:
        raise InputError(
            f"{path} has format version {quote(version)}, and this simloader reads {rows.VERSION}. Upgrade it."
        )


def launch_folders(path: Path) -> list[Path]:
    return sorted(file.parent for file in path.glob(f"*/{rows.LAUNCH_FILE}"))


def read_recording(path: Path) -> Recording:
    check_manifest(path)
    ranks: list[RecordedRank] = []
    loose: list[ReportRow] = []
    for folder in launch_folders(path):
        lines = Rows(folder / rows.LAUNCH_FILE)
        launch, ending, reports = next(iter(lines.of(LaunchRow)), None), lines.of(ExitRow), lines.of(ReportRow)
        loose += [report for report in reports if report.loader < 0]
        for file in sorted(folder.glob(f"*/{rows.LOADERS_FILE}")):
            for rank in read_process(file.parent):
                rank.launch, rank.status = launch, ending[0].status if ending else None
                rank.reports = [each for each in reports if (each.pid, each.loader) == (rank.row.pid, rank.row.number)]
                ranks.append(rank)
    return Recording(path, _match_ranks(ranks), loose)


def _match_ranks(ranks: list[RecordedRank]) -> list[RecordedLoader]:
    """A rank's nth loader of a kind belongs with the other ranks' nth, even if one rank has more loaders."""

    def began_s(rank: RecordedRank) -> float:
        return rank.row.clock_offset_s + rank.totals.first_s if rank.totals else float("inf")

    groups: dict[tuple[Any, ...], list[RecordedRank]] = defaultdict(list)
    seen: Counter[tuple[Any, ...]] = Counter()
    for rank in sorted(ranks, key=began_s):
        kind = (rank.row.dataset, rank.row.settings.get("batch_size"), rank.loader.num_workers, rank.row.ranks)
        seen[*kind, rank.row.rank] += 1
        # An iterator that was made and never asked says nothing.
        if rank.epochs or rank.failures or rank.reports:
            groups[*kind, seen[*kind, rank.row.rank]].append(rank)
    return [RecordedLoader(sorted(group, key=lambda rank: rank.row.rank)) for group in groups.values()]
