"""Tells from a line's shape which logger wrote it, and where its figures stand."""

import re

from simloader.logs import timing_names
from simloader.logs.fields import NO_FIELDS, Fields
from simloader.logs.line_shapes import NUMBER, UNREADABLE, LineLayout, Number, number_at
from simloader.logs.loggers import FORMATS, HOME_MADE, METER, PROGRESS_BAR, TIMM, Format
from simloader.trace.logged import Logger, Meaning

_ASSIGN = r"""['"]? ?(?:[:=]|took)? ?['"]?"""
_PHASE = rf"(?:(?:train|{timing_names.VALIDATION})[_/])?"
_VALUE_UNIT = rf"(?: ?(?P<unit>{timing_names.UNIT})\b)?"
# timm prints a rate between the value and its mean.
_MEAN = rf"(?:(?:, ?{NUMBER}/s)? ?\( ?(?:avg:? ?)?(?P<mean>{NUMBER})(?: ?{timing_names.UNIT})?(?: ?\)|, ))?"
_QUALIFIED = re.compile(
    r"\b(?:avg|average|mean|median|max|min|total|cumulative|last|elapsed|remaining|wall|forward|backward|optimizer"
    r"|epoch|eval|start|end)\.? $"
)


def _figure(name: str) -> re.Pattern[str]:
    value = rf"(?P<value>{NUMBER})(?![.:/-]0){_VALUE_UNIT}(?![a-z%]| ?/s)"
    return re.compile(rf"(?<![\w.-]){_PHASE}(?P<name>{name}){timing_names.NAME_UNIT}?{_ASSIGN}{value}{_MEAN}")


_WAIT, _STEP, _TIME = _figure(timing_names.WAIT), _figure(timing_names.STEP), _figure(timing_names.TIME)
_NAMED = {role: _figure(f"named_{role}") for role in ("wait", "step", "time")}
_CLEAR_WAIT = re.compile(timing_names.CLEAR_WAIT)
_WHOLE = rf"(?P<value>0(?:,0)*)(?P<prefix>[km])?(?!\.0|\w| {timing_names.UNIT}\b)(?: ?(?:/|of) ?(?P<length>0(?:,0)*))?"
_LABEL = r"""(?:\(\w+\))?['"]?[ :=#]*[\['"]? ?"""
_EPOCH = re.compile(rf"(?<![a-z_])(?:(?:cur_)?epoch{_LABEL}|train: (?=0 \[)|\[(?=0\] ?\[ ?0/))(?P<value>0)(?: ?/ ?0)?")
_NAMED_COUNTERS = [re.compile(rf"(?<![a-z_])(?:{name}){_LABEL}{_WHOLE}") for name in timing_names.COUNTERS]
# A table library may have turned the counter of JSON lines into 50.0.
_NAMED_COUNTERS.insert(1, re.compile(r'"iter(?:ation)?" ?: ?(?P<value>0)\.0'))
# Not a date, which goes on with a slash or a time of day
_FRACTION = re.compile(r"[\[(|] ?(?P<value>0) ?/ ?(?P<length>0)(?=[\])]| [(\[])")
_RANK = re.compile(
    r"""(?<![a-z])(?:rank|\[default|\[gpu|^gpu|pid)['"]?[ :=_]*(?P<value>0)(?!\.0|%)|^\[0,(?P<mpi>0)\]<"""
    r"|^ ?\[?(?P<bare>0)(?:\]:? |: | (?=[a-z]))"
)
_LOADER = re.compile(r"""\b(?:loader|dataloader_idx|split|dataset)['"]?[ :=]+['"]?(?:(?P<value>0)|(?P<name>[a-z]+))""")
_VALIDATION = re.compile(rf"(?<![\w/.-]){timing_names.VALIDATION}(?![\w.-]|[ /](?:loss|acc))")
_VALIDATION_MODE = re.compile(rf'"(?:mode|phase|split|stage|_type)" ?: ?"{timing_names.VALIDATION}(?:_iter_?)?"')
_CLOCK = re.compile(rf"(?:0[-/]0[ t,_]|\[|^ ?|(?<![a-z]): |\] |\b[iwe]0 |\binfo ){timing_names.TIME_OF_DAY}")
_BAR = re.compile(r"0/0 \[[0:]+<[^\]]*\]|0it \[[0:]+,[^\]]*\]")
_MAX_SHAPE_LENGTH = 20_000
_STAMP_NAME = r"""(?<![a-z])(?:timestamp|wall_?time|asctime|current time)['"]? ?[:=] ?['"]?"""
_NAMED_CLOCK = re.compile(rf"{_STAMP_NAME}(?:0-0-0[ t]{timing_names.TIME_OF_DAY}|(?P<clock>{NUMBER})(?![-/:]))")
_OWN_NAMES = [(form, re.compile(form.mark)) for form in FORMATS if form.figures]
_USUAL_NAMES = [(form.logger, re.compile(form.mark)) for form in FORMATS if not form.figures]
_WAIT_WORD = re.compile("data|wait|load|fetch|dt|io")  # a quick look, which spares most other output the parsing
_NAMES_A_WAIT = re.compile(rf"(?<![\w./-])(?:{timing_names.CLEAR_WAIT}|data|data_s|named_wait)['\"]?[ :=]")


