"""The command that records a training program."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
