"""Tells from a line's shape which logger wrote it, and where its figures stand."""

import re

from simloader.logs import timing_names
from simloader.logs.fields import NO_FIELDS, Fields
from simloader.logs.line_shapes import NUMBER, PAUSE, UNREADABLE, LineLayout, Number, number_at
from simloader.logs.loggers import BAR_FIGURES, BARS, FORMATS, HOME_MADE, METER, STEP_LINES, TIMM, Format
from simloader.trace.logged import Meaning

Numbers = dict[str, Number]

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


# Beside a meter called BT, DT is the data time. Elsewhere it is the time between two steps.
_WAIT = _figure(rf"{timing_names.WAIT}|dt(?= ?{NUMBER} ?\()")
_TIMES = {"step": _figure(timing_names.STEP), "time": _figure(timing_names.TIME)}
_ELAPSED = _figure("elapsed(?:[ _]time)?")
_WHOLE = (
    rf"(?P<counter>0(?:,0)*)(?P<prefix>[km])?(?!\.0|\w| {timing_names.UNIT}\b)(?: ?(?:/|of) ?(?P<length>0(?:,0)*))?"
)
_LABEL = r"""(?:\(\w+\))?['"]?[ :=#]*[\['"]? ?"""
_EPOCH = re.compile(rf"(?<![a-z_])(?:(?:cur_)?epoch{_LABEL}|train: (?=0 \[)|\[(?=0\] ?\[ ?0/))(?P<epoch>0)(?: ?/ ?0)?")
_COUNTERS = [re.compile(rf"(?<![a-z_])(?:{name}){_LABEL}{_WHOLE}") for name in timing_names.COUNTERS]
# A table library may have turned the counter of JSON lines into 50.0.
_COUNTERS.insert(1, re.compile(r'"iter(?:ation)?" ?: ?(?P<counter>0)\.0'))
# Not a date, which goes on with a slash or a time of day
_FRACTION = re.compile(r"[\[(|] ?(?P<counter>0) ?/ ?(?P<length>0)(?=[\])]| [(\[])")
_RANK = re.compile(
    r"""(?<![a-z])(?:rank|\[default|\[gpu|^gpu)['"]?[ :=_]*(?P<value>0)(?!\.0|%)|^\[0,(?P<mpi>0)\]<"""
    r"|^ ?\[?(?P<bare>0)(?:\]:? |: | (?=[a-z]))"
)
_LOADER = re.compile(r"""\b(?:loader|dataloader_idx|split|dataset)['"]?[ :=]+['"]?(?:(?P<loader>0)|(?P<name>[a-z]+))""")
_VALIDATION = re.compile(rf"(?<![\w/.-]){timing_names.VALIDATION}(?![\w.-]|[ /](?:loss|acc))")
_VALIDATION_MODE = re.compile(rf'"(?:mode|phase|split|stage|_type)" ?: ?"{timing_names.VALIDATION}(?:_iter_?)?"')
_VALIDATION_BAR = re.compile(rf"{_VALIDATION.pattern}|sanity check|predict|class images")
_OTHER_BAR = re.compile(r"loading|download|fetching|scanning|caching|extracting|tokeniz|process|pars|convert|build")
_PAUSE = re.compile(rf"(?<![a-z/])(?:{timing_names.VALIDATION}|sav(?:e|ed|ing)|checkpoint|resum[a-z]+)(?![a-z/])")
_CLOCK = re.compile(rf"(?:0[-/]0[ t,_]|\[|^ ?|(?<![a-z]): |\] |\b[iwe]0 |\binfo ){timing_names.TIME_OF_DAY}")
_STAMP_NAME = r"""(?<![a-z])(?:timestamp|wall_?time|asctime|current time)['"]? ?[:=] ?['"]?"""
_NAMED_CLOCK = re.compile(rf"{_STAMP_NAME}(?:0-0-0[ t]{timing_names.TIME_OF_DAY}|(?P<clock>{NUMBER})(?![-/:]))")
_MAX_SHAPE_LENGTH = 20_000
# Quick looks, which spare most other output the parsing
_WAIT_WORD = re.compile("data|wait|load|fetch|dt|io")
_COUNTER_WORD = re.compile("step|it|batch|0 ?/ ?0")
_NAMES_A_WAIT = re.compile(rf"(?<![\w./-])(?:{timing_names.CLEAR_WAIT}|data|data_s|named_wait)['\"]?[ :=]")
_SECONDS = ("wait", "step", "time", "mean")  # the figures that a unit applies to


