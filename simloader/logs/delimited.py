"""CSV and TSV files of waits, with a header or as a bare column."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from simloader.errors import InputError, quote
from simloader.files import as_typed
from simloader.logs import timing_names
from simloader.logs.fields import Fields, UnknownFieldError
from simloader.logs.line_shapes import UNREADABLE, LineLayout, number_at, shape_of
from simloader.logs.loggers import LIST, TABLE, WANDB
from simloader.trace.logged import Logger

Cells = Sequence[re.Match[str]]

_DELIMITERS = ("\t", ";", ",", "|", " ")
_MOST_TITLE_LINES = 200
_SAMPLE_ROWS = 2000
_AMOUNT = r"(?:\d+(?:[.,' ]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?"
_CELL = re.compile(rf"""[\s"'=]*(?P<sign>[-+]?)(?P<value>{_AMOUNT})(?: ?(?P<unit>{timing_names.UNIT}))?[\s"']*""")
_NUMBERS_ONLY = re.compile(rf"""(?:[-+\d\s.,;|"'=e]|{timing_names.UNIT}\b)++""")
_TITLE = re.compile(r"#.*|[a-z]+ (?:[^=\[\t;,.]|[,.](?!\S))*")
_FOOTER = re.compile(r"\b(?:(?:sub)?totals?|sum|mean|average|avg|median|max|min|std)\b")
_VALIDATION = re.compile(rf"(?<![a-z]){timing_names.VALIDATION}(?![a-z])")
_CLOCK_TITLE = r"_?timestamp|_runtime|elapsed(?:[ _]time)?|wall[ _]?time|relative time \(\w+\)"
_DATE = re.compile(rf"""["' ]*(?:0[-/.]0[-/.]0[ t])?{timing_names.TIME_OF_DAY}[^|]*""")
_ROLES = {
    "counter": "|".join((*timing_names.COUNTERS, "#", "n", "no", "_step")),
    "epoch": "epoch",
    "rank": "(?:global[ _]|local[ _])?rank",
    "wait": timing_names.WAIT,
    "step": timing_names.STEP,
    "clock": _CLOCK_TITLE,
    "time": timing_names.TIME,
}
_TIMES = ("wait", "step", "time")
_LIST = re.compile(
    rf"""\s*+(?:\{{?\s*+["']?(?P<name>[a-z_ ]{{1,40}}?){timing_names.NAME_UNIT}?["']?\s*[:=]\s*)?"""
    r"(?:(?:np\.)?array|tensor)?(?P<open>[(\[\s]*+)"
    rf"""(?P<body>(?:nan|null|none|n/a|[-+\d\s.,;e'"]|{timing_names.UNIT}\b)++)[\])}}\s.]*"""
)
_NEARLY_ALL = 0.9


class Column(NamedTuple):
    place: int
    title: re.Match[str]
    cells: Cells


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return re.split(r"\s+(?![(\[])", line.strip())
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else [line]
    except csv.Error:
        return []


@dataclass(frozen=True)
class TableLayout:
    """`columns` gives each role's place in a row and the seconds in its unit."""

    logger: Logger
    delimiter: str  # empty for a single column
    width: int
    columns: dict[str, tuple[int, float]]
    decimal_marks: str
    may_hold_labels: bool  # in what would be the column of waits
    date_column: int | None = None

    def parse_row(self, shape: str) -> LineLayout | None:
        """A row whose wait is blank or no number still takes its place in the order."""
        cells = _split(shape, self.delimiter)
        if "0" not in shape or shape.lstrip().startswith("#") or _FOOTER.search(shape):
            if re.fullmatch(r"\W*(?:nan?|n/a|null|none|-)\W*", shape):
                return LineLayout(self.logger, "training", ())
            is_remark = re.search(rf"^\s*#|{_FOOTER.pattern}|{timing_names.CLEAR_WAIT}|wait", shape)
            return UNREADABLE if re.search("[a-z]", shape) and not is_remark else None
        numbers, surplus = {}, [cell for cell in cells[self.width :] if cell.strip()]
        if self.delimiter == "," and surplus and all(_CELL.fullmatch(cell) for cell in cells):
            raise InputError(
                f"a row has {len(cells)} cells and the header {self.width}. If its commas are decimal commas, "
                "save the file with semicolons between the columns."
            )
        for role, (place, scale) in self.columns.items():
            if place < len(cells) and (cell := _CELL.fullmatch(cells[place])):
                scale = (timing_names.seconds_in(cell["unit"]) if cell["unit"] else scale) * int(cell["sign"] + "1")
                number = number_at(cell[0], *cell.span("value"), scale, self.decimal_marks)
                numbers[role] = number.after(cells[:place])
        if surplus or not numbers or ("counter" in self.columns and "counter" not in numbers):
            return UNREADABLE
        if self.date_column is not None and (date := _DATE.fullmatch("".join(cells[self.date_column :][:1]))):
            before = cells[: self.date_column]
            numbers |= {name: number_at(date[0], *date.span(name)).after(before) for name in date.groupdict()}
        return LineLayout(
            self.logger, "validation" if _VALIDATION.search(shape) else "training", tuple(numbers.items())
        )


def roles_of(title: str, fields: Fields) -> dict[str, re.Match[str]]:
    """What a column may be, by its title. Trackers put a run's name and a section before it."""
    names = {role: name for role, name in _ROLES.items() if not fields.time or role not in ("step", "time")}
    names |= {role: f"named_{role}" for role in fields.roles}
    patterns = {
        role: rf"(?:(?P<run>.*) - )?(?:\S*/|train_)?(?P<name>{name}){timing_names.NAME_UNIT}?:?"
        for role, name in names.items()
    }
    is_validation = _VALIDATION.search(title.rpartition(" - ")[2])
    return {
        role: found
        for role, pattern in patterns.items()
        if not is_validation and (found := re.fullmatch(pattern, title))
    }


def find_table(head: str, fields: Fields) -> TableLayout | None:
    """The table that a file's first lines show, if any.

    Any line may be the header, and the delimiter is the one that gives a column of waits. csv.Sniffer misjudges
    aligned columns and lines above the header; clevercsv, asked at each such line, adds up to 1.5 s to a plain log.
    """
    lines = [line for line in head.lower().split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS] if line.strip()]
    shapes = [shape_of(line.encode()) for line in lines[:_MOST_TITLE_LINES]]
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if shapes.index(shapes[number]) == number and len(line) < 200_000 and re.search(timing_names.WAIT, line):
            for delimiter in (*(mark for mark in _DELIMITERS if mark in line), ""):
                if table := _under_header(line, lines[number + 1 :], delimiter, fields):
                    return table
    return None if fields.roles else _without_header([line for line in lines if not line.lstrip().startswith("#")])


