"""How much each finding weighs on a first screen. A code that is not listed here names a cause of lost time."""

import re
from collections.abc import Iterable, Iterator

from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.findings.self_check import BusyMachine, PoorFit
from simloader.scenario.schema import Scenario
from simloader.trace.summary import WordedFinding
from simloader.views.layout.blocks import Findings
from simloader.views.layout.first_screen import Part, Rank, part

# The first that applies comes before the answer, and no predicted gain stands beside it.
_DOUBTS = (PoorFit.CODE, BusyMachine.CODE, "unexplained-time", "partial-recording", "other-data")
# The training is wrong, or will not finish.
_HARMS = (
    *WOULD_FAIL,
    *("duplicate-data", "unsharded-stream", "same-random-stream", "repeated-epochs", "shared-handle", "uneven-ranks"),
    *("hang", "worker-died", "retry-loop", "memory-growth"),
)
_HINTS = ("float64", "tiny-tensors", "pickled-arrays", "idle-workers", "settings-replaced", "plan-setting")
_CAVEATS = ("upper-bound", "extrapolated", "carried-over", "step-scaled", "max-batches", "cached", "partial-log")
_RANKS = {
    **dict.fromkeys((*_HARMS, "live-change"), Rank.ALWAYS),
    **dict.fromkeys((*_DOUBTS, *_HINTS), Rank.DETAIL),
    **dict.fromkeys(_CAVEATS, Rank.CAVEAT),
    **dict.fromkeys(("measurement", "skipped-lines"), Rank.EXTRA),
}
_ONLY_IN_FULL = ("extended", "loader-speed", "node-preset")
_SENTENCE_END = re.compile(r"(?<=[^\s.]\.) (?=[A-Z`])|\n")


def rank_of(code: str) -> Rank:
    return _RANKS.get(code, Rank.CAUSE)


def opening(text: str) -> str:
    """A finding's first sentence says what was found, and the others what to do."""
    return _SENTENCE_END.split(text, maxsplit=1)[0]


def doubts_in(findings: Iterable[WordedFinding], scenario: Scenario | None) -> list[WordedFinding]:
    """The weightiest first. A container that only met its own CPU quota was measured as it will run."""
    was_alone = scenario is not None and scenario.origin is not None and scenario.origin.was_crowded is False
    found = {each.code: each for each in findings if not (was_alone and each.code == BusyMachine.CODE)}
    return [found[code] for code in _DOUBTS if code in found]


def untold(findings: Iterable[WordedFinding], verdict: str) -> list[WordedFinding]:
    """Each once, and none that the verdict has spelled out."""
    return list({each.message: each for each in findings if each.message not in verdict}.values())


def finding_parts(findings: Iterable[WordedFinding]) -> Iterator[Part]:
    """Each finding's first sentence, and all of it where there is room. A code is sure of its place only once."""
    seen = set()
    for finding in sorted(findings, key=lambda each: rank_of(each.code)):
        if finding.code in _ONLY_IN_FULL:
            continue
        rank = max(rank_of(finding.code), Rank.CAUSE if finding.code in seen else Rank.ALWAYS)
        seen.add(finding.code)
        short = part(rank, Findings([WordedFinding(code=finding.code, message=opening(finding.message))]))
        fuller = Rank.CAUSE if rank == Rank.ALWAYS else Rank.CURE if rank == Rank.CAUSE else Rank.EXTRA
        yield from (short, Part(fuller, [Findings([finding])], replaces=short))
