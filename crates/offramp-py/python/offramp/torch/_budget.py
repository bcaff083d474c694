"""Budgets and devices as users give them."""

from numbers import Real
from typing import NamedTuple

import torch

from .. import _native
from .._errors import (
    BudgetTooSmallError,
    DeviceError,
    InvalidRequestError,
    NoSpaceError,
)
from ._division import divide_shared, smallest_budget
from ._tiers import Tiers

Size = int | str
"""Bytes, a size such as `"6GiB"`, or a share such as `"25%"`."""
Device = str | int | torch.device


class Amount(NamedTuple):
    """A size that has been checked."""

    bytes: int | None = None
    percent: float | None = None

    @classmethod
    def parse(cls, size: Size | None) -> "Amount":
        if size is None:
            return cls()
        if not isinstance(size, str):
            is_whole = (
                isinstance(size, Real) and not isinstance(size, bool) and size % 1 == 0
            )
            if not is_whole:
                raise InvalidRequestError(
                    f'{size!r} is not a budget such as 8192, "6GiB" or "25%"'
                )
            size = str(int(size))
        parsed = _native.parse_budget(size)
        return cls(bytes=parsed) if isinstance(parsed, int) else cls(percent=parsed)

    def of(self, whole: int) -> int | None:
        if self.percent is None:
            return self.bytes
        return whole if self.percent >= 100 else int(whole * self.percent / 100)


def chosen_device(device: Device | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = (
            torch.device("cuda", device)
            if isinstance(device, int)
            else torch.device(device)
        )
    except (RuntimeError, TypeError) as cause:
        raise InvalidRequestError(
            f'{device!r} is not "cpu", "cuda" or "cuda:N"'
        ) from cause
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or torch.version.hip:
        raise DeviceError(
            f'Offramp computes on the CPU or on NVIDIA GPUs, not on "{device}"'
        )
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise DeviceError(f'there is no "{device}": torch finds {count} GPUs')
    return (
        device
        if device.index is not None
        else torch.device("cuda", torch.cuda.current_device())
    )


def default_bytes(device: torch.device) -> int:
    """Three quarters of the free RAM, or a GPU's free memory less an eighth or 1 GiB."""
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return _native.default_gpu_memory_bytes(free)
    size = _native.default_memory_bytes()
    if size is None:
        raise NoSpaceError("/proc does not say how much memory is free: give a budget")
    return size


class Budget:
    """One budget for several models and optimizers, which get its memory as they use it.

    Give it as the `budget` of each. All of it is mapped at once. On a GPU, `host_budget` is the
    pinned RAM behind it, by default three quarters of what is free.
    """

    def __init__(
        self,
        budget: Size,
        *,
        device: Device | None = None,
        host_budget: Size | None = None,
    ) -> None:
        size, host = Amount.parse(budget), Amount.parse(host_budget)
        if size.bytes is None or host.percent is not None:
            raise InvalidRequestError(
                'a shared budget is a size such as "6GiB", not a share'
            )
        self.device = chosen_device(device)
        """Where its models compute."""
        if not divide_shared(size.bytes).works:
            least = smallest_budget(size.bytes, lambda it: divide_shared(it).works)
            raise BudgetTooSmallError(f"the smallest shared budget is {least} bytes")
        host_bytes = (
            default_bytes(torch.device("cpu")) if host.bytes is None else host.bytes
        )
        self._tiers = Tiers(divide_shared, size.bytes, self.device, host_bytes)
        self._held_bytes = self._weight_bytes = 0

    def __repr__(self) -> str:
        return f"Budget({self._tiers.division.budget_bytes}, device='{self.device}')"

    def _add(self, held_bytes: int, weight_bytes: int) -> None:
        self._held_bytes += held_bytes
        self._weight_bytes += weight_bytes
