"""What the advised settings gain: one figure, in the words of every view."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.scenario.units import format_speedup, plural
from simloader.trace.summary import Record
from simloader.views.run_length import run_length
from simloader.views.screens.ranking import doubts_in
from simloader.views.text import at_most, multiple

CLEAR_GAIN = 0.025  # a little above what the search takes for noise
_SLOWER = 0.99
_FAR_OFF = 1.3  # between a predicted gain and the measured one, from where the model's other gains are not told


class Gain(NamedTuple):
    text: str
    has_change: bool  # settings to paste follow it
    is_trusted: bool  # the model's figures may be told


def _check_of(tuning: Record) -> Mapping[str, Any]:
    check: Mapping[str, Any] = tuning.get("check") or {}
    return check


def _subject(tuning: Record, settings: str = "these settings") -> str:
    edits = tuning.edits
    if tuning.given.own_feed:
        return "With this change"
    if len(edits) == 1 and edits[0]["setting"] == "num_workers" and not tuning.feeding.changes:
        workers = plural(edits[0]["value"], "worker") if edits[0]["value"] else "no workers"
        return f"With {workers}{' a rank' if tuning.given.trainer.ranks > 1 else ''}"
    return f"With {settings}"


def _saving(tuning: Record, speedup: float, bound: str = "") -> str:
    length = run_length(tuning.given, tuning.current, tuning.feeding.present_slowdown)
    return f" {length.saving(speedup, bound)}" if length else ""


def _without_change(tuning: Record) -> str:
    if tuning.given.undecoded:
        return "No settings can be advised, because they depend on what decoding costs."
    if not tuning.given.can_promise_gains:
        return "No setting is advised."
    if tuning.given.own_feed:
        return "No other number of producers is faster."
    if tuning.given.holds_workers:
        return "No setting is both faster and sure to give the same samples."
    return "No other loader setting is faster."


def _measured(tuning: Record, measured: float, is_trusted: bool) -> Gain:
    predicted = _check_of(tuning).get("predicted_speedup") or tuning.steady_speedup
    beside = f"; {multiple(predicted)} was predicted" if is_trusted else ""
    is_trusted &= 1 / _FAR_OFF < measured / predicted < _FAR_OFF
    if measured < 1 + CLEAR_GAIN <= predicted or measured < 1 - CLEAR_GAIN:
        outcome = format_speedup(measured) if measured < 1 else "not clearly faster"
        return Gain(
            f"Keep the present settings. {_subject(tuning, 'the others')} it was {outcome} (measured{beside}).",
            False,
            is_trusted=False,
        )
    if measured < 1 + CLEAR_GAIN:
        return Gain("These settings are as fast (measured), and use less memory or fewer workers.", True, is_trusted)
    text = f"{_subject(tuning)} it is {format_speedup(measured)} (measured{beside}).{_saving(tuning, measured)}"
    return Gain(text, True, is_trusted)


def _predicted(tuning: Record, with_range: bool) -> str:
    bound, is_past_warm_up = at_most(tuning.current), tuning.steady_speedup - tuning.speedup >= CLEAR_GAIN
    speedup = tuning.steady_speedup if is_past_warm_up else tuning.speedup
    if speedup < 1 + CLEAR_GAIN:
        return "No setting is clearly faster. These are as fast, and use less memory or fewer workers."
    low, high = map(multiple, tuning.speedup_range)
    remark = f" (90%: {low} to {high})" if with_range and low != high else ""
    gain = format_speedup(speedup, bound) + (" past its warm-up" if is_past_warm_up else remark)
    return f"{_subject(tuning)} it is predicted to be {gain}.{_saving(tuning, speedup, bound)}"


def _only_saves_memory(tuning: Record) -> bool:
    """That is no reason to edit a program whose loader keeps up."""
    has_fewer = tuning.scenario.loader.num_workers < tuning.given.loader.num_workers
    is_as_fast = max(tuning.speedup, tuning.steady_speedup) < 1 + CLEAR_GAIN
    return has_fewer and is_as_fast and tuning.current.bottleneck == "trainer" and not _check_of(tuning)


def gain_of(tuning: Record, with_range: bool = True) -> Gain:
    """Against the present settings. A measured gain leads, and a doubted prediction has no figure."""
    is_trusted = tuning.given.can_promise_gains and not doubts_in(tuning.current.findings, tuning.given)
    if not tuning.edits:
        return Gain(_without_change(tuning), False, is_trusted)
    if any(finding.code in WOULD_FAIL for finding in tuning.current.findings):
        text = "The present settings do not fit this machine. These are the best that the search found."
    elif tuning.speedup < _SLOWER:
        loss = f" The best of those that are load {1 - tuning.speedup:.0%} fewer samples a second."
        text = f"The present settings are not allowed.{loss if is_trusted else ' These are the best that are.'}"
    elif _only_saves_memory(tuning):
        fewer = plural(tuning.scenario.loader.num_workers, "worker")
        return Gain(f"No other loader setting is clearly faster. With {fewer} it would be as fast.", False, is_trusted)
    elif measured := _check_of(tuning).get("measured_speedup"):
        return _measured(tuning, measured, is_trusted)
    elif not is_trusted:
        text = "These settings look best, but what they gain cannot be told from this measurement."
    else:
        text = _predicted(tuning, with_range)
    return Gain(text, True, is_trusted)
