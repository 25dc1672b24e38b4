"""Which processes are a trial's, and which are services that its launch script started and that outlive it."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from simloader.capture.config import CONFIG_VARIABLE, FAMILY_VARIABLE
from simloader.capture.system.vitals import read_text
from simloader.capture.trial.ledger import GUARDED_FOLDER
from simloader.probe.cleanup import family_of, freeze

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "make", "xargs", "timeout"}


def processes_of(leader: int, live_folder: str) -> list[psutil.Process]:
    """A launcher gives its ranks sessions of their own, and a daemon leaves its parent. All keep the environment."""
    found = {process.pid: process for process in family_of(leader)} if leader else {}
    mark = Path(live_folder).name
    for process in psutil.process_iter() if mark else ():  # An empty mark is part of every environment.
        with suppress(psutil.Error, OSError):
            if mark in process.environ().get(CONFIG_VARIABLE, ""):
                found.update({each.pid: each for each in (process, *process.children(recursive=True))})
    return list(found.values())


def has_torch(pid: int) -> bool:
    return "/libtorch_python." in read_text(f"/proc/{pid}/maps")


def is_guarded(pid: int, live_folder: str) -> bool:
    return Path(live_folder, GUARDED_FOLDER, str(pid)).exists()


def _family(process: psutil.Process) -> int:
    with suppress(psutil.Error, OSError, ValueError):
        return int(process.environ().get(FAMILY_VARIABLE, ""))
    return process.pid


def _mounts(process: psutil.Process) -> bool:
    return any(os.path.realpath(link) == "/dev/fuse" for link in Path(f"/proc/{process.pid}/fd").glob("*"))


def _listens(process: psutil.Process) -> bool:
    connections = getattr(process, "net_connections", None) or process.connections
    return any(each.status == psutil.CONN_LISTEN for each in connections())


def _is_detached(process: psutil.Process, leader: int, pids: set[int]) -> bool:
    """Its parent has ended, it has left the session, or nohup started it."""
    if not leader:  # The guardian was killed, and that has orphaned the program too.
        return False
    ignored = read_text(f"/proc/{process.pid}/status").partition("SigIgn:")[2].split()[:1]
    is_nohup = any(int(each, 16) >> (signal.SIGHUP - 1) & 1 for each in ignored)
    is_own_nohup = is_nohup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return process.ppid() not in pids or os.getsid(process.pid) != leader or is_own_nohup


def _services(processes: list[psutil.Process], leader: int, live_folder: str) -> set[psutil.Process]:
    """A shell is never one: it would go on to its next line, unwatched."""
    marks = Path(live_folder, GUARDED_FOLDER).glob("*")
    trainers = {int(mark.name) for mark in marks if read_text(str(mark))}
    pids, training, services = {process.pid for process in processes}, set(), set()
    for process in processes:
        with suppress(psutil.Error):
            if process.pid in trainers or _family(process) in trainers or has_torch(process.pid):
                training |= {process, *process.parents(), *process.children(recursive=True)}
    for process in processes:
        with suppress(psutil.Error, OSError):
            is_own = process in training or process.pid == leader or Path(process.exe()).name in _SHELLS
            if _mounts(process) or (not is_own and (_listens(process) or _is_detached(process, leader, pids))):
                services |= {process, *process.children(recursive=True)}
    return services


class Frozen(NamedTuple):
    processes: list[psutil.Process]
    services: dict[int, str]  # their names, by pid
    service_families: set[int]


def freeze_program(leader: int, live_folder: str) -> Frozen:
    services: set[psutil.Process] = set()

    def find_own() -> set[psutil.Process]:
        found = [process for process in processes_of(leader, live_folder) if process.pid != os.getpid()]
        services.clear()
        services.update(_services(found, leader, live_folder))
        return set(found) - services

    frozen = freeze(find_own)
    services.difference_update(frozen)
    names = {}
    for process in services:
        with suppress(psutil.Error):
            names[process.pid] = process.name()
    families = {*names, *map(_family, services)} - {process.pid for process in frozen}
    return Frozen(frozen, names, families)
