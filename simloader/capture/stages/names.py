"""Tells from a stack which stage of the pipeline it is in. A stage is something that a user can act on."""

from __future__ import annotations

import inspect
import linecache
import zlib
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from simloader.capture.inspection.source_lines import building_sites, statement_at
from simloader.capture.stages.expressions import expression_at
from simloader.capture.system.failure_facts import is_users_file
from simloader.capture.system.thread_stacks import Position, Selves, StackCache, stack_of
from simloader.trace import rows
from simloader.trace.rows import StackRow

_TRANSFORM_MODULES = (
    "torchvision.transforms",
    "timm.data",
    "albumentations",
    "monai.transforms",
    "kornia.augmentation",
    "torchaudio.transforms",
)
_TRANSFORM_METHODS = ("__call__", "forward")
_DATASET_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__")
# Steps of libraries, by module and function
_STEPS = {
    ("torchvision.datasets.folder", "pil_loader"): "reading and decoding (pil_loader)",
    ("webdataset.autodecode", "decode"): "WebDataset: decode",
    ("datasets.formatting.formatting", "query_table"): "datasets: reading rows",
    ("datasets.formatting.formatting", "format_table"): "datasets: formatting rows",
    ("datasets.features.image", "decode_example"): "datasets: decoding images",
    ("datasets.features.audio", "decode_example"): "datasets: decoding audio",
}
_CAPTURE = str(Path(__file__).parents[1])
_READERS = str(Path(__file__).parents[2] / "readers")
_FETCH_FILE = str(Path("_utils", "fetch.py"))
_MOST_CALLS = 6  # that are kept of the stack within a stage
_DEEPEST_DATASET = 8  # frames, through Subset and its like
_MOST_REMEMBERED = 2000
_MOST_MEMBERS = 200  # of a list that may hold transforms


class Frame(NamedTuple):
    """What is taken from a frame while the loading thread stands still. The rest is worked out later."""

    code: CodeType
    line: int
    module: str
    # Of a transform or a streaming step: its class and its place among its siblings
    owner: tuple[type, str] | None
    offset: int = -1  # in the user's code
    dataset: str = ""  # the class of a library's


class SeenStack:
    """There is one for equal frames, so that it can be its own key: hashing code objects is slow."""

    def __init__(self, frames: tuple[Frame, ...]) -> None:
        self._frames = frames

    @cached_property
    def row(self) -> StackRow:
        return describe_stack(self._frames)


def _has_owner(code: CodeType) -> bool:
    is_stream = code.co_flags & inspect.CO_GENERATOR and code.co_filename.endswith("iterable_dataset.py")
    return bool(code.co_name in _TRANSFORM_METHODS or is_stream) and code.co_varnames[:1] == ("self",)


def _fetch_place(frames: list[FrameType]) -> int:
    return next((at for at, frame in enumerate(frames) if frame.f_code.co_filename.endswith(_FETCH_FILE)), len(frames))


def _owned_places(frames: list[FrameType], _: list[Position]) -> list[int]:
    codes = list(enumerate(frame.f_code for frame in frames))[_fetch_place(frames) :]
    return [at for at, code in codes if _has_owner(code) and not code.co_filename.startswith(_CAPTURE)]


def _place_in(holder: Any, wanted: Any) -> str | None:
    for name, value in list(getattr(holder, "__dict__", {}).items())[:_MOST_MEMBERS]:
        if value is wanted:
            return str(name)
        members = list(value.values()) if isinstance(value, dict) else value if type(value) in (list, tuple) else ()
        for number, member in enumerate(members[:_MOST_MEMBERS]):
            if member is wanted:
                return f"{number:03}"
    return None


