"""Named series of numbers, from a TensorBoard event file or W&B's CSV export, as a line for each logged batch."""

import re
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simloader.errors import InputError, quote
from simloader.logs import timing_names
from simloader.logs.fields import Field, Fields, UnknownFieldError, with_choices
from simloader.trace.tables import Columns, Floats

if TYPE_CHECKING:
    import pandas as pd

# By name, rows of the step, the time of writing and the value
Series = Mapping[str, Floats]

_MOST_VALUES = 10_000_000  # these files are held in memory
_MOST_CSV_BYTES = 2**27
_RUN_SEPARATOR = " - "  # between a run's name and a metric's, in the export of a W&B chart
_RECORD_FRAME_BYTES = 16  # an event's length and two checksums
_UNREAD_SHARE = 0.01  # of an event file: a run that still goes on has its last event half written
_FLOAT_TENSORS = (1, 2)  # TensorFlow's numbers for float32 and float64
_WANDB_HEADER = re.compile(rb'[^\n]*(?:__MIN"?[,;\t]|(?:^|[,;\t])"?_(?:step|runtime|timestamp)"?(?:[,;\t]|\n))')
# Those that count batches come first. W&B's own counts the calls of wandb.log.
_WANDB_COUNTERS = (r"(?:.*/)?(?:global_step|iter(?:ation)?)", r".*/step|(?-i:step)", r"_?step")
_WANDB_CLOCKS = (r"_timestamp|wall time", r"_runtime|relative time \(\w+\)")
_PATTERNS = {
    "wait": (timing_names.CLEAR_WAIT, timing_names.WAIT),
    "time": (timing_names.TIME,),
    "step": (timing_names.STEP,),
}


def is_wandb_export(head: bytes) -> bool:
    return not head.lstrip().startswith((b"{", b"[")) and _WANDB_HEADER.match(head[:65_536]) is not None


