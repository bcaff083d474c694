"""Tells one pass from the next by the order in which weights are used.

Hooks on modules would miss `encode`, `decode`, a `forward` that is called by name, and the backward
pass. So a pass ends when its first weight comes round again, when any weight shows that a loop has
begun, or when another model takes over. A backward pass is part of the forward pass before it.
"""

import threading
import time
import weakref
from collections.abc import Callable

import torch

from .. import _native
from ._cores import spare_cores

# A weight that is used more often than this in one pass is in a loop, such as a decoder's.
_MAX_USES = 4
_MAX_PIECES_AHEAD = 16
# From this rate on, transfers take a good part of a core.
_BUSY_BYTES_PER_SECOND = 500e6


class Order:
    """One model's dense pieces as they were declared, which stands in for a plan until there is one."""

    def __init__(self) -> None:
        self.pieces: list[tuple[weakref.ref[_native.Piece], int]] = []
        self.familiar: dict[int, int] = {}
        """The uses of the latest pass."""
        self.is_steady = True
        """Whether that was as long as the one before."""
        self.length = 0


class Pass:
    """One thread's open pass."""

    def __init__(self, runtime: _native.Runtime, order: Order, first: int) -> None:
        self.lender: _native.Runtime | None = runtime.open_pass()
        self.order, self.first, self.latest = order, first, 0
        self.uses: dict[int, int] = {}
        self.length = 0
        self.hinted: set[int] = set()
        self.routings: dict[_native.Router, tuple[object, _native.Routing]] = {}
        """Those that were opened for a layer's other matrices, with what they are for."""

    def ends_before(self, key: int) -> bool:
        is_round = key == self.first and len(self.uses) > 1
        return is_round or self.uses.get(key, 0) >= _MAX_USES

    def end(self) -> None:
        order, self.lender, self.routings = self.order, None, {}
        order.is_steady = order.length in (0, self.length)
        order.familiar, order.length = self.uses, self.length


class Passes:
    """The open passes of one runtime."""

    def __init__(self, runtime: _native.Runtime, ahead_bytes: int) -> None:
        self._runtime, self._ahead_bytes = runtime, ahead_bytes
        self._own = threading.local()
        # Held weakly, so that a pass ends with its thread.
        self._all: list[weakref.ref[Pass]] = []
        self._latest: Callable[[], Pass | None] = lambda: None
        self._began_at, self._loaded_bytes = time.monotonic(), 0

    def enter(self, order: Order, key: int, repeats: bool = False) -> Pass:
        """The pass in which the weight `key` is used now. If it `repeats`, a run of uses is one."""
        current: Pass | None = getattr(self._own, "current", None)
        if _is_in_backward():
            # On a GPU, that has a thread of its own.
            current = current if current and current.lender else self._latest()
            if current and current.lender:
                current.length += 1
                return current
        if current and current.lender and current.order is order:
            if repeats and key == current.latest:
                return current
            if current.ends_before(key):
                current = self._begin(current, order, key)
        else:
            current = self._begin(current, order, key)
        current.uses[key] = current.uses.get(key, 0) + 1
        current.latest, current.length = key, current.length + 1
        return current

    def read_ahead(self, current: Pass, key: int, position: int) -> None:
        """Asks for the pieces after the one at `position`, unless the scheduler knows what comes."""
        order = current.order
        if order.is_steady and key in order.familiar:
            return
        direction, left, wanted = -1 if _is_in_backward() else 1, self._ahead_bytes, []
        for _ in range(_MAX_PIECES_AHEAD):
            position += direction
            if left <= 0 or not 0 <= position < len(order.pieces):
                break
            reference, size = order.pieces[position]
            left -= size
            if direction * position not in current.hinted and (piece := reference()):
                current.hinted.add(direction * position)
                wanted.append(piece)
        if wanted:
            self._runtime.prefetch(wanted)

    def end_own(self) -> None:
        current: Pass | None = getattr(self._own, "current", None)
        if current and current.lender:
            current.end()

    def _begin(self, previous: Pass | None, order: Order, key: int) -> Pass:
        if previous and previous.lender:
            previous.end()
        others = [
            other for reference in self._all if (other := reference()) and other.lender
        ]
        for other in others:
            # An idle thread's finished pass would keep the plan to itself.
            if other.length == other.order.length:
                other.end()
        self._watch_the_link()
        current = self._own.current = Pass(self._runtime, order, key)
        self._latest = weakref.ref(current)
        self._all = [weakref.ref(each) for each in (*others, current)]
        return current

    def _watch_the_link(self) -> None:
        now, loaded = time.monotonic(), self._runtime.loaded_bytes()
        seconds = now - self._began_at
        if loaded - self._loaded_bytes > _BUSY_BYTES_PER_SECOND * seconds:
            spare_cores(2 * seconds + 1)
        self._began_at, self._loaded_bytes = now, loaded


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
