"""Looks at one rank: often at what its threads are doing, and now and then at their counters."""

import math
import re
from collections import Counter, deque
from typing import Literal, NamedTuple

from simloader.hangs.process_counters import parse_io, parse_schedstat
from simloader.probe.watching.jobs import Worker
from simloader.probe.watching.proc import START_TIME_ERROR_S, Look, Proc, Stat
from simloader.trace.watched import Usage

READS = ("storage", "network", "events", "local socket", "pipe", "open")
_PIN_THREAD = "pt_data_pin"
_BACKWARD_THREAD = "pt_autograd"  # on a GPU, the loop sleeps on a lock while such a thread runs
_SLEEPS = re.compile(r"^voluntary_ctxt_switches:\s*(\d+)", re.MULTILINE)
_HANDSHAKE_BYTES = 64  # the sharer writes nothing longer, and a batch's description is
_LONGEST_START_S = 2.0  # in which a late look at its end would matter
_MOST_HELPERS = 16  # of a worker's other threads and programs, that are looked at


class WorkerLook(NamedTuple):
    own: Look
    feeder_turns: int | None  # None before its first batch
    is_sending: bool = False
    # What its other threads and programs do while it waits
    helpers: Literal["computing", "reading", ""] = ""


class Tick(NamedTuple):
    moment_s: float
    loop: Look
    receiver: Look | None
    is_in_backward: bool
    workers: dict[int, WorkerLook]


class Span(NamedTuple):
    end_s: float
    usage: Usage
    is_steady: bool  # no worker started or ended


class _Counts(NamedTuple):
    cpu_s: float = 0.0
    queued_s: float = 0.0
    turns: float = 0.0
    reads: float = 0.0
    read_bytes: float = 0.0
    writes: float = 0.0
    written_bytes: float = 0.0
    disk_bytes: float = 0.0

    def since(self, earlier: "_Counts") -> "_Counts":
        return _Counts(*(max(0, now - then) for now, then in zip(self, earlier, strict=True)))

    @property
    def write_bytes(self) -> float:
        return self.written_bytes / self.writes if self.writes else 0.0


class _WorkerThreads(NamedTuple):
    main: str
    feeder: str | None
    sharer: str | None
    helpers: list[str]


def _is_within(pid: int, ancestor: int, tree: dict[int, Stat]) -> bool:
    while pid != ancestor and pid in tree:
        pid = tree[pid].parent
    return pid == ancestor


