"""A short way for `linear` at inference, which is nearly all that a language model does with weights.

Through the dispatcher it is a view and a product, each with a call into Python.
"""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.functional import linear

from ._in_tiers import InTiers
from ._tensor import OffloadedTensor, never_compile

_ORDINARY = (torch.Tensor, torch.nn.Parameter)


class OffloadedMatrix(OffloadedTensor):
    """The weight of a linear layer. Others do without this, since torch's fused layers shun it."""

    @classmethod
    def __torch_function__(  # type: ignore[override]
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is linear and not kwargs and not torch.is_grad_enabled():
            try:
                if (result := _linear(*args)) is not None:
                    return result
            except BaseException as failure:
                traceback.clear_frames(failure.__traceback__)
                raise
        if not all(issubclass(cls, each) for each in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))


def _linear(values: Any, matrix: Any, bias: Any = None) -> torch.Tensor | None:
    if (
        type(values) not in _ORDINARY
        or bias is not None
        and type(bias) not in _ORDINARY
    ):
        return None
    # A trace would keep the leased tensor as a constant.
    if torch.compiler.is_compiling() or torch._C._get_tracing_state():
        return None
    weight, shape = matrix._weight, matrix._shape
    contents = weight.contents
    if type(contents) is not InTiers or not values.numel():
        return None
    columns = contents.row
    if (
        shape.shape != (contents.length // columns, columns)
        or not shape.is_contiguous()
    ):
        return None
    if len(contents.pieces) > 1 and (
        values.is_nested or bias is not None and bias.shape != shape.shape[:1]
    ):
        return None
    results: list[torch.Tensor] = []

    def whole(_: int, block: torch.Tensor) -> None:
        results.append(linear(values, weight.cast(block).view(-1, columns), bias))

    def part(first: int, block: torch.Tensor) -> None:
        rows = slice(first // columns, (first + block.shape[0]) // columns)
        some = None if bias is None else bias[rows]
        result = linear(values, weight.cast(block).view(-1, columns), some)
        if not results:
            results.append(result.new_empty((*result.shape[:-1], shape.shape[0])))
        results[0][..., rows] = result

    contents.visit(0, contents.length, whole if len(contents.pieces) == 1 else part)
    return results[0]


never_compile(OffloadedMatrix.__torch_function__)
