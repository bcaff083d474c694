"""Values that the scheduler keeps, in pieces of whole rows."""

import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from .. import _native
from ._division import Need, footprint
from ._experts import Layer
from ._in_files import InFiles
from ._passes import Order
from ._tiers import Tiers
from ._weight import Contents, Visitor, Weight

# On the CPU, a converted copy that is no larger stays in the cache until it has been used.
_MAX_CAST_BYTES = 8 << 20


@dataclass(frozen=True)
class Role:
    """What a parameter is to its model. It outlasts writes."""

    name: str
    need: Need
    tiers: Tiers
    order: Order
    is_step: bool
    """Whether passes use it in a fixed order. An expert is not."""


class InTiers(Contents):
    def __init__(
        self,
        role: Role,
        dtype: torch.dtype,
        row: int,
        bounds: list[int],
        pieces: list[_native.Piece],
        files: InFiles | None,
    ) -> None:
        self.name, self.dtype, self.device = role.name, dtype, role.tiers.device
        self.role, self.row, self.length = role, row, bounds[-1]
        self.bounds, self.pieces = bounds, pieces
        self.files = files
        """Where single rows can be read, if the values are in a checkpoint."""
        self.router: tuple[_native.Router, Layer] | None = None
        self.expert_length = 0
        self._position: int | None = None
        self._assemblies: dict[tuple[range, torch.dtype], _native.Piece] = {}

    @classmethod
    def in_place(
        cls,
        role: Role,
        weight: Weight,
        files: InFiles,
        row: int,
        seams: Sequence[int],
        register: Callable[[str, _native.File, int, int], _native.Piece],
    ) -> "InTiers":
        """Over the bytes that `files` has. No piece crosses one of the `seams`."""
        size = max(dtype.itemsize for dtype in (files.dtype, *weight.casts))
        limit = role.tiers.piece_bytes
        if weight.casts and role.tiers.device.type == "cpu":
            limit = min(limit, _MAX_CAST_BYTES)
        bounds = list(_split(sorted({*seams, *files.bounds}), row, limit // size))
        extents = (next(files.extents_of(*span)) for span in pairwise(bounds))
        pieces = [register(role.name, it.file, it.start, it.bytes) for it in extents]
        return cls(role, files.dtype, row, bounds, pieces, files)

    @classmethod
    def written(
        cls, role: Role, values: torch.Tensor, row: int, seams: Sequence[int]
    ) -> "InTiers":
        """A copy of the flat `values`, in the tiers themselves."""
        dtype = values.dtype
        runtime = role.tiers.runtime
        bounds = list(_split(seams, row, role.tiers.piece_bytes // dtype.itemsize))
        pieces = []
        for start, stop in pairwise(bounds):
            pieces.append(runtime.create(role.name, (stop - start) * dtype.itemsize))
            (capsule,) = runtime.acquire(pieces[-1:], "h", False, 0)
            torch.from_dlpack(capsule).view(dtype).copy_(values[start:stop])
        return cls(role, dtype, row, bounds, pieces, None)

    def declare(self) -> None:
        """Puts it next in its model's order."""
        order = self.role.order.pieces
        self._position = len(order)
        for piece, (start, stop) in zip(
            self.pieces, pairwise(self.bounds), strict=True
        ):
            order.append((weakref.ref(piece), (stop - start) * self.dtype.itemsize))

    def route(self, layer: Layer, expert_length: int) -> None:
        """Has the scheduler cache its experts, if there is room for two of them."""
        spans = [
            self.pieces_of(start, start + expert_length)
            for start in range(0, self.length, expert_length)
        ]
        size = footprint(expert_length * self.dtype.itemsize)
        size += footprint(1) * 2 * max(map(len, spans))
        tiers = self.role.tiers
        if 2 * size <= min(tiers.division.room_bytes, tiers.host_bytes):
            experts = [self.pieces[span.start : span.stop] for span in spans]
            self.router = tiers.runtime.add_router(experts), layer
            layer.routers.append(weakref.ref(self.router[0]))
        self.expert_length = expert_length

    def replaced(self, values: torch.Tensor, row: int) -> "InTiers":
        is_alike = values.numel() == self.length and self.row % row == 0
        each = (self.expert_length if is_alike else 0) or values.numel()
        seams = range(0, values.numel() + 1, each)
        contents = InTiers.written(
            self.role, values, self.row if is_alike else row, seams
        )
        if self.router and is_alike:
            contents.route(self.router[1], each)
        return contents

    def pieces_of(self, start: int, stop: int) -> range:
        return range(
            bisect_right(self.bounds, start) - 1, bisect_left(self.bounds, stop)
        )

    def typed(self, capsule: Any) -> torch.Tensor:
        block = torch.from_dlpack(capsule)
        if block.data_ptr() % self.dtype.itemsize:
            block = block.clone()
        return block.view(self.dtype)

    def lender(self) -> _native.Runtime:
        """What leases its pieces now. Each call is one use of the weight."""
        role = self.role
        if not role.is_step:
            return role.tiers.runtime
        return (
            role.tiers.passes.enter(role.order, id(role)).lender or role.tiers.runtime
        )

    def visit(self, start: int, stop: int, visitor: Visitor) -> None:
        role, tiers = self.role, self.role.tiers
        if self.router:
            each = self.expert_length
            self.visit_experts(range(start // each, -(-stop // each)), visitor)
            return
        stream = tiers.stream()
        current = tiers.passes.enter(role.order, id(role)) if role.is_step else None
        for index in self.pieces_of(start, stop):
            lender = current and current.lender or tiers.runtime
            (capsule,) = lender.acquire([self.pieces[index]], "r", role.is_step, stream)
            if current and self._position is not None:
                tiers.passes.read_ahead(current, id(role), self._position + index)
            visitor(self.bounds[index], self.typed(capsule))

    def visit_experts(
        self,
        chosen: Sequence[int],
        visitor: Visitor,
        tokens: torch.Tensor | None = None,
    ) -> None:
        """Shows the pieces of the `chosen` experts as they arrive, each expert's in order."""
        each, role = self.expert_length, self.role
        if not self.router:
            for expert in chosen:
                self.visit(expert * each, (expert + 1) * each, visitor)
            return
        router, layer = self.router
        for expert, capsules in layer.route(
            role.tiers, role.order, router, chosen, tokens
        ):
            index = bisect_left(self.bounds, expert * each)
            for first, capsule in zip(
                self.bounds[index : index + len(capsules)], capsules
            ):
                visitor(first, self.typed(capsule))

    def assemble(
        self, weight: Weight, span: range, lender: _native.Runtime
    ) -> _native.Piece:
        """Copies the pieces in `span` into one, in the weight's type, for a single use."""
        tiers, dtype = self.role.tiers, weight.dtype
        first, stream = self.bounds[span.start], tiers.stream()
        if (whole := self._assemblies.get((span, dtype))) is None:
            size = (self.bounds[span.stop] - first) * dtype.itemsize
            whole = self._assemblies[span, dtype] = tiers.runtime.create(
                self.name, size
            )
        for index in span:
            # Both in one request, so that nothing is held while it waits.
            accesses = "or" if index == span.start else "ur"
            pieces = [whole, self.pieces[index]]
            target, source = lender.acquire(pieces, accesses, self.role.is_step, stream)
            part = slice(self.bounds[index] - first, self.bounds[index + 1] - first)
            torch.from_dlpack(target).view(dtype)[part] = weight.cast(
                self.typed(source)
            )
        return whole


def _split(seams: Sequence[int], row: int, limit: int) -> Iterator[int]:
    """Bounds that include the seams, with equal shares of whole rows and of at most `limit` between."""
    yield seams[0]
    for start, stop in pairwise(seams):
        rows = (stop - start) // row
        count = -(-rows // max(limit // row, 1))
        yield from (start + rows * part // count * row for part in range(1, count + 1))
