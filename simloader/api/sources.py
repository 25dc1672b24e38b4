"""Checks what calibrate and validate are asked to run, before any process starts."""

import gc
import multiprocessing
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from simloader.errors import InputError, quote, suggest
from simloader.flags import READERS
from simloader.probe.jobs import Source, StepSource
from simloader.probe.names import split_name
from simloader.scenario.units import parse_bytes, parse_count, parse_seconds

Command = str | Sequence[str | os.PathLike[str]]
Parsed = TypeVar("Parsed")
_MOST_LOADER_NUMBER = 10_000
_PRECISION_NAMES = {"bfloat16": "bfloat16", "bf16": "bfloat16", "float16": "float16", "fp16": "float16"}


def named(name: str, parse: Callable[..., Parsed], value: object, *limits: Any) -> Parsed:
    """Parse an option, and name it if that fails."""
    try:
        return parse(value, *limits)
    except InputError as error:
        raise error.about(name) from None


def parse_hang_after(value: object) -> float:
    return named("hang_after", parse_seconds, value, 0.5)


def parse_loader_number(loader: int | str | None) -> int | None:
    return None if loader is None else named("loader", parse_count, loader, 0, _MOST_LOADER_NUMBER)


def end_abandoned_loaders() -> None:
    """An iterator that is garbage here would be collected in each forked worker too, with a traceback."""
    if multiprocessing.active_children():
        gc.collect()


def check_outside_data(path: Path, data: str | os.PathLike[str] | None) -> None:
    if data and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(Path(data).expanduser())):
        raise InputError(f"{path} would lie in the data, where nothing is ever written. Choose another place.")


def refuse_beside_program(named_by: dict[str, Any]) -> None:
    for name, value in named_by.items():
        if value is not None and not (isinstance(value, str) and value == "auto"):
            flag = name.replace("_", "-")
            raise InputError(f"A program brings its own data and step, so --{flag} cannot go with it. Leave it out.")


def make_source(dataset: Any, data: Any, reader: str, prefix_bytes: Any) -> Source:
    is_name = isinstance(dataset, str) and re.search(r":[A-Za-z_][\w.]*$|\.py$", dataset) is not None
    if data is None and isinstance(dataset, str | os.PathLike) and not is_name and os.path.exists(dataset):  # noqa: PTH110
        dataset, data = None, dataset
    if (dataset is None) == (data is None):
        raise InputError(
            "Give either --data PATH or --dataset FILE.py:NAME, or a program: -- python train.py (in Python: data=, "
            "the dataset, or command=)."
        )
    if reader not in READERS:
        raise InputError(f"reader: {quote(reader)} is not known. {suggest(str(reader), READERS)}")
    if data is None:
        if reader != "auto" or prefix_bytes is not None:
            raise InputError("--reader and --prefix-bytes belong to --data. Leave them out with --dataset.")
        if isinstance(dataset, str):
            split_name(dataset)
        return Source(dataset=dataset)
    if not isinstance(data, str | os.PathLike) or not os.fspath(data):
        raise InputError(f"data: {quote(data)} is not a path. Name a folder or a file.")
    path = Path(data).expanduser().absolute()
    if not (os.path.isdir(path) or os.path.isfile(path)):  # noqa: PTH112, PTH113
        raise InputError(f"{data} is not a folder or a file. Check the path.")
    if prefix_bytes is not None and reader not in ("auto", "raw"):
        raise InputError(f"--prefix-bytes reads raw bytes, so it cannot go with the reader {reader!r}. Drop one.")
    prefix = None if prefix_bytes is None else int(named("prefix_bytes", parse_bytes, prefix_bytes, 1))
    return Source(str(path), reader, prefix)


def make_step_source(step: Any, model: str | None, device: Any, autocast: Any, step_time: object) -> StepSource:
    if sum(value is not None for value in (step, model, step_time)) > 1:
        raise InputError("Give only one of --step-time, --step and --model.")
    if device is not None and step is None and model is None:
        raise InputError("--device says where a step runs. Give --step or --model too, or leave it out.")
    if autocast is not None and model is None:
        raise InputError("--autocast sets the precision of --model. A step of your own chooses its own.")
    precision = None if autocast is None else _PRECISION_NAMES.get(str(autocast).strip().lower().removeprefix("torch."))
    if autocast is not None and precision is None:
        raise InputError(f"autocast: {quote(autocast)} is not known. Give bfloat16 or float16.")
    if isinstance(step, str):
        split_name(step)
    elif step is not None and not callable(step):
        raise InputError(f"step: {quote(step)} is not a function of one batch. For a time, use step_time.")
    return StepSource(step, model, None if device is None else str(device), precision)


def parse_command(command: Command) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (ValueError, TypeError):
        raise InputError(f"command: {quote(command)} is not a command. Give a list of words.") from None
    if not words:
        raise InputError("Name the program after the two dashes, as in: -- python train.py")
    return words


def parse_feed(feed: str | None, loader: int | None) -> str:
    if feed is None:
        return ""
    if not isinstance(feed, str) or not re.fullmatch(r"[^\W\d][\w.]*(\(\))?|.+:[1-9]\d{0,8}", feed):
        raise InputError(
            f"--feed: {quote(feed)} is neither a function's name nor a line. Write get_batch or train.py:88."
        )
    if loader is not None:
        raise InputError("--feed and --loader both name what feeds the loop. Give one of them.")
    return feed
