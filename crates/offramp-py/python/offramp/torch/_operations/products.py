"""Matrix products and convolutions, computed piece by piece, and only with the experts chosen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._in_tiers import InTiers
from .._tensor import Handler, OffloadedTensor, Operation, copy_of, span_of
from .._weight import Weight
from .arguments import replaced, tiered


class _Matrix(NamedTuple):
    """The last two dimensions of a tensor, as rows that no piece cuts through."""

    weight: Weight
    contents: InTiers
    start: int
    rows: int
    columns: int
    is_transposed: bool


def _matrix(tensor: Any) -> _Matrix | None:
    contents = tiered(tensor)
    if contents is None or not tensor.numel():
        return None
    (height, width), strides = tensor.shape[-2:], tensor.stride()[-2:]
    is_transposed = strides == (1, height)
    if not is_transposed and strides != (width, 1):
        return None
    rows, columns = (width, height) if is_transposed else (height, width)
    start = tensor.storage_offset()
    if contents.row % columns or start % columns:
        return None
    return _Matrix(tensor._weight, contents, start, rows, columns, is_transposed)


class _Product:
    """`bias + values @ matrix`, from blocks of the matrix's rows that come in order."""

    def __init__(
        self,
        values: torch.Tensor,
        matrix: _Matrix,
        start: int,
        bias: torch.Tensor | None = None,
    ) -> None:
        self._values, self._matrix, self._start, self._bias = (
            values,
            matrix,
            start,
            bias,
        )
        self._result: torch.Tensor | None = None

    def add(self, first: int, block: torch.Tensor) -> None:
        values, (_, _, _, rows, columns, is_transposed) = self._values, self._matrix
        count, top = block.shape[0] // columns, (first - self._start) // columns
        if is_transposed:
            part = block.as_strided((columns, count), (1, columns))
        else:
            part = block.view(count, columns)
        if count == rows:
            self._result = _affine(self._bias, values, part)
        elif is_transposed:
            if self._result is None:
                self._result = values.new_empty((values.shape[0], rows))
            bias = self._bias
            if bias is not None:
                bias = bias.expand_as(self._result)[:, top : top + count]
            self._result[:, top : top + count] = _affine(bias, values, part)
        else:
            bias = self._bias if self._result is None else None
            self._result = _summed(
                self._result, _affine(bias, values[:, top : top + count], part)
            )

    def result(self) -> torch.Tensor:
        assert self._result is not None
        dtype = self._values.dtype
        return self._result if self._result.dtype == dtype else self._result.to(dtype)


def _affine(
    bias: torch.Tensor | None, values: torch.Tensor, matrix: torch.Tensor
) -> torch.Tensor:
    return (
        torch.mm(values, matrix) if bias is None else torch.addmm(bias, values, matrix)
    )


def _summed(total: torch.Tensor | None, part: torch.Tensor) -> torch.Tensor:
    """Partial results are added in at least float32, as a kernel's own sums are."""
    if total is not None:
        return total.add_(part)
    return part.float() if part.is_floating_point() and part.itemsize < 4 else part


def _multiply(bias: Any, left: torch.Tensor, right: torch.Tensor) -> Any:
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        return NotImplemented
    if isinstance(bias, OffloadedTensor):
        bias = copy_of(bias)
    if isinstance(left, OffloadedTensor):
        if isinstance(right, OffloadedTensor):
            return NotImplemented
        bias = None if bias is None else bias.expand(left.shape[0], right.shape[1]).t()
        result = _multiply(bias, right.t(), left.t())
        return result if result is NotImplemented else result.t().contiguous()
    if not isinstance(right, OffloadedTensor):
        return _affine(bias, left, right)
    if not left.shape[0]:
        # An expert that no token has chosen.
        return left.new_empty((0, right.shape[1]))
    matrix = _matrix(right)
    if matrix is None:
        return NotImplemented
    product = _Product(left, matrix, matrix.start, bias)
    matrix.weight.visit(
        matrix.start, matrix.start + matrix.rows * matrix.columns, product.add
    )
    return product.result()


def _mm(operation: Operation, left: torch.Tensor, right: torch.Tensor) -> Any:
    return _multiply(None, left, right)


def _addmm(
    operation: Operation,
    bias: torch.Tensor,
    left: torch.Tensor,
    right: torch.Tensor,
    beta: float = 1,
    alpha: float = 1,
) -> Any:
    return _multiply(bias, left, right) if beta == alpha == 1 else NotImplemented


def _mv(operation: Operation, matrix: torch.Tensor, vector: torch.Tensor) -> Any:
    if isinstance(vector, OffloadedTensor) or vector.ndim != 1:
        return NotImplemented
    result = _multiply(None, matrix, vector[:, None])
    return result if result is NotImplemented else result.view(-1)


