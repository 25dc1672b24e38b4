"""A layout that is drawn again in the same place."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live

from simloader.views.layout.blocks import Layout
from simloader.views.layout.terminal import renderable


class LiveScreen:
    def __init__(self, live: Live) -> None:
        self._live = live

    @property
    def rows(self) -> int:
        return self._live.console.height

    def show(self, layout: Layout) -> None:
        self._live.update(renderable(layout), refresh=True)


@contextmanager
def live_screen() -> Iterator[LiveScreen]:
    """On the terminal's alternate screen. It redraws only when told, to leave the cores alone."""
    with Live("Watching...", screen=True, auto_refresh=False) as live:
        live.refresh()
        yield LiveScreen(live)
