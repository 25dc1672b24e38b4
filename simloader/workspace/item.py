"""One pipeline in the list, with all that was typed, pinned and started for it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simloader.advice.tuning.sweep import kept_changes, value_of, vary
from simloader.api.run import Run
from simloader.api.simulating import with_node_found
from simloader.errors import InputError
from simloader.flags import FLAG_NAMES
from simloader.scenario.documents import load_example
from simloader.scenario.saving import dump_scenario
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import TABLE_OF, parse_settings
from simloader.scenario.stages import SCALE_STAGE, parse_factors
from simloader.views.snippets import simulate_command
from simloader.views.text import printable
from simloader.workspace.background import Task
from simloader.workspace.controls import CONTROLS, REMOVABLE, REMOVED, spell
from simloader.workspace.sources import Example, MeasuredFolder, Source
from simloader.workspace.validation import Validation


class Pin(NamedTuple):
    """It holds changes and not a run, so it cannot outlive the scenario that they apply to."""

    changes: dict[str, Any]
    example: str | None = None  # A link can pin another example than the one that it opens.


def without_removed(scenario: Scenario, changes: Mapping[str, Any]) -> tuple[Scenario, dict[str, Any]]:
    """The scenario less the values whose boxes were emptied, and the other changes, which are settings."""
    removed = [name for name in REMOVABLE if changes.get(name) == REMOVED]
    for name in removed:
        scenario = scenario.edit(**{TABLE_OF[name]: {name: None}})
    return scenario, with_node_found({name: value for name, value in changes.items() if name not in removed})


def changed(scenario: Scenario, changes: Mapping[str, Any]) -> Scenario:
    return vary(*without_removed(scenario, changes))


def _changed_where_valid(scenario: Scenario, changes: Mapping[str, Any]) -> Scenario:
    with suppress(InputError):
        return changed(scenario, changes)
    valid: dict[str, Any] = {}
    result = scenario
    # Twice, since a change may be valid only beside a later one.
    for name, value in 2 * list(changes.items()):
        with suppress(InputError):
            result = changed(scenario, valid | {name: value})
            valid[name] = value
    return result


@dataclass(eq=False)
class Item:
    id: str
    name: str
    source: Source
    path: str | None = None  # what names its scenario on a command line
    changes: dict[str, Any] = field(default_factory=dict)
    pinned: Pin | None = None
    prefers_simulation: bool = False
    boxes: dict[str, Any] = field(default_factory=dict)  # the pages' own, such as the cap on workers
    heat_map: dict[str, str] = field(default_factory=dict)
    validations: dict[str, Validation] = field(default_factory=dict)  # by a key that sorts the oldest first
    validating: Task | None = None
    opened_from: str = ""  # tells whether a file or a link is in the list already
    last_shown: object = None  # its state as any tab last showed it, by which a tab notices another's change
    # By the calendar
    added_s: float = 0.0
    changed_s: float = 0.0
    removed_s: float | None = None

    @property
    def label(self) -> str:
        return f"{self.source.KIND}: {printable(self.name)}"

    @property
    def example(self) -> str | None:
        return self.id if isinstance(self.source, Example) else None

    @property
    def tasks(self) -> list[Task]:
        measuring = self.source.task if isinstance(self.source, MeasuredFolder) else None
        return [task for task in (measuring, self.validating) if task]

    @property
    def shows_real_run(self) -> bool:
        return self.source.is_real and not self.prefers_simulation

    @property
    def has_model(self) -> bool:
        try:
            self.source.model()
        except InputError:
            return False
        return True

    def real_run(self) -> Run:
        price = self.changes.get("gpu_price")
        parsed = parse_settings({"gpu_price": None if price == REMOVED else price})
        return self.source.real_run(parsed.get("gpu_price"))

    def scenario(self) -> Scenario:
        """What the controls describe. Raises InputError if they make no sense."""
        return changed(self.source.model(), self.changes)

    def in_force(self) -> Scenario:
        """The same without the wrong changes, so that an error in one box does not alter what another shows."""
        return _changed_where_valid(self.source.model(), self.changes)

    def change(self, name: str, value: Any) -> None:
        """A control that is emptied or moved back leaves the scenario's own value in force. A limit is removed."""
        if isinstance(value, str) and CONTROLS[name].kind != "choice":
            value = value.strip()
        self.changes = kept_changes(self.changes, [name])
        own = value_of(self.in_force(), name) if self.has_model else None
        if value is None or value == "":
            value = REMOVED if name in REMOVABLE and own is not None else own
        if value != own:
            self.changes[name] = value
            self.prefers_simulation |= name != "gpu_price"

    @property
    def stage_factors(self) -> dict[str, float]:
        with suppress(InputError):  # `scenario` says what is wrong
            return parse_factors(self.changes.get(SCALE_STAGE, ""))
        return {}

    def scale_stage(self, stage: str, factor: float) -> None:
        factors = self.stage_factors | {stage: factor}
        self.change(SCALE_STAGE, ";".join(f"{name}={each:g}" for name, each in factors.items() if each != 1))

    def reset(self) -> None:
        self.changes = {}

    def pin(self) -> None:
        self.pinned = Pin(dict(self.changes))

    def unpin(self) -> None:
        self.pinned = None

    @property
    def is_pinned_now(self) -> bool:
        return self.pinned == Pin(self.changes)

    def pinned_scenario(self) -> Scenario | None:
        if self.pinned is not None:
            example = self.pinned.example
            with suppress(InputError):  # A log's boxes may have changed its scenario under the pin.
                return changed(load_example(example) if example else self.source.model(), self.pinned.changes)
        return None

    def fix(self, changes: Mapping[str, Any]) -> None:
        """The run that is mended becomes the pinned one, so the difference shown is this fix's own."""
        self.pin()
        self.prefers_simulation = True
        for name, value in changes.items():
            self.change(name, value)

    def scenario_file(self) -> tuple[str, str]:
        """Its name and its text, with the changes."""
        scenario = self.scenario()
        # A description speaks of the settings that it was written for.
        scenario = scenario.but(description="") if self.changes else scenario
        # Measured values are many, and JSON keeps them on one line.
        return f"scenario.{'json' if scenario.origin else 'toml'}", dump_scenario(scenario, as_toml=not scenario.origin)

    def command(self) -> str | None:
        """The command line for the same run, if flags can describe it."""
        if not self.path or not self.changes.keys() <= FLAG_NAMES or REMOVED in self.changes.values():
            return None
        flags = {
            name: value
            if isinstance(value, bool) or name in (SCALE_STAGE, "machine")
            else spell("number", value).replace(" ", "")
            for name, value in self.changes.items()
        }
        return simulate_command(self.path, flags)
