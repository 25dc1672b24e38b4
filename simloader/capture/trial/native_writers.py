"""Libraries that write files from C, C++ or Rust, where Python raises no audit event."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from simloader.capture.import_hooks import after_import
from simloader.capture.patches import precede
from simloader.capture.trial.guard import Guard

_NEW = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_EDIT = os.O_RDWR | os.O_CREAT
_BY_MODE = {"w": _NEW, "x": _EDIT | os.O_EXCL, "w-": _EDIT | os.O_EXCL, "a": _EDIT, "r+": os.O_RDWR, "rw": _EDIT}


class _Writer(NamedTuple):
    """A function, and the place and name of its path. With `mode`, the argument after the path says how it opens."""

    module: str
    function: str
    place: int
    keyword: str
    mode: str = ""


_WRITERS = (
    _Writer("torch._C", "PyTorchFileWriter.__init__", 1, ""),
    _Writer("torch._C", "ScriptModule.save", 1, "filename"),
    _Writer("torch._C", "ScriptFunction.save", 1, "filename"),
    _Writer("torch.profiler.profiler", "_KinetoProfile.export_chrome_trace", 1, "path"),
    _Writer("safetensors", "serialize_file", 1, "filename"),
    _Writer("tokenizers", "Tokenizer.save", 1, "path"),
    _Writer("h5py._hl.files", "make_fid", 0, "name", "mode"),
    _Writer("soundfile", "SoundFile.__init__", 1, "file", "mode"),
    _Writer("cv2", "imwrite", 0, "filename"),
    _Writer("torchvision.io.image", "write_file", 0, "filename"),
    _Writer("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where"),
    _Writer("pyarrow.feather", "write_feather", 1, "dest"),
    *(_Writer("polars", f"DataFrame.write_{kind}", 1, "file") for kind in ("parquet", "csv", "ipc", "ndjson")),
)


def _argument(arguments: tuple[Any, ...], keywords: dict[str, Any], place: int, keyword: str) -> Any:
    return arguments[place] if place < len(arguments) else keywords.get(keyword)


def _tell(guard: Guard, writer: _Writer, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    path = _argument(arguments, keywords, writer.place, writer.keyword)
    if not isinstance(path, (str, bytes, os.PathLike)):
        return
    mode = str(_argument(arguments, keywords, writer.place + 1, writer.mode)) if writer.mode else "w"
    if flags := _BY_MODE.get(mode) or _BY_MODE.get(mode.rstrip("b+") if mode[:1] != "r" else mode.replace("b", "")):
        guard.writing(path, flags)
    else:
        guard.reading(path)


def _tell_lmdb(guard: Guard, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    path = os.fsdecode(_argument(arguments, keywords, 0, "path"))
    is_folder = _argument(arguments, keywords, 2, "subdir") in (None, True)
    content, lock = (
        (os.path.join(path, name) for name in ("data.mdb", "lock.mdb")) if is_folder else (path, path + "-lock")
    )
    if _argument(arguments, keywords, 3, "readonly"):
        guard.reading(content)
        return
    if is_folder:
        guard.making(path)
    for name in (content, *([] if os.path.lexists(lock) else [lock])):
        guard.writing(name, _EDIT, may_only_read=True)


def _hook(guard: Guard, function: str, tell: Callable[..., None], module: Any) -> None:
    *owners, name = function.split(".")
    with suppress(AttributeError, TypeError):  # This version of the library has no such function.
        precede(getattr(module, owners[0]) if owners else module, name, partial(guard.run, tell))


def watch(guard: Guard) -> None:
    for writer in _WRITERS:
        after_import(writer.module, partial(_hook, guard, writer.function, partial(_tell, guard, writer)))
    after_import("lmdb", partial(_hook, guard, "open", partial(_tell_lmdb, guard)))
