"""Values that are ranges of files, as a checkpoint's are."""

import os
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch

from .. import _native
from .._errors import NoSpaceError
from ._temporary import spill_folder
from ._weight import Contents, Visitor

_READ_BYTES = 8 << 20


class Conversions:
    """A nameless file for the tensors that a library has rearranged while it loaded them."""

    def __init__(self) -> None:
        self._folder = spill_folder()
        with tempfile.TemporaryFile(dir=self._folder) as file:
            # No writer stays open, since closing one would count as a change to the file.
            descriptor = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        self._path = f"/proc/self/fd/{descriptor}"
        self._opened: _native.File | None = None

    def add(self, name: str, tensor: torch.Tensor) -> "InFiles":
        values = tensor.detach().contiguous().view(-1).view(torch.uint8)
        try:
            with open(self._path, "ab") as file:
                start = file.tell()
                file.write(values.numpy().data)
                file.write(bytes(-len(values) % 4096))
        except OSError as cause:
            raise NoSpaceError(
                f"cannot keep the converted {name} in {self._folder} ({cause.strerror}): "
                "free some room, or set TMPDIR"
            ) from cause
        self._opened = None
        return InFiles(name, tensor.dtype, [Extent(self, start, len(values))])

    def opened(self) -> _native.File:
        """The file as it is now. It fails once more has been added."""
        if self._opened is None:
            self._opened = _native.File(self._path)
        return self._opened


class Extent(NamedTuple):
    source: _native.File | Conversions
    start: int
    bytes: int

    @property
    def file(self) -> _native.File:
        source = self.source
        return source.opened() if isinstance(source, Conversions) else source


class InFiles(Contents):
    """Extents, one after another. Experts that are stored one by one make one stack this way."""

    def __init__(
        self, name: str, dtype: torch.dtype, extents: Sequence[Extent]
    ) -> None:
        self.name, self.dtype, self.device = name, dtype, torch.device("cpu")
        self.extents = extents
        lengths = (extent.bytes // dtype.itemsize for extent in extents)
        self.bounds = [0, *accumulate(lengths)]
        self.length = self.bounds[-1]

    def extents_of(self, start: int, stop: int) -> Iterator[Extent]:
        size = self.dtype.itemsize
        while start < stop:
            index = bisect_right(self.bounds, start) - 1
            source, offset, _ = self.extents[index]
            end = min(stop, self.bounds[index + 1])
            offset += (start - self.bounds[index]) * size
            yield Extent(source, offset, (end - start) * size)
            start = end

    def visit(self, start: int, stop: int, visitor: Visitor) -> None:
        for extent in self.extents_of(start, stop):
            for done in range(0, extent.bytes, _READ_BYTES):
                size = min(_READ_BYTES, extent.bytes - done)
                data = extent.file.read(extent.start + done, size)
                visitor(start, torch.frombuffer(data, dtype=self.dtype))
                start += size // self.dtype.itemsize
