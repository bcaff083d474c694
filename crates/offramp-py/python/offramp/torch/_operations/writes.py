"""Operations that write to a weight. They work on a copy, which then replaces its contents."""

import threading
from collections.abc import Iterator
from typing import Any

import torch

from .._tensor import Handler, OffloadedTensor, Operation
from .._weight import Weight, row_length
from .arguments import offloaded_in, replaced

# A write replaces a whole weight, so two at once would lose one.
_WRITING = threading.RLock()


def write(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    written = list(_written(operation, args, kwargs))
    if not written:
        return NotImplemented
    with _WRITING:
        return _write(operation, args, kwargs, written)


def _write(
    operation: Operation, args: Any, kwargs: Any, written: list[OffloadedTensor]
) -> Any:
    copies: dict[Weight, torch.Tensor] = {}
    for tensor in written:
        if tensor._weight not in copies:
            copies[tensor._weight] = tensor._weight.read()
    originals: dict[int, OffloadedTensor] = {}

    def in_copy(tensor: OffloadedTensor) -> torch.Tensor:
        if (values := copies.get(tensor._weight)) is None:
            return tensor
        view = values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        originals[id(view)] = tensor
        return view

    args, kwargs = replaced([args, kwargs], in_copy)
    result = operation(*args, **kwargs)
    results = result if isinstance(result, tuple) else (result,)
    for work in results:
        if isinstance(work, torch.ScriptObject):
            torch.distributed.Work.unbox(work).wait()
    for tensor in written:
        if (values := copies.pop(tensor._weight, None)) is not None:
            is_whole = tensor.numel() == values.numel() and tensor.is_contiguous()
            tensor._weight.write(values, row_length(tensor.shape) if is_whole else 1)
    results = tuple(originals.get(id(each), each) for each in results)
    return results if isinstance(result, tuple) else results[0]


def _written(operation: Operation, args: Any, kwargs: Any) -> Iterator[OffloadedTensor]:
    declared = operation._schema.arguments
    values = dict(zip((argument.name for argument in declared), args)) | kwargs
    for argument in declared:
        # The collectives do not say what they write.
        alias = argument.alias_info
        if operation.namespace == "c10d" or alias and alias.is_write:
            yield from offloaded_in(values.get(argument.name))


def _set(operation: Operation, target: torch.Tensor, source: torch.Tensor) -> Any:
    """Parametrizations give a weight its new values this way."""
    is_alike = (target.shape, target.dtype) == (source.shape, source.dtype)
    if not isinstance(target, OffloadedTensor) or not is_alike:
        return NotImplemented
    return write(torch.ops.aten.copy_.default, target, source)


HANDLERS: dict[str, Handler] = {"aten::set_.source_Tensor": _set}
