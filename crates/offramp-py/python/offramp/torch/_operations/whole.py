"""Any operation at all, on weights that are leased whole while it runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._in_tiers import InTiers
from .._tensor import OffloadedTensor, Operation, copy_of, span_of
from .._weight import Weight
from .arguments import offloaded_in, replaced, tiered


class _Part(NamedTuple):
    """The pieces that an argument views."""

    weight: Weight
    contents: InTiers
    span: range

    @property
    def first(self) -> int:
        return self.contents.bounds[self.span.start]

    @property
    def bytes(self) -> int:
        dtype = self.weight.dtype if len(self.span) > 1 else self.contents.dtype
        return (self.contents.bounds[self.span.stop] - self.first) * dtype.itemsize


def run(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    parts = _parts(list(offloaded_in([args, kwargs])))
    if not parts:
        return _on(operation, args, kwargs, {})
    tiers = parts[0].contents.role.tiers
    if len(parts) == 1 and len(parts[0].span) == 1:
        return _on_leased(operation, args, kwargs, parts)
    if not tiers.division.has_room_for([part.bytes for part in parts]):
        if torch.Tag.pointwise in operation.tags:
            # Its result is at least as large as the copies.
            return _on(operation, args, kwargs, {})
        wanted = [(it.contents.name, it.contents.role.need, it.bytes) for it in parts]
        raise tiers.too_small(str(operation), wanted)
    with tiers.assembling:
        return _on_leased(operation, args, kwargs, parts)


def _parts(tensors: Sequence[OffloadedTensor]) -> list[_Part]:
    """One for each weight in the same tiers as the first. Any others are copied."""
    parts: dict[Weight, _Part] = {}
    seen: dict[InTiers, Weight] = {}
    for tensor in tensors:
        weight, contents = tensor._weight, tiered(tensor)
        if not contents or not tensor.numel():
            continue
        is_elsewhere = any(it.role.tiers is not contents.role.tiers for it in seen)
        if is_elsewhere or seen.setdefault(contents, weight) is not weight:
            continue
        span = contents.pieces_of(*span_of(tensor))
        if other := parts.get(weight):
            span = range(
                min(span.start, other.span.start), max(span.stop, other.span.stop)
            )
        parts[weight] = _Part(weight, contents, span)
    return list(parts.values())


def _on_leased(
    operation: Operation, args: Any, kwargs: Any, parts: Sequence[_Part]
) -> Any:
    # Before any lease is held, since a copy may need room in the same tiers.
    leased = {part.weight for part in parts}
    args, kwargs = replaced(
        [args, kwargs],
        lambda it: it if it._weight in leased and it.numel() else copy_of(it),
    )
    is_step = all(part.contents.role.is_step for part in parts)
    lender = [part.contents.lender() for part in parts][-1]
    pieces = [
        contents.assemble(weight, span, lender)
        if len(span) > 1
        else contents.pieces[span.start]
        for weight, contents, span in parts
    ]
    accesses = "".join("l" if len(part.span) > 1 else "r" for part in parts)
    stream = parts[0].contents.role.tiers.stream()
    blocks = {}
    for part, capsule in zip(parts, lender.acquire(pieces, accesses, is_step, stream)):
        weight, contents, span = part
        if len(span) > 1:
            blocks[weight] = part.first, torch.from_dlpack(capsule).view(weight.dtype)
        else:
            blocks[weight] = part.first, weight.cast(contents.typed(capsule))
    return _on(operation, args, kwargs, blocks)


def _on(
    operation: Operation,
    args: Any,
    kwargs: Any,
    blocks: dict[Weight, tuple[int, torch.Tensor]],
) -> Any:
    def ordinary(tensor: OffloadedTensor) -> torch.Tensor:
        if tensor._weight not in blocks:
            return copy_of(tensor)
        first, block = blocks[tensor._weight]
        return block.as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset() - first
        )

    result = operation(*replaced(args, ordinary), **replaced(kwargs, ordinary))
    return _apart(result, [block for _, block in blocks.values()])


def _apart(result: Any, blocks: Sequence[torch.Tensor]) -> Any:
    """Copies a result that is a view of a lease. It would be right, but would keep its room."""
    if isinstance(result, (list, tuple)):
        return type(result)([_apart(each, blocks) for each in result])
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    if isinstance(result, torch.Tensor) and any(is_alias(result, it) for it in blocks):
        return result.clone()
    return result
