"""Ranks that each hold a part of one model, and so rightly read the same batches."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

import torch

from simloader.capture.loaders import optimizer_steps


def _uses_fsdp() -> bool:
    states = getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {})
    modules = (type(state() if callable(state) else state).__module__ for state in list(states.values()))
    return any("fsdp" in module for module in modules)


def _tensor_parallel_ranks() -> list[int]:
    """Those over which a matrix of weights is split. FSDP splits it too, but gathers it for each rank's own batch."""
    kept_by_fsdp = int(_uses_fsdp())
    for weights in optimizer_steps.parameters():
        if hasattr(type(weights), "device_mesh") and weights.ndim == 2:
            split = [
                axis for axis, each in enumerate(weights.placements) if not (each.is_replicate() or each.is_partial())
            ]
            if split[kept_by_fsdp:]:
                return list(torch.distributed.get_process_group_ranks(weights.device_mesh.get_group(split[-1])))
    return []


def sharing_fields(ranks: int) -> dict[str, Any]:
    """Of a LoaderRow. Only the model tells: a sampler that is made for too few ranks is also a common mistake."""
    with suppress(Exception):
        if ranks > 1 and (group := _tensor_parallel_ranks()):
            return {"batch_sharers": len(group), "first_sharer": min(group)}
    return {}