def parse_line(shape: str, fields: Fields = NO_FIELDS) -> LineLayout | None:
    """UNREADABLE for a line that counts a batch and names a wait, but gives no figure for it."""
    shape = " ".join(shape[:_MAX_SHAPE_LENGTH].split())
    if "0" not in shape:
        return PAUSE if _PAUSE.search(shape) else None
    bars = ((form, found) for form in BARS if (found := re.search(form.mark, shape)))
    form, bar = next(bars, (None, None))
    # A bar may be drawn right behind a line that has a counter of its own.
    line = _parse_text(shape[: bar.start()] if bar else shape, fields)
    if not form or not bar or (line and line.has("wait") and line.has("counter")):
        return line
    heading = shape[: bar.start()]
    if _OTHER_BAR.search(heading) and not re.search("epoch|loss", shape) and not _WAIT.search(heading):
        return None
    numbers = _rank(shape) | _named(_EPOCH.search(heading)) | _named(bar)
    phase = "validation" if _VALIDATION_BAR.search(heading) else "training"
    if (wait := _wait(shape, fields)) and (fields.wait or _is_plain(wait, True, False)):
        numbers = {name: number for name, number in numbers.items() if name not in ("rate", "pace", "mean")}
        return LineLayout(BAR_FIGURES, phase, tuple((numbers | _timings(shape, wait, numbers, fields)).items()))
    return LineLayout(form.logger, phase, tuple(numbers.items()), is_pause=phase == "validation")


def _parse_text(shape: str, fields: Fields) -> LineLayout | None:
    as_written = fields.restored(shape)
    form = next((form for form in FORMATS if form.figures and re.search(form.mark, as_written)), None)
    if form and (own := _parse_own_names(shape, form, fields)):
        return own
    if (wait := _wait(shape, fields)) and (layout := _parse_usual_names(shape, wait, fields)):
        return layout
    is_pause = bool(_PAUSE.search(shape))
    # Beside no wait, an `i` or an `index` may count anything.
    numbers, head_end = _position(shape, len(shape), _COUNTERS[:-1]) if _COUNTER_WORD.search(shape) else ({}, 0)
    if form or ("counter" in numbers and not wait and _NAMES_A_WAIT.search(shape)):
        return UNREADABLE
    if "counter" not in numbers:
        return PAUSE if is_pause else None
    numbers |= (_timings(shape, None, numbers, fields) or _timing("time", _ELAPSED.search(shape))) | _clock(
        shape, head_end
    )
    return LineLayout(STEP_LINES, _phase(shape, head_end), tuple(numbers.items()), is_pause)


def _named(found: re.Match[str] | None, unit_s: float = 1.0) -> Numbers:
    """The figures that a match's named groups hold."""
    groups, numbers = found.groupdict() if found else {}, {}
    for name, text in groups.items():
        if found and text and "0" in text:
            scale = timing_names.seconds_in(groups.get("unit")) * unit_s if name.startswith(_SECONDS) else 1.0
            scale = {"k": 1e3, "m": 1e6}.get(groups.get("prefix") or "", 1.0) if name == "counter" else scale
            marks = "" if name in ("counter", "length") else ".,"
            numbers[name] = number_at(found.string, *found.span(name), scale, marks)
    return numbers


def _parse_own_names(shape: str, form: Format, fields: Fields) -> LineLayout | None:
    """A line of a logger that has names of its own for its figures."""
    numbers, head_end = _position(shape, len(shape))
    if any("<counter>" in pattern for pattern in form.figures):
        numbers, head_end = _rank(shape), len(shape)
    for pattern in form.figures:
        numbers |= _named(re.search(pattern, shape), form.unit_s)
    if fields.time:
        numbers.pop("time", None)
    for name in fields.roles:
        numbers.pop(name, None)
        numbers |= _timing(name, _figure(f"named_{name}").search(shape), form.unit_s)
    if not (numbers.keys() - {"rank"} if form.logger.spans_lines else numbers.keys() >= {"wait", "counter"}):
        return None
    phase = "training" if form.logger.spans_lines else _phase(shape, head_end)
    return LineLayout(form.logger, phase, tuple((numbers | _clock(shape, head_end)).items()))


def _wait(shape: str, fields: Fields) -> re.Match[str] | None:
    if fields.wait:
        return _figure("named_wait").search(shape)
    waits = filter(_is_timing, _WAIT.finditer(shape) if _WAIT_WORD.search(shape) else ())
    return max(waits, key=lambda found: (bool(found["mean"]), _is_clear(found)), default=None)


def _is_clear(wait: re.Match[str]) -> bool:
    return re.fullmatch(timing_names.CLEAR_WAIT, wait["name"]) is not None


def _is_timing(figure: re.Match[str]) -> bool:
    """`step 3` counts and `step 0.5` takes time. `avg data time` is another figure than its last words say."""
    is_duration = (
        figure["value"] != "0" or figure["unit"] or figure["name_unit"] or re.search("time|wait", figure["name"])
    )
    return bool(is_duration) and not _QUALIFIED.search(figure.string, max(0, figure.start() - 12), figure.start())


