"""Copies that may be larger than memory."""

import tempfile
from pathlib import Path

import torch

from .. import _native

_MIN_FILE_BYTES = 256 << 10


def spill_folder() -> Path:
    return _native.disk_folder() or Path(tempfile.gettempdir())


def temporary(shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    """An ordinary CPU tensor whose pages the kernel can move to a nameless file."""
    size = shape.numel() * dtype.itemsize
    if size < _MIN_FILE_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    storage = torch.from_dlpack(_native.temporary_bytes(spill_folder(), size))
    return storage.view(dtype).view(shape).detach()
