"""A dataset that has not been shown to divide its samples among workers. Its number of workers is left alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding
from simloader.trace.rows import REPEATS, UNPROVEN


@dataclass(frozen=True)
class UnshardedStream(Finding):
    CODE = "unsharded-stream"
    repeats: bool  # or else that is not known
    was_tested: bool
    is_iterable: bool
    framework: str


@dataclass(frozen=True)
class SplitStream(Finding):
    """The remedy."""

    CODE = UnshardedStream.CODE
    is_iterable: bool
    framework: str


@dataclass(frozen=True)
class StreamIsLimit(Finding):
    """In a verdict, in place of "too few workers"."""

    repeats: bool


def stream_repeats(scenario: Scenario) -> bool:
    return scenario.data.sharding == "none" or bool(scenario.origin and scenario.origin.split == REPEATS)


def unsharded_stream(scenario: Scenario) -> Iterator[Finding]:
    if scenario.holds_workers and (origin := scenario.origin):
        was_tested, is_iterable = origin.split in (REPEATS, UNPROVEN), scenario.data.kind == "iterable"
        yield UnshardedStream(stream_repeats(scenario), was_tested, is_iterable, origin.framework)
