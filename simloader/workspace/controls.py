"""The settings that the app offers: their labels, how their values read, and values worth trying."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from simloader.advice.tuning.sweep import value_of
from simloader.errors import InputError, SimloaderError
from simloader.flags import FLAG_GROUPS, FLAG_NAMES, Kind
from simloader.scenario.keys import Startup
from simloader.scenario.nodes import NODE_PRESETS
from simloader.scenario.schema import START_METHODS, Scenario
from simloader.scenario.stages import stage_costs
from simloader.scenario.storage import PRESETS
from simloader.scenario.units import format_bytes, format_seconds


class Control(NamedTuple):
    name: str
    label: str
    kind: Kind
    help: str = ""
    choices: tuple[str, ...] = ()


_CHOICES: dict[str, tuple[str, ...]] = {
    "start_method": START_METHODS,
    "cache": ("cold", "warm"),
    "storage": tuple(PRESETS),
    "machine": tuple(NODE_PRESETS),
}
_FLAGS = {
    group: tuple(Control(*flag, choices=_CHOICES.get(flag.name, ())) for flag in flags)
    for group, flags in FLAG_GROUPS.items()
}
# These have no flag: a scenario file carries them.
_ADVANCED = (
    Control("storage.latency", "Read latency", "time"),
    Control("storage.stream_rate", "One stream", "rate", "The rate of a single reader: 200MB/s."),
    Control("storage.total_rate", "All streams", "rate", "The rate of all readers together."),
    Control("storage.total_reads", "Reads a second", "number", "Of all readers together."),
    Control("storage.streams", "Full-speed readers", "number"),
    Control(
        "storage.crowding", "Crowding", "number", "Past its ceiling, the total rate falls as readers to this power."
    ),
    Control("storage.slow_read_chance", "Slow-read chance", "number"),
    Control("storage.slow_read_time", "Slow-read time", "time"),
    Control("threads", "Worker threads", "number", "Threads that each worker computes with."),
    Control("batch_tensors", "Tensors a batch", "number"),
    Control("sample_tensors", "Tensors a sample", "number", "Those that stay apart after collating."),
    Control("tensor_bytes", "Tensor bytes", "size", "For a sample, in the finished batch."),
    Control("handover.send.batch", "Send a batch", "time"),
    Control("handover.send.tensor", "Send a tensor", "time"),
    Control("handover.receive.batch", "Receive a batch", "time"),
    Control("handover.receive.tensor", "Receive a tensor", "time"),
    Control("handover.receive.byte", "Receive a byte", "time"),
    Control("handover.pin.byte", "Pin a byte", "time"),
    Control("startup.launch_cpu", "Launch CPU", "time", "The loop's time to launch one worker."),
    Control("startup.boot_cpu", "Boot CPU", "time", "A worker's own start, on a core."),
    Control("startup.boot_time", "Boot delay", "time"),
    Control("startup.stop_cpu", "Stop CPU", "time"),
    Control("kind", "Dataset", "choice", choices=("map", "iterable")),
)
GROUPS = _FLAGS | {"Advanced": _ADVANCED}
CONTROLS = {control.name: control for controls in GROUPS.values() for control in controls}
# The pages' own boxes, by the flag or keyword that each stands for
PAGE_LABELS = {
    "data": "Folder",
    "reader": "Read as",
    "budget": "Time limit",
    "repeats": "Real runs",
    "wait_field": "Wait field",
    "time_field": "Time field",
    "max_workers": "Most workers for each GPU",
    "allow_reorder": "Batches may come in any order",
    "loader": "Loader",
}
_LABELS = {name: control.label for name, control in CONTROLS.items()} | PAGE_LABELS
# A scenario has start-up figures for each start method, and the app one set of boxes.
_LABELS |= {
    f"startup.{method}.{name}": _LABELS[f"startup.{name}"]
    for method in START_METHODS
    for name in Startup.model_fields
    if f"startup.{name}" in _LABELS
}
# Emptying one of these boxes removes the scenario's own value, which a URL spells as REMOVED.
REMOVABLE = ("max_batches", "gpu_price")
REMOVED = "none"

# By kind, for a setting that is zero or absent and so gives no scale; by name, for one with narrow bounds
_FIRST_TRIES: dict[str, tuple[float, ...]] = {
    "time": (0, 0.001, 0.01, 0.1, 1),
    "size": (1e3, 1e5, 1e7, 1e9, 1e11),
    "rate": (1e7, 1e8, 1e9, 1e10),
    "threads": (1, 2, 4, 8),
    "threads_per_core": (1, 2),
    "storage.crowding": (0, 0.1, 0.2, 0.4),
    "storage.slow_read_chance": (0, 0.001, 0.01, 0.1),
}


_BOX_OF_FLAG = {f"--{name.replace('_', '-')}": f"“{label}”" for name, label in _LABELS.items() if "." not in name}
_FLAG = rf"(?<![\w-])({'|'.join(_BOX_OF_FLAG)})(?![\w-])"
_VALUE = r"(\d+|cold|shards|raw|\w+:ms)\b"
# A command stays as it is typed, whether it is ours or the user's.
_COMMAND = re.compile(r"(`[^`]*`|(?:\bsimloader (?!run )[a-z]+ (?=-)|\bpython[\d.]* |\S+\.(?:py|sh) (?=-)).*)")
_REWORDINGS: list[tuple[str, Callable[[re.Match[str]], str]]] = [
    (rf"\b([Gg])ive {_FLAG} {_VALUE}", lambda m: f"{'S' if m[1] == 'G' else 's'}et {_BOX_OF_FLAG[m[2]]} to {m[3]}"),
    (rf"\b([Gg])ive {_FLAG}", lambda m: f"{'F' if m[1] == 'G' else 'f'}ill in {_BOX_OF_FLAG[m[2]]}"),
    (rf"Leave {_FLAG} out", lambda m: f"Leave {_BOX_OF_FLAG[m[1]]} as it was"),
    (rf"(?:\b(?:tune|simulate) )?{_FLAG}(?: N(?:AME)?\b)?", lambda m: _BOX_OF_FLAG[m[1]]),
    # These have no box.
    (r"(?<=\. )--every-event", lambda _: "`simloader simulate --every-event`"),
    (r"\bor --dataset for", lambda _: "or `simloader calibrate --dataset` for"),
    (r"\bwith --stages", lambda _: "with `simloader record --stages`"),
    (r"\braise --hang-after", lambda _: "use `simloader calibrate --hang-after` in a terminal"),
]


def naming_boxes(text: str) -> str:
    """One of the package's sentences, with the app's box in place of each flag."""
    parts = _COMMAND.split(text)
    for pattern, reworded in _REWORDINGS if "--" in text else ():
        parts[::2] = [re.sub(pattern, reworded, part) for part in parts[::2]]
    return "".join(parts)


def problem_text(error: SimloaderError) -> str:
    """The error's message, with the boxes that stand for its keys."""
    if not isinstance(error, InputError):
        return naming_boxes(str(error))
    text = naming_boxes(f"{_LABELS[error.key]}: {error.problem}" if error.key in _LABELS else str(error))
    boxes = [box for key in error.mended_by if (box := f"“{_LABELS[key]}”") not in text]
    return f"{text} In the app, see {' and '.join(boxes)}." if boxes else text


