"""CSV and TSV files of waits, and bare lists of them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from simloader.errors import InputError, quote
from simloader.files import as_typed
from simloader.logs import timing_names
from simloader.logs.fields import Fields, UnknownFieldError
from simloader.logs.line_shapes import UNREADABLE, LineLayout, number_at
from simloader.logs.loggers import LIST, TABLE
from simloader.trace.logged import Logger

_DELIMITERS = ("\t", ";", ",", "|", " ")
_MOST_TITLE_LINES = 200
_SAMPLE_ROWS = 2000
_AMOUNT = r"(?:\d+(?:[.,' ]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?"
_CELL = re.compile(rf"""[\s"'=]*(?P<sign>[-+]?)(?P<value>{_AMOUNT})(?: ?(?P<unit>{timing_names.UNIT}))?[\s"']*""")
_NUMBERS_ONLY = re.compile(rf"""(?:[-+\d\s.,;|"'=e]|{timing_names.UNIT}\b)++""")
_TITLE = re.compile(r"#.*|[a-z]+ (?:[^=\[\t;,.]|[,.](?!\S))*")
_FOOTER = re.compile(r"\b(?:(?:sub)?totals?|sum|mean|average|avg|median|max|min|std)\b")
_VALIDATION = re.compile(rf"\b{timing_names.VALIDATION}\b")
_CLOCK_TITLE = "timestamp|elapsed(?:[ _]time)?|wall[ _]?time"
_DATE = re.compile(rf"""["' ]*(?:0[-/.]0[-/.]0[ t])?{timing_names.TIME_OF_DAY}[^|]*""")
_ROLES = {
    "counter": "|".join((*timing_names.COUNTERS, "#", "n", "no")),
    "epoch": "epoch",
    "rank": "(?:global[ _]|local[ _])?rank",
    "wait": timing_names.WAIT,
    "step": timing_names.STEP,
    "clock": _CLOCK_TITLE,
    "time": f"{timing_names.TIME}|{_CLOCK_TITLE}",
}
_COLUMN = {
    role: re.compile(rf"(?:train[_/]|time/)?(?P<name>{pattern}){timing_names.NAME_UNIT}?:?")
    for role, pattern in _ROLES.items()
}
_TIMES = ("wait", "step", "time")
_NAMED_COLUMN = {role: re.compile(rf"(?P<name>named_{role}){timing_names.NAME_UNIT}?:?") for role in _TIMES}
_LIST = re.compile(
    rf"""\s*+(?:\{{?\s*+["']?(?P<name>[a-z_ ]{{1,40}}?){timing_names.NAME_UNIT}?["']?\s*[:=]\s*)?"""
    r"(?:(?:np\.)?array|tensor)?(?P<open>[(\[\s]*+)"
    rf"""(?P<body>(?:nan|null|none|n/a|[-+\d\s.,;e'"]|{timing_names.UNIT}\b)++)[\])}}\s.]*"""
)
_RISING_SHARE = 0.9  # of the rows, for a column without a title to be a counter
# The share of lines that must be numbers, in a file without a header: of one column, and of several
_COLUMN_SHARE = 0.5
_ROW_SHARE = 0.6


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

    delimiter: str  # empty for a single column
    width: int
    columns: dict[str, tuple[int, float]]
    decimal_marks: str
    has_header: bool
    notes: tuple[str, ...] = ()
    date_column: int | None = None
    may_hold_labels: bool = False  # in what would be the column of waits

    def parse_row(self, shape: str) -> LineLayout | None:
        """A row whose wait is blank or no number still takes its place in the order."""
        cells = _split(shape, self.delimiter)
        if "0" not in shape or shape.lstrip().startswith("#") or _FOOTER.search(shape):
            if re.fullmatch(r"\W*(?:nan?|n/a|null|none|-)\W*", shape):
                return LineLayout(self._logger, "training", ())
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
                scale = timing_names.seconds_in(cell["unit"]) if cell["unit"] else scale
                before = "".join(cells[:place])
                number = number_at(
                    before + cells[place],
                    len(before) + cell.start("value"),
                    len(before) + cell.end("value"),
                    -scale if cell["sign"] == "-" else scale,
                    self.decimal_marks,
                )
                numbers[role] = number
        if surplus or not numbers or ("counter" in self.columns and "counter" not in numbers):
            return UNREADABLE
        if self.date_column is not None and (date := _DATE.fullmatch("".join(cells[self.date_column :][:1]))):
            before = "".join(cells[: self.date_column])
            for name in date.groupdict():
                numbers[name] = number_at(
                    before + date[0], len(before) + date.start(name), len(before) + date.end(name)
                )
        return LineLayout(
            self._logger, "validation" if _VALIDATION.search(shape) else "training", tuple(numbers.items())
        )

    @property
    def _logger(self) -> Logger:
        return TABLE if self.has_header or self.width > 1 else LIST


def find_table(head: str, fields: Fields) -> TableLayout | None:
    """The table that a file's first lines show, if any.

    Any line may be the header, and the delimiter is the one that gives a column of waits. csv.Sniffer misjudges
    aligned columns and lines above the header; clevercsv, asked at each such line, adds up to 1.5 s to a plain log.
    """
    lines = [line for line in head.lower().split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS] if line.strip()]
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if len(line) < 10_000 and re.search(timing_names.WAIT, line):
            for delimiter in (*(mark for mark in _DELIMITERS if mark in line), ""):
                if table := _under_header(line, lines[number + 1 :], delimiter, fields):
                    return table
    if fields.roles:
        return None
    return _without_header([line for line in lines if not line.lstrip().startswith("#")])


