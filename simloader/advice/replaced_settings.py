"""What became of the loader settings that a recorded run was asked to use in place of the program's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from simloader.fit.caveats import FixedWorkers
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedLoader, Recording, shown_loader


@dataclass(frozen=True)
class Replaced(Finding):
    CODE = "settings-replaced"
    settings: dict[str, Any]


@dataclass(frozen=True)
class OthersReplaced(Finding):
    CODE = "settings-replaced"
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class NotReplaced(Finding):
    CODE = "settings-not-replaced"
    names: tuple[str, ...]


@dataclass(frozen=True)
class TrainingNotReplaced(Finding):
    CODE = "settings-not-replaced"
    training_number: int
    replaced_numbers: tuple[int, ...]


def replaced_settings(recording: Recording, shown: RecordedLoader) -> Iterator[Finding]:
    row, training = shown.ranks[0].row, shown_loader(recording)
    replaced = row.replaced or {}
    numbered = list(enumerate(recording.loaders))
    changed = {number: loader for number, loader in numbered if loader.ranks[0].row.replaced}
    training_row = training.ranks[0].row
    if training_row.is_passed_over or (changed and training_row.replaced is None):
        yield TrainingNotReplaced(next(number for number, loader in numbered if loader is training), tuple(changed))
    elif others := tuple(number for number, loader in changed.items() if loader is not shown):
        yield OthersReplaced(others)
    if row.unreplaced:
        yield NotReplaced(row.unreplaced)
    if row.fixed_workers is not None and replaced.get("num_workers", row.fixed_workers) != row.fixed_workers:
        yield FixedWorkers(row.fixed_workers)
    if replaced:
        yield Replaced(replaced)