class RankSampler:
    def __init__(self, proc: Proc, pid: int) -> None:
        self.pid = pid
        self.ticks: deque[Tick] = deque()
        self.spans: deque[Span] = deque()
        self.workers: dict[int, Worker] = {}  # those that are there, or in any look
        self._present: set[int] = set()
        self.counts_writes = False  # some kernels and sandboxes do not
        self.is_outdated = False  # threads or workers have come or gone since the survey
        self._proc = proc
        self._main = f"{pid}/task/{pid}"
        self._threads: dict[int, _WorkerThreads] = {}
        self._named: dict[str, Stat] = {}  # the threads of the loop's process
        self._receivers: list[str] = []
        self._backward: list[str] = []
        self._totals: dict[str, _Counts] = {}
        self._surveyed_s: float | None = None
        self._delivering_s = -math.inf  # when it last had workers that had delivered

    def tick(self, moment_s: float, with_workers: bool) -> None:
        """Runs a hundred times a second, so it does the least that it can. Without workers, their last looks stand."""
        look = self._proc.look
        loop, receiver = self._proc.look_afresh(self._main), None
        for folder in self._receivers:
            if (each := look(folder)).wait == "gone":
                self.is_outdated = True
            elif receiver is None:
                receiver = each
            else:
                receiver = Look(each.wait if receiver.wait == "poll" else receiver.wait, receiver.turns + each.turns)
        is_in_backward = loop.wait == "lock" and any(look(each).wait == "running" for each in self._backward)
        workers = self._look_at_workers() if with_workers or not self.ticks else self.ticks[-1].workers
        self.ticks.append(Tick(moment_s, loop, receiver, is_in_backward, workers))

    def _look_at_workers(self) -> dict[int, WorkerLook]:
        look, workers = self._proc.look, {}
        for pid, threads in self._threads.items():
            if (own := look(threads.main)).wait == "gone":
                self.is_outdated = True
                continue
            feeder, helpers = look(threads.feeder) if threads.feeder else None, self._helping(own, threads)
            workers[pid] = WorkerLook(
                own, feeder.turns if feeder else None, bool(feeder and feeder.wait == "running"), helpers
            )
        return workers

    def _helping(self, own: Look, threads: _WorkerThreads) -> Literal["computing", "reading", ""]:
        if not threads.helpers or own.wait not in ("lock", "child", "events", "pipe", "poll"):
            return ""
        waits = {self._proc.look(folder).wait for folder in threads.helpers}
        return "computing" if "running" in waits else "reading" if waits & {*READS, "poll"} else ""

    def forget(self, before_s: float) -> None:
        while self.spans and self.spans[0].end_s <= before_s:
            forgotten_s = self.spans.popleft().end_s
            while self.ticks and self.ticks[0].moment_s < forgotten_s:
                self.ticks.popleft()
        if len(self.workers) > len(self._present):
            kept = self._present.union(*(tick.workers for tick in self.ticks))
            self.workers = {pid: worker for pid, worker in self.workers.items() if pid in kept}

    def survey(self, moment_s: float, tree: dict[int, Stat], workers: dict[int, Worker]) -> None:
        """Finds out which thread does what, and adds a span of usage."""
        own = {pid: worker for pid, worker in workers.items() if worker.loop == self.pid}
        self.workers = {pid: worker._replace(has_ended=True) for pid, worker in self.workers.items()} | own
        self._present = set(own)
        earlier, before, self._totals = self._threads, self._totals, {}
        self._threads = {pid: self._survey_worker(pid, tree) for pid, worker in own.items() if not worker.has_ended}
        self._count_loop(tree)
        # What began since the last survey counts from 0. A spawned worker shows what it is only long after its start.
        since_s = math.inf if self._surveyed_s is None else self._surveyed_s
        counted = {*before, *(str(pid) for pid, worker in own.items() if worker.born_s > since_s - START_TIME_ERROR_S)}
        grown = {
            name: total.since(before.get(name, _Counts() if name.partition("/")[0] in counted else total))
            for name, total in self._totals.items()
        }
        self._find_receivers()
        if self._surveyed_s is not None and self._main in grown:
            feeders = [{pid: each.feeder for pid, each in threads.items()} for threads in (earlier, self._threads)]
            is_steady = feeders[0] == feeders[1] and any(feeders[1].values())
            self.spans.append(Span(moment_s, self._usage(moment_s - self._surveyed_s, grown), is_steady))
        self._surveyed_s = moment_s
        # The first batch of new workers ends their start-up.
        is_starting = not any(each.feeder for each in self._threads.values())
        self._delivering_s = self._delivering_s if is_starting else moment_s
        self.is_outdated = is_starting and moment_s - self._delivering_s < _LONGEST_START_S

    def _count(self, folder: str) -> _Counts:
        io, scheduled = (
            parse_io(self._proc.read(folder, "io")),
            parse_schedstat(self._proc.read(folder, "schedstat")),
        )
        counts = _Counts(*scheduled, io["syscr"], io["rchar"], io["syscw"], io["wchar"], io["read_bytes"])
        self._totals[folder] = counts
        self.counts_writes |= bool(counts.reads)
        return counts

    def _survey_worker(self, pid: int, tree: dict[int, Stat]) -> _WorkerThreads:
        """Python gives its threads no names that the kernel knows, so they are told apart by what they write."""
        family = [each for each in tree if _is_within(each, pid, tree)]
        self._totals[str(pid)] = self._count(str(pid))._replace(cpu_s=sum(tree[each].cpu_s for each in family))
        others = {folder: self._count(folder) for folder in self._proc.threads(pid)}
        others.pop(f"{pid}/task/{pid}", None)
        writers = sorted((each for each in others if others[each].writes), key=lambda each: others[each].write_bytes)
        talkers = [each for each in writers if others[each].reads > others[each].writes]
        sharer = next((each for each in talkers if others[each].write_bytes < _HANDSHAKE_BYTES), None)
        senders = [each for each in writers if each not in talkers] or [each for each in writers if each != sharer]
        feeder = senders[-1] if senders else None
        helpers = [f"{each}/task/{each}" for each in family if each != pid]
        helpers += sorted(others.keys() - {feeder, sharer}, key=lambda each: -others[each].cpu_s)
        return _WorkerThreads(f"{pid}/task/{pid}", feeder, sharer, helpers[:_MOST_HELPERS])

    def _count_loop(self, tree: dict[int, Stat]) -> None:
        if self.pid not in tree:
            return
        # A thread names itself soon after its start, so names are read anew each time.
        self._named = {each: stat for each in self._proc.threads(self.pid) if (stat := self._proc.stat(each))}
        for folder in self._named:
            self._count(folder)
        sleeps = _SLEEPS.search(self._proc.read(self._main, "status"))
        self._totals["sleeps"] = _Counts(turns=int(sleeps[1]) if sleeps else 0)
        self._count(str(self.pid))

    def _find_receivers(self) -> None:
        """Pin threads, and others that may take batches in the loop's place: they poll, and have read as often."""
        others = [each for each in self._named if each != self._main]
        self._backward = [each for each in others if self._named[each].name.startswith(_BACKWARD_THREAD)]
        results = sum(self._totals[each.feeder].writes for each in self._threads.values() if each.feeder)
        self._receivers = [
            each
            for each in others
            if self._named[each].name == _PIN_THREAD
            or each in self._receivers
            or (self._totals[each].reads >= results > 0 and self._proc.look(each).wait in ("poll", "local socket"))
        ]

    def _usage(self, span_s: float, grown: dict[str, _Counts]) -> Usage:
        sums: Counter[str] = Counter()
        for pid, threads in self._threads.items():
            whole, main = grown[str(pid)], grown.get(threads.main, _Counts())
            feeder, sharer = (grown.get(each or "", _Counts()) for each in (threads.feeder, threads.sharer))
            sums.update(
                {
                    "results": feeder.writes,
                    "worker_cpu_s": whole.cpu_s,
                    "worker_queued_s": main.queued_s,
                    "worker_turns": main.turns,
                    "feeder_cpu_s": feeder.cpu_s,
                    "sharer_cpu_s": sharer.cpu_s,
                    "read_bytes": max(0, whole.read_bytes - sharer.read_bytes),
                    "disk_bytes": whole.disk_bytes,
                }
            )
        if not self.workers:
            sums.update({"read_bytes": grown[str(self.pid)].read_bytes, "disk_bytes": grown[str(self.pid)].disk_bytes})
        # The threads that send the workers their indices begin after them, and never read.
        first_born_s = min((self.workers[pid].born_s for pid in self._threads), default=math.inf)
        main = grown[self._main]
        younger = [each for each, stat in self._named.items() if stat.born_s >= first_born_s]
        return Usage(
            span_s=span_s,
            tasks=sum(grown[each].writes for each in younger if not self._totals[each].reads),
            process_cpu_s=sum(grown[each].cpu_s for each in self._named),
            loop_cpu_s=main.cpu_s,
            loop_queued_s=main.queued_s,
            loop_turns=main.turns,
            loop_sleeps=grown["sleeps"].turns,
            loop_reads=main.reads,
            loop_read_bytes=main.read_bytes,
            receiver_cpu_s=sum(grown[each].cpu_s for each in self._receivers),
            receiver_reads=sum(grown[each].reads for each in self._receivers),
            **sums,
        )