def _under_header(header: str, lines: list[str], delimiter: str, fields: Fields) -> TableLayout | None:
    # A `#` may make a comment of the header, or be the whole title of a counter.
    titles = [" ".join(title.strip("\"'# \t").split()) or title.strip("\"' ") for title in _split(header, delimiter)]
    if any(_CELL.fullmatch(title.partition("(")[0]) or re.search(r"[:=] ?\d", title) for title in titles):
        return None
    roles = [roles_of(title, fields) for title in titles]
    if not any("wait" in each for each in roles):
        return None
    rows = [_split(line, delimiter) for line in lines]
    # Words of a sentence are no titles, though other lines may happen to have a number below one of them.
    is_row = [
        len(row) == len(titles) and 2 * sum(map(bool, map(_CELL.fullmatch, row))) >= len(row)
        if delimiter in (" ", "")
        else len(row) >= max(2, len(titles) / 2)
        for row in rows[:20]
    ]
    if sum(is_row) < max(1, len(is_row) / (4 if len(titles) == 1 else 2)):
        return None
    found: dict[str, list[Column]] = {}
    for place, each in enumerate(roles):
        cells = _cells(rows, place) if each else []
        # A column called `step` may count steps or time them.
        if cells and (role := next((role for role, title in each.items() if _suits(role, cells, title)), None)):
            found.setdefault(role, []).append(Column(place, each[role], cells))
    if "wait" not in found:
        return None
    named = [wait for wait in found["wait"] if re.search("wait|time", wait.title["name"]) or wait.title["name_unit"]]
    wait, *rivals = named or found["wait"]
    if rivals:
        listed = " and ".join(quote(column.title[0]) for column in (wait, *rivals[:2]))
        raise UnknownFieldError(f"the columns {listed} could each be the wait for a batch.")
    run = wait.title["run"] or (fields.wait.name.lower().rpartition(" - ")[0] if fields.wait else None)
    chosen = {"wait": wait}
    for role, columns in found.items():
        # W&B's own step counts the calls of wandb.log, so any other counter is the better.
        columns.sort(key=lambda column: column.title[0] in ("_step", "step"))
        if (own := [column for column in columns if column.title["run"] in (None, run)]) and role not in chosen:
            chosen[role] = own[0]
    if "step" in chosen:
        chosen.pop("time", None)
    times = [chosen[role] for role in _TIMES if role in chosen]
    _check_units(times)
    dates = (
        place
        for place, (title, cell) in enumerate(zip(titles, rows[0], strict=False))
        if re.fullmatch(rf"{_CLOCK_TITLE}|date|time|date[ _]?time", title)
        and _DATE.fullmatch(re.sub(r"\d+", "0", cell))
    )
    return TableLayout(
        WANDB if any(title.endswith("__min") or title in ("_step", "_runtime") for title in titles) else TABLE,
        delimiter,
        len(titles),
        {role: (place, timing_names.seconds_in(title["name_unit"])) for role, (place, title, _) in chosen.items()},
        _decimal_marks([cell for column in times for cell in column.cells], delimiter),
        may_hold_labels=not named and _look_like_labels(wait.cells),
        date_column=next(dates, None),
    )


