"""A weight's values, wherever they are, as one flat array."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch

Visitor = Callable[[int, torch.Tensor], None]
"""Takes the index of a block's first value, and the block. It must not keep the block."""


class Contents(ABC):
    """Values that never change. A write gives its weight new ones, so copies can share them."""

    name: str
    dtype: torch.dtype
    device: torch.device
    length: int

    @abstractmethod
    def visit(self, start: int, stop: int, visitor: Visitor) -> None:
        """Shows blocks that cover the range, in any order. They may reach beyond it."""

    def replaced(self, values: torch.Tensor, row: int) -> "Contents":
        """The flat `values`, kept as these are. They are split only at multiples of `row`."""
        return InMemory(self.name, values)


class InMemory(Contents):
    """Values that were written while their model was still being loaded."""

    def __init__(self, name: str, values: torch.Tensor) -> None:
        self.name, self.dtype, self.device = name, values.dtype, values.device
        self.length, self._values = values.numel(), values.clone()

    def visit(self, start: int, stop: int, visitor: Visitor) -> None:
        visitor(0, self._values)


class Weight:
    """What a tensor and its views have in common: contents, and the types that they go through."""

    def __init__(self, contents: Contents, casts: tuple[torch.dtype, ...] = ()) -> None:
        self.contents, self.casts = contents, casts

    @property
    def dtype(self) -> torch.dtype:
        return self.casts[-1] if self.casts else self.contents.dtype

    def copy(self, dtype: torch.dtype) -> "Weight":
        casts = self.casts if dtype == self.dtype else (*self.casts, dtype)
        return Weight(self.contents, casts)

    def cast(self, block: torch.Tensor) -> torch.Tensor:
        for dtype in self.casts:
            block = block.to(dtype)
        return block

    def visit(self, start: int, stop: int, visitor: Visitor) -> None:
        """Shows blocks that make up exactly that range, in this weight's type."""

        def clipped(first: int, block: torch.Tensor) -> None:
            last = first + block.shape[0]
            if first < start or last > stop:
                block = block[max(start - first, 0) : max(stop - first, 0)]
            if first < stop and last > start:
                visitor(max(first, start), self.cast(block))

        if start < stop:
            self.contents.visit(start, stop, clipped)

    def read_into(self, out: torch.Tensor, start: int) -> torch.Tensor:
        """Fills the flat `out` with the values from `start` on."""

        def copy(first: int, block: torch.Tensor) -> None:
            out[first - start : first - start + block.shape[0]].copy_(block)

        self.visit(start, start + out.shape[0], copy)
        return out

    def read(self) -> torch.Tensor:
        contents = self.contents
        out = torch.empty(contents.length, dtype=self.dtype, device=contents.device)
        return self.read_into(out, 0)

    def write(self, values: torch.Tensor, row: int) -> None:
        """Takes the flat `values`. If they are what it has, a checkpoint goes on serving them."""
        differences = []

        def compare(first: int, block: torch.Tensor) -> None:
            given = values[first : first + block.shape[0]]
            is_same = torch.equal(given.view(torch.uint8), block.view(torch.uint8))
            differences.append(not is_same)

        self.visit(0, self.contents.length, compare)
        if any(differences):
            self.contents, self.casts = self.contents.replaced(values, row), ()


def row_length(shape: torch.Size, is_kernel: bool = False) -> int:
    """How many values stay together: a matrix's row, or a convolution's for one channel."""
    if len(shape) < 2 or shape.numel() == 0:
        return 1
    is_kernel = (is_kernel or len(shape) > 3) and shape[0] > 1
    return shape[1:].numel() if is_kernel else shape[-1]
