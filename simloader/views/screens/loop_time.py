"""Where the whole run's time goes."""

from collections import defaultdict

from simloader.advice.findings.loop_losses import unseen_by_trial
from simloader.scenario.loop_keys import LoopPart, RunTime
from simloader.scenario.units import format_seconds
from simloader.trace.summary import Record
from simloader.views.layout.blocks import Table

_LEAST_SHOWN = 0.005  # less would be printed as 0%
_MOST_PLACES = 3


def loop_records(run_time: RunTime | None) -> list[Record] | None:
    """The JSON key `loop`."""
    if run_time is None:
        return None
    return [
        Record(name=part.name, file=part.file or None, line=part.line or None, share=part.share)
        for part in run_time.parts
    ]


def _places(parts: list[LoopPart]) -> str:
    places = list(dict.fromkeys(part.place for part in parts if part.place))
    return f" ({', '.join(places[:_MOST_PLACES])})" if places else ""


def loop_time_block(run_time: RunTime | None) -> Table | None:
    if run_time is None:
        return None
    by_name: dict[str, list[LoopPart]] = defaultdict(list)
    for part in run_time.parts:
        by_name[part.name].append(part)
    shares = {name: sum(part.share for part in parts) for name, parts in by_name.items()}
    rows = [
        (f"{shares[name]:.0%}", f"{name}{_places(by_name[name])}")
        for name in sorted(shares, key=lambda name: -shares[name])
        if shares[name] >= _LEAST_SHOWN
    ]
    if run_time.unseen:
        rows.append(("", unseen_by_trial(run_time)))
    length = format_seconds(run_time.total_s)
    what = f"the trial's {length} went, past start-up" if run_time.is_trial else f"the whole run's {length} went"
    return Table(rows, title=f"Where {what}")
