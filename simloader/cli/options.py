"""The flags that commands share. Values stay text here: the package parses them, with its own messages."""

import inspect
from collections.abc import Callable, Container
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from simloader.flags import DEFAULT_CALIBRATE_BUDGET_S, DEFAULT_HANG_AFTER_S, FLAG_GROUPS, READERS, Flag

_PLACEHOLDERS = {
    "time": "TIME",
    "size": "SIZE",
    "choice": "NAME",
    "factor": "FACTOR",
    "factors": "NAME=FACTOR",
}  # by kind; the others are numbers
_PROGRAM_FLAG = "--program"


class Command(TyperCommand):
    """Typer does not tell which words followed the --, so they go to the `ProgramAfterDashes` parameter here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        program = next((each.name for each in self.params if _PROGRAM_FLAG in each.opts), None)
        if program is None or "--" not in args:
            return super().parse_args(ctx, args)
        dashes = args.index("--")
        extra = super().parse_args(ctx, args[:dashes])
        ctx.params[program] = args[dashes + 1 :]
        return extra


def switch(flag: str, help_text: str, panel: str | None = None) -> Any:
    # Without a placeholder, --help would show one that cannot be typed.
    return typer.Option(flag, metavar="", help=help_text, rich_help_panel=panel, show_default=False)


def _parameter(panel: str, setting: Flag) -> inspect.Parameter:
    flag, placeholder = setting.name.replace("_", "-"), _PLACEHOLDERS.get(setting.kind, "N")
    if setting.kind == "switch":
        # In a panel of their own, the longest of them still fits 80 columns.
        option = switch(f"--{flag}/--no-{flag}", setting.help, f"{panel} switches")
        annotation: Any = Annotated[bool | None, option]
    else:
        option = typer.Option(
            f"--{flag}", metavar=placeholder, help=setting.help, rich_help_panel=panel, show_default=False
        )
        annotation = Annotated[list[str] | None, option] if setting.kind == "factors" else Annotated[str | None, option]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_settings(names: Container[str]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of some settings, gathered into its first argument."""
    added = [_parameter(panel, flag) for panel, flags in FLAG_GROUPS.items() for flag in flags if flag.name in names]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def gather(**arguments: Any) -> None:
            settings = {parameter.name: arguments.pop(parameter.name) for parameter in added}
            given = {name: value for name, value in settings.items() if value not in (None, [])}
            # A flag that is repeated is one value, and no range to sweep over.
            command(
                {name: ";".join(value) if isinstance(value, list) else value for name, value in given.items()},
                **arguments,
            )

        parameters = [*list(inspect.signature(command).parameters.values())[1:], *added]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def text_option(flag: str, placeholder: str, help_text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, metavar=placeholder, help=help_text, rich_help_panel=panel)


def seconds(default_s: float) -> str:
    """A default as one would type it."""
    return f"{default_s:g}s"


CALIBRATE_BUDGET = seconds(DEFAULT_CALIBRATE_BUDGET_S)
HANG_AFTER = seconds(DEFAULT_HANG_AFTER_S)
# record takes a program after its flags, with or without the --.
Program = Annotated[
    list[str] | None, typer.Argument(metavar="-- COMMAND...", help="As you run it: python train.py, torchrun ...")
]
# A command with this option has positional arguments of its own, so a program comes only after --.
ProgramAfterDashes = Annotated[list[str] | None, typer.Option(_PROGRAM_FLAG, hidden=True)]
LoaderNumber = Annotated[
    str | None, text_option("--loader", "N", "Which of a program's or a recording's loaders, counted from 0.")
]
FeedName = Annotated[
    str | None, text_option("--feed", "NAME", "The function or FILE:LINE that gives the loop its batches.")
]
WaitField = Annotated[
    str | None, text_option("--wait-field", "NAME", "A log's name for the wait for a batch. NAME:ms gives its unit.")
]
TimeField = Annotated[str | None, text_option("--time-field", "NAME", "A log's name for a whole iteration's time.")]
Keep = Annotated[str | None, text_option("--keep", "RECORDING", "Also keep the measurements, as a recording.")]
Json = Annotated[bool, switch("--json", "Print one JSON object and nothing else.")]
Verbose = Annotated[
    bool,
    typer.Option(
        "-v",
        "--verbose",
        metavar="",
        help="Show all that is known, and the output of a program on trial.",
        show_default=False,
    ),
]
Waits = Annotated[bool, switch("--waits", "With --json: add the wait before each batch.")]
Force = Annotated[bool, switch("--force", "Overwrite the output if it exists.")]
Data = Annotated[str | None, text_option("--data", "PATH", "A folder or file, for a built-in reader.", "Pipeline")]
Dataset = Annotated[
    str | None,
    text_option("--dataset", "FILE.py:NAME", "Your Dataset or DataLoader, or a function that returns one.", "Pipeline"),
]
Reader = Annotated[
    str,
    text_option("--reader", "NAME", f"One of: {', '.join(READERS)}.", "Pipeline"),
]
PrefixBytes = Annotated[
    str | None,
    text_option("--prefix-bytes", "SIZE", "Read only so much of each file, as raw bytes.", "Pipeline"),
]
Step = Annotated[
    str | None,
    text_option("--step", "FILE.py:NAME", "Your training step: a function of one batch.", "Pipeline"),
]
Model = Annotated[
    str | None,
    text_option("--model", "NAME", "Train a network: cnn, mlp, or a timm or torchvision name.", "Pipeline"),
]
Device = Annotated[str | None, text_option("--device", "NAME", "Where the step runs: cuda, mps or cpu.", "Pipeline")]
Autocast = Annotated[
    str | None, text_option("--autocast", "TYPE", "Train --model in bfloat16 or float16, not in float32.", "Pipeline")
]
Budget = Annotated[str, text_option("--budget", "TIME", "Time to spend on measuring.")]
HangAfter = Annotated[str, text_option("--hang-after", "TIME", "Call it a hang when no batch comes for so long.")]
