"""A budget that has been divided, with the runtime that streams what is not held."""

import threading
from collections.abc import Callable, Sequence

import torch

from .. import _native
from .._errors import BudgetTooSmallError, UnsupportedError
from ._division import Division, Need, smallest_budget
from ._passes import Passes

_MAX_AHEAD_BYTES = 32 << 20


class Tiers:
    def __init__(
        self,
        divide: Callable[[int], Division],
        budget: int,
        device: torch.device,
        host_bytes: int,
    ) -> None:
        self.device, self.division, self._divide = device, divide(budget), divide
        self._is_on_gpu = device.type == "cuda"
        self.piece_bytes = self.division.piece_bytes
        room = self.division.room_bytes
        self.host_bytes = host_bytes if self._is_on_gpu else room
        if self._is_on_gpu:
            self.piece_bytes = min(self.piece_bytes, host_bytes // 8)
        gpu = device.index if self._is_on_gpu else None
        self.runtime = _native.Runtime(room, gpu, host_bytes)
        self.passes = Passes(self.runtime, min(room // 4, _MAX_AHEAD_BYTES))
        self.assembling = threading.RLock()
        """Held while a weight is put together from its pieces, since threads share the room for that."""

    def stream(self) -> int:
        """The stream that leases are ordered on now."""
        if not self._is_on_gpu:
            return 0
        with torch.cuda.device(self.device):
            if torch.cuda.is_current_stream_capturing():
                raise UnsupportedError(
                    "a CUDA graph cannot capture offloaded weights, whose addresses change: run "
                    'without graphs, and without `mode="reduce-overhead"` or a static cache'
                )
            return torch.cuda.current_stream().cuda_stream

    def too_small(
        self, operation: str, wanted: Sequence[tuple[str, Need, int]]
    ) -> BudgetTooSmallError:
        """The refusal of an operation that needs these bytes of these weights at once."""

        def works(budget: int) -> bool:
            division = self._divide(budget)
            sizes = [size for _, need, size in wanted if need not in division.held]
            return division.works and (not sizes or division.has_room_for(sizes))

        budget = self.division.budget_bytes
        names = " and ".join(repr(name) for name, _, _ in wanted)
        return BudgetTooSmallError(
            f"{operation} needs all of {names} at once, which a budget of {budget} bytes cannot "
            f"hold: the smallest that works is {smallest_budget(budget, works)} bytes"
        )
