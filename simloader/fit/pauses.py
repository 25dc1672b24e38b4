"""Names the rare long pauses that are kept out of the step's time."""

from collections.abc import Iterator
from pathlib import PurePath

from simloader.scenario.units import format_seconds, ordinal
from simloader.trace.findings import Finding, Note
from simloader.trace.replay import Replay

_NOTABLE_SHARE = 0.05  # of the recorded time


def rare_pauses(replay: Replay | None) -> Iterator[Finding]:
    if replay is None or not (pauses_s := replay.warm_up.pauses_s):
        return
    if sum(pauses_s.values()) < _NOTABLE_SHARE * replay.total_s:
        return
    longest = max(pauses_s, key=pauses_s.__getitem__)
    cycle = [replay.deliveries[position] for position in replay.cycles[longest]]
    from_s = cycle[0].turn.delivered_s
    to_s = from_s + sum(each.step_s for each in cycle)
    sampled = replay.rank.profile.pauses if replay.rank.profile else []
    within = [each for each in sampled if each.file and from_s < (each.start_s + each.end_s) / 2 < to_s]
    line = max(within, key=lambda each: each.end_s - each.start_s, default=None)
    place = f" at {PurePath(line.file).name}:{line.line}" if line else ""
    rest_s = sum(pauses_s.values()) - pauses_s[longest]
    others = f", and {len(pauses_s) - 1} more for {format_seconds(rest_s)} in all" if len(pauses_s) > 1 else ""
    yield Note(
        f"The {ordinal(longest + 1)} step paused for {format_seconds(pauses_s[longest])}{place}{others}, which is "
        "counted once, with the warm-up. Compiling again or saving does that. If it recurs in a longer run, that run "
        "is slower and gains less.",
        code="rare-pause",
    )
