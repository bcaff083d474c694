"""What those get who ask for an offloaded tensor's address. They want to compare it, or to save it."""

import sys
import weakref
from dataclasses import dataclass
from typing import NoReturn

import torch

from .._errors import UnsupportedError
from ._temporary import temporary
from ._weight import Contents, Weight

_copies: "weakref.WeakValueDictionary[tuple[Weight, Contents], torch.Tensor]" = (
    weakref.WeakValueDictionary()
)


@dataclass(frozen=True)
class Place:
    """Equal for tensors that start at the same value, as addresses are. It is not a number."""

    weight: Weight
    offset: int

    def refuse(self, *_: object) -> NoReturn:
        raise UnsupportedError(
            f"{self.weight.contents.name!r} is offloaded, so it has no memory to point to or to "
            "share: `clone()` it first"
        )

    __index__ = __add__ = __sub__ = __mod__ = __and__ = __lt__ = __gt__ = refuse


def is_asked_by_safetensors() -> bool:
    """Whether that called our caller. It only reads, so a copy serves it as well."""
    return sys._getframe(2).f_globals.get("__name__") == "safetensors.torch"


def copy_for_saving(weight: Weight) -> torch.Tensor:
    """All of its values. Tied tensors get the same copy, for as long as one of them keeps it."""
    key = weight, weight.contents
    if (values := _copies.get(key)) is None:
        values = temporary(torch.Size([weight.contents.length]), weight.dtype)
        _copies[key] = weight.read_into(values, 0)
    return values
