"""A safetensors file as `safetensors.safe_open` shows it, with tensors that have not been read."""

from os import PathLike
from typing import Any

import torch

from .. import _native
from .._errors import UnsupportedError
from ._in_files import Extent, InFiles
from ._tensor import copy_of, offloaded
from ._weight import Weight

_TYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "U16": torch.uint16,
    "I16": torch.int16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


class Slice:
    """One stored tensor."""

    def __init__(self, name: str, dtype: str, shape: list[int], extent: Extent) -> None:
        self._name, self._dtype, self._shape, self._extent = name, dtype, shape, extent

    def get_dtype(self) -> str:
        return self._dtype

    def get_shape(self) -> list[int]:
        return self._shape

    def __getitem__(self, index: Any) -> torch.Tensor:
        if self._dtype not in _TYPES:
            raise UnsupportedError(
                f"{self._name!r} is quantised to {self._dtype}, which cannot be streamed"
            )
        files = InFiles(self._name, _TYPES[self._dtype], [self._extent])
        with torch.inference_mode(False):
            tensor = offloaded(Weight(files), self._shape)
            # Libraries compute with vectors as they load, and those are small.
            whole = tensor if tensor.ndim > 1 and tensor.numel() else copy_of(tensor)
        return whole if index is ... else whole[index]


class Checkpoint:
    def __init__(self, path: str | PathLike[str]) -> None:
        file, entries = _native.open_safetensors(path)
        self.stored_metadata: dict[str, str] | None = None
        self._slices = {
            name: Slice(name, dtype, shape, Extent(file, start, end - start))
            for name, dtype, shape, start, end in entries
        }

    def __enter__(self) -> "Checkpoint":  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        """The file stays open for as long as any of its tensors lives."""

    def keys(self) -> list[str]:
        return list(self._slices)

    offset_keys = keys

    def metadata(self) -> dict[str, str] | None:
        return self.stored_metadata

    def get_slice(self, name: str) -> Slice:
        return self._slices[name]

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._slices[name][...]

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: each[...] for name, each in self._slices.items()}