class StackReader:
    """Objects differ from worker to worker, so an instance is known by its place in what holds it."""

    def __init__(self) -> None:
        self._owners: dict[int, tuple[Any, tuple[type, str] | None]] = {}
        self._stacks: dict[tuple[Frame, ...], SeenStack] = {}
        self._owned: StackCache[list[int]] = StackCache()
        self._seen: StackCache[SeenStack | None] = StackCache()
        self.selves = Selves()

    def read(self, top: FrameType | None) -> SeenStack | None:
        """None outside a fetch."""
        if max(len(self._owners), len(self._stacks)) > _MOST_REMEMBERED:
            self._owners, self._stacks, self._seen = {}, {}, StackCache()
        frames = stack_of(top)
        selves = [self.selves.of(frames[at]) for at in self._owned.meaning_of(frames, _owned_places)]
        return self._seen.meaning_of(frames, self._take, *selves)

    def _take(self, frames: list[FrameType], positions: list[Position]) -> SeenStack | None:
        """From torch's fetch inwards."""
        start = _fetch_place(frames)
        if start == len(frames) or any(frame.f_code.co_name == "_find_and_load" for frame in frames[start:]):
            return None  # An import is paid once, and is no part of a sample.
        position_of = dict(zip(frames, positions))
        frames = [frame for frame in frames[start:] if not frame.f_code.co_filename.startswith(_CAPTURE)]
        first_own = next((at for at, frame in enumerate(frames) if _is_own(frame.f_code.co_filename)), len(frames))
        taken = tuple(
            Frame(
                frame.f_code,
                position_of[frame][1],
                str(frame.f_globals.get("__name__")),
                self._owner(frames, at),
                position_of[frame][0] if _is_own(frame.f_code.co_filename) else -1,
                self._dataset(frame) if at < min(first_own, _DEEPEST_DATASET) else "",
            )
            for at, frame in enumerate(frames)
        )
        return self._stacks.setdefault(taken, SeenStack(taken))

    def _dataset(self, frame: FrameType) -> str:
        is_dataset = frame.f_code.co_name == "__getitem__" and not str(frame.f_globals.get("__name__")).startswith(
            "torch."
        )
        return type(self.selves.of(frame)).__name__ if is_dataset else ""

    def _owner(self, frames: list[FrameType], at: int) -> tuple[type, str] | None:
        if not _has_owner(frames[at].f_code):
            return None
        instance = self.selves.of(frames[at])
        if id(instance) not in self._owners:
            self._owners[id(instance)] = instance, self._identify(instance, frames[:at])
        return self._owners[id(instance)][1]

    def _identify(self, instance: Any, callers: list[FrameType]) -> tuple[type, str] | None:
        """None for what only holds other transforms, such as Compose."""
        kind, own = type(instance), getattr(instance, "__dict__", {})
        if isinstance(own.get("transforms"), (list, tuple)) or kind.__name__ == "Sequential":
            return None
        places = []
        for frame in reversed(callers):
            holder = self.selves.of(frame)
            if holder is not None and holder is not instance and (place := _place_in(holder, instance)) is not None:
                places.append(place)
                instance = holder
        return kind, ".".join(reversed(places))


@lru_cache(maxsize=1024)
def _is_own(file: str) -> bool:
    """A built-in reader stands in for the user's code."""
    return is_users_file(file) or file.startswith(_READERS)


def _function(frame: Frame) -> str:
    return str(getattr(frame.code, "co_qualname", frame.code.co_name)).replace(".<locals>", "")


def _is_anonymous(frame: Frame) -> bool:
    return frame.code.co_name in ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")


def _library_step(frames: tuple[Frame, ...], at: int) -> str | None:
    frame = frames[at]
    if frame.module.startswith("webdataset.") and frame.code.co_flags & inspect.CO_GENERATOR:
        return f"WebDataset: {frame.code.co_name.strip('_')}"
    if frame.owner and frame.module.startswith("datasets.") and frame.code.co_flags & inspect.CO_GENERATOR:
        return f"datasets: {frame.owner[0].__name__}"
    return _STEPS.get((frame.module, frame.code.co_name))


def _transform_at(frames: tuple[Frame, ...]) -> int | None:
    """A library's transform counts whole, with those that it is built from, unless it calls the user's code."""
    found, is_in_library = None, False
    for at, frame in enumerate(frames):
        is_own = _is_own(frame.code.co_filename)
        if frame.owner and frame.code.co_name in _TRANSFORM_METHODS:
            is_known = any(kind.__module__.startswith(_TRANSFORM_MODULES) for kind in frame.owner[0].__mro__)
            if (is_own or (is_known and not is_in_library)) and (found is None or frames[found].owner != frame.owner):
                found, is_in_library = at, is_known
        elif is_own and is_in_library and found is not None and not _is_own_class(frames[found]):
            found, is_in_library = None, False
    return found


def _is_own_class(frame: Frame) -> bool:
    return frame.owner is not None and not frame.owner[0].__module__.startswith(_TRANSFORM_MODULES)