def parse_line(shape: str, fields: Fields = NO_FIELDS) -> LineLayout | None:
    """UNREADABLE for a line that counts a batch and names a wait, but gives no figure for it."""
    shape = " ".join(shape[:_MAX_SHAPE_LENGTH].split())
    as_written = fields.restored(shape)
    form = next((form for form, mark in _OWN_NAMES if mark.search(as_written)), None)
    if not form and not _WAIT_WORD.search(shape):
        return None
    if form and (own := _parse_own_names(shape, form, fields)) is not UNREADABLE:
        return own
    if layout := _parse_usual_names(shape, fields):
        return layout
    counters = (pattern.search(shape) for pattern in (_FRACTION, *_NAMED_COUNTERS))
    return UNREADABLE if form or (_NAMES_A_WAIT.search(shape) and any(counters)) else None


def _between_bars(shape: str, wait: re.Match[str]) -> tuple[int, int]:
    """A bar that was not cleared may stand before the line proper, or be drawn right behind it."""
    bars = list(_BAR.finditer(shape))
    start = max((bar.end() for bar in bars if bar.end() <= wait.start()), default=0)
    return start, min((bar.start() for bar in bars if bar.start() >= wait.end()), default=len(shape))


def _parse_own_names(shape: str, form: Format, fields: Fields) -> LineLayout:
    """A line of a logger that has names of its own for its figures."""
    wait = re.search(form.figures["wait"], shape)
    start, end = _between_bars(shape, wait) if wait else (0, len(shape))
    numbers, head_end = _position(shape, start, end, end)
    if "counter" in form.figures:
        numbers = {}
    for name, pattern in form.figures.items():
        if found := re.search(pattern, shape):
            is_count = name in ("counter", "epoch")
            scale, marks = (1.0, "") if is_count else (form.unit_s, ".,")
            numbers[name] = number_at(shape, *found.span("value"), scale, marks)
    if fields.time:
        numbers.pop("time", None)
    for name in fields.roles:
        numbers.pop(name, None)
        if figure := _NAMED[name].search(shape):
            numbers[name] = number_at(shape, *figure.span("value"), _unit_s(figure, form.unit_s))
    if not (any if form.logger.wait_follows else all)(name in numbers for name in ("wait", "counter")):
        return UNREADABLE
    is_validation = _VALIDATION.search(shape, 0, head_end) or _VALIDATION_MODE.search(shape)
    phase = "validation" if is_validation and not form.logger.wait_follows else "training"
    return LineLayout(form.logger, phase, tuple((numbers | _clock(shape, start, head_end)).items()))


def _parse_usual_names(shape: str, fields: Fields) -> LineLayout | None:
    waits = [*_NAMED["wait"].finditer(shape)] if fields.wait else [*filter(_is_unqualified, _WAIT.finditer(shape))]
    if not waits:
        return None
    wait = max(waits, key=lambda found: (bool(found["mean"]), bool(_CLEAR_WAIT.fullmatch(found["name"]))))
    start, end = _between_bars(shape, wait)
    is_in_bar = any(bar.start() < wait.start() < bar.end() for bar in _BAR.finditer(shape))

    numbers, head_end = _position(shape, start, end, wait.start(), has_mean=bool(wait["mean"]))
    is_clear = fields.wait or _CLEAR_WAIT.fullmatch(wait["name"]) or wait["mean"] or wait["name_unit"]
    if not is_clear and (wait["name"] == "dt" or "counter" not in numbers or not _is_duration(wait)):
        return None
    logger = _logger(fields.restored(shape[start:end]), wait, "counter" in numbers, is_in_bar)
    numbers |= _timings(shape, start, end, wait, logger, numbers.get("counter"), fields)
    numbers |= _clock(shape, start, head_end)
    is_validation = _VALIDATION.search(shape, start, head_end) or _VALIDATION_MODE.search(shape)
    phase = "validation" if is_validation or re.match(timing_names.VALIDATION, wait[0]) else "training"
    if logger.meaning is Meaning.SINGLE and (loader := _LOADER.search(shape, start, wait.start())):
        if loader["value"]:
            numbers["loader"] = number_at(shape, *loader.span("value"))
        elif not re.fullmatch(rf"train|{timing_names.VALIDATION}", loader["name"]):
            phase += f" ({loader['name'][:20]})"
    return LineLayout(logger, phase, tuple(numbers.items()))


