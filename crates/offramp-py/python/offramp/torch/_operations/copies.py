"""Operations that copy a weight. They go piece by piece, so it may have any size."""

from collections.abc import Sequence
from typing import Any

import torch

from .._in_files import Extent, InFiles
from .._tensor import Handler, OffloadedTensor, Operation, copy_of, offloaded, span_of
from .._weight import Weight
from .arguments import replaced

_COMPARED_AT_ONCE = 1 << 20
# Shorter runs of a file are not worth a read each.
_MIN_EXTENT_BYTES = 4096


def _copy(
    operation: Operation, tensor: OffloadedTensor, **options: Any
) -> torch.Tensor:
    dtype, device = (
        options.get("dtype") or tensor.dtype,
        options.get("device") or tensor.device,
    )
    layout = options.get("memory_format") or torch.preserve_format
    keeps_strides = not options.get("pin_memory") and (
        tensor.is_contiguous()
        and layout in (torch.preserve_format, torch.contiguous_format)
        or layout == torch.preserve_format
        and tensor.ndim == 2
        and tensor._shape.t().is_contiguous()
    )
    is_cast = (
        dtype != tensor.dtype and dtype.is_floating_point and tensor.is_floating_point()
    )
    is_loading = isinstance(tensor._weight.contents, InFiles)
    if keeps_strides and device == tensor.device and (is_cast or is_loading):
        # Autocast and autograd keep their casts, and those would add up to the whole model.
        weight = tensor._weight.copy(dtype)
        whole = torch.empty(weight.contents.length, dtype=dtype, device="meta")
        shape = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return OffloadedTensor(weight, shape)
    copy = copy_of(tensor, dtype, device)
    return copy if keeps_strides else operation(copy, **options)


def _copy_into(
    operation: Operation, target: torch.Tensor, source: object, *args: Any
) -> Any:
    if isinstance(target, OffloadedTensor) or not isinstance(source, OffloadedTensor):
        return NotImplemented
    if (
        target.shape == source.shape
        and target.is_contiguous()
        and source.is_contiguous()
    ):
        source._weight.read_into(target.view(-1), span_of(source)[0])
        return target
    return operation(target, copy_of(source), *args)


def _equal(operation: Operation, first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape:
        return False
    if first.is_contiguous() and second.is_contiguous():
        parts = (each.view(-1).split(_COMPARED_AT_ONCE) for each in (first, second))
        return all(operation(*replaced(pair, copy_of)) for pair in zip(*parts))
    return bool(operation(*replaced([first, second], copy_of)))


def _join(
    operation: Operation, parts: Sequence[torch.Tensor], dim: int = 0
) -> torch.Tensor:
    """`cat` or `stack`. While a model is loaded, the result is the same bytes in another order."""
    joined = _joined_in_place(operation, parts, dim)
    return operation(replaced(parts, copy_of), dim) if joined is None else joined


def _joined_in_place(
    operation: Operation, parts: Sequence[torch.Tensor], dim: int
) -> OffloadedTensor | None:
    stored = [
        (part, part._weight.contents)
        for part in parts
        if isinstance(part, OffloadedTensor)
        and isinstance(part._weight.contents, InFiles)
        and part.is_contiguous()
    ]
    kinds = {(files.dtype, part._weight.casts) for part, files in stored}
    if len(stored) < len(parts) or len(kinds) > 1:
        return None
    ((dtype, casts),) = kinds
    shapes = [list(part.shape) for part in parts]
    is_stack = operation is torch.ops.aten.stack.default
    rank = len(shapes[0]) + is_stack
    if not -rank <= dim < rank:
        return None
    dim %= rank
    if is_stack:
        shapes = [[*shape[:dim], 1, *shape[dim:]] for shape in shapes]
    if len({(*shape[:dim], len(shape), *shape[dim + 1 :]) for shape in shapes}) > 1:
        return None
    runs = torch.Size(shapes[0][:dim]).numel()
    shortest = min(part.numel() for part in parts) * dtype.itemsize // max(runs, 1)
    if shortest < (_MIN_EXTENT_BYTES if runs > 1 else 1):
        return None
    extents: list[Extent] = []
    for run in range(runs):
        for part, files in stored:
            length = part.numel() // runs
            start = span_of(part)[0] + run * length
            for extent in files.extents_of(start, start + length):
                _extend(extents, extent)
    shape = [*shapes[0][:dim], sum(each[dim] for each in shapes), *shapes[0][dim + 1 :]]
    return offloaded(Weight(InFiles(stored[0][1].name, dtype, extents), casts), shape)


def _extend(extents: list[Extent], extent: Extent) -> None:
    last = extents[-1] if extents else None
    if (
        last
        and last.source is extent.source
        and last.start + last.bytes == extent.start
    ):
        extents[-1] = last._replace(bytes=last.bytes + extent.bytes)
    else:
        extents.append(extent)


HANDLERS: dict[str, Handler] = {
    "aten::_to_copy": _copy,
    "aten::clone": _copy,
    "aten::copy_": _copy_into,
    "aten::equal": _equal,
    "aten::cat": _join,
    "aten::stack": _join,
}
