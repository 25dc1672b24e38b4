"""The failures that users can cause or meet, each with its exit status."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class SimloaderError(Exception):
    """Base of every error that simloader raises on purpose."""

    exit_status = 1


class InputError(SimloaderError, ValueError):
    """A value, file or combination cannot be used. The message names it and the remedy.

    `key` is the setting or option whose value is wrong, and begins the message. `mended_by` are the settings that the
    remedy speaks of. By these the app names its own boxes.
    """

    exit_status = 2

    def __init__(self, problem: str, key: str | None = None, mended_by: Iterable[str] = ()) -> None:
        super().__init__(problem if key is None else f"{key}: {problem}")
        self.problem, self.key, self.mended_by = problem, key, tuple(mended_by)

    def about(self, key: str) -> InputError:
        """The same error, as the fault of this setting or option."""
        return InputError(str(self), key, self.mended_by)


class PipelineError(SimloaderError):
    """The user's own code failed or died while it was measured. `code` is the finding's code."""

    def __init__(self, message: str, code: str = "dataset-error") -> None:
        super().__init__(message)
        self.code = code


class HangError(PipelineError):
    """No batch came within the allowed time."""

    exit_status = 3


class UnreadableDataError(Exception):
    """A built-in reader cannot read the data. Torch re-raises it by its type, with the worker's traceback."""


def own_batches_error(batch_size: int) -> InputError:
    return InputError(
        f"batch_size = {batch_size} cannot be run: this DataLoader's batch sampler or dataset makes its own batches. "
        "Change the size there."
    )


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    names = list(known)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


def quote(value: object) -> str:
    """A value as it appears in a message: escaped, and short even when the value is not."""
    try:
        text = repr(value)
    except (ValueError, RecursionError):
        return "a value too large to print"
    return text if len(text) <= 60 else text[:57] + "..."