def _clock(shape: str, start: int, head_end: int) -> dict[str, Number]:
    """A time of day stands in the line's heading, since one further on may be an estimate of the end."""
    clock = _CLOCK.search(shape, start, head_end) or _NAMED_CLOCK.search(shape, start)
    parts = clock.groupdict().items() if clock else ()
    return {name: number_at(shape, *clock.span(name)) for name, text in parts if clock and text}


def _is_unqualified(figure: re.Match[str]) -> bool:
    """`avg data time` and `forward time` are other figures than their last words say."""
    return _QUALIFIED.search(figure.string, max(0, figure.start() - 12), figure.start()) is None


def _is_duration(figure: re.Match[str]) -> bool:
    """`step 3` counts and `step 0.5` takes time."""
    return figure["value"] != "0" or bool(figure["unit"] or figure["name_unit"]) or "time" in figure["name"]


def _unit_s(figure: re.Match[str], default_s: float = 1.0) -> float:
    unit = figure["unit"] or figure["name_unit"]
    return timing_names.seconds_in(unit) if unit else default_s


def _logger(shape: str, wait: re.Match[str], has_counter: bool, is_in_bar: bool) -> Logger:
    if wait["mean"] and has_counter:
        return TIMM if "/s (" in shape else METER
    if is_in_bar:
        return PROGRESS_BAR
    return next((logger for logger, mark in _USUAL_NAMES if has_counter and mark.search(shape)), HOME_MADE)


def _position(
    shape: str, start: int, end: int, figures_start: int, has_mean: bool = False
) -> tuple[dict[str, Number], int]:
    """The rank, epoch and counter, and where the heading that holds them ends."""
    numbers = {}
    if rank := _RANK.search(shape):
        numbers["rank"] = number_at(shape, *rank.span(rank.lastgroup or 0))
    epoch = _EPOCH.search(shape, start, end)
    fractions = list(_FRACTION.finditer(shape, start, figures_start))
    counters = [found for found in fractions[::-1] if not epoch or found.start("value") != epoch.start("value")]
    counters += filter(None, (pattern.search(shape, start, end) for pattern in _NAMED_COUNTERS))
    if not counters and has_mean and fractions:
        counters, epoch = fractions, None
    if epoch:
        numbers["epoch"] = number_at(shape, *epoch.span("value"))
    if not counters:
        return numbers, figures_start
    counter = counters[0]
    scale = {"k": 1e3, "m": 1e6}.get(counter.groupdict().get("prefix") or "", 1.0)
    numbers["counter"] = number_at(shape, *counter.span("value"), scale, decimal_marks="")
    if length := counter.groupdict().get("length"):
        numbers["length"] = number_at(shape, *counter.span("length"), decimal_marks="")
    return numbers, counter.end() if length else figures_start


def _timings(
    shape: str, start: int, end: int, wait: re.Match[str], logger: Logger, counter: Number | None, fields: Fields
) -> dict[str, Number]:
    figures, taken = {"wait": wait}, [found.span() for found in _WAIT.finditer(shape, start, end)]
    for name, usual in (("step", _STEP), ("time", _TIME)):
        for found in (_NAMED[name] if fields.time else usual).finditer(shape, start, end):
            is_free = not any(first <= found.start("value") < last for first, last in taken)
            is_free &= not counter or shape.count("0", 0, found.start("value")) != counter.first
            if fields.time or (is_free and _is_duration(found) and _is_unqualified(found)):
                figures.setdefault(name, found)
                taken.append(found.span())
    if "time" in figures:
        figures.pop("step", None)
    numbers = {}
    for name, figure in figures.items():
        numbers[name] = number_at(shape, *figure.span("value"), _unit_s(figure))
        if figure["mean"] and logger.meaning is Meaning.RUNNING:
            numbers[f"{name}_mean"] = number_at(shape, *figure.span("mean"), _unit_s(figure))
    return numbers
