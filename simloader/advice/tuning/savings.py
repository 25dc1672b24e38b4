"""What a speedup saves of a run's time, accelerator time and cost."""

from typing import NamedTuple

from simloader.advice.diagnosis.assessment import Figures


class Saving(NamedTuple):
    """What the run cannot tell is None."""

    time_s: float | None
    gpu_hours: float | None
    cost: float | None


def saving_of(figures: Figures, speedup: float, after_speedup: float = 1.0) -> Saving:
    """Of a change that comes on top of one which has already made the run `after_speedup` times as fast.

    Where that one slows the run, as a cap on workers may, only what is gained beyond the run as it is counts.
    """
    if figures.total_s is None or figures.gpu_hours is None:
        return Saving(None, None, None)
    share = max(0.0, min(1.0, 1 / after_speedup) - 1 / (speedup * after_speedup))
    hours = share * figures.gpu_hours
    return Saving(share * figures.total_s, hours, None if figures.gpu_price is None else hours * figures.gpu_price)
