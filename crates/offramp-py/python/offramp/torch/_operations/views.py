"""Operations that need only a tensor's shape."""

from typing import Any, NoReturn

import torch

from ..._errors import UnsupportedError
from .._tensor import Handler, OffloadedTensor, Operation
from .arguments import offloaded_in, replaced


def view(operation: Operation, tensor: object, *args: Any, **kwargs: Any) -> Any:
    """Another offloaded tensor on the same weight, or a list of them."""
    if not isinstance(tensor, OffloadedTensor):
        refuse(operation, tensor, *args)
    shape = operation(tensor._shape, *args, **kwargs)
    if torch.is_inference_mode_enabled() != tensor.is_inference():
        # A view has to be of its base's kind.
        with torch.inference_mode(tensor.is_inference()):
            return _viewed(operation, tensor, shape)
    return _viewed(operation, tensor, shape)


def _viewed(operation: Operation, tensor: OffloadedTensor, shape: Any) -> Any:
    if not isinstance(shape, torch.Tensor):
        return [_viewed(operation, tensor, each) for each in shape]
    if shape.dtype != tensor.dtype or shape.is_conj() or shape.is_neg():
        refuse(operation, tensor)
    return type(tensor)(tensor._weight, shape)


def refuse(operation: Operation, *args: Any, **kwargs: Any) -> NoReturn:
    name = next(offloaded_in([args, kwargs]))._weight.contents.name
    raise UnsupportedError(
        f"{operation} cannot take the offloaded {name!r}: `clone()` it first"
    )


def _like(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    def stand_in(tensor: OffloadedTensor) -> torch.Tensor:
        return torch.empty((), dtype=tensor.dtype, device=tensor.device).expand(
            tensor.shape
        )

    return operation(*replaced(args, stand_in), **kwargs)


def _nothing(operation: Operation, *args: Any) -> None:
    """A lease is ordered on the stream that uses it, so there is nothing to record."""


_VIEWS = ("_unsafe_view", "unsafe_split.Tensor", "unsafe_split_with_sizes")
_LIKES = (
    *(f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn")),
    *(f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")),
    "is_pinned",
    "is_same_size",
)
HANDLERS: dict[str, Handler] = {
    **{f"aten::{name}": view for name in _VIEWS},
    **{f"aten::{name}": _like for name in _LIKES},
    "aten::record_stream": _nothing,
}
