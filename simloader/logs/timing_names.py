"""The names and units that people give to timings, as patterns for lower-case text."""

_ = r"[ _/.-]?"
_LOADING = rf"(?:data{_}load(?:er|ing)?|data{_}fetch|batch{_}(?:load|fetch)|data|load(?:er|ing)?|fetch(?:ing)?|io)"
_WAITING = r"wait(?:ing|ed|s)?"
_COMPUTING = r"(?:train(?:ing)?[ _]step|step|compute|computation|gpu|model|net|train|update|updt|process(?:ing)?)"
_WHOLE = r"(?:iter(?:ation)?|batch|total|loop)"

# Names that can only mean the wait for a batch come first.
CLEAR_WAIT = (
    rf"(?:(?:{_LOADING}|batch){_}{_WAITING}(?:{_}times?)?|{_WAITING} for (?:data|batch)"
    rf"|(?:{_LOADING}|{_WAITING}){_}times?|t(?:ime)?[_/]{_LOADING})"
)
WAIT = rf"(?:{CLEAR_WAIT}|{_WAITING}|{_LOADING})"
# By its name, a time leaves the wait out or includes it.
STEP = rf"(?:{_COMPUTING}(?:{_}times?|{_}duration)?|t(?:ime)?[_/]{_COMPUTING})"
TIME = rf"(?:{_WHOLE}(?:{_}times?|{_}duration)?|t(?:ime)?[_/]{_WHOLE}|time|duration|bt|dt)"
# In order of preference: a `batch` may be the batch size.
COUNTERS = (
    r"(?:cur_)?iter(?:ation)?s?|itr",
    r"(?:global[ _])?step",
    r"batch[ _](?:idx|index|id|no|number)|batch",
    r"it|idx|index|i",
)
TIME_OF_DAY = r"(?P<hour>0):(?P<minute>0):(?P<second>0(?:[.,]0)?)"  # in a line's shape
VALIDATION = r"(?:val|valid|validat(?:e|ing|ion)|eval|evaluat(?:e|ing|ion)|test|testing)"

UNIT = r"(?:milliseconds?|msecs?|ms|microseconds?|[uµμ�]s|nanoseconds?|ns|minutes?|mins?|seconds?|secs?|s)"
# After a name: _ms, (ms), [ms], /ms, in ms. open_clip's (t) stands for seconds.
NAME_UNIT = rf"(?:(?:[ _](?:in[ _])?|, | ?[(\[/] ?(?:in )?)(?P<name_unit>{UNIT}|t)\b ?[)\]]?)"
_SCALES = {"ms": 1e-3, "milli": 1e-3, "micro": 1e-6, "n": 1e-9, "min": 60.0, "s": 1.0, "t": 1.0}


def seconds_in(unit: str | None) -> float:
    if not unit:
        return 1.0
    return next((scale for start, scale in _SCALES.items() if unit.startswith(start)), 1e-6)