def _suits(role: str, cells: Cells, title: re.Match[str]) -> bool:
    if role in _TIMES:
        return True
    if role == "clock":
        steps = [later - earlier for earlier, later in pairwise(map(_value, cells))]
        return sum(step >= 0 for step in steps) > _NEARLY_ALL * len(steps) and sum(steps) > 0
    wholes = [re.fullmatch(r"(\d+(?:[,. ']\d{3})*?)(?:[.,]0+)?", cell["value"]) for cell in cells]
    if title["name_unit"] or any(cell["unit"] for cell in cells) or not all(wholes):
        return False
    # A counter rises, but for new epochs and other ranks' rows.
    values = [int(re.sub(r"\D", "", whole[1])[:18]) for whole in wholes if whole]
    rises = Counter(later - earlier for earlier, later in pairwise(values) if later != earlier)
    if role != "counter" or not rises:
        return role != "counter" or len(values) == 1
    return title["name"] != "step" or min(rises) > 0 or max(rises) < 0 or max(rises.values()) >= rises.total() / 2


def _value(cell: re.Match[str]) -> float:
    """Roughly: a last point or comma is taken to set off a fraction."""
    return float(re.sub(r"[' ]|[.,](?=.*[.,])", "", cell["value"]).replace(",", "."))


def _cells(rows: Sequence[list[str]], place: int) -> Cells:
    return [cell for row in rows if place < len(row) and (cell := _CELL.fullmatch(row[place]))]


def _check_units(times: list[Column]) -> None:
    units = {title[0]: title["name_unit"] or cells[0]["unit"] for _, title, cells in times}
    bare = [title for title, unit in units.items() if not unit]
    if bare and (small := [title for title, unit in units.items() if timing_names.seconds_in(unit) != 1]):
        raise InputError(
            f"the column {quote(small[0])} is not in seconds and {quote(bare[0])} names no unit. "
            "Add (s) or (ms) to its name."
        )


def _decimal_marks(cells: Cells, delimiter: str) -> str:
    """Which of point and comma set off a fraction. The other groups thousands."""
    values = [cell["value"] for cell in cells]
    grouped = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
    sure = {mark[-1] for value in values if not grouped.fullmatch(value) and (mark := re.findall("[.,]", value))}
    if not sure and delimiter != ";" and (doubtful := next((value for value in values if "," in value), None)):
        raise InputError(
            f"the comma in {quote(doubtful)} may be a decimal comma or group thousands. "
            "Write the numbers with a decimal point and no commas."
        )
    return "".join(sorted(sure)) or ".,"


