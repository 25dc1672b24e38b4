"""The few lines that end `simloader run`."""

from pathlib import PurePath

from simloader.advice.findings.live_changes import changed_settings, draws_text, gain_of, what_changed
from simloader.scenario.units import format_speedup
from simloader.trace import rows
from simloader.trace.changes import LoaderChanges
from simloader.trace.rows import ChangeRow, LoaderRow
from simloader.trace.summary import Record

_MOST_LINES = 6
_NOTHING_SEEN = "Nothing was changed: no torch DataLoader gave batches for long enough to be measured."


def change_record(loader: LoaderChanges, row: ChangeRow) -> Record:
    return Record(
        loader=loader.loader.built_at or loader.loader.dataset,
        outcome=row.outcome,
        reason=row.reason or None,
        batch=row.batch if row.settings else None,
        settings=row.settings,
        cures=list(row.cures),
        speedup=gain_of([row]),
    )


def _name(loader: LoaderRow) -> str:
    return f"The loader at {PurePath(loader.built_at).name}" if loader.built_at else f"The {loader.dataset} loader"


def _outcome(changes: LoaderChanges) -> str:
    loader, kept = changes.loader, changes.kept
    if kept:
        gain = gain_of(kept)
        measured = f"{format_speedup(gain)} (measured)" if gain else "it ended before the gain was measured"
        return f"{_name(loader)} got {what_changed(loader, kept[-1])} at batch {kept[-1].batch:,}: {measured}."
    last = changes.rows[-1]
    if tried := [row for row in changes.rows if row.outcome == rows.TAKEN_BACK]:
        return f"{_name(loader)} got {what_changed(loader, tried[-1])}. That was taken back: {tried[-1].reason}."
    waited = f" (the loop waited {last.before_wait_s / last.before_s:.0%} of its time)" if last.before_s else ""
    return f"{_name(loader)} was left alone: {last.reason}{waited}."


def _for_good(kept: list[LoaderChanges]) -> list[str]:
    if any(each.kept[-1].cures for each in kept):
        return ["No setting gives that alone, so keep `simloader run --` before your command."]
    changes = [(each.loader, settings) for each in kept if (settings := changed_settings(each.loader, each.kept[-1]))]
    if not changes:
        return []
    # Imported late: a run that was left alone must end at once.
    from simloader.advice.tuning.settings_change import change_in_program
    from simloader.views.screens.settings_change import permanent_texts

    texts = permanent_texts(change_in_program(*changes))
    return [f"To make that permanent:  {';  '.join(texts)}"] if texts else []


def closing_lines(changes: list[LoaderChanges], details: str) -> list[str]:
    kept = [each for each in changes if each.kept]
    drawing = [each for each in changes if any(row.draws for row in each.rows)]
    closing = [*(draws_text(each.loader) for each in drawing[:1]), *_for_good(kept), f"Before and after: {details}"]
    ordered = [*kept, *(each for each in changes if not each.kept)]
    first, *others = [_outcome(each) for each in ordered[: _MOST_LINES - len(closing)]] or [_NOTHING_SEEN]
    if not kept:
        closing[-1] = f"Details: {details}"
    # The line on draws follows the loader that it is about.
    lines = [first, *closing[: len(drawing[:1])], *others, *closing[len(drawing[:1]) :]]
    return [f"simloader: {line}" for line in lines]
