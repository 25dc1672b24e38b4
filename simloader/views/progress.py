"""Progress of a measurement, on standard error. It redraws only when told, to leave the cores alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from simloader.views.text import printable

Report = Callable[[str, float | None], None]
_BAR_WIDTH = 20


@contextmanager
def show_progress(wanted: bool | Report) -> Iterator[Report]:
    """Yield a function of (text, share done). A share of None marks a remark, which stays."""
    if not isinstance(wanted, bool):
        yield wanted
        return
    redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
    drawn_width, shown_quarter = 0, -1

    def write(text: str) -> None:
        nonlocal drawn_width
        sys.stderr.write(f"\r{' ' * drawn_width}\r{text}" if drawn_width else text)
        sys.stderr.flush()
        drawn_width = 0 if text.endswith("\n") else len(text)

    def report(text: str, share: float | None) -> None:
        nonlocal shown_quarter
        if not wanted:
            return
        if share is None:
            write(f"{printable(text)}\n")
        elif redraws:
            write(f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {printable(text)}")
        elif int(share * 4) != shown_quarter:
            shown_quarter = int(share * 4)
            write(f"{share:4.0%} {printable(text)}\n")

    try:
        yield report
    finally:
        write("")
