"""Where a recorded run's time went, in parts that add up to its length."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from simloader.trace import loop_rows
from simloader.trace.loop_rows import DATA, GARBAGE, OTHER, SAVING, START_UP, STEP, VALIDATION, LoopLine
from simloader.trace.recording import RecordedRank, Recording
from simloader.trace.replay import Replay

ENDING = "ending"
UNSAMPLED = "not sampled"
_LEAST_LINE = 0.01  # of the run. Smaller lines of one kind are told together.


class Part(NamedTuple):
    kind: str
    call: str
    file: str
    line: int
    time_s: float
    gil_s: float = 0.0
    rare_s: float = 0.0  # outside the usual turns


def _kind_in(line: LoopLine, validating: dict[int, RecordedRank]) -> tuple[str, str, str, int]:
    if line.phase == START_UP:
        return START_UP, "", line.file, line.line
    if line.loader in validating and line.kind not in (SAVING, GARBAGE):
        file, _, number = validating[line.loader].row.site.rpartition(":")
        return VALIDATION, "", file, int(number) if number.isdecimal() else 0
    return ENDING if line.phase == loop_rows.LAST and line.kind == OTHER else line.kind, *line[1:4]


def validating_loaders(recording: Recording, rank: RecordedRank) -> dict[int, RecordedRank]:
    """Of the same process, by their numbers there. Where nothing trains, nothing validates."""
    if not any(loader.is_training for loader in recording.loaders):
        return {}
    others = (other for loader in recording.loaders if not loader.is_training for other in loader.ranks)
    return {each.row.number: each for each in others if each.profile is rank.profile and not each.is_sampled}


def _with_timed_waits(lines: list[LoopLine], replay: Replay, from_s: float) -> list[LoopLine]:
    """A loader's waits were timed, which is more exact than sampling them."""
    rank = replay.rank
    if rank.is_sampled or rank.is_loop_unseen or (rank.is_cut and rank.has_prefetch_thread):
        return lines
    timed_s = sum(each.wait_s for epoch in replay.epochs for each in epoch if each.asked_s >= from_s)
    timed_s = rank.totals.wait_s if rank.is_cut and rank.totals else timed_s
    looping = [line for line in lines if line.phase != START_UP]
    waits = [line for line in looping if (line.kind, line.loader) == (DATA, rank.row.number)]
    steps = [line for line in looping if line.loader == rank.row.number and line.kind not in (DATA, GARBAGE)]
    waits_s, steps_s = (sum(line.time_s for line in each) for each in (waits, steps))
    if not steps_s:
        return lines
    timed_s = min(timed_s, waits_s + steps_s)
    file, _, number = rank.row.site.rpartition(":")
    unsampled = LoopLine(DATA, "", file, int(number) if number.isdecimal() else 0, loop_rows.USUAL, -1, 0.0, 0.0)
    place = max((line for line in waits if line.file), key=lambda line: line.time_s, default=unsampled)
    factor = (waits_s + steps_s - timed_s) / steps_s
    return [
        place._replace(time_s=timed_s, phase=loop_rows.USUAL),
        *(line._replace(time_s=line.time_s * factor, gil_s=line.gil_s * factor) for line in steps),
        *(line for line in lines if line not in waits and line not in steps),
    ]


def _merged(parts: Iterable[Part]) -> list[Part]:
    by_place = defaultdict(list)
    for part in parts:
        by_place[part[:4]].append(part[4:])
    return [Part(*place, *map(sum, zip(*times_s, strict=True))) for place, times_s in by_place.items()]


def parts_of(recording: Recording, replay: Replay) -> list[Part]:
    """The largest first. Empty for a run that was not profiled."""
    rank = replay.rank
    if rank.profile is None:
        return []
    totals, from_s = rank.profile.totals, 0.0
    lines = [line for line in totals.lines if line.time_s > 0]
    if totals.is_stopped:
        lines = [line for line in lines if line.phase not in (START_UP, loop_rows.FIRST)]
        from_s = totals.moment_s - sum(line.time_s for line in lines)
    validating = validating_loaders(recording, rank)
    if rank.row.number not in validating:
        lines = _with_timed_waits(lines, replay, from_s)
    parts = [
        Part(*_kind_in(line, validating), line.time_s, line.gil_s, line.time_s * (line.phase != loop_rows.USUAL))
        for line in lines
    ]
    if not totals.is_stopped and rank.machine and rank.launch and rank.launch.host == rank.row.host:
        parts.append(Part(START_UP, "", "", 0, max(0.0, totals.first_s - rank.machine[0].moment_s)))
        after_s = max(0.0, rank.machine[-1].moment_s - totals.moment_s)
        parts.append(Part(ENDING if totals.is_final else UNSAMPLED, "", "", 0, after_s))
    parts = _merged(parts)
    least_s = _LEAST_LINE * sum(part.time_s for part in parts)
    parts = _merged(
        part if part.time_s >= least_s or part.kind == DATA else Part(part.kind, "", "", 0, *part[4:]) for part in parts
    )
    return sorted((part for part in parts if part.time_s > 0), key=lambda part: -part.time_s)


def name_of(part: Part) -> str:
    if part.kind == OTHER:
        return f"{part.call}()" if part.call else "a line of the loop" if part.file else "other lines"
    return {DATA: "waiting for data", STEP: "the step"}.get(part.kind, part.kind)
