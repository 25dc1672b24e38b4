"""What became of the loader settings that a recorded run was asked to use in place of the program's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from simloader.fit.caveats import FixedWorkers
from simloader.scenario.arguments import keywords
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedLoader, Recording, shown_loader


@dataclass(frozen=True)
class Replaced(Finding):
    CODE = "settings-replaced"
    settings: dict[str, Any]

    @property
    def sentence(self) -> str:
        return f"For this run only, simloader gave this loader {keywords(self.settings)}."


@dataclass(frozen=True)
class OthersReplaced(Finding):
    CODE = "settings-replaced"
    numbers: tuple[int, ...]

    @property
    def sentence(self) -> str:
        return f"The settings of {_loaders(self.numbers)} were replaced for this run."


@dataclass(frozen=True)
class NotReplaced(Finding):
    CODE = "settings-not-replaced"
    names: tuple[str, ...]

    @property
    def sentence(self) -> str:
        return f"simloader could not replace {', '.join(self.names)} in this loader, which ran as the program set it."


@dataclass(frozen=True)
class TrainingNotReplaced(Finding):
    CODE = "settings-not-replaced"
    training_number: int
    replaced_numbers: tuple[int, ...]

    @property
    def sentence(self) -> str:
        number, others = self.training_number, self.replaced_numbers
        return (
            f"The settings were replaced in {_loaders(others) if others else 'no loader'}. Loader {number} turned out "
            f"to be the one that trains, and it kept its own. To try them on it, run again with --loader {number}."
        )


def _loaders(numbers: tuple[int, ...]) -> str:
    return f"{'loader' if len(numbers) == 1 else 'loaders'} {', '.join(map(str, numbers))}"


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
