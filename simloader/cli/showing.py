"""Commands that show a run."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