def _is_plain(wait: re.Match[str], is_counted: bool, has_time: bool) -> bool:
    """Whether a line of no known logger says that this figure is the loop's wait."""
    if not is_counted:  # it may be about a worker or a file
        is_of_loop = (has_time or re.search("data|wait|batch", wait["name"])) and not re.search(
            r"\bworker(?!s)", wait.string
        )
        return bool(is_of_loop and (_is_clear(wait) or wait["name_unit"]))
    # Among other figures, a bare `data` or `load` may be a term of the loss.
    is_alone = len(re.findall(r"0\.0", wait.string)) == 1
    return bool(_is_clear(wait) or "wait" in wait["name"] or wait["unit"] or wait["name_unit"] or has_time or is_alone)


def _parse_usual_names(shape: str, wait: re.Match[str], fields: Fields) -> LineLayout | None:
    numbers, head_end = _position(shape, wait.start(), has_mean=bool(wait["mean"]))
    timings = _timings(shape, wait, numbers, fields)
    logger = HOME_MADE
    if "counter" in numbers and wait["mean"]:
        logger = TIMM if "/s (" in shape else METER
    elif "counter" in numbers:
        marked = (form.logger for form in FORMATS if not form.figures and re.search(form.mark, fields.restored(shape)))
        logger = next(marked, HOME_MADE)
    if (
        logger == HOME_MADE
        and not fields.wait
        and not _is_plain(wait, "counter" in numbers, bool(timings.keys() & {"step", "time"}))
    ):
        return None
    if logger.meaning is not Meaning.RUNNING:
        timings = {name: number for name, number in timings.items() if not name.endswith("_mean")}
    numbers |= timings | _clock(shape, head_end)
    phase = "validation" if re.match(timing_names.VALIDATION, wait[0]) else _phase(shape, head_end)
    if logger.meaning is Meaning.SINGLE and (loader := _LOADER.search(shape, 0, wait.start())):
        numbers |= _named(loader)
        if loader["name"] and not re.fullmatch(rf"train|{timing_names.VALIDATION}", loader["name"]):
            phase += f" ({loader['name'][:20]})"
    return LineLayout(logger, phase, tuple(numbers.items()))


def _phase(shape: str, head_end: int) -> str:
    return "validation" if _VALIDATION.search(shape, 0, head_end) or _VALIDATION_MODE.search(shape) else "training"


def _clock(shape: str, head_end: int) -> Numbers:
    """A time of day stands in the line's heading, since one further on may be an estimate of the end."""
    return _named(_CLOCK.search(shape, 0, head_end) or _NAMED_CLOCK.search(shape))


def _rank(shape: str) -> Numbers:
    return dict(zip(["rank"], _named(_RANK.search(shape)).values(), strict=False))


def _position(
    shape: str, figures_start: int, patterns: list[re.Pattern[str]] = _COUNTERS, has_mean: bool = False
) -> tuple[Numbers, int]:
    """The rank, epoch and counter, and where the heading that holds them ends."""
    epoch, fractions = _EPOCH.search(shape), list(_FRACTION.finditer(shape, 0, figures_start))
    counters = [found for found in fractions[::-1] if not epoch or found.start("counter") != epoch.start("epoch")]
    counters += filter(None, (pattern.search(shape) for pattern in patterns))
    if not counters and has_mean and fractions:
        counters, epoch = fractions, None
    numbers = _rank(shape) | _named(epoch) | _named(next(iter(counters), None))
    ends_heading = "length" in numbers or (counters and figures_start == len(shape))
    return numbers, counters[0].end() if ends_heading else figures_start


def _timing(name: str, figure: re.Match[str] | None, default_s: float = 1.0) -> Numbers:
    if figure is None:
        return {}
    unit = figure["unit"] or figure["name_unit"]
    scale, groups = timing_names.seconds_in(unit) if unit else default_s, {name: "value", f"{name}_mean": "mean"}
    return {key: number_at(figure.string, *figure.span(group), scale) for key, group in groups.items() if figure[group]}


def _timings(shape: str, wait: re.Match[str] | None, position: Numbers, fields: Fields) -> Numbers:
    """The wait, and the whole iteration's time or else the step's."""
    figures: dict[str, re.Match[str]] = {}
    taken = [found.span() for found in _WAIT.finditer(shape)]
    counter = position["counter"].first if "counter" in position else -1
    for name, usual in _TIMES.items():
        for found in (_figure(f"named_{name}") if fields.time else usual).finditer(shape):
            start = found.start("value")
            is_free = not any(first <= start < last for first, last in taken) and shape.count("0", 0, start) != counter
            is_plain = wait or found["unit"] or found["name_unit"] or re.search("time|duration", found["name"])
            if fields.time or (is_free and is_plain and _is_timing(found)):
                figures.setdefault(name, found)
                taken.append(found.span())
    name = "time" if "time" in figures else "step"
    return _timing("wait", wait) | _timing(name, figures.get(name))
