"""What became of the loader settings that a recorded run was asked to use in place of the program's."""

from collections.abc import Iterator

from simloader.advice.findings.streams import UNSHARDED_STREAM
from simloader.fit.caveats import fixed_workers
from simloader.scenario.arguments import keywords
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedLoader, Recording, shown_loader


def _loaders(numbers: tuple[int, ...]) -> str:
    return f"{'loader' if len(numbers) == 1 else 'loaders'} {', '.join(map(str, numbers))}"


def _training_not_replaced(number: int, others: tuple[int, ...]) -> Finding:
    return Note(
        f"The settings were replaced in {_loaders(others) if others else 'no loader'}. Loader {number} turned out "
        f"to be the one that trains, and it kept its own. To try them on it, run again with --loader {number}.",
        code="settings-not-replaced",
    )


def replaced_settings(recording: Recording, shown: RecordedLoader) -> Iterator[Finding]:
    row, training = shown.ranks[0].row, shown_loader(recording)
    replaced = row.replaced or {}
    numbered = list(enumerate(recording.loaders))
    changed = {number: loader for number, loader in numbered if loader.ranks[0].row.replaced}
    training_row = training.ranks[0].row
    if training_row.is_passed_over or (changed and training_row.replaced is None):
        yield _training_not_replaced(next(number for number, loader in numbered if loader is training), tuple(changed))
    elif others := tuple(number for number, loader in changed.items() if loader is not shown):
        yield Note(f"The settings of {_loaders(others)} were replaced for this run.", code="settings-replaced")
    if row.unreplaced:
        yield Note(
            f"simloader could not replace {', '.join(row.unreplaced)} in this loader, which ran as the program set it.",
            code="settings-not-replaced",
        )
    if row.fixed_workers is not None and replaced.get("num_workers", row.fixed_workers) != row.fixed_workers:
        yield fixed_workers(row.fixed_workers)
    if row.is_iterable and replaced.get("num_workers", 0) > 1:
        yield Note(
            "This is a stream, so each worker repeats all of it unless it splits itself. A recording cannot always "
            "tell; `simloader tune -- COMMAND` tests that.",
            code=UNSHARDED_STREAM,
        )
    if replaced:
        yield Note(f"For this run only, simloader gave this loader {keywords(replaced)}.", code="settings-replaced")
