"""Networks for `--model`, each trained for real on whatever tensors a batch holds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from simloader.capture.inspection.contents import item_samples, tensors_in
from simloader.errors import InputError, quote, suggest

_CLASSES = 1000
_IMAGE_SIDE = 224
_FEATURES = 1024


def _cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 16, 4), (16, 32, 2), (32, 64, 2)):
        layers += [nn.Conv2d(inputs, outputs, stride + 1, stride, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, _CLASSES))


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(_FEATURES, 512), nn.ReLU(), nn.Linear(512, _CLASSES))


_BUILT_IN: dict[str, Callable[[], nn.Module]] = {"cnn": _cnn, "mlp": _mlp}


def _find_network(name: str) -> nn.Module:
    """Always with random weights: they take as long to train, and need no download."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    known, missing = list(_BUILT_IN), []
    network: nn.Module
    try:
        import timm

        if timm.is_model(name):
            network = timm.create_model(name, pretrained=False, num_classes=_CLASSES)
            return network
        known += timm.list_models()
    except (ImportError, RuntimeError):
        missing.append("timm")
    try:
        import torchvision.models

        if name in (classifiers := torchvision.models.list_models(torchvision.models)):
            network = torchvision.models.get_model(name, weights=None)
            return network
        known += classifiers
    except (ImportError, RuntimeError):
        missing.append("torchvision")
    remedy = suggest(name, known)[:200]
    more = f" Install {' or '.join(missing)} for more." if missing else ""
    raise InputError(f"{quote(name)} is not a known model. {remedy}{more}")


def _fit_to(inputs: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Cut or repeat each sample's numbers to fill the network's input."""
    flat = inputs.reshape(len(inputs) if inputs.dim() else 1, -1)
    size = math.prod(shape)
    return flat.repeat(1, -(-size // flat.shape[1]))[:, :size].reshape(-1, *shape)


def _arrays_in(batch: Any) -> list[torch.Tensor]:
    if isinstance(batch, np.ndarray):
        return [torch.from_numpy(batch)] if batch.dtype.kind in "biuf" else []
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list | tuple) else ()
    return [array for part in parts for array in _arrays_in(part)]


def _one_row_a_sample(tensors: list[torch.Tensor], samples: int, device: str) -> torch.Tensor:
    """The largest field on the device. A ragged one, be it a list or joined end to end, is divided evenly."""
    largest = max(tensors, key=torch.Tensor.numel)
    alike = [tensor for tensor in tensors if (tensor.dtype, tensor.dim()) == (largest.dtype, largest.dim())]
    if largest.dim() and (len(largest) == samples or (len(largest) < samples and len(alike) < samples)):
        return largest.to(device, non_blocking=True)
    numbers = torch.cat([tensor.to(device, non_blocking=True).reshape(-1) for tensor in alike])
    rows = min(samples, len(numbers))
    return numbers[: len(numbers) // rows * rows].reshape(rows, -1)


class Training:
    """Forward, backward and optimizer step on a batch's largest field. The labels are made up."""

    def __init__(self, name: str, device: str, batch_size: int | None, autocast: str | None) -> None:
        self._name = name
        self._device = device
        self._batch_size = batch_size
        self._precision = getattr(torch, autocast) if autocast else None
        self._network = _find_network(name).to(device).train()
        self._optimizer = torch.optim.SGD(self._network.parameters(), lr=1e-4, momentum=0.9)

    def __call__(self, batch: Any) -> None:
        tensors = [tensor for tensor in tensors_in(batch) or _arrays_in(batch) if tensor.numel()]
        if not tensors:
            raise InputError("--model needs batches that hold tensors or arrays, and these do not. Use --step.")
        field = _one_row_a_sample(tensors, self._batch_size or item_samples(batch), self._device)
        inputs = field.float() / 255 if field.dtype == torch.uint8 else field.float()
        if self._name == "mlp":
            inputs = _fit_to(inputs, (_FEATURES,))
        elif inputs.dim() != 4 or inputs.shape[1] != 3:
            inputs = _fit_to(inputs, (3, _IMAGE_SIDE, _IMAGE_SIDE))
        labels = torch.arange(len(inputs), device=self._device) % _CLASSES
        with torch.autocast(inputs.device.type, self._precision, enabled=self._precision is not None):
            outputs = self._network(inputs)
            loss = nn.functional.cross_entropy(outputs[0] if isinstance(outputs, tuple) else outputs, labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
