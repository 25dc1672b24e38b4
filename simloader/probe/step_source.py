"""Makes the training step that `--step` or `--model` names."""

import inspect
from collections.abc import Callable
from functools import partial

import torch

from simloader.capture.passes.training_step import Step
from simloader.errors import InputError, quote
from simloader.probe.jobs import StepSource
from simloader.probe.models import Training
from simloader.probe.names import find_object


def _check_device(name: str) -> str:
    kind, _, number = name.lower().partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if not (number or "0").isdecimal() or int(number or 0) >= counts.get(kind, 0):
        present = ", ".join(kind for kind, count in counts.items() if count)
        raise InputError(f"The device {quote(name)} is not available. This machine has: {present}.")
    return name.lower() if kind == "cuda" else kind


def step_maker(source: StepSource) -> Callable[[int | None], Step] | None:
    return partial(make_step, source) if source.is_given else None


def make_step(source: StepSource, batch_size: int | None) -> Step:
    """`batch_size` is None where the dataset's items are batches already."""
    device = _check_device(source.device) if source.device else None
    if source.model is not None:
        device = device or (
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
        return Step(Training(source.model, device, batch_size, source.autocast), device, source.autocast or "float32")
    function = find_object(source.function) if isinstance(source.function, str) else source.function
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(
            f"The step {quote(source.function)} is not a function of one batch. Name one that is."
        ) from None
    except ValueError:
        pass
    return Step(function, device)


def has_accelerator() -> bool:
    """Found without initializing CUDA, which would spoil it for a forked process."""
    return torch.cuda.is_initialized() or torch.cuda.device_count() > 0 or torch.backends.mps.is_available()
