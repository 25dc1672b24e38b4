"""Loader settings as a user types them in Python."""

from collections.abc import Mapping
from typing import Any


def keywords(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def training_arguments(settings: Mapping[str, Any]) -> str:
    """DataLoader's arguments as the Hugging Face Trainer takes them."""
    taken = {f"dataloader_{name}": value for name, value in settings.items() if name != "multiprocessing_context"}
    return f"TrainingArguments(..., {keywords(taken)})"
