"""What `simloader run` changed in a loader, or why it did not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from simloader.scenario.units import format_speedup, plural
from simloader.trace import rows
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedRank, Recording, own_rank
from simloader.trace.rows import ChangeRow, LoaderRow

CURE_NAMES = {
    rows.PACK_BATCHES: "packed batches",
    rows.FREEZE_OBJECTS: "gc.freeze()",
    rows.CAP_THREADS: "capped library threads",
    rows.REPAIR_AFFINITY: "a repaired affinity",
}
OTHER_DRAWS = "Its random draws differ, as with any change of num_workers, and no seed repeats them."
# Its draws no longer advance the generator that also shuffles.
OTHER_DRAWS_AND_SHUFFLES = "Its random draws and later shuffles differ, as with any workers; no seed repeats them."


def changed_settings(loader: LoaderRow, row: ChangeRow) -> dict[str, Any]:
    return {name: value for name, value in (row.settings or {}).items() if value != loader.settings.get(name)}


def what_changed(loader: LoaderRow, row: ChangeRow) -> str:
    changed = changed_settings(loader, row)
    parts = [f"{name}={value}" for name, value in changed.items() if name != "num_workers"]
    if "num_workers" in changed:
        parts.insert(0, f"{plural(changed['num_workers'], 'worker')} in place of {loader.settings['num_workers']}")
    return ", ".join([*parts, *(CURE_NAMES.get(cure, cure) for cure in row.cures)]) or "its own settings"


def gain_of(kept: list[ChangeRow]) -> float | None:
    """Each change was measured against the moments before it."""
    measured = [row for row in kept if row.before_s > 0 and row.after_s > 0]
    return measured[0].before_s / measured[-1].after_s if measured else None


def draws_text(loader: LoaderRow) -> str:
    return OTHER_DRAWS if loader.settings.get("num_workers") else OTHER_DRAWS_AND_SHUFFLES


@dataclass(frozen=True)
class LiveChange(Finding):
    CODE = "live-change"
    loader: LoaderRow
    row: ChangeRow

    @property
    def sentence(self) -> str:
        row = self.row
        if row.outcome == rows.LEFT_ALONE:
            return f"simloader run left this loader as the program built it: {row.reason}."
        made = f"At batch {row.batch:,}, simloader run gave this loader {what_changed(self.loader, row)}"
        if row.outcome == rows.TAKEN_BACK:
            return f"{made}, and took that back: {row.reason}."
        gain = gain_of([row])
        measured = f"It was then {format_speedup(gain)} (measured)." if gain else "Its gain was not measured."
        return f"{made}. {measured} {draws_text(self.loader) if row.draws else ''}".rstrip()


def live_changes(recording: Recording, ranks: list[RecordedRank]) -> Iterator[Finding]:
    for own in (own_rank(recording, rank) for rank in ranks):
        yield from (LiveChange(own.row, row) for row in own.changes)
