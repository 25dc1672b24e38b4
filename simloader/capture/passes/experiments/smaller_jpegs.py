"""Tries decoding JPEGs at a reduced size."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from statistics import median, median_low
from typing import Any

import torch

from simloader.capture.inspection.attributes import held_by
from simloader.capture.passes.experiments.pieces import is_pil_image, leaves_of, picture_size
from simloader.capture.passes.experiments.player import Fetched, Player
from simloader.capture.passes.played_worker import digest_of
from simloader.trace.rows import DRAFT_JPEG, CauseRow

_MOST_CHANGE = 0.5  # of a picture's pixels on average, against their own spread


def is_image_folder(dataset: Any) -> bool:
    """Or a part of one. Such a dataset takes a `loader`."""
    kinds = (kind for _, value in held_by(dataset) for kind in type(value).__mro__)
    return any(kind.__module__ == "torchvision.datasets.folder" for kind in kinds)


def _pixels(picture: Any) -> torch.Tensor:
    return torch.as_tensor(sys.modules["numpy"].array(picture) if is_pil_image(picture) else picture).float()


def _change(sample: Any, drafted: Any) -> float:
    """Infinite if anything but the pictures' detail differs, as boxes in pixels would."""
    change = 0.0
    for old, new in zip(leaves_of(sample), leaves_of(drafted)):
        if picture_size(old.value) and picture_size(old.value) == picture_size(new.value):
            before, after = _pixels(old.value), _pixels(new.value)
            change = max(change, float((before - after).abs().mean() / (before.std() + 1e-9)))
        elif digest_of(old.value) != digest_of(new.value):
            return float("inf")
    return change


def smaller_jpegs(player: Player, numbers: Sequence[int], plain: Fetched) -> Iterator[CauseRow]:
    """A row without any saving says that it is no cure here."""
    module: Any = sys.modules["PIL.Image"]
    sizes = [size for leaf in leaves_of(plain.samples) if (size := picture_size(leaf.value))]
    side, opened, usual_open = max(map(max, sizes), default=0), [], module.open

    def open_drafted(*arguments: Any, **keywords: Any) -> Any:
        image = usual_open(*arguments, **keywords)
        size = image.size
        if side:
            image.draft(image.mode, (side, side))
        opened.append((size, image.size != size))
        return image

    module.open = open_drafted
    try:
        drafted = player.fetch(numbers)
    except Exception:
        drafted = None
    finally:
        module.open = usual_open
    if not opened:
        return
    is_reduced = 2 * sum(is_smaller for _, is_smaller in opened) >= len(opened)
    if not (drafted and is_reduced and median(map(_change, plain.samples, drafted.samples)) < _MOST_CHANGE):
        yield CauseRow(DRAFT_JPEG)
        return
    yield CauseRow(
        DRAFT_JPEG,
        "folder" if is_image_folder(player.dataset) else "",
        detail="{}x{}".format(*median_low(size for size, _ in opened)),
        samples=len(numbers),
        number=side,
        **plain.cost.saved_shares(drafted.cost),
    )
