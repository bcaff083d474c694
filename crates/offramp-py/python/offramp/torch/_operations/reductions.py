"""Reductions of a whole weight to one number, from those of its pieces."""

from typing import Any

import torch

from .._tensor import Handler, OffloadedTensor, Operation, span_of
from .arguments import tiered

_MEAN = torch.ops.aten.mean.default


def _reduce(
    operation: Operation, tensor: OffloadedTensor, *args: Any, **options: Any
) -> Any:
    contents, (start, stop) = tiered(tensor), span_of(tensor)
    # A norm of order 0 is a count, and further arguments name dimensions.
    is_plain = not any(options.values()) and len(args) <= 1 and 0 not in args
    if (
        not contents
        or not is_plain
        or not tensor.is_floating_point()
        or not tensor.is_contiguous()
    ):
        return NotImplemented
    if contents.role.tiers.division.has_room_for(
        [tensor.nbytes + 2 * contents.role.tiers.piece_bytes]
    ):
        # torch's own order of summation is worth putting it together.
        return NotImplemented
    reduce = torch.ops.aten.sum.default if operation is _MEAN else operation
    wide, parts = torch.promote_types(tensor.dtype, torch.float32), {}

    def add(first: int, block: torch.Tensor) -> None:
        parts[first] = reduce(block.to(wide), *args)

    tensor._weight.visit(start, stop, add)
    if not parts:
        return NotImplemented
    result = reduce(torch.stack([parts[first] for first in sorted(parts)]), *args)
    return (result / tensor.numel() if operation is _MEAN else result).to(tensor.dtype)


HANDLERS: dict[str, Handler] = {
    f"aten::{name}": _reduce
    for name in ("sum", "mean", "max", "min", "linalg_vector_norm")
}
