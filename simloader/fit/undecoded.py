"""The storage's speed, which is all that a calibration of undecoded data can tell."""

from statistics import fmean

from simloader.fit.fetches import Fetch, by_workers, per_sample
from simloader.fit.loading import Loading
from simloader.scenario.keys import Data, Undecoded
from simloader.trace.rows import CalibrationRow


def fit_undecoded(facts: CalibrationRow, loading: Loading, data: Data) -> Undecoded | None:
    """For each state of the page cache, the rate of one worker, and of the fastest of several if that is faster."""
    if not facts.undecoded_kinds:
        return None
    # Reading a mapped file from the page cache leaves no count of bytes, but they all end up in the batch.
    sample_bytes = data.sample_bytes.mean or data.tensor_bytes

    def rate(fetches: list[Fetch]) -> float:
        return round(sample_bytes * fmean(fetch.concurrency for fetch in fetches) / per_sample(fetches, "wall_s"))

    rates = []
    for cache, state in sorted(loading.states.items()):
        measured = {
            workers: rate(fetches) for workers, fetches in by_workers(state.single_worker + state.multi_worker).items()
        }
        shown = {min(measured), max(measured, key=measured.__getitem__)}
        rates += [(cache, workers, measured[workers]) for workers in sorted(shown)]
    return Undecoded(kinds=facts.undecoded_kinds, missing_packages=facts.missing_packages, rates=tuple(rates))
