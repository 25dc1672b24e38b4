"""A TensorBoard event file, as a table with a row for each step."""

import csv
import io
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from simloader.errors import InputError

_MOST_ROWS = 2_000_000  # they are held in memory
_RECORD_FRAME_BYTES = 16  # an event's length and two checksums
_UNREAD_SHARE = 0.01  # of an event file: a run that still goes on has its last event half written
_FLOAT_TENSORS = (1, 2)  # TensorFlow's numbers for float32 and float64


def events_as_csv(
    chunks: Iterable[bytes], is_timing: Callable[[str], bool], notes: list[str]
) -> tuple[bytes, list[str]]:
    """The table of the tags that are timings, and every tag."""
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(
            "reading a TensorBoard event file needs the package tensorboard. Install it: pip install tensorboard"
        ) from None
    is_timing = cache(is_timing)
    rows: dict[tuple[int, int], dict[str, float]] = {}
    repeats: Counter[tuple[str, int]] = Counter()  # a later launch logs the same steps again
    tags: dict[str, None] = {}
    # The library reads files, and a log may come through a pipe or from an archive.
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(chunks)
        file.flush()
        unread_bytes = file.tell()
        try:
            for event in LegacyEventFileLoader(file.name).Load():
                unread_bytes -= event.ByteSize() + _RECORD_FRAME_BYTES
                for value in event.summary.value:
                    is_simple, tensor = value.HasField("simple_value"), value.tensor
                    if is_simple or (tensor.dtype in _FLOAT_TENSORS and not tensor.tensor_shape.dim):
                        tags[value.tag] = None
                        if is_timing(value.tag):
                            repeats[value.tag, event.step] += 1
                            row = rows.setdefault((event.step, repeats[value.tag, event.step]), {})
                            row |= {"_step": event.step, "_timestamp": event.wall_time}
                            row[value.tag] = value.simple_value if is_simple else make_ndarray(tensor).item()
                if len(rows) > _MOST_ROWS:
                    raise InputError(f"it holds over {_MOST_ROWS:,} steps. Download the wait's series as CSV.")
        except DecodeError:
            raise InputError("this TensorBoard event file is damaged. Copy it again.") from None
        if unread_bytes > _UNREAD_SHARE * file.tell():
            notes.append(f"The event file is cut off or damaged: about {unread_bytes:,} bytes were not read.")
    writer = csv.DictWriter(
        table := io.StringIO(), ["_step", "_timestamp", *filter(is_timing, tags)], lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows.values())
    return table.getvalue().encode(), list(tags)
