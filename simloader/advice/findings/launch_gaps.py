"""Why an accelerator idles within its steps, as far as a profiler's kernels show."""

from collections.abc import Iterator

from simloader.advice.diagnosis.verdict import percent
from simloader.scenario.units import format_seconds
from simloader.trace.findings import Finding, Note
from simloader.trace.logged import SHORT_GAP_S, DeviceIdle

_NOTABLE_IDLE = 0.1
_NOTABLE_COPYING = 0.02


def launch_gaps(idle: DeviceIdle | None, total_s: float | None) -> Iterator[Finding]:
    if idle is None or not total_s or idle.in_steps_s < _NOTABLE_IDLE * total_s:
        return
    seen = f"The accelerator idles {percent(idle.in_steps_s / total_s)} of the time within its steps"
    gaps = f"gaps of under {format_seconds(SHORT_GAP_S)}"
    if 2 * idle.short_gaps_s > idle.in_steps_s:
        text = (
            f"{seen}, mostly in {gaps} between a step's {idle.kernels_per_step:,} kernels: it waits for the host to "
            "launch them. More workers cannot help; larger batches, torch.compile or a CUDA graph can. The profiler "
            "slows launching too, so a plain run idles less."
        )
    else:
        text = (
            f"{seen}, mostly in pauses of over {format_seconds(SHORT_GAP_S)}, in which the host does other work. "
            "`simloader record -- python train.py` names the lines."
        )
    if idle.pageable_s > _NOTABLE_COPYING * total_s:
        text += (
            f" Copies from memory that is not pinned take another {percent(idle.pageable_s / total_s)}: set "
            "pin_memory=True, and copy with non_blocking=True."
        )
    yield Note(text, code="idle-in-step")
