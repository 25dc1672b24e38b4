"""What a batch holds, whatever its structure."""

import hashlib
import io
import pickle
from typing import Any

import torch

_DIGEST_BYTES = 4096  # of each array


class _Inspector(pickle.Pickler):
    """Pickles a batch as a worker's feeder would, but sets tensors and large buffers aside uncopied."""

    def __init__(self, batch: object) -> None:
        self.stream = io.BytesIO()
        self.tensors: list[torch.Tensor] = []
        self.buffers: list[pickle.PickleBuffer] = []
        super().__init__(self.stream, protocol=5, buffer_callback=self.buffers.append)
        self.dump(batch)

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor):
            return None
        self.tensors.append(value)
        return 0


def tensors_in(batch: object) -> list[torch.Tensor]:
    return _Inspector(batch).tensors


def inspect_batch(batch: object) -> tuple[tuple[int, int, int] | None, str]:
    """The batch's storages, their bytes and its other bytes; and a digest that tells it from other batches."""
    try:
        seen = _Inspector(batch)
        # A view ships its whole storage, and views of one storage ship it once.
        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in seen.tensors}
        digest = hashlib.blake2b(seen.stream.getbuffer(), digest_size=8)
        for buffer in seen.buffers:
            digest.update(buffer.raw()[:_DIGEST_BYTES])
        for tensor in seen.tensors:
            flat = tensor.detach().reshape(-1)
            spaced = flat[:: max(1, len(flat) // 1024)].cpu().contiguous().clone()
            digest.update(spaced.view(torch.uint8).numpy().tobytes())
    except Exception:
        # Sparse or unpicklable batches have no such shape. If that matters, the loader itself will say so.
        return None, ""
    sizes = [size for size in storages.values() if size]
    pipe_bytes = seen.stream.tell() + sum(buffer.raw().nbytes for buffer in seen.buffers)
    return (len(sizes), sum(sizes), pipe_bytes), digest.hexdigest()
