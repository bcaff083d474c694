"""The tensor that stands in for a weight, and for every view of it."""

import copy
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .._errors import UnsupportedError
from ._pointers import Place, copy_for_saving, is_asked_by_safetensors
from ._temporary import temporary
from ._weight import InMemory, Weight, row_length

Operation = torch._ops.OpOverload
Handler = Callable[..., Any]
"""Takes an operation and its arguments. If it gives `NotImplemented`, the next one is tried."""

_OWN_ATTRIBUTES = ("_weight", "_shape", "_copy")


class OffloadedTensor(torch.Tensor):
    """A parameter that is not in memory. Its shape, type and device are truthful.

    It holds no memory, and neither do its views: each operation leases what it reads, and ends the
    lease before it returns. So it can be kept, or saved for a backward pass, for any length of time.
    `clone()` gives an ordinary tensor.
    """

    _weight: Weight
    _shape: torch.Tensor
    """The same view of a tensor on the meta device."""
    _handlers: Callable[[Operation], Sequence[Handler]]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, weight: Weight, shape: torch.Tensor) -> "OffloadedTensor":  # noqa: PYI034
        tensor: OffloadedTensor = torch.Tensor._make_wrapper_subclass(
            cls,
            shape.shape,
            strides=shape.stride(),
            storage_offset=shape.storage_offset(),
            dtype=weight.dtype,
            device=weight.contents.device,
        )
        # An extension that asks for its address then gets an error, and not a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor._weight, tensor._shape = weight, shape
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        operation: Operation,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        try:
            for handler in cls._handlers(operation):
                result = handler(operation, *args, **(kwargs or {}))
                if result is not NotImplemented:
                    return result
        except BaseException as failure:
            # A traceback that is kept, as a notebook keeps it, would keep its frames' leases.
            traceback.clear_frames(failure.__traceback__)
            raise
        return NotImplemented

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        contents = self._weight.contents
        if values.device != self.device:
            raise UnsupportedError(
                f"{contents.name!r} is offloaded for {self.device}, and cannot move to "
                f"{values.device}: move the model back, and give `device=` when you offload it"
            )
        if not isinstance(values, OffloadedTensor):
            flat = values.detach().contiguous().view(-1)
            if flat.numel():
                contents = contents.replaced(flat, row_length(values.shape))
            else:
                contents = InMemory(contents.name, flat)
            values = offloaded(Weight(contents), values.shape)
        torch.Tensor.data.__set__(self, values)  # type: ignore[attr-defined]
        self._weight, self._shape = values._weight, values._shape

    def numpy(self, *, force: bool = False) -> Any:
        """A copy, which is read-only since a write to it would be lost."""
        array = self.clone().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return copy_of(self).tolist()

    def data_ptr(self) -> Any:
        if is_asked_by_safetensors():
            return self._saved().data_ptr() + self.storage_offset() * self.itemsize
        return Place(self._weight, int(self.storage_offset()))

    def untyped_storage(self) -> torch.UntypedStorage:
        if not is_asked_by_safetensors():
            self._has_no_memory()
        return self._saved().untyped_storage()

    def _saved(self) -> torch.Tensor:
        self._copy = copy_for_saving(self._weight)
        return self._copy

    def _has_no_memory(self, *_: object, **__: object) -> NoReturn:
        Place(self._weight, 0).refuse()

    __dlpack__ = _has_no_memory

    def __copy__(self) -> "OffloadedTensor":
        twin = type(self)(self._weight, self._shape)
        twin.__dict__.update(attributes_of(self))
        twin.requires_grad_(self.requires_grad)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "OffloadedTensor":
        if id(self._weight) not in memo:
            memo[id(self._weight)] = self._weight.copy(self.dtype)
        twin = memo[id(self)] = type(self)(memo[id(self._weight)], self._shape)
        twin.__dict__.update(copy.deepcopy(attributes_of(self), memo))
        twin.requires_grad_(self.requires_grad)
        if self.is_leaf:
            twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        return exported(self).__reduce_ex__(protocol)

    def __format__(self, specification: str) -> str:
        return format(repr(self) if self.ndim else self.item(), specification)

    def __repr__(self) -> str:  # type: ignore[override]
        return (
            f"OffloadedTensor({self._weight.contents.name!r}, size={tuple(self.shape)}, "
            f"dtype={self.dtype}, device='{self.device}')"
        )


def offloaded(
    weight: Weight, shape: Sequence[int], kind: type[OffloadedTensor] = OffloadedTensor
) -> OffloadedTensor:
    """All of `weight`, contiguous."""
    return kind(weight, torch.empty(shape, dtype=weight.dtype, device="meta"))


def attributes_of(tensor: torch.Tensor) -> dict[str, Any]:
    """What others have set on it."""
    return {
        name: it for name, it in vars(tensor).items() if name not in _OWN_ATTRIBUTES
    }


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The range of its weight's values that it views."""
    start = int(tensor.storage_offset())
    if tensor.is_contiguous() or not tensor.numel():
        return start, start + tensor.numel()
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return start, start + reach + 1


def copy_of(
    tensor: OffloadedTensor,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> torch.Tensor:
    """An ordinary tensor with the same strides. It is the caller's, and outside the budget."""
    start, stop = span_of(tensor)
    result = torch.empty_strided(
        tensor.shape,
        tensor.stride(),
        dtype=dtype or tensor.dtype,
        device=device or tensor.device,
    )
    tensor._weight.read_into(result.as_strided((stop - start,), (1,)), start)
    return result


def exported(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the CPU for saving, which need not stay in memory."""
    result = temporary(tensor.shape, tensor.dtype).copy_(tensor.detach())
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(result, tensor.requires_grad)
    return result.requires_grad_(tensor.requires_grad)


def _may_take_storage(taker: torch.Tensor, giver: torch.Tensor) -> Any:
    """What torch asks before `taker.data = giver`. An ordinary taker would crash at its next use."""
    if isinstance(giver, OffloadedTensor) and not isinstance(taker, OffloadedTensor):
        giver._has_no_memory()
    return torch.ops.aten._has_compatible_shallow_copy_type.default.decompose(
        taker, giver
    )


# That question never reaches `__torch_dispatch__`. Only calls with a subclass have this key.
_LIBRARY = torch.library.Library("aten", "IMPL")
_LIBRARY.impl(
    "_has_compatible_shallow_copy_type", _may_take_storage, "PythonTLSSnapshot"
)


def never_compile(function: Any) -> None:
    """Keeps `torch.compile` out of it and its callees, where a graph could capture a lease.

    `torch.compiler.disable` would import the compiler, which takes seconds.
    """
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(skip, skip)
    )


never_compile(OffloadedTensor.__torch_dispatch__)