def _plain_title(title: str) -> str:
    """A `#` may make a comment of the header, or be the whole title of a counter."""
    plain = " ".join(title.strip("\"'# \t").split())
    return "#" if not plain and "#" in title else plain


def _under_header(header: str, lines: list[str], delimiter: str, fields: Fields) -> TableLayout | None:
    patterns = {role: pattern for role, pattern in _COLUMN.items() if not fields.time or role not in ("step", "time")}
    patterns |= {role: _NAMED_COLUMN[role] for role in fields.roles}
    titles = [_plain_title(title) for title in _split(header, delimiter)]
    places = [place for place, title in enumerate(titles) if patterns["wait"].fullmatch(title)]
    if not places or any(_CELL.fullmatch(title.partition("(")[0]) for title in titles):
        return None
    first_rows = [_split(line, delimiter) for line in lines[:20]]
    if max(len(_cells(first_rows, place)) for place in places) < max(1, len(first_rows) / 4):
        return None
    rows = [_split(line, delimiter) for line in lines]
    found: dict[str, list[tuple[int, re.Match[str]]]] = {}
    for place, title in enumerate(titles):
        cells = _cells(rows, place)
        for role, pattern in patterns.items():
            # A column called `step` may count steps or time them.
            if cells and (match := pattern.fullmatch(title)) and _suits(role, cells, match):
                found.setdefault(role, []).append((place, match))
                break
    if "wait" not in found:
        return None
    waits = found["wait"]
    waits = [wait for wait in waits if re.search("wait|time", wait[1][0]) or wait[1]["name_unit"]] or waits
    if len(waits) > 1:
        listed = " and ".join(quote(match[0]) for _, match in waits)
        raise UnknownFieldError(f"the columns {listed} could each be the wait for a batch.")
    is_named = re.search("wait|time", waits[0][1][0]) or waits[0][1]["name_unit"]
    may_hold_labels = not is_named and _look_like_labels(_cells(rows, waits[0][0]))
    chosen = {role: matches[0] for role, matches in found.items()} | {"wait": waits[0]}
    if "step" in chosen:
        chosen.pop("time", None)
    times = {role: chosen[role] for role in _TIMES if role in chosen}
    _check_units(rows, list(times.values()))
    columns = {role: (place, timing_names.seconds_in(match["name_unit"])) for role, (place, match) in chosen.items()}
    marks = _decimal_marks([cell for place, _ in times.values() for cell in _cells(rows, place)], delimiter)
    dates = (
        place
        for place, (title, cell) in enumerate(zip(titles, rows[0], strict=False))
        if re.fullmatch(rf"{_CLOCK_TITLE}|date|time|date[ _]?time", title)
        and _DATE.fullmatch(re.sub(r"\d+", "0", cell))
    )
    return TableLayout(delimiter, len(titles), columns, marks, True, (), next(dates, None), may_hold_labels)


