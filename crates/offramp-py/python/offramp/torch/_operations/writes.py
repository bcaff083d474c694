"""Operations that write to a weight. They work on a copy, which then replaces its contents."""

from collections.abc import Iterator
from typing import Any

import torch

from .._tensor import OffloadedTensor, Operation
from .._weight import Weight, row_length
from .arguments import offloaded_in, replaced


def write(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    written = list(_written(operation, args, kwargs))
    if not written:
        return NotImplemented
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