@contextmanager
def _spooled(chunks: Iterable[bytes], most_bytes: float) -> Iterator[Path]:
    """The libraries read files, and a log may come through a pipe or from an archive."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder) / "scalars").open("wb") as file:
            for chunk in chunks:
                file.write(chunk)
                if file.tell() > most_bytes:
                    raise InputError(f"it is larger than {most_bytes / 2**20:.0f} MiB. Export fewer metrics.")
        yield path


def read_events(chunks: Iterable[bytes], notes: list[str]) -> Series:
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(
            "reading a TensorBoard event file needs the package tensorboard. Install it: pip install tensorboard"
        ) from None
    series: dict[str, array[float]] = defaultdict(lambda: array("d"))
    values = 0
    with _spooled(chunks, np.inf) as path:
        unread_bytes = path.stat().st_size
        try:
            for event in LegacyEventFileLoader(str(path)).Load():
                unread_bytes -= event.ByteSize() + _RECORD_FRAME_BYTES
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        series[value.tag].extend((event.step, event.wall_time, value.simple_value))
                    elif value.tensor.dtype in _FLOAT_TENSORS and not value.tensor.tensor_shape.dim:
                        series[value.tag].extend((event.step, event.wall_time, make_ndarray(value.tensor).item()))
                if (values := values + len(event.summary.value)) > _MOST_VALUES:
                    raise InputError(f"it holds over {_MOST_VALUES:,} values. Download the wait's series as CSV.")
        except DecodeError:
            raise InputError("this TensorBoard event file is damaged. Copy it again.") from None
        if unread_bytes > _UNREAD_SHARE * path.stat().st_size:
            notes.append(f"The event file is cut off or damaged: about {unread_bytes:,} bytes were not read.")
    return {tag: np.array(rows).reshape(-1, 3) for tag, rows in series.items()}


def read_wandb(chunks: Iterable[bytes], header: bytes) -> Series:
    import pandas as pd

    delimiter = max(",;\t", key=header.decode(errors="replace").count)
    with _spooled(chunks, _MOST_CSV_BYTES) as path:
        try:
            table = pd.read_csv(path, sep=delimiter, dtype=str, encoding_errors="replace", index_col=False)
        except ValueError as error:
            raise InputError(f"this W&B export is damaged ({str(error).strip()}). Export it again.") from None
    names = [
        name for name in map(str, table) if not name.endswith(("__MIN", "__MAX")) and not name.startswith("Unnamed: ")
    ]
    columns = {name: _numbers(table[name], delimiter) for name in names}
    columns = {name: values for name, values in columns.items() if np.isfinite(values).any()}
    wholes = [name for name, values in columns.items() if not (values % 1 > 0).any()]
    counter, clock = _first_named(wholes, _WANDB_COUNTERS), _first_named(list(columns), _WANDB_CLOCKS)
    if counter is None:
        raise InputError("this W&B export has no column of steps. Export it with Step as the chart's x axis.")
    steps, clock_s = columns.pop(counter), columns.pop(clock) if clock else np.full(len(table), np.nan)
    return {
        name: np.column_stack((steps, clock_s, values))[table[name].notna().to_numpy()]
        for name, values in columns.items()
        if not re.fullmatch("|".join(_WANDB_COUNTERS), _metric(name), re.IGNORECASE) or name not in wholes
    }


def _numbers(cells: "pd.Series[str]", delimiter: str) -> Floats:
    import pandas as pd

    plain = cells if delimiter == "," else cells.str.replace(",", ".")
    return pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float)


def _first_named(names: list[str], patterns: Iterable[str]) -> str | None:
    return next((name for pattern in patterns for name in names if re.fullmatch(pattern, name, re.IGNORECASE)), None)


def _metric(name: str) -> str:
    return name.rpartition(_RUN_SEPARATOR)[2]


def _run(name: str) -> str:
    return name.rpartition(_RUN_SEPARATOR)[0]


def _choose(names: Iterable[str], role: str, named: Field | None) -> Field | None:
    """The one series that is, or that the user says is, the wait, the time or the step."""
    if named:
        found = [
            Field(name, named.unit) for name in names if named.name.lower() in (name.lower(), _metric(name).lower())
        ]
        if not found:
            raise UnknownFieldError(f"it has no series called {quote(named.name)}.")
    else:
        trained = [
            name
            for name in names
            if not re.search(rf"(?<![a-z]){timing_names.VALIDATION}(?![a-z])", _metric(name).lower())
        ]
        for pattern in _PATTERNS[role]:
            title = re.compile(rf"(?:.*/|train_)?(?:{pattern}){timing_names.NAME_UNIT}?")
            matches = {name: title.fullmatch(_metric(name).lower()) for name in trained}
            if found := [Field(name, match["name_unit"] or "") for name, match in matches.items() if match]:
                break
    if len(found) > 1:
        listed = " and ".join(quote(field.name) for field in found[:2])
        raise UnknownFieldError(f"the series {listed} could each be the {role} of a batch.")
    return found[0] if found else None


def _at_same_steps(rows: Floats, other: Floats) -> Floats:
    """The values of `other` at the steps of `rows`. A step that comes again is paired in order."""
    import pandas as pd

    def indexed(series: Floats) -> "pd.Series[float]":
        steps = pd.Series(np.nan_to_num(series[:, 0], nan=-1))
        return pd.Series(series[:, 2], index=pd.MultiIndex.from_arrays([steps, steps.groupby(steps).cumcount()]))

    values = indexed(other).reindex(indexed(rows).index).to_numpy(dtype=float)
    # Each call of wandb.log is a step of its own, so two figures of one batch may never share one.
    return np.asarray(other[:, 2] if np.isnan(values).all() and len(other) == len(rows) else values, dtype=float)


def lines_of(series: Series, fields: Fields, notes: list[str]) -> Columns:
    try:
        if (wait := _choose(series, "wait", fields.wait)) is None:
            raise UnknownFieldError("none of its series is named as a wait.")
        others = [name for name in series if name != wait.name and _run(name) == _run(wait.name)]
        chosen = {"wait": wait}
        for role in [role for role in ("time", "step") if not fields.time or role in fields.roles]:
            if len(chosen) == 1 and (field := _choose(others, role, fields.time)):
                chosen[role] = field
    except UnknownFieldError as error:
        raise with_choices(error, series) from None
    rows = series[wait.name]
    lines = {"counter": rows[:, 0], "clock": rows[:, 1], "rounding": np.zeros(len(rows))}
    for role, (name, unit) in chosen.items():
        lines[role] = _at_same_steps(rows, series[name]) * timing_names.seconds_in(unit)
    for name in others:
        if re.fullmatch(r"(?:train(?:er)?/)?epoch", _metric(name).lower()):
            # The Hugging Face Trainer counts fractions of an epoch, so its 1.0 ends the first.
            epochs = _at_same_steps(rows, series[name])
            if np.isfinite(epochs).all():
                lines["epoch"] = np.ceil(epochs)
    notes.append(f"The figures are those of {' and '.join(quote(field.name) for field in chosen.values())}.")
    return lines
