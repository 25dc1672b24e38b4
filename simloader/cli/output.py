"""What commands print."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simloader.errors import InputError
from simloader.files import check_writable
from simloader.flags import LOADER_NAMES, REAL_NAMES

if TYPE_CHECKING:
    from simloader.api.run import Run
    from simloader.api.validating import Comparison
    from simloader.scenario.schema import Scenario
    from simloader.views.layout.blocks import Layout


def check_output(path: Path, source: str | None, force: bool) -> None:
    """Not even --force lets a command write over the file that it reads."""
    check_writable(path, force)
    if source and path.exists() and (read := Path(source).expanduser()).exists() and path.samefile(read):
        raise InputError(f"{path} is the file that is being read. Choose another name.")


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def print_screen(layout: "Layout") -> None:
    from simloader.views.layout.terminal import print_layout

    print_layout(layout)


def print_next(*commands: str) -> None:
    """Commands stay on one line each, so that they can be pasted."""
    from simloader.views.text import printable

    print("\nNext:", *(f"  {printable(command)}" for command in commands), sep="\n")


def validate_command(name: object, scenario: "Scenario", settings: dict[str, Any]) -> str:
    """A command that checks `scenario`, which is the file `name` with `settings`, and that validate will accept."""
    from simloader.views.snippets import settings_flags
    from simloader.views.text import command_line

    pipeline = scenario.origin.flags if scenario.origin and scenario.origin.flags else ("--dataset", "FILE.py:NAME")
    runnable = {key: value for key, value in settings.items() if key in REAL_NAMES}
    if pipeline[0] == "--":
        own = {key: value for key, value in runnable.items() if key in LOADER_NAMES}
        return command_line("validate", name, *settings_flags(own), *pipeline)
    if "step_time" in runnable:
        pairs = zip(pipeline[::2], pipeline[1::2], strict=False)
        pipeline = tuple(
            word for pair in pairs if pair[0] not in ("--step", "--model", "--device", "--autocast") for word in pair
        )
    runnable |= {key: 1 for key in ("ranks", "nodes") if getattr(scenario.trainer, key) > 1}
    return command_line("validate", name, *pipeline, *settings_flags(runnable))


def summary_json(run: "Run", waits: bool) -> dict[str, Any]:
    return {**run.summary, "waits_s": run.waits_s} if waits else dict(run.summary)


def print_comparison(comparison: "Comparison", as_json: bool, waits: bool) -> None:
    if not as_json:
        print_screen(comparison.layout())
        return
    print_json(
        {
            "predicted": summary_json(comparison.predicted, waits),
            "measured": summary_json(comparison.measured, waits),
            "error": comparison.error,
            "spread": comparison.spread,
            "measured_totals_s": [run.summary.total_s for run in comparison.repeats],
        }
    )
