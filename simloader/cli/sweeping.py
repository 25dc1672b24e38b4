"""The command that predicts every combination of some settings."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.output import check_output, print_json, print_screen
from simloader.errors import InputError, quote
from simloader.files import atomic_write

_EXAMPLE = "--over num_workers=0..16 or --over storage=hdd,nvme"


def _values(word: str) -> list[Any]:
    """Numbers and switches get their types, for the table's sake. The package parses all else."""
    from simloader.api.sweep_table import MAX_POINTS
    from simloader.views.text import printable

    if ".." in word:
        ends = re.fullmatch(r"(\d{1,18}) *\.\. *(\d{1,18})", word)
        if not ends or int(ends[1]) > int(ends[2]):
            raise InputError(f"--over: {quote(word)} is no range. Give two whole numbers, the lower first: 0..16.")
        return list(range(int(ends[1]), int(ends[2]) + 1)[: MAX_POINTS + 1])
    if word.lower() in ("true", "false"):
        return [word.lower() == "true"]
    if re.fullmatch(r"-?\d{1,18}", word):
        return [int(word)]
    with suppress(ValueError):
        if math.isfinite(number := float(word)):
            return [number]
    return [printable(word)]


def _check_commas(given: str, words: list[str]) -> None:
    """Refuse what would be read otherwise than it was meant: `1,000`, `0,05`, `10,20,30ms`."""
    if any(re.match(r"0\d", word) for word in words[1:]):
        raise InputError(
            f"--over: commas part the values of {quote(given)}. Write numbers with a decimal point and no commas."
        )
    quantities = [found for word in words if (found := re.fullmatch(r"(\d*\.?\d+) *([^\d.]*)", word))]
    with_unit = next((found for found in quantities if found[2]), None)
    if with_unit is None:
        return
    for number in (found[1] for found in quantities if not found[2] and float(found[1])):
        if with_unit[2].lower() not in ("k", "m") or float(number) <= float(with_unit[1]):  # 500,1k is plain enough
            raise InputError(
                f"--over: {quote(number)} has no unit, but {quote(with_unit[0])} has. Give each value its own, "
                "as in 10ms,20ms, and write numbers with a decimal point."
            )


def _ranges(over: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    from simloader.advice.tuning.sweep import check_names

    if not over:
        raise InputError(f"Nothing to sweep over. Name a setting and its values: {_EXAMPLE}.")
    ranges: dict[str, list[Any]] = {}
    for given in over:
        name, equals, listed = given.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise InputError(f"--over: {quote(given)} gives no values. Write {_EXAMPLE}.")
        check_names([name])
        if name in ranges or name in settings:
            raise InputError(f"{name} is given twice. Give all its values in one --over.")
        words = [word.strip() for word in listed.split(",") if word.strip()]
        _check_commas(given, words)
        ranges[name] = [value for word in words for value in _values(word)]
    return ranges


@options.with_settings(flags.FLAG_NAMES)
def sweep(
    settings: dict[str, Any],
    scenario: Annotated[str | None, typer.Argument(help="A scenario, a recording or an example's name.")] = None,
    over: Annotated[
        list[str] | None,
        options.text_option("--over", "NAME=VALUES", "num_workers=0..16 or storage=hdd,nvme. Repeat it for a grid."),
    ] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="TABLE.csv", help="Write every figure of every row.")
    ] = None,
    progress: Annotated[bool, typer.Option("--progress/--no-progress", help="On standard error.")] = True,
    loader: options.LoaderNumber = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Predict every combination of some settings, on all cores. Other flags hold for every row."""
    from simloader.scenario.settings import parse_settings
    from simloader.views.screens.sweep import sweep_csv, sweep_layout, sweep_rows
    from simloader.views.text import printable

    ranges = _ranges(over or [], settings)
    parse_settings(settings)
    path = None if output is None else Path(output).expanduser()
    if path is not None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"{quote(path.name)} names no format. End it in .csv, or use --json.")
        check_output(path, scenario, force)
    table = simloader.sweep(scenario, progress=progress, loader=loader, **(ranges | settings))
    if table["total_s"].isna().all():
        raise InputError(f"No combination can be simulated. The first: {table['error'].iloc[0]}")
    if path is not None:
        with atomic_write(path, force) as draft:
            draft.write_bytes(sweep_csv(table))
    if as_json:
        print_json({"rows": sweep_rows(table)})
        return
    print_screen(sweep_layout(table, list(ranges)))
    if path is not None:
        print(f"\nWrote {printable(str(path))}.")
