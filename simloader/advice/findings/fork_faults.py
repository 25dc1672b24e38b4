"""What workers inherit from their parent and should not share: a file's offset, and a generator's state."""

from collections import defaultdict
from collections.abc import Iterator

from simloader.hangs.failure_causes import OPEN_IN_WORKER, file_names
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import GeneratorRow


def shared_handles(rank: RecordedRank) -> Iterator[Finding]:
    if files := tuple(dict.fromkeys(name for each in (rank, *rank.passes) for name in each.shared_files)):
        when = "Workers" if rank.loader.num_workers > 1 else "With two workers or more, they"
        yield Note(
            f"{file_names(files)} opened before the fork, so all workers share one offset in it. {when} move it "
            f"under each other, and may read wrong bytes without any error. {OPEN_IN_WORKER}",
            code="shared-handle",
        )


def same_random_streams(rank: RecordedRank) -> Iterator[Finding]:
    """Equal at the start is not enough: a dataset may seed its generator anew for each sample."""
    alike: dict[tuple[str, int], list[GeneratorRow]] = defaultdict(list)
    for row in rank.generators:
        alike[row.name, row.start].append(row)
    for (name, _), rows in alike.items():
        workers, epochs = {row.worker for row in rows}, {row.epoch for row in rows}
        end_alike = len(workers) > 1 and len({row.end for row in rows}) == 1
        if len(rows) > 1 and (end_alike or all(row.continues for row in rows)):
            where = ["in every worker"] if len(workers) > 1 else []
            where += ["in every epoch"] if len(epochs) > 1 else []
            yield Note(
                f"The random generator `{name}` starts from the same state {' and '.join(where)}, so the same "
                "random numbers come again and again. Seed it in worker_init_fn from "
                "torch.utils.data.get_worker_info().seed, which differs by worker and by epoch.",
                code="same-random-stream",
            )
