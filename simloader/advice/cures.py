"""Ways to make a known kind of stage cheaper, for where no experiment has shown the cause (`causes.py`)."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from simloader.scenario.schema import Stage
from simloader.trace.findings import Note

FREEZE_OBJECTS = "Call gc.freeze() in worker_init_fn, and take any gc.collect() out of the dataset."
MOVE_SAMPLING = "Let the sampler yield cheap seeds, and do its work in the dataset, where workers share it."


@dataclass(frozen=True, kw_only=True)
class Proposal(Note):
    """A change to the data, the code or the machine. Its sentence says how to make it."""

    title: str
    is_guess: bool = False  # it rests on reads that nobody saw
    snippet: str = ""  # the few lines of code, where that is all it takes
    later_epochs_only: bool = False


class CheaperStage(Proposal):
    """Its gain is a bound: that of the stage costing nothing."""


class _Cure(NamedTuple):
    code: str
    stage: str  # a pattern for the stage's name
    how: str
    call: str | None = None  # or for the calls in which most of its time goes

    def fits(self, stage: Stage) -> bool:
        shares = [
            share for share, calls in stage.stacks if self.call and any(re.search(self.call, each) for each in calls)
        ]
        return bool(re.search(self.stage, stage.name)) or sum(shares) > 1 / 2


# The first that fits applies.
_CURES = (
    _Cure("freeze-objects", stage=r"^garbage collection$", how=FREEZE_OBJECTS),
    _Cure("move-sampling", stage=r"^the sampler$", how=MOVE_SAMPLING),
    _Cure(
        "smaller-batch",
        stage=r"^(sending|receiving|freeing) the batch$",
        how="Send fewer bytes, such as uint8 in place of float32, in a few tensors.",
    ),
    _Cure(
        "tokenize-ahead",
        stage=r"(?i)tokeniz|encode_batch",
        call=r"^(transformers|tokenizers|sentencepiece|tiktoken)\.\w*(Token|Enc|Sent)",
        how="Tokenize once, with dataset.map(..., batched=True), and pad in the loader. The data stays the same.",
    ),
    _Cure(
        "open-once",
        stage=r"(h5py\.File|zarr\.open\w*|sqlite3\.connect|lmdb\.open|ZipFile|tarfile\.open|ParquetFile)( #\d+)?$",
        how="Open the file once in each worker, at its first sample, and keep it open. The data stays the same.",
    ),
    _Cure(
        "draft-jpeg",
        stage=r"pil_loader|decoding images|Image\.open",
        call=r"^PIL\.(Jpeg)?ImageFile\.load",
        how=(
            "If these are JPEGs at least twice the size that you train on, call image.draft('RGB', size) before "
            "loading them, or store them smaller. That changes the training data: small crops lose detail."
        ),
    ),
    _Cure(
        "send-uint8",
        stage=r"^(Maybe)?(ToTensor|Normalize|ToDtype|ConvertImageDtype|ToFloat)\b",
        how="Send uint8 images, and convert and normalize each batch on the accelerator. The values stay the same.",
    ),
    _Cure(
        "cache-prefix",
        stage=r"^(LoadImage|Orientation|Spacing|ScaleIntensity\w*|NormalizeIntensity|CropForeground|Resize)d?\b",
        how=(
            "If no random transform comes before it, compute it once and keep the result, as MONAI's CacheDataset "
            "and PersistentDataset do."
        ),
    ),
    _Cure(
        "augment-on-device",
        stage=r"^(ColorJitter|GaussianBlur|RandomAffine|RandomRotation|ElasticTransform)\b",
        how=(
            "Apply it to the batch on the accelerator, which lengthens the step. That changes the training data "
            "where one random draw then serves a whole batch, as in torchvision."
        ),
    ),
    _Cure(
        "cheaper-stage",
        stage="",
        how="simloader knows no cure for it. If you drop or alter it, the training data changes.",
    ),
)


def place_of(stage: Stage, before: str = "") -> str:
    return f"{before}{PurePath(stage.file).name}:{stage.line}" if stage.file else ""


def cure_for(stage: Stage, tried: Collection[str] = ()) -> CheaperStage:
    """`tried` are the codes of cures that an experiment has settled, one way or the other."""
    cure = next(cure for cure in _CURES if cure.code not in tried and cure.fits(stage))
    return CheaperStage(cure.how, cure.code, title=f"Less time in {stage.name}{place_of(stage, ' at ')}")
