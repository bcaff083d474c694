"""The offloaded tensors among an operation's arguments, which are nested in lists at most."""

from collections.abc import Callable, Iterator
from typing import Any

from .._in_tiers import InTiers
from .._tensor import OffloadedTensor


def offloaded_in(value: object) -> Iterator[OffloadedTensor]:
    if isinstance(value, OffloadedTensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from offloaded_in(item)


def replaced(value: Any, replace: Callable[[OffloadedTensor], Any]) -> Any:
    if isinstance(value, OffloadedTensor):
        return replace(value)
    if isinstance(value, dict):
        return {name: replaced(item, replace) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [replaced(item, replace) for item in value]
    return value


def tiered(tensor: object) -> InTiers | None:
    """Its contents, if the scheduler has them. It does not while a model is being loaded."""
    if isinstance(tensor, OffloadedTensor) and isinstance(
        tensor._weight.contents, InTiers
    ):
        return tensor._weight.contents
    return None
