"""Calibrations and validations with the built-in readers. Nothing that was typed is ever run as code."""

import time
from pathlib import Path
from typing import Any

from simloader.api.calibrating import calibrate
from simloader.api.sources import make_source, named
from simloader.api.validating import validate
from simloader.errors import InputError
from simloader.flags import DEFAULT_CALIBRATE_BUDGET_S, DEFAULT_REPEATS, DEFAULT_VALIDATE_BUDGET_S, REAL_NAMES
from simloader.scenario.settings import parse_settings
from simloader.scenario.units import parse_seconds
from simloader.views.progress import Report
from simloader.workspace.background import Task
from simloader.workspace.controls import CONTROLS
from simloader.workspace.item import Item
from simloader.workspace.item_list import ItemList
from simloader.workspace.opening import typed_path
from simloader.workspace.sources import MeasuredFolder
from simloader.workspace.validation import Validation

CALIBRATION_BOXES = {
    "folder": "",
    "reader": "auto",
    "probe_batch_size": "32",
    "probe_step_time": "100 ms",
    "probe_budget": f"{DEFAULT_CALIBRATE_BUDGET_S:g} s",
}
VALIDATION_BOXES = {
    "validation_folder": "",
    "validation_reader": "auto",
    "repeats": str(DEFAULT_REPEATS),
    "validation_budget": f"{DEFAULT_VALIDATE_BUDGET_S:g} s",
}


def _checked_folder(items: ItemList, text: str, reader: str) -> str:
    if running := items.running:
        raise InputError(f"{running[0].title} is still going on, and a second run would slow both. Wait, or stop it.")
    if not (folder := typed_path(text)):
        raise InputError("type the path of your data first.", "data")
    return str(named("data", lambda path: make_source(None, path, reader, None), folder).data)


def start_calibration(items: ItemList) -> Item:
    """A new item, measured as the list's boxes say. Wrong boxes are refused here and add none."""
    boxes, items.failed_measurement = CALIBRATION_BOXES | items.boxes, ""
    reader = boxes["reader"]
    folder = _checked_folder(items, boxes["folder"], reader)
    if not boxes["probe_batch_size"]:
        raise InputError("type the batch size that you train with, such as 32.", "batch_size")
    settings: dict[str, Any] = {"batch_size": boxes["probe_batch_size"], "step_time": boxes["probe_step_time"] or None}
    parse_settings(settings)
    budget_s = named("budget", parse_seconds, boxes["probe_budget"] or DEFAULT_CALIBRATE_BUDGET_S, 0.1)
    source = MeasuredFolder(folder)
    item = items.add(Path(folder).name or folder, source)
    item.boxes |= {"validation_folder": folder, "validation_reader": reader}

    def measure(report: Report) -> None:
        source.scenario = calibrate(data=folder, reader=reader, budget=budget_s, progress=report, **settings)
        items.sync()

    source.task = Task(f"Measuring {item.name}", measure)
    return item


def start_validation(items: ItemList, item: Item) -> None:
    boxes = VALIDATION_BOXES | item.boxes
    reader = boxes["validation_reader"]
    folder, scenario = _checked_folder(items, boxes["validation_folder"], reader), item.scenario()
    if unreal := [CONTROLS[name].label for name in item.changes if name not in REAL_NAMES]:
        raise InputError(f"A real run cannot be given these changes: {', '.join(unreal)}. Undo them first.")
    if scenario.trainer.ranks > 1:
        raise InputError("A real run here has one rank. Set “Ranks” and “Nodes” to 1 in the sidebar.")
    repeats, budget = boxes["repeats"] or DEFAULT_REPEATS, boxes["validation_budget"] or DEFAULT_VALIDATE_BUDGET_S

    def run_for_real(report: Report) -> None:
        comparison = validate(scenario, data=folder, reader=reader, repeats=repeats, budget=budget, progress=report)
        item.validations[str(time.time_ns())] = Validation.of(comparison)
        items.sync()

    item.validating = Task(f"Validating {item.name}", run_for_real)
