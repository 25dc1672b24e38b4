"""The summary of a run, as Python and `--json` give it."""

from typing import Any


class Record(dict[str, Any]):
    """A JSON object whose keys also read as attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


class WordedFinding(Record):
    """A finding as users get it: a stable `code` and a `message` in plain words."""

    code: str
    message: str


class Summary(Record):
    """The figures of a run; docs/reference.md defines each. One that cannot be known is None."""

    kind: str
    total_s: float | None
    total_range_s: list[float] | None
    epoch_s: list[float | None]
    batches: int
    samples_per_s: float | None
    wait_s: float | None
    wait_fraction: float | None
    accelerator_idle_s: float | None
    accelerator_idle_fraction: float | None
    step_timed_by_host: bool
    gpu_hours: float | None
    idle_gpu_hours: float | None
    idle_cost: float | None
    stall_period: int | None
    stall_period_known: bool
    bottleneck: str
    peak_memory_bytes: int | None
    peak_shm_bytes: int | None
    verdict: str
    findings: list[WordedFinding]