def _suits(role: str, cells: Sequence[re.Match[str]], title: re.Match[str]) -> bool:
    if role == "clock":
        rises = [later - earlier for earlier, later in pairwise(map(_value, cells))]
        return sum(rise >= 0 for rise in rises) > _RISING_SHARE * len(rises) and sum(rises) > 0
    return role != "counter" or _counts(cells, title)


def _value(cell: re.Match[str]) -> float:
    """Roughly: a last point or comma is taken to set off a fraction."""
    return float(re.sub(r"[' ]|[.,](?=.*[.,])", "", cell["value"]).replace(",", "."))


def _cells(rows: Sequence[list[str]], place: int) -> list[re.Match[str]]:
    return [cell for row in rows if place < len(row) and (cell := _CELL.fullmatch(row[place]))]


def _counts(cells: Sequence[re.Match[str]], title: re.Match[str] | None = None) -> bool:
    """Whether a column holds whole numbers that rise, but for new epochs and other ranks' rows."""
    wholes = [re.fullmatch(r"(\d+(?:[,. ']\d{3})*?)(?:[.,]0+)?", cell["value"]) for cell in cells]
    if (title and title["name_unit"]) or any(cell["unit"] for cell in cells) or not all(wholes):
        return False
    values = [int(re.sub(r"\D", "", whole[1])[:18]) for whole in wholes if whole]
    rises = [later - earlier for earlier, later in pairwise(values) if later != earlier]
    if title is None:
        return len(rises) > _RISING_SHARE * (len(values) - 1) and len(set(rises)) <= 2 and rises[0] > 0
    if len(values) > 1 and not rises:
        return False
    usual = max(set(rises), key=rises.count, default=1)
    is_sorted = all(rise > 0 for rise in rises) or all(rise < 0 for rise in rises)
    return title["name"] != "step" or is_sorted or rises.count(usual) >= len(rises) / 2


def _check_units(rows: list[list[str]], times: list[tuple[int, re.Match[str]]]) -> None:
    units = {match[0]: match["name_unit"] or _cells(rows, place)[0]["unit"] for place, match in times}
    bare = [title for title, unit in units.items() if not unit]
    if bare and (small := [title for title, unit in units.items() if timing_names.seconds_in(unit) != 1]):
        raise InputError(
            f"the column {quote(small[0])} is not in seconds and {quote(bare[0])} names no unit. "
            "Add (s) or (ms) to its name."
        )


def _decimal_marks(cells: Sequence[re.Match[str]], delimiter: str) -> str:
    """Which of point and comma set off a fraction. The other groups thousands."""
    values = [cell["value"] for cell in cells]
    grouped = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
    sure = {mark[-1] for value in values if not grouped.fullmatch(value) and (mark := re.findall("[.,]", value))}
    if sure:
        return "".join(sorted(sure))
    doubtful = next((value for value in values if "," in value), None)
    if doubtful and delimiter != ";":
        raise InputError(
            f"the comma in {quote(doubtful)} may be a decimal comma or group thousands. "
            "Write the numbers with a decimal point and no commas."
        )
    return ".,"


