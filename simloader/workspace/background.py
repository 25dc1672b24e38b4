"""Work that goes on while pages come and go."""

import logging
import threading
from collections.abc import Callable

from simloader.errors import SimloaderError
from simloader.views.progress import Report
from simloader.workspace.controls import problem_text


class _Stopped(BaseException):
    """Like Ctrl-C, it passes every handler and runs every clean-up."""


class Task:
    """Starts at once. The work keeps its own result, so that no page needs to be open when it ends."""

    def __init__(self, title: str, work: Callable[[Report], None]) -> None:
        self.title = title
        self.step = "Starting"
        self.share = 0.0
        self.problem = ""
        self.is_stopping = False
        self.shown_stage: str | None = None  # at which its page last brought it into view
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """It takes effect at the work's next report."""
        self.is_stopping = True

    def wait(self) -> None:
        self._thread.join()

    def _report(self, text: str, share: float | None) -> None:
        if self.is_stopping:
            raise _Stopped
        if share is not None:
            self.step, self.share = text, min(max(share, 0.0), 1.0)

    def _run(self, work: Callable[[Report], None]) -> None:
        try:
            work(self._report)
        except _Stopped:
            self.problem = "You stopped this before it had a result."
        except SimloaderError as error:
            self.problem = problem_text(error)
        except Exception as error:
            logging.getLogger("simloader").exception("%s failed", self.title)
            self.problem = f"simloader itself failed here ({type(error).__name__}). Its terminal has the details."
