"""Operations that take some rows of a table, or some experts of a stack."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import torch

from .._in_tiers import InTiers
from .._tensor import Handler, OffloadedTensor, Operation
from .._weight import Weight
from .arguments import tiered

# Reading a row on its own takes about as long as reading this much in one go.
_ROW_COST_BYTES = 128 << 10


def _take(table: torch.Tensor, indices: torch.Tensor, wraps: bool = False) -> Any:
    """`table[indices]`. Rows differ from pass to pass, so their leases are not steps."""
    contents = tiered(table)
    is_simple = table.ndim and table.numel() and table.is_contiguous()
    if not isinstance(table, OffloadedTensor) or not contents or not is_simple:
        return NotImplemented
    if indices.dtype not in (torch.int64, torch.int32) or isinstance(
        indices, OffloadedTensor
    ):
        return NotImplemented
    count, start = table.shape[0], int(table.storage_offset())
    length = table.numel() // count
    is_stack = start == 0 and length == contents.expert_length
    if not is_stack and (contents.row % length or start % length):
        return NotImplemented
    if wraps:
        indices = torch.where(indices < 0, indices + count, indices)
    distinct, places = indices.unique(return_inverse=True)
    rows = distinct.tolist()
    if rows and not 0 <= rows[0] <= rows[-1] < count:
        raise IndexError(
            f"index out of range in {contents.name!r}, which has {count} rows"
        )
    found = torch.empty((len(rows), length), dtype=table.dtype, device=table.device)
    if is_stack:
        _take_experts(table._weight, contents, rows, found)
    else:
        _take_rows(
            table._weight, contents, [start // length + row for row in rows], found
        )
    return found[places].view(*indices.shape, *table.shape[1:])


def _take_experts(
    weight: Weight, contents: InTiers, experts: list[int], found: torch.Tensor
) -> None:
    def copy(first: int, block: torch.Tensor) -> None:
        expert, start = divmod(first, contents.expert_length)
        found[bisect_left(experts, expert), start : start + len(block)] = weight.cast(
            block
        )

    contents.visit_experts(experts, copy)


def _take_rows(
    weight: Weight, contents: InTiers, rows: list[int], found: torch.Tensor
) -> None:
    tiers, length, done = contents.role.tiers, found.shape[1], 0
    stream = tiers.stream()
    while done < len(rows):
        index = contents.pieces_of(rows[done] * length, rows[done] * length + 1).start
        top, bottom = (bound // length for bound in contents.bounds[index : index + 2])
        end, piece = bisect_left(rows, bottom), contents.pieces[index]
        capsule = tiers.runtime.try_acquire(piece, stream)
        are_few = (end - done) * _ROW_COST_BYTES < (
            bottom - top
        ) * length * found.itemsize
        if capsule is None and contents.files and are_few:
            stored = Weight(contents.files, weight.casts)
            for place in range(done, end):
                stored.read_into(found[place], rows[place] * length)
        else:
            if capsule is None:
                (capsule,) = tiers.runtime.acquire([piece], "r", False, stream)
            within = [row - top for row in rows[done:end]]
            found[done:end] = weight.cast(
                contents.typed(capsule).view(-1, length)[within]
            )
        done = end


def _embedding(
    operation: Operation, table: torch.Tensor, indices: torch.Tensor, *_: Any
) -> Any:
    return _take(table, indices)


def _index_select(
    operation: Operation, table: torch.Tensor, dim: int, indices: torch.Tensor
) -> Any:
    is_by_rows = dim in (0, -table.ndim) and indices.ndim <= 1
    return _take(table, indices.reshape(-1)) if is_by_rows else NotImplemented


def _index(
    operation: Operation, table: torch.Tensor, indices: Sequence[torch.Tensor | None]
) -> Any:
    if len(indices) != 1 or indices[0] is None:
        return NotImplemented
    return _take(table, indices[0], wraps=True)


HANDLERS: dict[str, Handler] = {
    "aten::embedding": _embedding,
    "aten::index_select": _index_select,
    "aten::index.Tensor": _index,
}
