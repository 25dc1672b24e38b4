"""Quantities as people type them (`250ms`, `1.4GB`) and as we print them."""

import math
import numbers
import re
from collections.abc import Callable, Mapping

from simloader.errors import InputError, quote

MAX_SECONDS = 1e6
MAX_BYTES = 1e18

_SECONDS = {"": 1.0, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"min": 60.0, "h": 3600.0}
_BYTES = {"": 1.0, "b": 1.0}
for _power, _prefix in enumerate("kmgtp", start=1):
    _BYTES[f"{_prefix}b"] = 1000.0**_power
    # A lone letter is binary, as in Slurm's --mem=64G and Docker's --shm-size=64m.
    _BYTES[f"{_prefix}ib"] = _BYTES[_prefix] = 1024.0**_power
_BITS = {f"{unit}it{ending}": size / 8 for unit, size in _BYTES.items() if unit.endswith("b") for ending in ("", "s")}
_RATES = {f"{unit}{per}": size for unit, size in (_BYTES | _BITS).items() for per in ("", "/s", "/sec")}
# Where the letter's case tells bits from bytes. A unit all in small letters, as in 200mb/s, tells nothing by it.
_RATE_SPELLINGS = ((r"Bps$", "B/s"), (r"bps$", "bit/s"), (r"([KMGTP]i?)b(?=/|$)", r"\1bit"))
_COUNTS = {"": 1.0, "k": 1e3, "m": 1e6}

_QUANTITY = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([^\d\s]*)", re.IGNORECASE)

_WHOLE_WITHIN = 1e-6  # 1.1k is not exactly 1100 in floating point
_ROUNDS_UP = 0.9995  # from here, three digits print as the next power of ten
_HALF_PERCENT = 0.005  # less would print as 0%
_LEAST_AMOUNT = 0.001
_LEAST_ROUNDED = 1.15  # a smaller speed-up needs its second decimal


def _rate_unit(unit: str) -> str:
    for pattern, replacement in _RATE_SPELLINGS:
        unit = re.sub(pattern, replacement, unit)
    return unit.lower()


def _parse(
    value: object,
    units: Mapping[str, float],
    expected: str,
    low: float,
    high: float,
    plain_unit: Callable[[str], str] = str.lower,
) -> float:
    match = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) and len(value) < 100 else None
    try:
        if match and (unit := plain_unit(match[2])) in units:
            number = float(match[1]) * units[unit]
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            number = float(value)
        else:
            number = math.nan
    except OverflowError:
        number = math.inf
    except ValueError:
        number = math.nan
    if math.isnan(number):
        hint = " Write numbers with a decimal point and no commas." if "," in quote(value) else ""
        raise InputError(f"{quote(value)} is not {expected}.{hint}")
    if not low <= number <= high:
        raise InputError(f"{quote(value)} is out of range. Use a value from {low:,.15g} to {high:,.15g}.")
    return number


def parse_seconds(value: object, low: float = 0.0) -> float:
    return _parse(value, _SECONDS, "a time such as 0.25, 250ms or 2min", low, MAX_SECONDS)


def parse_bytes(value: object, low: float = 0.0) -> float:
    return _parse(value, _BYTES, "a size such as 4096, 64MiB or 1.4GB", low, MAX_BYTES)


def parse_rate(value: object) -> float:
    return _parse(value, _RATES, "a rate such as 200MB/s or 10Gbit/s", 1.0, MAX_BYTES, _rate_unit)


def parse_number(value: object, low: float, high: float) -> float:
    return _parse(value, {"": 1.0}, "a number such as 2 or 0.5", low, high)


def parse_share(value: object) -> float:
    return _parse(value, {"": 1.0, "%": 0.01}, "a share such as 0.1 or 10%", 0.0, 100.0)


def parse_count(value: object, low: int, high: int) -> int:
    number = _parse(value, _COUNTS, "a whole number such as 8", low, high)
    if abs(number - round(number)) > _WHOLE_WITHIN:
        raise InputError(f"{quote(value)} is not a whole number. Round it.")
    return round(number)


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 * _ROUNDS_UP else f"{number:.3g}"


def format_seconds(seconds: float) -> str:
    if seconds < _SECONDS["ns"]:
        return "0 s"
    for unit, size, below in (("µs", 1e-6, 1e-3), ("ms", 1e-3, 1), ("s", 1, 600), ("min", 60, 7200)):
        if seconds < below * _ROUNDS_UP:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds / 3600)} h"


def format_bytes(size_bytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= size:
            return f"{_three_digits(size_bytes / size)} {unit}"
    return f"{size_bytes:.0f} B"


def format_rate(per_s: float) -> str:
    return _three_digits(per_s)


def format_amount(amount: float) -> str:
    """Hours or money, in three digits and without an exponent."""
    if amount < _LEAST_AMOUNT:
        return f"under {_LEAST_AMOUNT:g}" if amount else "0"
    return _three_digits(amount)


def plural(count: float, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("batch") else "s"
    return f"{count:,.15g} {noun}{ending}"


def ordinal(number: int) -> str:
    ending = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def format_speedup(ratio: float, bound: str = "") -> str:
    """`bound`, such as "at most ", stands before a gain, and not before a loss or none."""
    if ratio < 1 - _HALF_PERCENT:
        return f"{1 / ratio - 1:.0%} slower"
    if ratio < 1 + _HALF_PERCENT:
        return "no faster"
    if ratio < _LEAST_ROUNDED:
        return f"{bound}{ratio:.2f}x as fast"
    return f"{bound}{_three_digits(round(ratio, 1))}x as fast"
