"""The accelerator's idle time, from the kernels and copies of a profiler's trace."""

import numpy as np

from simloader.trace.tables import Floats

DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")


def idle_between(work_s: Floats, from_s: Floats, to_s: Floats) -> Floats:
    """For each window, the time in which none of the (start, end) pairs ran. Streams may overlap."""
    starts_s, ends_s = work_s[np.argsort(work_s[:, 0])].T
    ends_s = np.maximum.accumulate(ends_s)
    starts_s = np.maximum(starts_s, np.append(starts_s[0], ends_s[:-1]))
    worked_s = np.cumsum(ends_s - starts_s)
    moments_s, totals_s = np.ravel((starts_s, ends_s), "F"), np.ravel((worked_s - (ends_s - starts_s), worked_s), "F")
    busy_s = np.interp(to_s, moments_s, totals_s) - np.interp(from_s, moments_s, totals_s)
    return np.asarray(np.maximum(0.0, to_s - from_s - busy_s))
