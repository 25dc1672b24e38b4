"""What kept a recorded job from its cores, other than its own work."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from simloader.trace.rows import FetchRow, MachineRow

_LEAST_WINDOW_S = 1.0  # the kernel counts in ticks, which mean little in less
_FREE_CORES_SHARE = 0.85  # with fewer left by other programs, the times are distorted,
_LEAST_USE = 0.5  # unless most cores are idle all the same
_NOTABLE_STEAL = 0.1
_NOTABLE_THROTTLING = 0.1
_MOST_STEAL = 0.9
_MOST_THROTTLED_FACTOR = 20


class Interference(NamedTuple):
    usable_cores: int = 1
    foreign_cores: float = 0.0  # that other programs kept busy
    own_cores: float = 0.0
    stolen_share: float = 0.0  # of the time in which the cores had work
    throttled_share: float = 0.0  # of the time

    def is_crowded(self, job_cores: float) -> bool:
        """A job may have a quota of fewer cores than it can use, which leaves others room."""
        cores = max(self.usable_cores, job_cores)
        is_in_use = self.foreign_cores + self.own_cores >= _LEAST_USE * cores
        return is_in_use and cores - self.foreign_cores <= _FREE_CORES_SHARE * job_cores

    @property
    def is_stolen_from(self) -> bool:
        return self.stolen_share >= _NOTABLE_STEAL

    @property
    def is_throttled(self) -> bool:
        return self.throttled_share >= _NOTABLE_THROTTLING


def interference_between(first: MachineRow, last: MachineRow, usable_cores: int) -> Interference:
    window_s, busy_s, own_s, stolen_s, throttled_s = (
        max(0.0, now - then) for now, then in zip(last, first, strict=True)
    )
    window_s = max(window_s, _LEAST_WINDOW_S)
    return Interference(
        usable_cores,
        foreign_cores=max(0.0, busy_s - own_s) / window_s,
        own_cores=own_s / window_s,
        stolen_share=min(_MOST_STEAL, stolen_s / max(busy_s + stolen_s, _LEAST_WINDOW_S)),
        throttled_share=min(1.0, throttled_s / window_s),
    )


def interference_during(looks: list[MachineRow], from_s: float, to_s: float, usable_cores: int) -> Interference:
    """By the looks that are nearest around that time."""
    if not looks:
        return Interference(usable_cores)
    moments_s = [look.moment_s for look in looks]
    first = looks[max(0, bisect_right(moments_s, from_s) - 1)]
    return interference_between(first, looks[min(len(looks) - 1, bisect_left(moments_s, to_s))], usable_cores)


def with_unseen_queueing(fetch: FetchRow, interference: Interference, threads_per_core: float) -> FetchRow:
    """Time without a core that the kernel's counter lacks would pass for waiting on storage.

    `threads_per_core` is the most that may have wanted one, where there is no such counter at all, and else 0.
    """
    unseen_s = fetch.cpu_s * max(0.0, threads_per_core - 1)
    if interference.is_stolen_from:
        unseen_s += (fetch.cpu_s + unseen_s) * interference.stolen_share / (1 - interference.stolen_share)
    if interference.is_throttled:
        # Only some kernels count it as queueing. A fetch that hardly computes loses little to it.
        throttled_s = min(interference.throttled_share * fetch.wall_s, fetch.cpu_s * _MOST_THROTTLED_FACTOR)
        unseen_s += max(0.0, throttled_s - fetch.queued_s)
    return fetch._replace(queued_s=fetch.queued_s + min(unseen_s, fetch.wait_s)) if unseen_s else fetch
