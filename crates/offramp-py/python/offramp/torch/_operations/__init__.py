"""What each of torch's operations does with an offloaded tensor."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch

from .._tensor import Handler, OffloadedTensor, Operation
from . import attention, copies, lookups, products, reductions, views, whole, writes

_BY_NAME: dict[str, Handler] = {
    **attention.HANDLERS,
    **copies.HANDLERS,
    **lookups.HANDLERS,
    **products.HANDLERS,
    **reductions.HANDLERS,
    **views.HANDLERS,
    **writes.HANDLERS,
}


def _decompose(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    """As eager torch does. `Operation.decompose` prefers the compiler's rules, which are slow."""
    return operation._op_dk(
        torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs
    )


@cache
def _handlers(operation: Operation) -> Sequence[Handler]:
    """From the most particular to one that works for any operation of its kind."""
    found = [_BY_NAME[operation.name()]] if operation.name() in _BY_NAME else []
    has_kernel = partial(
        torch._C._dispatch_has_kernel_for_dispatch_key, operation.name()
    )
    if has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"):
        # These arrive whole under `inference_mode`.
        found.append(_decompose)
    if torch.Tag.inplace_view in operation.tags:
        return [*found, views.refuse]
    if operation.is_view:
        return [*found, views.view]
    if operation._schema.is_mutable or operation.namespace == "c10d":
        found.append(writes.write)
    return [*found, whole.run]


OffloadedTensor._handlers = staticmethod(_handlers)
