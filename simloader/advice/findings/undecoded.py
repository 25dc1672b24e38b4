"""Data that was only read as bytes: its costs leave out decoding, so they support no verdict on the loader."""

from dataclasses import dataclass, replace

from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.diagnosis.bottleneck import Diagnosis
from simloader.scenario.keys import Undecoded
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_bytes, plural
from simloader.trace.findings import Finding, Note

# Any other kind is a file's suffix.
_KINDS = {
    "": "files without a suffix",
    "pickle": "pickled objects, which are never loaded",
    "binary": "binary values of an unknown format",
    "text": "text that was not parsed",
    "reference": "the files that the rows name, which were not read at all",
}
_CACHES = {"cold": "from the storage", "warm": "from the page cache"}
_NO_VERDICT = Note(
    "There is no verdict on the loader, because the data was not decoded. These figures leave decoding out, so a real "
    "run can be far slower."
)


@dataclass(frozen=True)
class NotDecoded(Finding):
    CODE = "not-decoded"
    undecoded: Undecoded

    @property
    def sentence(self) -> str:
        undecoded = self.undecoded
        kinds = "; ".join(_KINDS.get(kind, f"{kind} files") for kind in undecoded.kinds)
        which = f" ({kinds})" if kinds else ""
        sentences = [f"This data was read as bytes and not decoded{which}, and decoding is often most of the work."]
        if speeds := reading_speeds(undecoded):
            sentences.append(f"It was read at {speeds}.")
        if speeds and all(cache != "cold" for cache, _, _ in undecoded.rates):
            sentences.append("No read was seen to go past the page cache, so the storage itself may be slower.")
        if undecoded.missing_packages:
            sentences.append(
                f"To decode it, run `pip install {' '.join(undecoded.missing_packages)}` and calibrate again."
            )
        sentences.append("To measure your own decoding, use `simloader calibrate -- python train.py`, or --dataset.")
        return " ".join(sentences)


def reading_speeds(undecoded: Undecoded) -> str:
    by_cache = {
        source: [
            f"{format_bytes(rate)}/s with {plural(workers, 'worker')}"
            for state, workers, rate in undecoded.rates
            if state == cache
        ]
        for cache, source in _CACHES.items()
    }
    return "; ".join(f"{' and '.join(rates)} {source}" for source, rates in by_cache.items() if rates)


def unless_undecoded(assessment: Assessment, scenario: Scenario) -> Assessment:
    """The assessment as it is or, of undecoded data, with its figures and without its conclusions."""
    if scenario.undecoded is None:
        return assessment
    return replace(
        assessment,
        diagnosis=Diagnosis("unknown"),
        verdict=[_NO_VERDICT],
        findings=[NotDecoded(scenario.undecoded), *assessment.findings],
        max_speedup=None,
    )
