"""What limits a job that is already running."""

import time
from collections.abc import Iterator

from simloader.advice.assessing.watched_job import assess_watched, scenario_of
from simloader.advice.findings.in_watch import is_at_rest, is_stalled
from simloader.errors import InputError
from simloader.probe.watching.job_watch import Pace, Watch, watch_jobs
from simloader.scenario.schema import Scenario
from simloader.scenario.units import parse_count, parse_seconds
from simloader.trace.summary import Summary
from simloader.trace.watched import WatchedJob
from simloader.views.layout.blocks import Layout
from simloader.views.layout.laid_out import LaidOut
from simloader.views.screens.top import LiveJob, seen_from_outside, top_layout
from simloader.views.summarizing import summary_of

VERDICT_S = 5.0
_LEAST_S, _MOST_S = 1.0, 600.0
_MOST_PID = 2**22
_LIVE_WINDOW_S = 10.0
_LIVE_EFFORT = 0.5  # as many looks in its window as one answer has
# On a live screen, each task's least gap and the share of the job's cores that it may take
_DRAWING = (1.0, 0.0015)
_ASSESSING = (1.0, 0.0005)
_MOST_DRAWING_GAP_S = 5.0
_CHANGED_WAIT = 0.15


class RunningJob(LaidOut, Summary):
    """A summary, with what else is seen from outside. `other_jobs` are the user's other jobs, if no PID was given."""

    def __init__(self, job: WatchedJob, others: list[WatchedJob]) -> None:
        answer = assess_watched(job)
        super().__init__(summary_of(answer.assessment), **seen_from_outside(job))
        if not job.slowest.are_batches_counted:
            self["batches"] = None
        self["suggested_num_workers"] = answer.suggested_workers
        self["other_jobs"] = [RunningJob(other, []) for other in others]
        self._job = job

    def fit(self) -> Scenario:
        """A rough scenario, for what-ifs."""
        return scenario_of(self._job)

    def layout(self) -> Layout:
        others = (block for other in self["other_jobs"] for block in other.layout())
        return Layout.of(*top_layout(self._job, self), *others)


def _parsed_pid(pid: int | str | None) -> int | None:
    try:
        return None if pid is None else parse_count(pid, 1, _MOST_PID)
    except InputError as error:
        raise error.about("PID") from None


def _parsed_seconds(seconds: float | str) -> float:
    try:
        watched_s = parse_seconds(seconds)
    except InputError as error:
        raise error.about("seconds") from None
    if not _LEAST_S <= watched_s <= _MOST_S:
        raise InputError(f"{watched_s:g} is out of range. Use a value from {_LEAST_S:g} to {_MOST_S:g}.", "seconds")
    return watched_s


def _jobs(watch: Watch) -> list[WatchedJob]:
    """The one that waits most comes first. An idle notebook is no job, unless there is no other."""
    if not (jobs := watch.watched()):
        raise InputError("The job ended before anything was seen of it.")
    training = [job for job in jobs if any(rank.workers or not is_at_rest(rank) for rank in job.ranks)]
    return sorted(training or jobs, key=lambda job: (not job.slowest.workers, -(job.slowest.wait_share or 0.0)))


def top(pid: int | str | None = None, *, seconds: float | str = VERDICT_S) -> RunningJob:
    """Watch a job that is already running, and say what limits it. Nothing is done to the job.

    `pid` is its launcher, a rank or a worker. Without one, all your training jobs on this machine are watched.
    """
    watched_s = _parsed_seconds(seconds)
    with watch_jobs(_parsed_pid(pid), watched_s) as watch:
        watch.go_on(watched_s)
        first, *others = _jobs(watch)
    return RunningJob(first, others)


def _has_changed(before: WatchedJob, now: WatchedJob) -> bool:
    """So much that the verdict may be another."""
    kinds = [(len(rank.workers), is_stalled(rank), is_at_rest(rank)) for rank in (before.slowest, now.slowest)]
    return kinds[0] != kinds[1] or abs((before.slowest.wait_share or 0) - (now.slowest.wait_share or 0)) > _CHANGED_WAIT


class LiveTop:
    """Screens of the latest seconds, until the jobs end."""

    def __init__(self, pid: int | str | None) -> None:
        self._pid = _parsed_pid(pid)
        self._latest: list[WatchedJob] = []

    def screens(self) -> Iterator[list[LiveJob]]:
        """Drawing a screen counts towards the time until the next. A verdict costs far more, and comes less often."""
        with watch_jobs(self._pid, _LIVE_WINDOW_S, _LIVE_EFFORT) as watch:
            drawing, assessing = Pace(*_DRAWING, watch.cores), Pace(*_ASSESSING, watch.cores)
            assessed: dict[int, tuple[WatchedJob, Summary]] = {}
            verdict_at_s = time.monotonic() + VERDICT_S
            while not watch.has_ended:
                gap_s, left_s = min(drawing.gap_s or _DRAWING[0], _MOST_DRAWING_GAP_S), verdict_at_s - time.monotonic()
                watch.go_on(min(gap_s, left_s) if left_s > 0 else gap_s)
                began_s = time.thread_time()
                jobs = self._latest = _jobs(watch)
                cost_s = time.thread_time() - began_s
                has_changed = any(job.pid not in assessed or _has_changed(assessed[job.pid][0], job) for job in jobs)
                if time.monotonic() >= verdict_at_s and (has_changed or assessing.is_due()):
                    with assessing.timing(watch.idle_cores):
                        assessed = {job.pid: (job, RunningJob(job, [])) for job in jobs}
                began_s, age_s = time.thread_time(), time.monotonic() - assessing.done_s
                yield [LiveJob(job, assessed[job.pid][1] if assessed else None, age_s) for job in jobs]
                drawing.book(cost_s + time.thread_time() - began_s, watch.idle_cores)

    def answer(self) -> RunningJob | None:
        """For the latest screen."""
        return RunningJob(self._latest[0], self._latest[1:]) if self._latest else None
