"""A run made ready for pictures: its waits, the stretches that are drawn in full, and what was left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simloader.scenario.schema import Scenario
from simloader.scenario.units import plural
from simloader.trace.activity import activity_of, lanes_of, queue_depth, with_moments
from simloader.trace.stall_causes import causes_of
from simloader.trace.stalls import stall_mask
from simloader.trace.summary import Summary
from simloader.trace.tables import TRAINER, Columns, Trace
from simloader.trace.thinning import rows_between, steps_between, tallest_rows
from simloader.views.playback.stall_text import tell_stall
from simloader.views.text import KINDS, describe_settings, printable

SCENE_BATCHES = 2000
MOST_BARS = 2000
MOST_LANES = 256
_MOST_STEPS = 6000
# On the viewer's clock, at most
_FETCH_PLAYS_S = 4
_LONGEST_STALL_PLAYS_S = 20
_SLOWEST_PACE = 1e-6
_WORTH_CUTTING = 1.25  # a run that is only a little longer than its opening is shown whole
_DISPATCH_LAG_S = 1e-3  # the next task is sent just before the batch that freed its slot is delivered


@dataclass(frozen=True)
class Scene:
    """A stretch of rank 0's run with every event in it. Rows count from `first_row` of the whole run."""

    title: str
    start_s: float
    end_s: float
    first_row: int
    batches: Columns
    activity: Columns
    queue: Columns
    usage: Columns
    stalls: dict[int, str]  # by row, in words
    stall_moments_s: dict[int, float]  # by row, when the picture shows what the words say

    @property
    def pace(self) -> float:
        """Seconds of the run to play in a second, so that the eye can follow a batch and no stall drags."""
        batches = self.batches
        batch_s = (self.end_s - self.start_s) / len(batches["wait_s"])
        fetch_s = float(np.median(np.nan_to_num(batches["ready_s"] - batches["started_s"])))
        wanted = max(
            batch_s,
            fetch_s / _FETCH_PLAYS_S,
            float(np.nan_to_num(batches["wait_s"]).max()) / _LONGEST_STALL_PLAYS_S,
            _SLOWEST_PACE,
        )
        paces = np.outer(10.0 ** np.arange(-6, 7), (1, 2, 5)).ravel()
        return float(f"{paces[np.abs(np.log(paces / wanted)).argmin()]:.1g}")

    def opening_s(self, rounds: int) -> float:
        """How long the first few rounds of all workers take, or at least a dozen batches a round."""
        count = rounds * max(12, int(self.batches["worker"].max()) + 1)
        asked_s = self.batches["asked_s"]
        return (float(asked_s[count]) if _WORTH_CUTTING * count < len(asked_s) else self.end_s) - self.start_s


