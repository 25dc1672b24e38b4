"""Takes means over overlapping windows apart, into the waits between lines."""

from dataclasses import replace

import numpy as np

from simloader.logs.log_layout import LogLayout
from simloader.logs.passes import changes_epoch
from simloader.trace.logged import Meaning, Windows
from simloader.trace.stalls import JITTER_S
from simloader.trace.tables import Columns, Floats

_EXACT_S = 1e-6  # an error that no figure shows
_MOST_ROUNDED_LINES = 400  # rounding adds up
_TRIFLING_ERROR = 0.005  # of an iteration
_USUAL_WINDOWS = (20, 50, 100)  # that configurations set
_CALM_SHARE = 0.2  # of the lines: a wrong window does not give so many waits of zero by chance
_CLEARLY_STEADIER = 0.5  # of another window's variance


def unroll(lines: Columns, layout: LogLayout) -> Windows | None:
    if (windows := _unrolled(lines, layout, layout.logger.window)) is None or not _is_possible(windows):
        return None
    return replace(windows, wait_s=np.where(windows.wait_s > windows.error_s, windows.wait_s, 0.0))


def is_precise(unrolled: Windows) -> bool:
    """Whether the means had digits enough for these to stand in for them."""
    return bool(unrolled.error_s.max() < _TRIFLING_ERROR * (unrolled.total_s or 0.0) / unrolled.count)


def window_shown(lines: Columns, layout: LogLayout) -> int | None:
    """The window that the means themselves show: a wrong one gives waits below zero, or echoes of earlier waits."""
    default = layout.logger.window
    tried = {size: _unrolled(lines, layout, size) for size in (default, *_USUAL_WINDOWS)}
    if (first := tried[default]) is None:
        return None
    if first.count <= default:
        return default
    possible = {size: windows for size, windows in tried.items() if windows is not None and _is_possible(windows)}
    for size, windows in possible.items():
        later = windows[default // layout.interval :]
        if np.mean(later.wait_s <= later.error_s + JITTER_S * later.batches) >= _CALM_SHARE:
            return size
    # Windows that are longer than the log all read it alike.
    longest = min((size for size in possible if size >= first.count), default=max(_USUAL_WINDOWS))
    ranked = sorted((_unsteadiness(windows), size) for size, windows in possible.items() if size <= longest)
    return ranked[0][1] if ranked and (len(ranked) == 1 or ranked[0][0] < _CLEARLY_STEADIER * ranked[1][0]) else None


def _is_possible(windows: Windows) -> bool:
    return not (windows.wait_s < -windows.error_s - JITTER_S).any()


def _unsteadiness(windows: Windows) -> float:
    """How much the waits differ from those an epoch earlier, or from their mean where there is one epoch."""
    steady = windows.steady
    places = np.unique(steady.end, return_inverse=True)[1] if windows.epoch[-1] > 1 else 0 * steady.end
    means_s = np.bincount(places, steady.wait_s) / np.bincount(places)
    return float(np.square(steady.wait_s - means_s[places]).sum())


def _unrolled(lines: Columns, layout: LogLayout, window: int) -> Windows | None:
    """As far as the lines follow one another from the start of the run."""
    interval, position = layout.interval, layout.positions(lines)
    if layout.logger.meaning is not Meaning.RECENT or interval >= window or window % interval or position[0] > interval:
        return None
    if not layout.logger.window_restarts and "length" in lines:
        # The window reaches back into the epoch before.
        follows = changes_epoch(lines) & (position[:-1] == lines["length"][:-1]) & (position[1:] == interval)
        position = position + np.cumsum(np.append(0, follows * position[:-1]))
    count, back = int(np.append(np.diff(position) != interval, True).argmax()) + 1, window // interval
    errors_s = 2 * window * lines["rounding"][:count].min() * (np.arange(count) // back + 1)
    count = count if errors_s[-1] < _EXACT_S else min(count, _MOST_ROUNDED_LINES)
    position = position[:count].astype(np.int64)

    def between_lines(means_s: Floats) -> Floats:
        # The total so far is this window's, and the total a window ago.
        sums_s = np.pad(means_s[:count] * np.minimum(position, window), (0, -count % back))
        return np.diff(sums_s.reshape(-1, back).cumsum(axis=0).ravel()[:count], prepend=0)

    batches, is_start = np.diff(position, prepend=0), np.append(True, changes_epoch(lines)[: count - 1])
    epoch = np.cumsum(is_start) - 1
    end = position - (position - batches)[is_start][epoch]
    time_s = between_lines(lines["time"]) if "time" in lines else np.full(count, np.nan)
    columns = {"wait_s": between_lines(lines["wait"]), "time_s": time_s, "error_s": errors_s[:count]}
    return Windows.of(epoch=epoch, end=end, batches=batches, is_start=is_start, **columns)