def _without_header(lines: list[str]) -> TableLayout | None:
    if sum(bool(_NUMBERS_ONLY.fullmatch(line)) for line in lines[:50]) < min(len(lines), 50) / 4:
        return None
    single = _cells([[line] for line in lines], 0)
    is_column = len(single) > _COLUMN_SHARE * len(lines) and not any(
        re.search(r" |\..*[.,]|,.*,", cell["value"]) for cell in single
    )
    pairs = _cells([line.split(",") for line in lines if line.count(",") == 1], 0)
    if is_column and not (len(pairs) == len(single) > 3 and _counts(pairs)):
        _refuse_other_column(lines, single)
        is_named = _title_unit(lines[0]) or re.search("wait|time", lines[0])
        return TableLayout(
            "",
            1,
            {"wait": (0, timing_names.seconds_in(_title_unit(lines[0])))},
            _decimal_marks(single, ""),
            has_header=False,
            may_hold_labels=not is_named and _look_like_labels(single),
        )
    for delimiter in _DELIMITERS:
        rows = [row for line in lines if len(row := _split(line, delimiter)) > 1 and all(map(_CELL.fullmatch, row))]
        if len(rows) < max(2, _ROW_SHARE * len(lines)):
            continue
        width, first = len(rows[0]), _split(lines[0], delimiter)
        roles = (["counter"] if _counts(_cells(rows, 0)) else []) + ["wait", "step"]
        if len(first) == width and not any(map(_CELL.fullmatch, first)):
            raise UnknownFieldError(
                f"none of the columns {quote(first)} is named as a wait. Call that one wait_s or wait_ms, "
                "and the step's time step_s or step_ms."
            )
        if width > len(roles) or any(len(row) != width for row in rows[:-1]):
            raise InputError("its columns of numbers have no header. Add a first line such as: batch,wait_s,step_s")
        may_hold_labels = _look_like_labels(_cells(rows, roles.index("wait")))
        cells = [cell for place in range(width) for cell in _cells(rows, place)]
        columns = {role: (place, 1.0) for place, role in enumerate(roles[:width])}
        note = f"The columns have no header, and were taken to be: {', '.join(columns)} (in seconds)."
        return TableLayout(
            delimiter, width, columns, _decimal_marks(cells, delimiter), False, (note,), None, may_hold_labels
        )
    return None


def _title_unit(title: str) -> str | None:
    unit = None if _CELL.fullmatch(title) else re.search(rf"(?<![a-z])({timing_names.UNIT})\b", title)
    return unit[1] if unit else None


def _refuse_other_column(lines: list[str], cells: list[re.Match[str]]) -> None:
    """A column of losses must not pass for waits."""
    title = lines[0].strip("\"' ")
    is_name = re.fullmatch(r"[a-z_]+", title) or re.search(r"\b(?:labels?|class(?:es)?|targets?|loss)\b", title)
    if is_name and len(cells) == len(lines) - 1 and not re.search(timing_names.WAIT, title):
        raise UnknownFieldError(f"its column is called {quote(title)}. If it holds waits, call it wait_s or wait_ms.")


def _look_like_labels(cells: Sequence[re.Match[str]]) -> bool:
    """Whole numbers without a name or a unit are waits only if they look it: long stalls at a steady beat."""
    values = [_value(cell) for cell in cells]
    if any(cell["unit"] for cell in cells) or any(value % 1 for value in values):
        return False
    gaps = [later - earlier for earlier, later in pairwise(place for place, value in enumerate(values) if value)]
    usual = max(set(gaps), key=gaps.count, default=1)
    return usual == 1 or gaps.count(usual) < max(2, _RISING_SHARE * len(gaps)) or max(values) <= 1


def as_column(head: str, is_whole: bool) -> Iterator[str] | None:
    """A list that was written along the line, as Python, NumPy and people do, as one number a line."""
    text = re.sub(r"np\.float\d+\(([^)]*)\)", r"\1", as_typed(head.lower())) if is_whole else ""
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
    return (f"{cell}{unit if unit and not cell[-1].isalpha() else ''}\n" for cell in cells if cell)
