"""Which experiments the sampled stages call for."""

from collections.abc import Callable

from simloader.capture.requests import FindCauses
from simloader.trace import rows
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import StackRow
from simloader.trace.stage_times import sampled_in, steady_fetches

_USUAL_S = 1.0
# Slow samples get longer: as long as so many of them take, or so many batches if that is less.
_SAMPLES = 20
_BATCHES = 2
_NOTABLE_SHARE = 0.25


def causes_request(staged: RecordedRank) -> FindCauses:
    """`staged` is the pass that sampled them."""
    fetches = steady_fetches(staged)
    loading_s = sum(fetch.cost_s for fetch in fetches)
    sample_s = loading_s / max(1, sum(fetch.samples for fetch in fetches))
    sampled = [each for fetch in fetches for each in sampled_in(staged, fetch)]

    def is_notable(belongs: Callable[[StackRow], bool]) -> bool:
        part_s = sum(cpu_s + wait_s for stack, cpu_s, wait_s in sampled if belongs(stack))
        return part_s > _NOTABLE_SHARE * sum(cpu_s + wait_s for _, cpu_s, wait_s in sampled)

    return FindCauses(
        seconds=max(_USUAL_S, min(_SAMPLES * sample_s, _BATCHES * loading_s / max(1, len(fetches)))),
        sample_s=max(sample_s, 1e-6),
        is_own_code_slow=is_notable(lambda stack: stack.kind == rows.LINE or bool(stack.callers)),
        decodes_images=is_notable(lambda stack: any(call.startswith("PIL.") for call in stack.calls)),
    )
