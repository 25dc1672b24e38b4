"""All that the meter knows of particular libraries. A loader that no adapter knows is taken as torch's own."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from simloader.capture.system.failure_facts import is_users_file


def calling_frames() -> Iterator[FrameType]:
    """Innermost first, without the caller's own: holding that would make a cycle, which keeps a loader alive."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


class Adapter:
    name = ""
    modules: tuple[str, ...] = ()  # by their beginnings
    # Functions in which the library builds a loader anew from the user's
    rebuilders: tuple[str, ...] = ()
    has_torch_optimizer = True

    def owns(self, frame: FrameType) -> bool:
        return _module_of(frame).startswith(self.modules)

    def updates_left(self, frame: FrameType) -> int | None:
        """The optimizer steps until training ends, if this frame of the library's tells."""
        return None

    def fed_ranks(self, frame: FrameType) -> int:
        """If this frame of the library's loads for several ranks, how many."""
        return 0

    def made(self, loader: Any) -> bool:
        return any(kind.__module__.startswith(self.modules) for kind in type(loader).__mro__)

    def follow(self, loader: Any) -> None:
        """Tell the library's own objects of settings that were changed on a loader that it made."""


class Transformers(Adapter):
    name, modules = "transformers", ("transformers.trainer",)

    def updates_left(self, frame: FrameType) -> int | None:
        state = getattr(frame.f_locals.get("self"), "state", None)
        return int(state.max_steps - state.global_step) if getattr(state, "max_steps", 0) > 0 else None  # type: ignore[union-attr]


class Lightning(Adapter):
    name, modules = "lightning", ("lightning.", "pytorch_lightning.", "lightning_fabric.")
    rebuilders = ("_reinstantiate_wrapped_cls",)

    def updates_left(self, frame: FrameType) -> int | None:
        trainer = vars(frame.f_locals["self"]).get("trainer") if frame.f_code.co_name == "advance" else None
        return int(trainer.max_steps - trainer.global_step) if trainer and trainer.max_steps > 0 else None


class Accelerate(Adapter):
    name, modules = "accelerate", ("accelerate.",)
    rebuilders = ("prepare_data_loader", "skip_first_batches")

    def fed_ranks(self, frame: FrameType) -> int:
        loader = frame.f_locals.get("self")
        return int(loader.state.num_processes) if type(loader).__name__ == "DataLoaderDispatcher" else 0  # type: ignore[union-attr]


class Keras(Adapter):
    name, modules = "keras", ("keras.",)
    has_torch_optimizer = False


class LitData(Adapter):
    name, modules = "litdata", ("litdata.",)

    def follow(self, loader: Any) -> None:
        loader.dataset.set_num_workers(loader.num_workers)
        loader.dataset.set_batch_size(loader.batch_size)
        vars(loader).update(_prefetch_factor=loader.prefetch_factor, _latest_worker_idx=0)


FRAMEWORKS = (Transformers(), Lightning(), Accelerate(), Keras())
ADAPTERS = (*FRAMEWORKS, LitData())


def framework_of(frames: list[FrameType]) -> str:
    """The outermost that stands between these frames' innermost and the user's own code."""
    name = ""
    for frame in frames:
        if is_users_file(frame.f_code.co_filename):
            break
        name = next((each.name for each in FRAMEWORKS if each.owns(frame)), name)
    return name


def is_rebuilding(frames: list[FrameType]) -> bool:
    return any(frame.f_code.co_name in each.rebuilders and each.owns(frame) for frame in frames for each in ADAPTERS)


def in_framework() -> bool:
    return any(each.owns(frame) for frame in calling_frames() for each in FRAMEWORKS if each.has_torch_optimizer)


def updates_left() -> int | None:
    found = (each.updates_left(frame) for frame in calling_frames() for each in ADAPTERS if each.owns(frame))
    return next((left for left in found if left is not None), None)


def fed_ranks() -> int:
    found = (each.fed_ranks(frame) for frame in calling_frames() for each in ADAPTERS if each.owns(frame))
    return next((ranks for ranks in found if ranks > 1), 0)


def adapter_of(loader: Any) -> Adapter | None:
    return next((each for each in ADAPTERS if each.made(loader)), None)
