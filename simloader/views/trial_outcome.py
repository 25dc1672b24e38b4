"""The line that says what became of a trial's files."""

import os
from collections.abc import Sequence

from simloader.probe.trial.undoing import Undone

_MOST_NAMED = 3


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith(os.pardir) else relative


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def files_line(trials: Sequence[Undone]) -> str:
    """One line for all the launches of a command."""
    restored, removed = (max(getattr(each, name) for each in trials) for name in ("restored", "removed"))
    done = {"put back": restored, "new removed": removed, "downloads or caches kept": sum(t.downloads for t in trials)}
    counts = ", ".join(f"{count:,} {what}" for what, count in done.items() if count)
    both = [f"{_shown(path)} ({other})" for each in trials for path, other in each.both_kept]
    unprotected = [_shown(path) for each in trials for path in each.unprotected]
    unseen = [_shown(path) for each in trials for path in each.changed_unseen]
    exceptions = {
        "Could not be protected": unprotected,
        "Another process may have written these too, so both versions are kept": both,
        "Written meanwhile by another process, or by native code that simloader cannot watch, and left alone": unseen,
        "It sent requests to": [host for each in trials for host in each.hosts],
        "Still running, as its launch script left them": [name for each in trials for name in each.services],
    }
    but = ", but for those named here" if unprotected or both or unseen else ""
    parts = [f"Your files are as they were{f' ({counts})' if counts else ''}{but}; trackers and uploads were off."]
    parts += [f"{what}: {_listed(names)}." for what, names in exceptions.items() if names]
    if not all(each.is_traced for each in trials):
        parts.append("This system does not allow tracing, so what programs other than Python wrote was not protected.")
    return " ".join(parts)
