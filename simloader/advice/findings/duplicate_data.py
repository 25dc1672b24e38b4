"""The finding that the workers of an iterable dataset repeat one another."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.trace.findings import Finding
from simloader.trace.overlap import Overlap, repeats_itself, worst_overlap
from simloader.trace.recording import RecordedRank


@dataclass(frozen=True)
class DuplicateData(Finding):
    """A kind of its own, so that it is reported beside ranks that repeat one another, which has the same code."""

    CODE = "duplicate-data"
    workers: int
    is_total: bool
    # None where the proof is that each worker gave `dataset_samples`
    overlap: Overlap | None
    dataset_samples: int | None

    @property
    def sentence(self) -> str:
        if overlap := self.overlap:
            evidence = (
                f"{overlap.repeated:,} of the {overlap.compared:,} samples compared came from two workers or more, "
                "byte for byte"
            )
        else:
            evidence = f"each yielded {self.dataset_samples:,} samples, the dataset's whole length"
        if overlap and not self.is_total:
            return (
                f"Workers {', '.join(map(str, overlap.workers))} repeat each other in part: {evidence}. Their shares "
                "overlap, so other samples may never come. Give each its own share by get_worker_info(), and if they "
                "shuffle before splitting, give all the same seed."
            )
        return (
            f"Every worker yields the same samples: with {self.workers} workers, {evidence}. Split the dataset by "
            "torch.utils.data.get_worker_info()."
        )


def duplicate_data(rank: RecordedRank) -> Iterator[Finding]:
    overlap, is_total = worst_overlap(rank), repeats_itself(rank)
    proof = overlap if overlap and overlap.repeated else None
    if is_total or proof:
        yield DuplicateData(rank.loader.num_workers, is_total, proof, rank.row.dataset_samples)
