"""One command's use of the terminal: its notices, the output of a program on trial, and its answer."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from simloader.errors import InputError, PipelineError, SimloaderError
from simloader.views.layout.blocks import Code, Layout, Paragraph
from simloader.views.layout.first_screen import SCREEN_LINES, Gap, Part, Rank, fit, part
from simloader.views.layout.terminal import print_layout, print_tight, unbroken
from simloader.views.progress import counted_notices
from simloader.views.text import printable

_FAILURE_LINES = 30
_REFUSAL_LINES = 10
_TRACEBACK_LINES = 5
_TRACEBACK = re.compile(r"(?m)^(.*)Traceback \(most recent call last\):\n(?:\1\s.*\n)+.*")


def _from_home(path: Path) -> str:
    return str("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path)


def _ending(text: str, count: int) -> list[str]:
    """A launcher's own report can push the error that began it all out of the last lines."""
    lines = text.rstrip().expandtabs().split("\n")
    first = _TRACEBACK.search("\n".join(lines[:-count]) + "\n")
    if first is None or first[0].endswith("\n"):  # It ends within them.
        return lines[-count:]
    return [*first[0].split("\n")[-_TRACEBACK_LINES:], "...", *lines[-count:]]


class Screen:
    def __init__(self, is_verbose: bool, stderr: bool = False, used_lines: int = 0) -> None:
        self._is_verbose, self._stderr, self._notice_lines = is_verbose, stderr, used_lines
        self._output_path: Path | None = None

    @contextmanager
    def working(self, is_brief: bool = True) -> Iterator[None]:
        """The notices on standard error are part of the screen."""
        with counted_notices(is_brief and not self._is_verbose) as notices:
            yield
        self._notice_lines += notices.lines

    @contextmanager
    def trial(self, name: str, is_live: bool = False, is_brief: bool = True) -> Iterator[None]:
        """What a program prints within the block is kept as NAME.log. If the block fails, its end is shown."""
        from simloader.api.user_data import keep_text
        from simloader.probe.trial.output import collected_output

        shown_lines = 0
        with collected_output(is_live or self._is_verbose) as output, self.working(is_brief):
            try:
                yield
            except SimloaderError as error:
                shown_lines = _FAILURE_LINES if isinstance(error, PipelineError) else _REFUSAL_LINES
                raise
            finally:
                if text := output.text:
                    with suppress(OSError, InputError):  # A home that cannot be written to costs only this file.
                        self._output_path = keep_text(f"{name}.log", text)
                if shown_lines and text.strip() and not output.is_live:
                    kept = f" (all of it is in {_from_home(self._output_path)})" if self._output_path else ""
                    ending = (f"  {line}" for line in _ending(text, shown_lines))
                    print(printable("\n".join([f"The end of the program's output{kept}:", *ending])), file=sys.stderr)

    def show(
        self,
        parts: Callable[[], Iterable[Part]],
        layout: Callable[[], Layout],
        *,
        wrote: object = None,
        details: str = "add -v",
        pointers: Sequence[tuple[str, str]] = (),
        following: Sequence[str] = (),
    ) -> None:
        """The first screen or, with -v, the whole layout. Both end with where to go from here.

        `pointers` are pairs of what there is and how to get it. `following` are commands, the best first.
        """
        pointers = [*([] if self._is_verbose else [("Details", details)]), *pointers]
        pointers += [("Its output", _from_home(self._output_path))] if self._output_path else []
        said = [f"Wrote {unbroken(str(wrote))}."] if wrote else []
        # No full stop follows, which would be copied with a command or a path.
        said += [unbroken(f"{what}: {how}") for what, how in pointers]
        ending = [Gap(), part(Rank.ALWAYS, Paragraph("   ".join(said)))]
        for place, command in enumerate(following):
            heading, rank = (None, Rank.CAVEAT) if place else (Paragraph("Next:"), Rank.CURE)
            ending.append(part(rank, heading, Code(command), needs=ending[-1] if place else None))
        if not self._is_verbose:
            print_tight(fit([*parts(), *ending], SCREEN_LINES - self._notice_lines), self._stderr)
            return
        print_layout(layout(), self._stderr)
        if blocks := [block for each in ending for block in each.blocks]:
            print_tight([None, *blocks], self._stderr)