def _without_header(lines: list[str]) -> TableLayout | None:
    if 2 * sum(bool(_NUMBERS_ONLY.fullmatch(line)) for line in lines) <= len(lines):
        return None
    title, cells = lines[0].strip("\"' "), _cells([[line] for line in lines], 0)
    # 1,0 and 2,1 below each other are a counter and a label, and no decimal commas.
    firsts = [int(line[:18].partition(",")[0]) for line in lines if re.fullmatch(r"\d{1,9},\d+", line)]
    is_counted = len(firsts) > 3 and all(later == earlier + 1 for earlier, later in pairwise(firsts))
    if (
        2 * len(cells) <= len(lines)
        or is_counted
        or any(re.search(r" |\..*[.,]|,.*,", cell["value"]) for cell in cells)
    ):
        if _NUMBERS_ONLY.fullmatch(title):
            raise InputError("its columns of numbers have no header. Add a first line such as: batch,wait_s,step_s")
        raise UnknownFieldError("none of the columns is named as a wait. Call that one wait_s or wait_ms.")
    # A column of losses must not pass for waits.
    is_name = re.fullmatch(r"[a-z_]+", title) or re.search(r"\b(?:labels?|class(?:es)?|targets?|loss)\b", title)
    if is_name and len(cells) == len(lines) - 1 and not re.search(timing_names.WAIT, title):
        raise UnknownFieldError(f"its column is called {quote(title)}. If it holds waits, call it wait_s or wait_ms.")
    unit = _title_unit(title)
    may_hold_labels = not unit and not re.search("wait|time", title) and _look_like_labels(cells)
    return TableLayout(
        LIST, "", 1, {"wait": (0, timing_names.seconds_in(unit))}, _decimal_marks(cells, ""), may_hold_labels
    )


def _title_unit(title: str) -> str | None:
    unit = None if _CELL.fullmatch(title) else re.search(rf"(?<![a-z])({timing_names.UNIT})\b", title)
    return unit[1] if unit else None


def _look_like_labels(cells: Cells) -> bool:
    """Whole numbers without a name or a unit are waits only if they look it: long stalls at a steady beat."""
    values = [_value(cell) for cell in cells]
    if any(cell["unit"] for cell in cells) or any(value % 1 for value in values):
        return False
    gaps = [later - earlier for earlier, later in pairwise(place for place, value in enumerate(values) if value)]
    usual = max(set(gaps), key=gaps.count, default=1)
    return usual == 1 or gaps.count(usual) < max(2, _NEARLY_ALL * len(gaps)) or max(values) <= 1


def as_column(whole: str) -> str | None:
    """A list that was written along the line, as Python, NumPy and people do, as one number a line."""
    text = re.sub(r"np\.float\d+\(([^)]*)\)", r"\1", as_typed(whole.lower()))
    title, _, rest = text.strip().partition("\n")
    # A header has a delimiter between its words, and a row under it has few numbers.
    is_title = bool(_TITLE.fullmatch(title)) and len(re.findall(r"[\d.]+", rest.partition("\n")[0])) > 3
    listed = _LIST.fullmatch(rest if is_title else text)
    if not listed or not re.search(r"\d", body := listed["body"].strip()):
        return None
    lines = [line.strip() for line in body.split("\n") if line.strip()]
    is_wrapped = bool(listed["open"].strip()) or all(line.endswith(",") for line in lines[:-1])
    if not is_wrapped:
        return None
    body = re.sub(rf"""['"]| (?={timing_names.UNIT}\b)""", "", body)
    has_commas_between = "." in body or "[" in listed["open"]
    if not has_commas_between and re.search(r",\d+,\d", body):
        raise InputError("its commas may be decimal commas or stand between waits. Put each wait on a line of its own.")
    cells = re.split(r"[,;\s]+" if has_commas_between else r",?[;\s]+|,$", body)
    unit = _title_unit(title) if is_title else listed["name_unit"] if listed["name_unit"] != "t" else None
    if name := (listed["name"] or "").strip():
        if not re.search(rf"wait|time|stall|delay|^(?:{timing_names.WAIT})$", name) and not unit:
            raise InputError(f"its list is called {quote(name)}. If it holds waits, call it waits_s or waits_ms.")
        unit = unit or ("s" if "wait" in name else None)
    return "".join(f"{cell}{unit if unit and not cell[-1].isalpha() else ''}\n" for cell in cells if cell)
