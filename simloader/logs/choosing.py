"""Picks the training loop among all that a log speaks of, and holds its waits against any other lines' clock."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simloader.errors import InputError
from simloader.logs import loggers
from simloader.logs.loops import FoundLoop
from simloader.logs.passes import SAME_TOTAL, overruled
from simloader.scenario.units import format_seconds, plural
from simloader.trace.logged import ClockCheck, Log, Loop, SkippedLines

_LEAST_HOME_MADE_LINES = 3
# Other output may happen to look like these, so any other logger goes before them.
_LOOSE = (loggers.HOME_MADE, loggers.BAR_FIGURES, loggers.LIST)
_MUCH_OF_THE_TIME = 0.25  # of the longest bar's: less is not the training loop, however many items it counts


def _has_waits(found: FoundLoop) -> bool:
    return bool(found.fault or (found.loop and found.loop.has_waits))


def _clocked(every: Sequence[FoundLoop]) -> FoundLoop | None:
    """Of the loops without waits, the one that counts most steps and takes much of the time."""
    loops = [(each, each.loop) for each in every if each.loop and not each.loop.has_waits]
    loops = [(each, loop) for each, loop in loops if loop.phase == "training"] or loops
    longest_s = max((loop.windows.total_s or 0 for _, loop in loops), default=0)
    loops = [(each, loop) for each, loop in loops if (loop.windows.total_s or 0) >= _MUCH_OF_THE_TIME * longest_s]
    return max(loops, key=lambda pair: (pair[1].lines, pair[1].windows.count), default=(None,))[0]


def _preference(found: FoundLoop) -> tuple[bool, bool, bool, int]:
    is_training = found.key.phase.startswith("training")
    return found.logger not in _LOOSE, found.logger != loggers.LIST, is_training, found.lines


def _objection(timed: Loop, clocked: Loop) -> str | None:
    """Why figures that are only named like waits are not those of the loop that other lines count."""
    batches, counted = timed.windows.count, clocked.windows.count
    if not timed.is_counted and counted > SAME_TOTAL * batches:
        return (
            f"{plural(timed.lines, 'line')} without a step's number have a figure that is named like a wait, "
            f"but the log counts {plural(counted, 'batch')}. So they do not give each batch's wait."
        )
    if timed.is_sampled and clocked.is_clocked and clocked.lines > 2 * timed.lines:
        mean = format_seconds(timed.windows.mean_wait_s)
        return f"Only {plural(timed.lines, 'line')} give a wait ({mean} on average), so stalls may fall between them."
    is_covered = not timed.is_counted or batches <= SAME_TOTAL * counted
    printed_s = float((timed.windows.wait_s / timed.windows.batches).sum())
    return overruled(printed_s, clocked.windows.total_s or 0.0) if is_covered and clocked.is_clocked else None


def _against(timed: Loop, clocked: Loop) -> Loop:
    """A loop without timestamps, with the clock of other lines that count the same batches."""
    own, other = timed.windows, clocked.windows
    if timed.clock.batches or not 1 / SAME_TOTAL <= own.count / other.count <= SAME_TOTAL:
        return timed
    timed = replace(timed, is_counted=True)
    if not clocked.is_clocked or other.total_s is None:
        return timed
    # An epoch's start may be in one and not in the other, and a clock in whole seconds is off by one in each.
    error_s = timed.passes + float(
        np.nansum(own.time_s[own.is_start]) + other.time_s[other.is_start & (other.epoch > 0)].sum()
    )
    clock_s = other.total_s * own.count / other.count
    return replace(timed, clock=ClockCheck(own.count, clock_s, own.total_s or own.total_wait_s, error_s))


def choose(every: list[FoundLoop], name: str, is_wait_named: bool, notes: list[str]) -> Log | None:
    """None if no loop has times."""
    timed = [each for each in every if _has_waits(each)]
    found = [each for each in timed if each.logger != loggers.HOME_MADE or each.lines >= _LEAST_HOME_MADE_LINES]
    best, clocked, objection = max(found, key=_preference, default=None), _clocked(every), None
    other = clocked.loop if clocked else None
    if best and best.loop and other and best.logger.goes_by_name:
        objection = _objection(best.loop, other)
    notes += [reason for reason in (objection, *(each.objection for each in every)) if reason][:1]
    if (
        other
        and other.windows.total_s
        and ((objection and not is_wait_named) or not best or (best.fault and best.logger in _LOOSE))
    ):
        best, found, timed = clocked, [each for each in every if each.loop and not each.loop.has_waits], []
    if best is None:
        return None
    ranks = sorted((each for each in found if each.key[:-1] == best.key[:-1]), key=lambda each: each.key.rank)
    # A few lines that lost their label are no rank of their own.
    ranks = [each for each in ranks if each.key.rank >= 0 or each.lines > best.lines / 2]
    if (loop := ranks[0].loop) is None or ranks[0].fault:
        raise ranks[0].fault or InputError("no timings were found.")
    if loop.has_waits and other:
        loop = replace(loop, is_sampled=True) if objection else _against(loop, other)
    others = {each.key[:-1]: each for each in reversed(found) if each.key.logger == best.key.logger}
    other_loaders = [each.loop for key, each in others.items() if each.loop and key != best.key[:-1]]
    unused = [each for each in timed if each.key.logger != best.key.logger]
    if best.key.logger == loggers.MMENGINE:
        # Its JSON has an unmarked record for each validation: a mean over batches that it does not count.
        means = [each.loop for each in unused if each.loop and each.logger == loggers.HOME_MADE]
        other_loaders += [replace(each, phase="validation", is_sampled=True) for each in means]
        unused = [each for each in unused if each.logger != loggers.HOME_MADE]
    unused += [each for each in timed if each.key[:-1] == best.key[:-1] and all(each is not rank for rank in ranks)]
    skipped = SkippedLines(sum(each.lines for each in unused))
    other_ranks = tuple(each.loop for each in ranks[1:] if each.loop)
    return Log(name, ranks[0].logger, loop, other_ranks, tuple(other_loaders), skipped=skipped)
