"""Map-style datasets: one sample to a file, or one to a row of large files."""

import os
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from torch.utils.data import Dataset

from simloader.capture.meter import skipped
from simloader.readers.contents import Undecoded, find_undecoded, to_sample
from simloader.readers.decoders import Sample
from simloader.readers.listing import Paths
from simloader.readers.opened import EXAMINED_ROWS, describe_bad_rows, describe_unreadable, examine, unreadable_data

MOST_FAILURES_IN_A_ROW = 20
MOST_OPEN_FILES = 256  # that each worker keeps open


class Files(Dataset[Sample]):
    """A file that cannot be read is reported, and its neighbour read instead."""

    def __init__(self, paths: list[str], read: Callable[[str], Sample]) -> None:
        self._paths = Paths(paths)
        self._read = read

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Sample:
        for attempt in range(min(MOST_FAILURES_IN_A_ROW, len(self))):
            path = self._paths[(index + attempt) % len(self)]
            try:
                return self._read(path)
            except Exception as error:
                skipped.problems.append(describe_unreadable(path, error))
        raise unreadable_data(skipped.problems[-1])


class Rows(Dataset[Sample]):
    """`opener` gives a file's rows: something with a `shape` and an index. A bad row is treated as a bad file is.

    Each process opens the files for itself, unless their handles survive a fork.
    """

    def __init__(self, paths: list[str], opener: Callable[[str], Any], survives_fork: bool = False) -> None:
        self._opener = opener
        self._survives_fork = survives_fork
        self._opened: dict[tuple[int, str], Any] = {}
        lengths = examine(paths, lambda path: int(self._peek(path).shape[0]), len(paths))
        self._paths, self._ends = list(lengths), list(accumulate(lengths.values()))
        self._unreadable = [f"{path} cannot be opened" for path in paths if path not in lengths]

    def _peek(self, path: str) -> Any:
        return self._rows_of(path) if self._survives_fork else self._opener(path)

    def _rows_of(self, path: str) -> Any:
        if (key := (0 if self._survives_fork else os.getpid(), path)) not in self._opened:
            self._opened[key] = self._opener(path)
        return self._opened[key]

    def find_undecoded(self) -> Undecoded:
        def first_rows(path: str) -> list[Any]:
            rows = self._peek(path)
            # Reading rows of plain numbers would tell nothing, and warm the page cache.
            if hasattr(rows, "dtype") and rows.dtype.kind in "biufc":
                return []
            first = [rows[index] for index in range(min(EXAMINED_ROWS, rows.shape[0]))]
            # HDF5 holds files as rows of bytes, each of its own length.
            return [row.tobytes() if getattr(row, "dtype", None) == "uint8" else row for row in first]

        return find_undecoded([row for rows in examine(self._paths, first_rows).values() for row in rows])

    def __len__(self) -> int:
        return self._ends[-1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}

    def __getitem__(self, index: int) -> Sample:
        skipped.problems += self._unreadable
        self._unreadable = []
        for attempt in range(min(MOST_FAILURES_IN_A_ROW, len(self))):
            number = bisect_right(self._ends, row := (index + attempt) % len(self))
            path = self._paths[number]
            try:
                return to_sample(self._rows_of(path)[row - (self._ends[number - 1] if number else 0)])
            except Exception as error:
                skipped.problems.append(describe_bad_rows(path, error))
                problem = describe_unreadable(path, error)
        raise unreadable_data(problem)
