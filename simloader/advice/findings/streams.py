"""A dataset that has not been shown to divide its samples among workers. Its number of workers is left alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding
from simloader.trace.rows import REPEATS, UNPROVEN

_KERAS = "Keras builds this DataLoader itself, so give the workers to your dataset: PyDataset(workers=N)."


@dataclass(frozen=True)
class UnshardedStream(Finding):
    CODE = "unsharded-stream"
    repeats: bool  # or else that is not known
    was_tested: bool
    is_iterable: bool
    framework: str

    @property
    def sentence(self) -> str:
        if self.framework == "keras":
            return f"More DataLoader workers would each repeat all of this data. {_KERAS}"
        if not self.is_iterable:
            return (
                "This dataset's samples depend on what it loaded before, and not only on their index, so several "
                "workers repeat one another. The number of workers is left as it is."
            )
        if self.repeats:
            return (
                "This stream does not split itself among workers: two of them give the same samples, whatever their "
                "augmentation. The number of workers is left as it is."
            )
        how = "An experiment could not tell" if self.was_tested else "Only `simloader tune -- COMMAND` can test"
        return (
            f"{how} whether this stream splits itself among workers, so their number is left as it is. If you know "
            "that it does, or that each worker draws its own samples without end, give --sharding shards."
        )


@dataclass(frozen=True)
class SplitStream(Finding):
    """The remedy."""

    CODE = UnshardedStream.CODE
    is_iterable: bool
    framework: str

    @property
    def sentence(self) -> str:
        if self.framework == "keras":
            return _KERAS
        if not self.is_iterable:
            return "Make __getitem__ load the sample that its index names, and keep no position of its own."
        return (
            "In __iter__, take info = torch.utils.data.get_worker_info(), and load only "
            "items[info.id::info.num_workers] where info is not None."
        )


@dataclass(frozen=True)
class StreamIsLimit(Finding):
    """In a verdict, in place of "too few workers"."""

    repeats: bool

    @property
    def sentence(self) -> str:
        if self.repeats:
            return "More workers would only repeat its samples, until the dataset splits itself among them."
        return "More workers would help only if the dataset splits itself among them, which has not been shown."


def stream_repeats(scenario: Scenario) -> bool:
    return scenario.data.sharding == "none" or bool(scenario.origin and scenario.origin.split == REPEATS)


def unsharded_stream(scenario: Scenario) -> Iterator[Finding]:
    if scenario.holds_workers and (origin := scenario.origin):
        was_tested, is_iterable = origin.split in (REPEATS, UNPROVEN), scenario.data.kind == "iterable"
        yield UnshardedStream(stream_repeats(scenario), was_tested, is_iterable, origin.framework)
