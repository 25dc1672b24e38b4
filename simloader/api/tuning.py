"""The best settings for a scenario, and what they gain."""

from typing import Any

from simloader.advice.assessing.prediction import assess_prediction
from simloader.advice.experiments.uncertainty import Uncertainty, range_of, uncertainty_of_ratio
from simloader.advice.findings.own_feed import feed_setting
from simloader.advice.tuning.feeders import Feeding, feeding_of
from simloader.advice.tuning.recommendation import advise, steady_speedup, tuned_arguments
from simloader.advice.tuning.settings_change import LoaderChange, SettingsChange, plan_change
from simloader.advice.tuning.source_choice import differing_from_program
from simloader.engine.forecast import forecast
from simloader.scenario.loop_keys import FUNCTION
from simloader.scenario.schema import MAX_WORKERS, Origin, Scenario
from simloader.trace.summary import Record, Summary
from simloader.views.layout.blocks import Layout
from simloader.views.layout.laid_out import LaidOut
from simloader.views.screens.loop_time import loop_records
from simloader.views.screens.tuning import tuning_layout
from simloader.views.snippets import changed_settings
from simloader.views.summarizing import WordedRemedy, summary_of, worded_remedy


class GainCheck(Record):
    """Steady speeds, each a list of two: at the present settings and at the tuned ones. The summaries are measured."""

    predicted_speedup: float | None
    measured_speedup: float | None
    predicted_samples_per_s: list[float | None]
    measured_samples_per_s: list[float | None]
    current: Summary | None
    best: Summary | None
    same_samples: bool | None
    compared_samples: int | None
    error: str | None  # for which it could not be made


class Tuning(LaidOut, Record):
    """What `tune --json` prints. `settings` are arguments for DataLoader; `scenario` has them applied."""

    current: Summary
    best: Summary
    settings: dict[str, Any]
    speedup: float
    steady_speedup: float
    speedup_range: list[float]
    remedies: list[WordedRemedy]
    futile: list[WordedRemedy]
    notes: list[str]
    command: list[str] | None
    edits: list[dict[str, Any]]
    loop: list[Record] | None

    def __init__(self, given: Scenario, tuned: Scenario, feeding: Feeding, **content: Any) -> None:
        super().__init__(**content)
        self.given = given
        self.scenario = tuned
        self.feeding = feeding

    def with_check(self, check: GainCheck) -> "Tuning":
        """A command that was measured to be slower is not handed on."""
        is_slower = check.measured_speedup is not None and check.measured_speedup < 1 <= self.speedup
        content = {**self, "check": check, **({"command": None} if is_slower else {})}
        return Tuning(self.given, self.scenario, self.feeding, **content)

    @property
    def change(self) -> SettingsChange:
        return _change(self.given, self.scenario, self.feeding)

    @property
    def has_change(self) -> bool:
        return bool(self.edits)

    def layout(self) -> Layout:
        return tuning_layout(self)


def _predicted(scenario: Scenario) -> tuple[Summary, Uncertainty]:
    assessment, uncertainty = assess_prediction(scenario, forecast(scenario))
    return summary_of(assessment), uncertainty


def _change(given: Scenario, tuned: Scenario, feeding: Feeding) -> SettingsChange:
    origin = given.origin or Origin()
    others = [
        LoaderChange(each.feeder.sources, each.feeder.built_at, {"num_workers": each.workers})
        for each in feeding.changes
    ]
    if changes := changed_settings(given, tuned):
        kept = ("num_workers", "prefetch_factor", "persistent_workers")[: 3 if tuned.loader.num_workers else 1]
        changes = differing_from_program(origin.sources, {name: getattr(tuned.loader, name) for name in kept}) | changes
    return plan_change([LoaderChange(origin.sources, origin.built_at, changes), *others])


def _feed_edits(given: Scenario, tuned: Scenario) -> list[dict[str, Any]]:
    if (feed := given.own_feed) is None or not changed_settings(given, tuned):
        return []
    (setting, value, _), is_at_line = feed_setting(tuned), feed.kind == FUNCTION and not feed.library
    place = {"file": feed.file or None, "line": feed.line or None} if is_at_line else {"file": None, "line": None}
    return [{"setting": setting, "value": value, "flag": None, **place}]


def tune_scenario(given: Scenario, max_workers: int | None = None, allow_reorder: bool = False) -> Tuning:
    tuned, remedies, futile, notes = advise(given, max_workers, allow_reorder)
    current, current_uncertainty = _predicted(given)
    best, best_uncertainty = (current, current_uncertainty) if tuned == given else _predicted(tuned)
    # By samples a second, as an unsharded or dropping iterable dataset delivers other amounts.
    speedup = best.samples_per_s / current.samples_per_s if best.samples_per_s and current.samples_per_s else 1.0
    if given.data.kind == "iterable" and given.data.sharding == "none" and best.total_s and current.total_s:
        speedup = current.total_s / best.total_s
    feeding = feeding_of(given, tuned, MAX_WORKERS if max_workers is None else max_workers)
    speedup *= (others_gain := feeding.present_slowdown / feeding.tuned_slowdown)
    uncertainty = uncertainty_of_ratio(current_uncertainty, best_uncertainty)
    ends = range_of(speedup, uncertainty) if tuned != given or feeding.changes else [1.0, 1.0]
    change = _change(given, tuned, feeding)
    return Tuning(
        given,
        tuned,
        feeding,
        current=current,
        best=best,
        settings=tuned_arguments(tuned, allow_reorder),
        speedup=speedup,
        steady_speedup=steady_speedup(given, tuned) * others_gain if given.trainer.first_step_time else speedup,
        speedup_range=ends,
        remedies=list(map(worded_remedy, remedies)),
        futile=list(map(worded_remedy, futile)),
        notes=[each.sentence for each in (*feeding.others, *notes)],
        command=None if given.own_feed else change.command,
        edits=_feed_edits(given, tuned) if given.own_feed else change.edits,
        loop=loop_records(given.run_time),
    )
