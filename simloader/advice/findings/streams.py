"""A dataset that has not been shown to divide its samples among workers. Its number of workers is left alone."""

from collections.abc import Iterator

from simloader.scenario.schema import Origin, Scenario
from simloader.trace.findings import Finding, Note
from simloader.trace.rows import DROPS, REPEATS, UNPROVEN

UNSHARDED_STREAM = "unsharded-stream"
_KERAS = "Keras builds this DataLoader itself, so give the workers to your dataset: PyDataset(workers=N)."


def _repeats(scenario: Scenario) -> bool:
    return scenario.data.sharding == "none" or bool(scenario.origin and scenario.origin.split == REPEATS)


def _why_workers_stay(scenario: Scenario, origin: Origin) -> str:
    if origin.framework == "keras":
        return f"More DataLoader workers would each repeat all of this data. {_KERAS}"
    if scenario.data.kind != "iterable":
        return (
            "This dataset's samples depend on what it loaded before, and not only on their index, so several "
            "workers repeat one another. The number of workers is left as it is."
        )
    if _repeats(scenario):
        return (
            "This stream does not split itself among workers: two of them give the same samples, whatever their "
            "augmentation. The number of workers is left as it is."
        )
    if origin.split == DROPS:
        return (
            "This stream drops what is left over when it divides its items among the workers, so their number is left "
            "as it is."
        )
    was_tested = origin.split == UNPROVEN
    how = "An experiment could not tell" if was_tested else "Only `simloader tune -- COMMAND` can test"
    return (
        f"{how} whether this stream splits itself among workers, so their number is left as it is. If you know "
        "that it does, or that each worker draws its own samples without end, give --sharding shards."
    )


def unsharded_stream(scenario: Scenario) -> Iterator[Finding]:
    if scenario.needs_own_process:
        yield Note("The loop changes the dataset between batches, so it gets no workers.", code="fixed-workers")
    elif scenario.holds_workers and scenario.origin:
        yield Note(_why_workers_stay(scenario, scenario.origin), code=UNSHARDED_STREAM)


def stream_is_limit(scenario: Scenario | None) -> Finding:
    """In a verdict, in place of "too few workers"."""
    limit = "More workers would help only if the dataset splits all its samples among them, which has not been shown."
    if scenario and scenario.needs_own_process:
        limit = "Workers would not see what the loop changes in the dataset between batches."
    elif scenario and _repeats(scenario):
        limit = "More workers would only repeat the samples, until the dataset splits itself among them."
    return Note(limit, code=UNSHARDED_STREAM)


def how_to_split(scenario: Scenario) -> str:
    if scenario.origin and scenario.origin.framework == "keras":
        return _KERAS
    if scenario.data.kind != "iterable":
        return "Make __getitem__ load the sample that its index names, and keep no position of its own."
    return (
        "In __iter__, take info = torch.utils.data.get_worker_info(), and load only "
        "items[info.id::info.num_workers] where info is not None."
    )
