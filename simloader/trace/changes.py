"""What `simloader run` did to a launch's loaders, read without the rest of its recording."""

from pathlib import Path
from typing import NamedTuple

from simloader.trace import rows
from simloader.trace.row_files import RowFile
from simloader.trace.rows import ChangeRow, LoaderRow


class LoaderChanges(NamedTuple):
    loader: LoaderRow  # as the program built it
    rows: list[ChangeRow]

    @property
    def kept(self) -> list[ChangeRow]:
        return [row for row in self.rows if row.outcome == rows.KEPT]


def final_rows(changes: list[ChangeRow]) -> list[ChangeRow]:
    return list({(row.pid, row.loader, row.serial): row for row in changes}.values())


def read_changes(launch_folder: Path) -> list[LoaderChanges]:
    changes = final_rows(RowFile(launch_folder / rows.LAUNCH_FILE).take(ChangeRow))
    loaders = [row for file in launch_folder.glob(f"*/{rows.LOADERS_FILE}") for row in RowFile(file).take(LoaderRow)]
    found = [[row for row in changes if (row.pid, row.loader) == (each.pid, each.number)] for each in loaders]
    return [LoaderChanges(loader, own) for loader, own in zip(loaders, found, strict=True) if own]