@dataclass(frozen=True)
class Showing:
    """`trace` is a shortened run when `is_shortened`; the summary is always the whole run's."""

    summary: Summary
    trace: Trace
    scenario: Scenario | None = None
    is_shortened: bool = False
    # The waits are a log's means over windows of batches.
    has_means: bool = False
    # What a real run was of
    subject: str = ""

    @property
    def kind(self) -> str:
        return KINDS[self.trace.kind] + (", as means over windows of batches" if self.has_means else "")

    @property
    def title(self) -> str:
        if self.scenario is None:
            return f"{self.kind}: {printable(self.subject[:120])}" if self.subject else self.kind
        name = " ".join(printable(self.scenario.name[:60]).split())
        return f"{f'{self.kind} {name}'.strip()}: {describe_settings(self.scenario)}"

    @cached_property
    def batches(self) -> Columns:
        return self.trace.rank(0)

    @cached_property
    def _is_stall(self) -> np.ndarray:
        return stall_mask(self.batches)

    @cached_property
    def waits(self) -> Columns:
        """A bar for each batch, or the tallest of each group: `row`, `position`, `wait_s`, `is_stall`, `is_first`."""
        rows, _ = tallest_rows(self.batches["wait_s"], MOST_BARS)
        numbers = self.batches["batch"][rows]
        return {
            "row": rows,
            "position": rows if self.has_epochs else numbers,
            "wait_s": self.batches["wait_s"][rows],
            "is_stall": self._is_stall[rows],
            "is_first": numbers == 0,
        }

    @property
    def has_epochs(self) -> bool:
        return bool(self.batches["epoch"][0] != self.batches["epoch"][-1])

    @cached_property
    def _workers(self) -> int:
        return max(int(lanes_of(self.batches).max()) + 1, self.scenario.loader.num_workers if self.scenario else 0)

    @cached_property
    def lanes(self) -> list[str]:
        """The names of those who load; none where the trace did not see them."""
        if lanes_of(self.batches).max() < 0:
            return []
        if self.is_inline:
            return ["The loop"]
        return [f"Worker {number}" for number in range(min(self._workers, MOST_LANES))]

    @property
    def is_inline(self) -> bool:
        return bool((self.batches["worker"] == TRAINER).all())

    @cached_property
    def slots(self) -> int:
        """The batches that a worker may have on its way: the setting, or else the most that were seen."""
        if self.is_inline or not self.lanes:
            return 0
        if self.scenario:
            return self.scenario.loader.prefetch_factor
        own = np.flatnonzero(self.batches["worker"] == self.batches["worker"].max())
        born_s = np.sort(np.fmin(self.batches["dispatched_s"], self.batches["started_s"])[own])
        gone = np.searchsorted(self.batches["delivered_s"][own], born_s + _DISPATCH_LAG_S, side="right")
        return max(1, int((np.arange(1, len(own) + 1) - gone).max()))

    @cached_property
    def scenes(self) -> list[Scene]:
        """All of a short run. Of a long one, its beginning and the surroundings of its longest stall."""
        timed = with_moments(self.batches)
        if timed is None:
            return []
        count = len(timed["wait_s"])
        scenes = [self._scene("The whole run" if count <= SCENE_BATCHES else "The beginning", timed, 0)]
        worst = int(np.where(self._is_stall & (timed["batch"] > 0), timed["wait_s"], 0.0).round(6).argmax())
        if worst >= SCENE_BATCHES:
            scenes.append(self._scene("The longest stall", timed, worst - 8))
        return [scene for scene in scenes if scene.end_s > scene.start_s]

    def _scene(self, title: str, timed: Columns, first: int) -> Scene:
        after = first + SCENE_BATCHES
        start_s = float(timed["asked_s"][first])
        if after < len(timed["wait_s"]):
            end_s = float(timed["asked_s"][after])
        else:
            last_step_s = timed["delivered_s"][-1] + np.nan_to_num(timed["step_s"][-1])
            has_own_clock = timed is self.batches
            end_s = float(np.nanmax([last_step_s, *(self.trace.epoch_ends_s[-1:] if has_own_clock else ())]))
        rows = rows_between(timed, start_s, end_s)
        batches = {name: values[rows] for name, values in timed.items()}
        spans = [span for span in self.trace.spans if span.rank == 0 and span.end_s > start_s and span.start_s < end_s]
        stalled = self._is_stall[rows] & (batches["asked_s"] >= start_s) & (batches["asked_s"] < end_s)
        causes = causes_of(batches, np.flatnonzero(stalled))
        return Scene(
            title=title,
            start_s=start_s,
            end_s=end_s,
            first_row=rows.start,
            batches=batches,
            activity=activity_of(batches, spans),
            queue=steps_between(queue_depth(batches), start_s, end_s, _MOST_STEPS),
            usage=steps_between(self.trace.usage, start_s, end_s, _MOST_STEPS),
            stalls={cause.row: tell_stall(batches, cause, self.has_epochs) for cause in causes},
            stall_moments_s={cause.row: cause.shown_s for cause in causes},
        )

    @property
    def shortening_notes(self) -> list[str]:
        if not self.is_shortened:
            return []
        return [
            f"Thinned: the run has {plural(self.summary.batches, 'batch')}. What is drawn is a shortened run of "
            f"{len(self.batches['wait_s']):,} with the same settings, from which the figures were extended."
        ]

    @property
    def bar_notes(self) -> list[str]:
        if self.has_means:
            return ["Each bar is the mean wait of its window of the log. Single batches' waits are not known."]
        if not np.isfinite(self.batches["wait_s"]).any():
            return ["This run gives no wait that could be drawn."]
        count = len(self.batches["wait_s"])
        if count <= MOST_BARS:
            return []
        size = tallest_rows(self.batches["wait_s"], MOST_BARS)[1]
        return [f"Thinned: over all {count:,} batches, each bar is the longest wait among {size:,} neighbours."]

    @property
    def scene_notes(self) -> list[str]:
        """What a picture of the workers and the trainer leaves out."""
        if not self.scenes:
            return ["This run does not tell how its time passed, so only its waits are drawn."]
        notes = []
        if not np.isfinite(self.batches["asked_s"]).all():
            notes.append("This run has no clock: its waits and steps are laid end to end.")
        if not self.lanes:
            notes.append("Only the training loop was observed, not the workers.")
        elif self._workers > MOST_LANES:
            notes.append(f"The first {MOST_LANES} of {self._workers:,} workers are drawn.")
        activity = self.scenes[0].activity
        fetch_rows = activity["row"][(activity["lane"] != TRAINER) & (activity["row"] >= 0)]
        if len(fetch_rows) > len(np.unique(fetch_rows)):
            notes.append("A batch's parts are totals, drawn one after another.")
        if self.scenario and self.scenario.trainer.runs_ahead:
            notes.append("The trainer is the host's loop: the accelerator may still be working while it waits.")
        if self.trace.batches["rank"].max() > 0:
            notes.append("Rank 0 is drawn. Its training includes waiting for the other ranks.")
        if self.scenario and self.scenario.trainer.max_batches and self.scenario.loader.num_workers:
            notes.append("Batches that were loaded ahead and never used, as the loop broke off, are not drawn.")
        return notes

    @property
    def notes(self) -> list[str]:
        """All that the player leaves out."""
        excerpts = []
        if self.scenes and len(self.batches["wait_s"]) > SCENE_BATCHES:
            places = " and at ".join(scene.title.lower() for scene in self.scenes)
            excerpts = [f"The animation and the timeline show up to {SCENE_BATCHES:,} batches in a row, at {places}."]
        return [*self.shortening_notes, *self.bar_notes, *excerpts, *self.scene_notes]
