"""What a log says in passing: loader settings in a printed configuration, and a profiler's table of totals."""

import re

import numpy as np

from simloader.trace.logged import Loop, Windows

_SETTINGS = {
    "num_workers": r"(?:(?:num|n|nb|dataloader[_-]num|data|loader)[_-])?workers|(?:num_)?workers?_per_gpu|n_threads",
    "batch_size": r"batch[_-]size|samples_per_gpu",
    "prefetch_factor": r"prefetch[_-]factor",
    "log_freq": r"log_freq",
    "accumulate": r"(?:grad(?:ient)?[_-])?accum[a-z_-]*",
}
_IS = r"""(?:['"]?\s*[:=]| \.{3,})"""  # Megatron leads from name to value with dots
_ASSIGNMENTS = {
    name: re.compile(rf"""(?:(?<![\w-])(?:train_)?(?:{keys}){_IS}|--(?:{keys})[ =])\s*['"]?(\d{{1,9}})(?![.\d]\d)\b""")
    for name, keys in _SETTINGS.items()
}
_WORKERS_IN_WORDS = re.compile(r"(?:will create|using) (\d{1,4}) (?:worker processes|dataloader workers)")
_WINDOW = re.compile(r"log_?processor.*window_size=(\d{1,6})")
_OWNER = re.compile(r"\b(train|val|test)_dataloader\s*=")
_ADVICE = re.compile(r"consider|try |recommend|should|set `?num_workers")
_ROW = re.compile(r"(train_dataloader_next|get_train_batch|val_next|run_training_epoch)\s*\|(.*)\|")
_KEYWORD = re.compile("worker|thread|batch|per_gpu|prefetch|log_freq|accum|window_size|loader|_next|_epoch")
_PRINTED_ERROR = 0.01  # relative: the table rounds its means and totals


def states_facts(shape: str) -> bool:
    patterns = (*_ASSIGNMENTS.values(), _WORKERS_IN_WORDS, _WINDOW, _OWNER, _ROW)
    return bool(_KEYWORD.search(shape)) and any(pattern.search(shape) for pattern in patterns)


class PrintedFacts:
    def __init__(self) -> None:
        self.settings: dict[str, tuple[int, ...]] = {}
        self._owner = "train"
        # Calls and total seconds of each of Lightning's actions, for each report
        self._actions: dict[str, list[tuple[int, float]]] = {}

    def read(self, line: str) -> None:
        if row := _ROW.search(line):
            self._read_action(row[1], row[2])
        elif not _ADVICE.search(line):
            self._read_settings(line)

    def _read_settings(self, line: str) -> None:
        if owner := _OWNER.search(line):
            self._owner = owner[1]
        found = [("window", value) for value in _WINDOW.findall(line)]
        # The settings of mmengine's other loaders are indented under their names.
        if self._owner == "train" or not (owner or line[0].isspace()):
            found += [(name, value) for name, pattern in _ASSIGNMENTS.items() for value in pattern.findall(line)]
            found += [("num_workers", value) for value in _WORKERS_IN_WORDS.findall(line)]
        for name, value in found:
            if int(value) or name == "num_workers":
                self.settings[name] = tuple(dict.fromkeys((*self.settings.get(name, ()), int(value))))[:8]

    def _read_action(self, action: str, cells: str) -> None:
        try:
            mean_s, *others = (float(cell.replace(",", ".")) for cell in cells.split("|"))
            # The short form of the table has no column of calls.
            total_s = others[1] if len(others) == 3 else others[0]
            calls = round(others[0] if len(others) == 3 else total_s / mean_s)
        except (ValueError, IndexError, ArithmeticError):
            return
        is_total = 0 < calls < 1e12 and 0 <= total_s < 1e9 and np.isclose(mean_s * calls, total_s, _PRINTED_ERROR)
        if is_total and len(others) in (1, 3):
            name = "train_dataloader_next" if action == "get_train_batch" else action
            self._actions.setdefault(name, []).append((calls, total_s))

    def profiled_loops(self) -> list[Loop]:
        """From Lightning's table: training, then validation, whose time is part of training's."""
        if "train_dataloader_next" not in self._actions:
            return []
        epochs, time_s = self._actions.get("run_training_epoch", [(1, np.nan)])[0]
        reports = len(self._actions["train_dataloader_next"])
        notes: tuple[str, ...] = ("The time is that of the row run_training_epoch, which includes validation.",)
        notes += (f"The first of {reports} reports was read.",) * (reports > 1)
        loops = []
        for action, phase in (("train_dataloader_next", "training"), ("val_next", "validation")):
            for calls, wait_s in self._actions.get(action, [])[:1]:
                windows = Windows.of(end=calls, batches=[calls], wait_s=wait_s, time_s=time_s)
                loops.append(Loop(1, calls, windows, phase, notes=notes, total_epochs=epochs))
        return loops
