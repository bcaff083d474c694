"""Runs a model or an optimizer that is larger than its memory budget.

The calls are in `offramp.torch`. This module has the exceptions, and does not import torch.
"""

from importlib import import_module
from types import ModuleType

from ._errors import (
    BudgetTooSmallError,
    DeviceError,
    Error,
    InvalidDataError,
    InvalidRequestError,
    NoSpaceError,
    TransferError,
    UnsupportedError,
)
from ._native import VERSION

__version__ = VERSION
__all__ = [
    "BudgetTooSmallError",
    "DeviceError",
    "Error",
    "InvalidDataError",
    "InvalidRequestError",
    "NoSpaceError",
    "TransferError",
    "UnsupportedError",
]


def __getattr__(name: str) -> ModuleType:
    if name == "torch":
        return import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
