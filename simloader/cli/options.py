"""The flags that commands share. Values stay text here: the package parses them, with its own messages."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

_SWITCH = ""
# Name, placeholder and help, by the panel in which --help shows them
_FLAGS = {
    "Loader": (
        ("num_workers", "N", "Worker processes on each rank."),
        ("prefetch_factor", "N", "Batches that each worker loads ahead."),
        ("batch_size", "N", "Samples in a batch, on each rank."),
        ("persistent_workers", _SWITCH, "Keep workers between epochs."),
        ("pin_memory", _SWITCH, "Copy batches into pinned memory."),
        ("in_order", _SWITCH, "Deliver batches in the order of their dispatch."),
        ("drop_last", _SWITCH, "Drop a short last batch."),
        ("shuffle", _SWITCH, "Read in random order."),
        ("start_method", "NAME", "fork, spawn or forkserver."),
    ),
    "Run": (
        ("samples", "N", "Samples in an epoch, all ranks together."),
        ("epochs", "N", "Epochs to run."),
        ("max_batches", "N", "Break off each epoch after so many batches."),
        ("ranks", "N", "Data-parallel ranks, all nodes together."),
        ("nodes", "N", "Machines that the ranks are spread over."),
        ("seed", "N", "The same seed gives the same run."),
        ("step_time", "TIME", "The training step, on an accelerator: 0.25 or 250ms."),
    ),
    "Costs per sample": (
        ("sample_time", "TIME", "Plain delay, contending for nothing."),
        ("sample_cpu", "TIME", "Time on a core."),
        ("sample_bytes", "SIZE", "Read from storage: 110kB or 2MiB."),
    ),
    "Training loop": (
        ("step_cpu", "TIME", "The loop's own time on a core, in each step."),
        ("first_step_time", "TIME", "Extra time in the very first step."),
        ("sync_every", "N", "Steps that the host runs before it waits for the accelerator."),
        ("accumulate", "N", "Steps between the ranks' exchanges of gradients."),
        ("reduce_time", "TIME", "One exchange of gradients."),
        ("validation_samples", "N", "Samples of a validation pass after each epoch."),
        ("validation_step_time", "TIME", "The step of that pass."),
    ),
    "Machine": (
        ("cores", "N", "Cores on each node."),
        ("memory", "SIZE", "Memory on each node: 64GiB."),
        ("shm", "SIZE", "Shared memory (/dev/shm) on each node."),
        ("storage", "PRESET", "hdd, ssd, nvme, nfs, lustre, beegfs or s3."),
        ("cache", "STATE", "cold or warm: the page cache as the run begins."),
    ),
}
ALL_SETTINGS = tuple(_FLAGS)
REAL_SETTINGS = ("Loader", "Run", "cache")  # those that a real run can follow


def flags_of(*wanted: str) -> dict[str, tuple[str, str, str, str]]:
    """The flags of some panels, or single flags, by name."""
    return {
        flag[0]: (panel, *flag)
        for panel, flags in _FLAGS.items()
        for flag in flags
        if panel in wanted or flag[0] in wanted
    }


def switch(flag: str, help_text: str, panel: str | None = None) -> Any:
    # Without a placeholder, --help would show one that cannot be typed.
    return typer.Option(flag, metavar="", help=help_text, rich_help_panel=panel, show_default=False)


def _parameter(panel: str, name: str, placeholder: str, help_text: str) -> inspect.Parameter:
    flag = name.replace("_", "-")
    if placeholder == _SWITCH:
        # In a panel of their own, the longest of them still fits 80 columns.
        option = switch(f"--{flag}/--no-{flag}", help_text, f"{panel} switches")
        annotation: Any = Annotated[bool | None, option]
    else:
        option = typer.Option(
            f"--{flag}", metavar=placeholder, help=help_text, rich_help_panel=panel, show_default=False
        )
        annotation = Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_settings(*wanted: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of some panels (or single flags), gathered into its first argument."""
    added = [_parameter(*flag) for flag in flags_of(*wanted).values()]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def gather(**arguments: Any) -> None:
            settings = {parameter.name: arguments.pop(parameter.name) for parameter in added}
            command({name: value for name, value in settings.items() if value is not None}, **arguments)

        parameters = [*list(inspect.signature(command).parameters.values())[1:], *added]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def text_option(flag: str, placeholder: str, help_text: str, panel: str | None = None) -> Any:
    return typer.Option(flag, metavar=placeholder, help=help_text, rich_help_panel=panel)


LoaderNumber = Annotated[str | None, text_option("--loader", "N", "Of a recording: which of its loaders.")]
Json = Annotated[bool, switch("--json", "Print one JSON object and nothing else.")]
Waits = Annotated[bool, switch("--waits", "With --json: add the wait before each batch.")]
Force = Annotated[bool, switch("--force", "Overwrite the output if it exists.")]
Data = Annotated[str | None, text_option("--data", "PATH", "A folder or file, for a built-in reader.", "Pipeline")]
Dataset = Annotated[
    str | None,
    text_option("--dataset", "FILE.py:NAME", "Your Dataset or DataLoader, or a function that returns one.", "Pipeline"),
]
Reader = Annotated[
    str,
    text_option("--reader", "NAME", "auto, files, npz-shards, npz-samples, tar, zarr, hdf5 or raw.", "Pipeline"),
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
Budget = Annotated[str, text_option("--budget", "TIME", "Time to spend on measuring.")]
HangAfter = Annotated[str, text_option("--hang-after", "TIME", "Call it a hang when no batch comes for so long.")]
