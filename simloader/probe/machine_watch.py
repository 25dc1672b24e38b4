"""Watches how much of the job's cores goes to other programs, to the hypervisor, or is withheld by a quota."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from simloader.capture.system.vitals import own_cores, read_text
from simloader.probe.machine import control_groups, numbers_in
from simloader.trace.rows import MachineRow

_THROTTLED = re.compile(r"^nr_throttled (\d+)", re.MULTILINE)
_LEAST_GAP_S = 1.0
_SHARE_OF_TIME = 0.002  # that looking may take: it walks over every process of the machine
_LOOKS_IN_AGE = 20  # they grow rarer as the run grows older


def throttled_s(root: Path = Path("/"), pid: int | str = "self") -> float:
    """The length of all periods in which a process's control group, or one above it, used up its quota."""
    lengths_s = [0.0]
    for group in control_groups(root, pid):
        period_us = numbers_in(group / "cpu.max")[1:] or numbers_in(group / "cpu.cfs_period_us")
        if period_us and (periods := _THROTTLED.search(read_text(str(group / "cpu.stat")))):
            lengths_s.append(int(periods[1]) * period_us[0] / 1e6)
    return max(lengths_s)


def machine_row(cores: Collection[int], own_s: float, pid: int | str = "self") -> MachineRow:
    """Of the job that may use these cores, and whose processes have used `own_s` of them."""
    times = [each for number, each in enumerate(psutil.cpu_times(percpu=True)) if number in cores]
    busy_s = sum(getattr(each, kind, 0.0) for each in times for kind in ("user", "nice", "system"))
    stolen_s = sum(getattr(each, "steal", 0.0) for each in times)
    return MachineRow(time.monotonic(), busy_s, own_s, stolen_s, throttled_s(pid=pid))


class MachineWatch:
    def __init__(self, live_folder: str) -> None:
        """The folder names the job's loops, which need not be children of this process."""
        self._live_folder = live_folder
        self._cores = set(own_cores() or range(psutil.cpu_count() or 1))
        self._born_s = self.due_s = time.monotonic()
        self._alive_s = self._own_s = 0.0

    def _alive_cpu_s(self) -> float:
        loops = (card.stem for card in Path(self._live_folder).glob("*.card")) if self._live_folder else ()
        processes = {psutil.Process(), *psutil.Process().children(recursive=True)}
        for pid in map(int, filter(str.isdecimal, loops)):
            with suppress(psutil.Error):
                if (loop := psutil.Process(pid)) not in processes:
                    processes |= {loop, *loop.children(recursive=True)}
        cpu_s = 0.0
        for process in processes:
            with suppress(psutil.Error):
                cpu_s += sum(process.cpu_times()[:4])
        return cpu_s

    def look(self) -> MachineRow:
        began_s = time.thread_time()
        alive_s = self._alive_cpu_s()
        # A process that ends as an orphan takes its time along.
        self._own_s, self._alive_s = self._own_s + max(0.0, alive_s - self._alive_s), alive_s
        row = machine_row(self._cores, self._own_s)
        cost_s, age_s = time.thread_time() - began_s, row.moment_s - self._born_s
        self.due_s = row.moment_s + max(_LEAST_GAP_S, cost_s / _SHARE_OF_TIME, age_s / _LOOKS_IN_AGE)
        return row
