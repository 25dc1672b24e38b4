"""Advice for a feed that is no DataLoader's, in that feed's own terms."""

from collections.abc import Iterator

from simloader.advice.diagnosis.bottleneck import Bottleneck
from simloader.advice.findings.streams import UNSHARDED_STREAM
from simloader.scenario.loop_keys import FUNCTION, THREADS, UNSEEN, OwnFeed
from simloader.scenario.schema import Scenario
from simloader.scenario.units import plural
from simloader.trace.feed_libraries import library_named
from simloader.trace.findings import Finding, Note


def _subject(feed: OwnFeed) -> str:
    is_plain = feed.kind == FUNCTION and feed.call and not feed.library
    name = f"{feed.call}()" if is_plain else feed.library or ("The line" if feed.kind == FUNCTION else "The queue")
    return f"{name} at {feed.place}" if feed.place else name


def _producers(feed: OwnFeed, count: int) -> str:
    return plural(count, "thread") if feed.kind == THREADS else f"{count} process{'es' * (count != 1)}"


def feed_setting(scenario: Scenario) -> tuple[str, int, str]:
    """The name of the setting that gives the scenario's number of producers, its value, and how it is written."""
    feed, count = scenario.own_feed, scenario.loader.num_workers
    assert feed is not None
    if (library := library_named(feed.library, feed.kind == THREADS)) and library.spelling and feed.kind != UNSEEN:
        if feed.kind == FUNCTION:
            count = max(2, count) if count else 1  # With one it loads in the loop.
        return library.setting, count, library.spelling.format(count)
    if feed.kind == FUNCTION and count:
        loader = f"DataLoader(stream, batch_size=None, num_workers={count})"
        return "num_workers", count, f"{loader}  # an IterableDataset that yields {feed.call or 'batch'}(...)"
    if feed.kind in (FUNCTION, UNSEEN):
        return "producers", count, f"# {_subject(feed)} stays as it is"
    return "producers", count, f"# {_producers(feed, count)} filling the queue at {feed.place}"


def feed_is_limit(scenario: Scenario | None, bottleneck: Bottleneck) -> Finding | None:
    """In a verdict, in place of what is said of a DataLoader's workers."""
    if scenario is None or (feed := scenario.own_feed) is None or bottleneck == "trainer":
        return None
    subject, count = _subject(feed), scenario.loader.num_workers
    library = library_named(feed.library, feed.kind == THREADS)
    if feed.kind == UNSEEN:
        return Note(
            f"{subject} gives the batches. simloader cannot see what limits its producers, so it predicts no gain."
        )
    if feed.most_threads is not None and feed.most_threads <= max(count, 1):
        how = f" ({library.as_processes})" if library and library.as_processes else ""
        return Note(
            f"{subject} loads in Python code that holds the GIL, so it needs processes{how}, and not more threads."
        )
    if feed.kind == FUNCTION and not count:
        stage = next(iter(scenario.data.stages), None)
        is_elsewhere = stage is not None and stage.file and (stage.file, stage.line) != (feed.file, feed.line)
        inner = (
            f", with most time at {OwnFeed(file=stage.file, line=stage.line).place}" if stage and is_elsewhere else ""
        )
        cure = f"Give it workers: {library.spelling.format('N')}" if library else "Move it behind a queue"
        advice = f" {cure}." if bottleneck == "workers" else ""
        return Note(f"{subject} loads each batch in the loop{inner}.{advice}")
    if bottleneck != "workers" or feed.kind == FUNCTION:
        return None
    setting = f" ({library.setting})" if library else ""
    return Note(f"{subject} is fed by {_producers(feed, count)}: more would help{setting}.")


def feed_notes(given: Scenario, tuned: Scenario) -> Iterator[Finding]:
    """What goes with the advice."""
    feed = given.own_feed
    if feed is None or given.loader.num_workers == tuned.loader.num_workers:
        return
    if not feed.library or feed.library in ("batchgenerators", "nnU-Net"):
        yield Note(
            "simloader has not tested that several producers make different batches. Give each its own seed or its "
            "own part of the data."
        )
    if feed.kind == FUNCTION and not feed.library:
        yield Note("In a worker it must leave the GPU alone, and it does not see what the loop changes later.")


def passes_batches_on(scenario: Scenario) -> Iterator[Finding]:
    if (
        (feed := scenario.own_feed)
        and feed.is_in_loader
        and (library := library_named(feed.library, feed.kind == THREADS))
    ):
        setting = f" Its own setting is {library.spelling.format('N')}." if library.spelling else ""
        yield Note(
            f"The DataLoader only passes on what {library.name} loads, and workers of its own could repeat the data."
            f"{setting}",
            UNSHARDED_STREAM,
        )