def hint_of(control: Control) -> str | None:
    """A box also tells its flag, for whoever goes on in a terminal."""
    flag = f"Its flag is `--{control.name.replace('_', '-')}`." if control.name in FLAG_NAMES else ""
    return f"{control.help} {flag}".strip() or None


def spell(kind: Kind, value: Any) -> str:
    """A value as one would type it; nothing for an absent limit."""
    if value is None:
        return ""
    if isinstance(value, bool | str):
        return str(value).lower() if kind == "switch" else str(value)
    if kind == "time":
        return f"{value * 1e9:.3g} ns" if 0 < value < 1e-6 else format_seconds(value).replace(",", "")
    if kind in ("size", "rate"):
        return format_bytes(value).replace(",", "") + ("/s" if kind == "rate" else "")
    return f"{value:.15g}"


def spelled_value(scenario: Scenario, name: str) -> str:
    return spell(CONTROLS[name].kind, value_of(scenario, name))


def differences(first: Scenario, second: Scenario) -> dict[str, tuple[str, str]]:
    """The controls that read differently in two scenarios, by label."""
    pairs = {
        control.label: (spelled_value(first, name), spelled_value(second, name)) for name, control in CONTROLS.items()
    }
    return {label: pair for label, pair in pairs.items() if pair[0] != pair[1]}


def trial_values(scenario: Scenario, name: str) -> list[str]:
    """A few values around the scenario's own, for one side of a heat map."""
    control, value = CONTROLS[name], value_of(scenario, name)
    if control.kind == "switch":
        return ["false", "true"]
    if control.kind == "factors":
        names = [cost.stage.name for cost in stage_costs(scenario) if "," not in cost.stage.name][:4]
        return [*(f"{name}=1" for name in names[:1]), *(f"{name}=0" for name in names)]
    if control.kind == "choice":
        return list(control.choices)
    tried: Iterable[float] = _FIRST_TRIES.get(name) or _FIRST_TRIES.get(control.kind) or (1, 2, 4, 8, 16)
    if control.kind == "workers":
        tried = {0, 1, 2, 4, 8, 16, value, 2 * value}
    elif value and name not in _FIRST_TRIES:
        tried = [value * factor for factor in (0.25, 0.5, 1, 2, 4)]
        tried = {max(1, round(each)) for each in tried} if isinstance(value, int) else tried
    return list(dict.fromkeys(spell(control.kind, each) for each in sorted(tried)))
