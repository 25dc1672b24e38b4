"""The supervised process's way of speaking to its supervisor."""

import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_BEAT_INTERVAL_S = 0.2


def await_end() -> None:
    """The supervisor ends this process, or else the thread that cleans up does. Leaving would cut that short."""
    while True:
        # Torch's signal handler raises here when it sees the workers being killed.
        with suppress(RuntimeError):
            time.sleep(60)


class Channel:
    def __init__(self, replies: IO[bytes], scratch: Path) -> None:
        self._replies = replies
        self._last_beat_s = 0.0
        self.scratch = scratch

    def send(self, kind: str, content: Any) -> None:
        try:
            self._replies.write(pickle.dumps((kind, content)))
            self._replies.flush()
        except BrokenPipeError:
            await_end()

    def report(self, text: str, share: float) -> None:
        self.send("progress", (text, min(share, 1.0)))

    def remark(self, text: str) -> None:
        self.send("progress", (text, None))

    def beat(self) -> None:
        """A batch came, or one is now expected. From here on, silence is a hang."""
        if (now_s := time.monotonic()) - self._last_beat_s > _BEAT_INTERVAL_S:
            self._last_beat_s = now_s
            self.send("watch", True)

    def rest(self) -> None:
        """No batch is expected for a while."""
        self._last_beat_s = 0.0
        self.send("watch", False)
