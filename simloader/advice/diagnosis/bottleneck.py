"""The one rule for what limits a run, whether it was simulated, recorded or logged."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from simloader.trace.totals import Totals

Bottleneck = Literal["trainer", "workers", "cpu", "storage", "transfer", "sampler", "stragglers", "startup", "unknown"]

# Shares of the run's time
NOTICEABLE_GAIN = 0.03  # real runs of one setting differ by about this
NOTICEABLE_WAIT = 0.05  # less is not worth a fix
TIED_GAIN = 2 * NOTICEABLE_GAIN  # a relief that saves less may have run into a second limit
_UNEXPLAINED_WAIT = 3 * NOTICEABLE_GAIN  # too much for an all-clear, even though no relief gains anything
_RECURRING_STARTUP = 0.1  # paid again in every epoch, so a longer run would not dilute it
_SINGLE_STARTUP = 0.5  # paid once, it counts only where it is most of the run
# Shares of the best relief's gain
_ABOUT_THE_SAME = 0.75
_STILL_SCALING = 0.55  # a resource on which more workers gain this much is not used up
# What the clocks show plainly, without a model
_MOSTLY_RECEIVING = 0.8  # of the waiting
_CROWDED_CORES = 0.3  # of the time that batches took to load


class Tie(NamedTuple):
    """Two limits, the tighter first, of which neither is worth relieving alone."""

    first: Bottleneck
    second: Bottleneck
    gain: float  # the share of the run's time that relieving both saves


@dataclass(frozen=True)
class Evidence:
    """Each source fills in what it can see. With nothing filled in, the bottleneck is unknown."""

    # Of the time after start-up, the share in which training was held up for data
    steady_wait_share: float | None = None
    # Of the whole run, the wait for each epoch's first batch
    startup_share: float = 0.0
    startup_recurs: bool = False
    # False where a rank, or most of the run, was not seen. There is no all-clear then.
    is_complete: bool = True
    # From experiments on a model that fits the run: the share of its time that each relief saves, cheapest first
    gains: dict[Bottleneck, float] = field(default_factory=dict)
    tie: Tie | None = None  # looked for only where `may_be_tied`
    # Of the waits after start-up, the share spent receiving finished batches
    receive_share: float = 0.0
    sampler_share: float = 0.0  # and in the sampler
    # Of the time that batches took to load, the share spent queueing for a core
    core_wait_share: float = 0.0
    loads_without_workers: bool = False
    # What this source cannot tell from something else, and so must not name
    doubted: tuple[Bottleneck, ...] = ()

    @property
    def is_starved(self) -> bool:
        return (self.steady_wait_share or 0.0) >= NOTICEABLE_WAIT

    @property
    def whole_wait_share(self) -> float:
        """The waits after start-up, as a share of the whole run."""
        return (self.steady_wait_share or 0.0) * (1 - self.startup_share)

    @property
    def may_be_tied(self) -> bool:
        """The run waits, and no one relief gains much of that."""
        best = max(self.gains.values(), default=1.0)
        return best < TIED_GAIN and self.whole_wait_share > _UNEXPLAINED_WAIT * max(1.0, best / NOTICEABLE_GAIN)


@dataclass(frozen=True)
class Diagnosis:
    bottleneck: Bottleneck
    gains: dict[Bottleneck, float] = field(default_factory=dict)
    # Dearer reliefs that gain about as much as the bottleneck's
    rivals: tuple[Bottleneck, ...] = ()
    doubted: Bottleneck | None = None  # what the evidence points to, where that cannot be trusted
    tie: Tie | None = None


def evidence_of_waits(total_s: float, wait_s: float, startup_s: float, epochs: int) -> Evidence:
    """`wait_s` is the accelerator's, if one is known. `startup_s` is its part before each epoch's first batch."""
    steady_s = total_s - startup_s
    return Evidence(
        steady_wait_share=(wait_s - startup_s) / steady_s if steady_s > 0 else 0.0,
        startup_share=startup_s / total_s if total_s > 0 else 0.0,
        startup_recurs=epochs > 1,
    )


def evidence_of_totals(totals: Totals) -> Evidence:
    lost_s, startup_s = float(totals.lost_s.sum()), float(totals.first_lost_s.sum())
    return evidence_of_waits(totals.total_s, lost_s, startup_s, len(totals.epoch_s))


def diagnose(evidence: Evidence) -> Diagnosis:
    found = _diagnose(evidence)
    return Diagnosis("unknown", doubted=found.bottleneck) if found.bottleneck in evidence.doubted else found


def _diagnose(evidence: Evidence) -> Diagnosis:
    """Experiments count for most, then what the clocks show. The loader keeps up only on evidence that it does."""
    gains = evidence.gains
    if evidence.steady_wait_share is None:
        return Diagnosis("unknown")
    if evidence.tie:
        return Diagnosis(evidence.tie.first, gains, tie=evidence.tie)
    if max(gains.values(), default=0.0) >= NOTICEABLE_GAIN:
        return _cheapest_relief(gains)
    if gains and evidence.whole_wait_share > _UNEXPLAINED_WAIT:
        return Diagnosis("unknown", gains)
    if not gains and evidence.is_starved:
        return Diagnosis(_plain_cause(evidence))
    # Where experiments found no gain in starting workers sooner, what is left is loading each first batch.
    recurring_limit = 2 * _RECURRING_STARTUP if gains else _RECURRING_STARTUP
    startup_limit = recurring_limit if evidence.startup_recurs else _SINGLE_STARTUP
    if evidence.startup_share > startup_limit:
        return Diagnosis("startup", gains)
    return Diagnosis("trainer" if evidence.is_complete else "unknown", gains)


def _cheapest_relief(gains: dict[Bottleneck, float]) -> Diagnosis:
    best = max(gains.values())
    first, *rivals = (name for name, gain in gains.items() if gain >= _ABOUT_THE_SAME * best)
    if first in ("cpu", "storage") and gains["workers"] > max(NOTICEABLE_GAIN, _STILL_SCALING * best):
        return Diagnosis("workers", gains)
    return Diagnosis(first, gains, tuple(rivals))


def _plain_cause(evidence: Evidence) -> Bottleneck:
    if evidence.sampler_share > _MOSTLY_RECEIVING:
        return "sampler"
    if evidence.receive_share > _MOSTLY_RECEIVING:
        return "transfer"
    if evidence.core_wait_share > _CROWDED_CORES:
        return "cpu"
    return "workers" if evidence.loads_without_workers else "unknown"
