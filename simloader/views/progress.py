"""Progress on standard error. It redraws only when told, to leave the cores alone."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from simloader.views.layout.terminal import rows_taken, wrapped
from simloader.views.text import printable

Report = Callable[[str, float | None], None]
QUIET_S = 2.0  # shorter work shows no progress
_BAR_WIDTH = 20
_LINES_IN_A_LOG = 4


@dataclass
class Notices:
    """The lines that have stayed on standard error. Where they are to be brief, none is said twice."""

    is_brief: bool = False
    lines: int = 0
    said: set[str] = field(default_factory=set)

    def take(self, text: str) -> str:
        """The text as it is to be printed, with its line's end."""
        if not self.is_brief:
            return f"{printable(text)}\n"
        if text in self.said:
            return ""
        self.said.add(text)
        self.lines += rows_taken(lines := wrapped(text))
        return "".join(f"{line}\n" for line in lines)


_notices = [Notices()]


@contextmanager
def counted_notices(is_brief: bool) -> Iterator[Notices]:
    _notices.append(Notices(is_brief))
    try:
        yield _notices[-1]
    finally:
        _notices.pop()


def notice(text: str) -> None:
    """Whether or not progress is wanted."""
    print(_notices[-1].take(text), end="", file=sys.stderr, flush=True)


def show_progress(wanted: bool | Report) -> AbstractContextManager[Report]:
    """Gives a function of (text, share done). A share of None marks a remark, which stays."""
    if not isinstance(wanted, bool):
        return nullcontext(wanted)
    if not wanted:
        return nullcontext(lambda text, share: None)
    return _bar() if sys.stderr.isatty() or "ipykernel" in sys.modules else nullcontext(_lines())


@contextmanager
def show_progress_if_slow(wanted: bool | Report) -> Iterator[Report]:
    """The same, but standard error gets only remarks until the work has proved slow. A function gets everything."""
    if wanted is not True:
        with show_progress(wanted) as report:
            yield report
        return
    lock = threading.Lock()
    shown: Report | None = None
    latest: list[tuple[str, float]] = []

    def begin_showing() -> None:
        nonlocal shown
        with lock:
            shown = stack.enter_context(show_progress(True))
            for text, share in latest:
                shown(text, share)

    def hold_back(text: str, share: float | None) -> None:
        with lock:
            if shown or share is None:
                (shown or _lines())(text, share)
            else:
                latest[:] = [(text, share)]

    # A thread, since the work may be waiting for other processes when the time comes.
    timer = threading.Timer(QUIET_S, begin_showing)
    timer.daemon = True
    with ExitStack() as stack:
        timer.start()
        try:
            yield hold_back
        finally:
            timer.cancel()
            timer.join()


@contextmanager
def _bar() -> Iterator[Report]:
    # A notebook gets the terminal's form too: rich's own form there needs ipywidgets.
    console = Console(file=sys.stderr, force_terminal=True, force_jupyter=False)
    columns = (
        BarColumn(_BAR_WIDTH),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
    )
    # The measured code keeps its own streams, and no thread competes with it.
    with Progress(
        *columns,
        console=console,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        transient=True,
        expand=True,
    ) as bar:
        task = bar.add_task("", total=1, visible=False)

        def report(text: str, share: float | None) -> None:
            if share is None:
                if said := _notices[-1].take(text):
                    console.out(said, end="", highlight=False)
            else:
                bar.update(task, completed=share, description=printable(text), visible=True, refresh=True)

        yield report


def _lines() -> Report:
    """For a file or a pipe, where nothing can be redrawn."""
    shown_part = -1

    def report(text: str, share: float | None) -> None:
        nonlocal shown_part
        if share is None:
            notice(text)
        elif _notices[-1].is_brief and _notices[-1].lines:
            return  # One line has shown that the work is under way.
        elif (part := int(share * _LINES_IN_A_LOG)) != shown_part:
            shown_part = part
            notice(f"{share:4.0%} {text}")

    return report
