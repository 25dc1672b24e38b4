"""Known ways to make a stage cheaper. `benchmarks/stages.py cures` tries them."""

import re
from dataclasses import dataclass

from simloader.scenario.schema import Stage
from simloader.trace.findings import Finding

# By code: what is looked for in a stage's name, and in the calls that it makes. The first that fits applies.
_SIGNS = {
    "freeze-objects": (r"^garbage collection$", None),
    "move-sampling": (r"^the sampler$", None),
    "smaller-batch": (r"^(sending|receiving|freeing) the batch$", None),
    "tokenize-ahead": (
        r"(?i)tokeniz|encode_batch",
        r"^(transformers|tokenizers|sentencepiece|tiktoken)\.\w*(Token|Enc|Sent)",
    ),
    "open-once": (
        r"(h5py\.File|zarr\.open\w*|sqlite3\.connect|lmdb\.open|ZipFile|tarfile\.open|ParquetFile)( #\d+)?$",
        None,
    ),
    "draft-jpeg": (r"pil_loader|decoding images|Image\.open", r"^PIL\.(Jpeg)?ImageFile\.load"),
    "send-uint8": (r"^(Maybe)?(ToTensor|Normalize|ToDtype|ConvertImageDtype|ToFloat)\b", None),
    "cache-prefix": (
        r"^(LoadImage|Orientation|Spacing|ScaleIntensity\w*|NormalizeIntensity|CropForeground|Resize)d?\b",
        None,
    ),
    "augment-on-device": (r"^(ColorJitter|GaussianBlur|RandomAffine|RandomRotation|ElasticTransform)\b", None),
}
CURES = (*_SIGNS, "cheaper-stage")
_CURES = {
    "freeze-objects": "Call gc.freeze() in worker_init_fn, and take any gc.collect() out of the dataset.",
    "move-sampling": "Let the sampler yield cheap seeds, and do its work in the dataset, where workers share it.",
    "smaller-batch": "Send fewer bytes, such as uint8 in place of float32, in a few tensors.",
    "tokenize-ahead": "Tokenize once before training, with dataset.map(..., batched=True), and pad in the loader.",
    "open-once": "Open the file once in each worker, at its first sample, and keep it open.",
    "draft-jpeg": (
        "If these are JPEGs at least twice the size that you train on, call image.draft('RGB', size) before loading "
        "them, or store them smaller. That changes the training data: small crops lose detail."
    ),
    "send-uint8": "Send uint8 images, and convert and normalize the whole batch on the accelerator.",
    "cache-prefix": (
        "If no random transform comes before it, compute it once and keep the result, as MONAI's CacheDataset and "
        "PersistentDataset do."
    ),
    "augment-on-device": (
        "Apply it to the batch on the accelerator, which lengthens the step. That changes the training data where "
        "one random draw then serves a whole batch, as in torchvision."
    ),
    "cheaper-stage": "simloader knows no cure for it. If you drop or alter it, the training data changes.",
}


@dataclass(frozen=True)
class CheaperStage(Finding):
    """Its gain is a bound: that of the stage costing nothing."""

    stage: Stage
    cure: str

    @property
    def code(self) -> str:
        return self.cure

    @property
    def sentence(self) -> str:
        return _CURES[self.cure]


def cure_for(stage: Stage) -> CheaperStage:
    for cure, (name, call) in _SIGNS.items():
        in_calls = sum(share for share, calls in stage.stacks if call and any(re.search(call, each) for each in calls))
        if re.search(name, stage.name) or in_calls > 1 / 2:
            return CheaperStage(stage, cure)
    return CheaperStage(stage, "cheaper-stage")