def _line_stage(frames: tuple[Frame, ...], at: int, chain: list[Frame]) -> StackRow:
    """`chain` holds the user's frames that led to this one. A helper that several lines call is several stages."""
    file = frames[at].code.co_filename
    line, call = statement_at(file, frames[at].line)
    innermost = [frames[at], *takewhile(_is_anonymous, frames[at + 1 :])][-1]
    if call != "a loop":
        call = expression_at(innermost.code, innermost.offset) or call
    if any(frame.module.startswith("pandas.") for frame in frames[at + 1 :][:2]):
        call = f"{call} (pandas)".lstrip()
    callers = [frame for frame in chain if frame.code.co_name not in _DATASET_METHODS]
    functions = " > ".join(map(_function, [*callers[-2:], frames[at]]))
    key = [f"{each.code.co_filename}:{statement_at(each.code.co_filename, each.line)[0]}" for each in chain]
    return StackRow(0, f"{key}{file}:{line}", rows.LINE, f"{functions}: {call}" if call else functions, file, line)


def _stage_of(frames: tuple[Frame, ...]) -> tuple[StackRow, int]:
    """Also the frame at which the stage begins."""
    is_collating = "collate_fn" in linecache.getline(frames[0].code.co_filename, frames[0].line)
    own = [at for at, frame in enumerate(frames) if _is_own(frame.code.co_filename) and not _is_anonymous(frame)]
    steps = [at for at in range(len(frames)) if _library_step(frames, at)]
    transform = _transform_at(frames)
    if transform is not None and (owner := frames[transform].owner):
        name, code = owner[0].__name__, frames[transform].code
        callers = [f"{frames[at].code.co_filename}:{frames[at].line}" for at in own if at < transform and not owner[1]]
        stage = StackRow(0, f"{owner[1]} {name} {callers}", rows.TRANSFORM, name, code.co_filename, code.co_firstlineno)
        return stage._replace(sites=building_sites(name)), transform
    if own and own[-1] > max(steps, default=0):
        # The user's frames before a library's step only pull samples through it.
        stage = _line_stage(frames, own[-1], [frames[at] for at in own[:-1] if at > max(steps, default=0)])
        return stage._replace(name=f"collate, {stage.name}") if is_collating else stage, own[-1]
    if steps:
        frame, name = frames[steps[-1]], str(_library_step(frames, steps[-1]))
        twins = sum(_library_step(frames, at) == name for at in steps) if name.startswith("WebDataset") else 0
        place = frame.code.co_filename, frame.code.co_firstlineno
        return StackRow(0, f"{name} {twins}", rows.LIBRARY, name, *place), steps[-1]
    if is_collating and len(frames) > 1:
        code = frames[1].code
        return StackRow(
            0, "collate", rows.COLLATE, f"collate ({_function(frames[1])})", code.co_filename, code.co_firstlineno
        ), 1
    if methods := [at for at, frame in enumerate(frames) if frame.code.co_name in _DATASET_METHODS]:
        return _line_stage(frames, methods[0], [])._replace(kind=rows.LIBRARY), methods[0]
    return StackRow(0, "", rows.UNPLACED, ""), 0


def _led_to(stage: StackRow, frames: tuple[Frame, ...]) -> StackRow:
    """With the user's statements among the frames before it. A library's stage gets the last of them as its line."""
    own = [frame for frame in frames if is_users_file(frame.code.co_filename) and not _is_anonymous(frame)]
    callers = tuple((each.code.co_filename, statement_at(each.code.co_filename, each.line)[0]) for each in own)
    if stage.kind != rows.LIBRARY:
        return stage._replace(callers=callers)
    if callers:
        return stage._replace(
            stage=f"{stage.stage} {callers[-1]}", file=callers[-1][0], line=callers[-1][1], callers=callers
        )
    return stage._replace(
        sites=next((sites for each in frames if each.dataset and (sites := building_sites(each.dataset))), ())
    )


def describe_stack(frames: tuple[Frame, ...]) -> StackRow:
    stage, start = _stage_of(frames)
    stage = _led_to(stage, frames[: start + (stage.kind == rows.LIBRARY)])
    inner = [f"{frame.module.partition('.')[0]}.{_function(frame)}" for frame in frames[start + 1 :]]
    # Torch's way of calling a module is the same for every transform.
    calls = tuple(call for call in inner if not call.endswith("call_impl"))[:_MOST_CALLS]
    number = zlib.crc32(f"{stage.stage} {stage.name} {calls}".encode(errors="replace"))
    return stage._replace(number=number, calls=calls)
