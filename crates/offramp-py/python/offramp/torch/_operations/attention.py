"""The fused kernels of `MultiheadAttention` and `TransformerEncoderLayer`, for weights in pieces.

They want all of a layer's matrices at once. Here they are taken apart into products that can be split.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._tensor import Handler, Operation, span_of
from .arguments import offloaded_in, tiered

_PADDING_MASK = 1


def _is_split(arguments: object) -> bool:
    return any(
        (contents := tiered(tensor)) and len(contents.pieces_of(*span_of(tensor))) > 1
        for tensor in offloaded_in(arguments)
    )


def _attend(
    inputs: tuple[Tensor, Tensor, Tensor],
    heads: int,
    weights: tuple[Tensor, Tensor, Tensor, Tensor],
    mask: Tensor | None,
    mask_type: int | None,
) -> tuple[Tensor, Tensor]:
    in_weight, in_bias, out_weight, out_bias = weights
    if inputs[0] is inputs[1] is inputs[2]:
        projected = functional.linear(inputs[0], in_weight, in_bias).chunk(3, -1)
    else:
        projected = tuple(
            map(functional.linear, inputs, in_weight.chunk(3), in_bias.chunk(3))
        )
    query, key, value = (
        each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in projected
    )
    scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(mask.bool(), -torch.inf)
    shares = scores.softmax(-1)
    mixed = (shares @ value).transpose(1, 2).flatten(2)
    return functional.linear(mixed, out_weight, out_bias), shares


def _attention(
    operation: Operation,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    *rest: Any,
) -> Any:
    weights, options = rest[:4], rest[4:]
    if query.is_nested or not _is_split(weights):
        return NotImplemented
    defaults: tuple[Any, ...] = None, True, True, None
    mask, needs_shares, averages, mask_type = options + defaults[len(options) :]
    result, shares = _attend((query, key, value), heads, weights, mask, mask_type)
    return result, (shares.mean(1) if averages else shares) if needs_shares else None


def _encoder_layer(
    operation: Operation, values: Tensor, width: int, heads: int, *rest: Any
) -> Any:
    if not _is_split(rest):
        return NotImplemented
    if values.is_nested:
        each = (
            _encoder_layer(operation, it[None], width, heads, *rest)
            for it in values.unbind()
        )
        return torch.nested.nested_tensor([result[0] for result in each])
    weights, (is_gelu, normalises_first, epsilon) = rest[:4], rest[4:7]
    norms, up, down = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]
    activation = functional.gelu if is_gelu else functional.relu

    def attend(inputs: Tensor) -> Tensor:
        return _attend((inputs, inputs, inputs), heads, weights, mask, mask_type)[0]

    def feed_forward(inputs: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(inputs, *up)), *down)

    for block, (scale, shift) in zip((attend, feed_forward), norms):
        if normalises_first:
            values = values + block(
                functional.layer_norm(values, (width,), scale, shift, epsilon)
            )
        else:
            values = functional.layer_norm(
                values + block(values), (width,), scale, shift, epsilon
            )
    return values


HANDLERS: dict[str, Handler] = {
    "aten::_native_multi_head_attention": _attention,
    "aten::_transformer_encoder_layer_fwd": _encoder_layer,
}
