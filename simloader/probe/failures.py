"""Turns an exception from the user's pipeline into a short account of it."""

import re
import traceback

from simloader.probe.hangs import is_users_file

_FRAME = re.compile(r'^ *File "(.*)", line \d+.*\n(?: {4}.*\n)*', re.MULTILINE)
_UNDERLINE = re.compile(r"^ *[~^]+ *\n", re.MULTILINE)


class UnreadableDataError(Exception):
    """A built-in reader cannot read the data. Torch re-raises it by its type, with the worker's traceback."""


def last_line(error: BaseException) -> str:
    return str(error).strip().rpartition(f"{type(error).__name__}: ")[2]


def describe_failure(error: BaseException) -> tuple[str, str]:
    """The message and the finding's code."""
    text = "".join(traceback.format_exception(error, chain=False))
    if isinstance(error, RuntimeError) and re.search(r"DataLoader worker \(pid", text):
        return f"A worker died: {str(error).strip()}", "worker-died"
    if isinstance(error, SystemExit):
        return (
            f"Your code called exit({error.code!r}). Guard a script's own work with `if __name__ == '__main__':`.",
            "dataset-error",
        )
    # A worker's traceback comes as text inside the exception that torch raises again.
    original = str(error.args[0]) if error.args and "Original Traceback" in str(error.args[0]) else text
    frames = list(_FRAME.finditer(original))
    own = "".join(frame[0] for frame in frames if is_users_file(frame[1]))
    cause = original[frames[-1].end() :].strip() if frames else original.strip()
    return f"Your code failed: {cause}\n{_UNDERLINE.sub('', own)}".rstrip(), "dataset-error"
