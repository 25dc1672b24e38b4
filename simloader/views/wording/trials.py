"""What simloader says about a trial's files, and about advice that it withholds to keep the data the same."""

import os
from collections.abc import Sequence

from simloader.advice.feeders import OtherFeeder
from simloader.advice.streams import SplitStream, StreamIsLimit, UnshardedStream
from simloader.probe.trial.undoing import Undone
from simloader.views.wording.sentence import word

_MOST_NAMED = 3
_KERAS = "Keras builds this DataLoader itself, so give the workers to your dataset: PyDataset(workers=N)."


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith(os.pardir) else relative


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def files_line(trials: Sequence[Undone]) -> str:
    """One line for all the launches of a command."""
    restored, removed = (max(getattr(each, name) for each in trials) for name in ("restored", "removed"))
    done = {"put back": restored, "new removed": removed, "downloaded or cached kept": sum(t.downloads for t in trials)}
    counts = ", ".join(f"{count:,} {what}" for what, count in done.items() if count)
    both = [f"{_shown(path)} ({other})" for each in trials for path, other in each.both_kept]
    unprotected = [_shown(path) for each in trials for path in each.unprotected]
    unseen = [_shown(path) for each in trials for path in each.changed_unseen]
    exceptions = {
        "Could not be protected": unprotected,
        "Another process may have written these too, so both versions are kept": both,
        "Written meanwhile by another process, or by native code that simloader cannot watch, and left alone": unseen,
        "It sent requests to": [host for each in trials for host in each.hosts],
        "Still running, as its launch script left them": [name for each in trials for name in each.services],
    }
    but = ", but for those named here" if unprotected or both or unseen else ""
    parts = [f"Your files are as they were{f' ({counts})' if counts else ''}{but}; trackers and hub uploads were off."]
    parts += [f"{what}: {_listed(names)}." for what, names in exceptions.items() if names]
    if not all(each.is_traced for each in trials):
        parts.append("This system does not allow tracing, so what programs other than Python wrote was not protected.")
    return " ".join(parts)


@word.register
def _unsharded_stream(finding: UnshardedStream) -> str:
    if finding.framework == "keras":
        return f"More DataLoader workers would each repeat all of this data. {_KERAS}"
    if not finding.is_iterable:
        return (
            "This dataset's samples depend on what it loaded before, and not only on their index, so several workers "
            "repeat one another. The number of workers is left as it is."
        )
    if finding.repeats:
        return (
            "This stream does not split itself among workers: two of them give the same samples, whatever their "
            "augmentation. The number of workers is left as it is."
        )
    how = "An experiment could not tell" if finding.was_tested else "Only `simloader tune -- COMMAND` can test"
    return (
        f"{how} whether this stream splits itself among workers, so their number is left as it is. If you know that "
        "it does, or that each worker draws its own samples without end, give --sharding shards."
    )


@word.register
def _split_stream(finding: SplitStream) -> str:
    if finding.framework == "keras":
        return _KERAS
    if not finding.is_iterable:
        return "Make __getitem__ load the sample that its index names, and keep no position of its own."
    return (
        "In __iter__, take info = torch.utils.data.get_worker_info(), and load only "
        "items[info.id::info.num_workers] where info is not None."
    )


@word.register
def _stream_is_limit(finding: StreamIsLimit) -> str:
    if finding.repeats:
        return "More workers would only repeat its samples, until the dataset splits itself among them."
    return "More workers would help only if the dataset splits itself among them, which has not been shown."


@word.register
def _other_feeder(finding: OtherFeeder) -> str:
    feeder = finding.feeder
    name = f"Loader {feeder.number}{f', built at {feeder.built_at},' if feeder.built_at else ''} also feeds each step"
    if finding.workers != feeder.num_workers:
        return f"{name}. The gain needs num_workers={finding.workers} there as well."
    if feeder.is_stream:
        return f"{name}. It is a stream, which is left as it is: --loader {feeder.number} tunes it."
    return f"{name}, and needs no change."