def _bmm(operation: Operation, left: torch.Tensor, right: torch.Tensor) -> Any:
    if not (left.ndim == right.ndim == 3 and left.shape[0] == right.shape[0] > 0):
        return NotImplemented
    if isinstance(left, OffloadedTensor):
        if isinstance(right, OffloadedTensor):
            return NotImplemented
        result = _bmm(operation, right.transpose(1, 2), left.transpose(1, 2))
        return (
            result if result is NotImplemented else result.transpose(1, 2).contiguous()
        )
    shape, contents = (*left.shape[:2], right.shape[2]), tiered(right)
    if contents and len(contents.pieces_of(*span_of(right))) == 1:
        return NotImplemented
    if right.stride(0) == 0:
        result = _multiply(None, left.flatten(0, 1), right[0])
        return result if result is NotImplemented else result.view(shape)
    if (matrix := _matrix(right)) and _is_by_experts(matrix, right):
        # Llama 4 gives every expert every token, times zero where it was not chosen.
        is_used = left.flatten(1).any(1).tolist()
        inputs = {expert: left[expert] for expert, used in enumerate(is_used) if used}
    else:
        inputs = dict(enumerate(left.unbind()))
    results = _by_group(inputs, right, None)
    if results is None:
        return NotImplemented
    result = left.new_zeros(shape)
    for group, each in results.items():
        result[group] = each
    return result


def _grouped_mm(
    operation: Operation,
    left: torch.Tensor,
    right: torch.Tensor,
    offs: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """Consecutive rows of `left`, which end at `offs`, each with their own matrix."""
    is_plain = bias is None and out_dtype in (None, left.dtype) and left.ndim == 2
    if (
        not is_plain
        or offs is None
        or right.ndim != 3
        or isinstance(left, OffloadedTensor)
    ):
        return NotImplemented
    ends = offs.tolist()
    starts = [0, *ends[:-1]]
    inputs = {
        group: left[start:end]
        for group, (start, end) in enumerate(zip(starts, ends))
        if start < end
    }
    results = (
        _by_group(inputs, right, left) if len(ends) == right.shape[0] > 0 else None
    )
    if results is None:
        return NotImplemented
    parts = list(results.values())
    if ends[-1] < left.shape[0] or not parts:
        parts.append(left.new_zeros((left.shape[0] - ends[-1], right.shape[2])))
    return torch.cat(parts)


def _is_by_experts(matrix: _Matrix, stack: torch.Tensor) -> bool:
    each = matrix.contents.expert_length
    return not matrix.start and each == stack.stride(0) == matrix.rows * matrix.columns


def _by_group(
    inputs: dict[int, torch.Tensor], stack: torch.Tensor, tokens: torch.Tensor | None
) -> dict[int, torch.Tensor] | None:
    """Each input times its matrix of the stack."""
    if any(each.shape[1] != stack.shape[1] for each in inputs.values()):
        return None
    matrix = _matrix(stack)
    if matrix is None:
        return None
    if not _is_by_experts(matrix, stack):
        if stack.stride(0) % matrix.columns:
            return None
        return {
            group: _multiply(None, each, stack[group]) for group, each in inputs.items()
        }
    size, cast = matrix.contents.expert_length, matrix.weight.cast
    products = {
        group: _Product(each, matrix, group * size) for group, each in inputs.items()
    }
    matrix.contents.visit_experts(
        list(inputs),
        lambda first, block: products[first // size].add(first, cast(block)),
        tokens,
    )
    return {group: product.result() for group, product in products.items()}


def _convolution(
    operation: Operation,
    values: torch.Tensor,
    kernel: torch.Tensor,
    bias: torch.Tensor | None,
    *settings: Any,
) -> Any:
    """By the kernel's first dimension: the output's channels or, if it is transposed, the input's."""
    *_, is_transposed, _, groups = settings
    contents, row = tiered(kernel), kernel.shape[1:].numel()
    if not isinstance(kernel, OffloadedTensor) or not contents or not kernel.numel():
        return NotImplemented
    start, stop = span_of(kernel)
    is_by_rows = kernel.is_contiguous() and contents.row % row == start % row == 0
    if not is_by_rows or groups > 1 and len(contents.pieces_of(start, stop)) > 1:
        return NotImplemented
    values, bias = replaced([values, bias], copy_of)
    results: dict[int, torch.Tensor] = {}

    def convolve(first: int, block: torch.Tensor) -> None:
        part = block.view(-1, *kernel.shape[1:])
        rows = slice((first - start) // row, (first - start) // row + part.shape[0])
        if part.shape[0] == kernel.shape[0]:
            results[0] = operation(values, part, bias, *settings)
        elif is_transposed:
            partial = operation(
                values[:, rows], part, None if results else bias, *settings
            )
            results[0] = _summed(results.get(0), partial)
        else:
            results[first] = operation(
                values, part, None if bias is None else bias[rows], *settings
            )

    kernel._weight.visit(start, stop, convolve)
    parts: Sequence[torch.Tensor] = [results[first] for first in sorted(results)]
    return (parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)).to(values.dtype)


HANDLERS: dict[str, Handler] = {
    "aten::mm": _mm,
    "aten::addmm": _addmm,
    "aten::mv": _mv,
    "aten::bmm": _bmm,
    "aten::_grouped_mm": _grouped_mm,
    "transformers::grouped_mm_fallback": _grouped_mm,
    "aten::convolution": _convolution,
}
