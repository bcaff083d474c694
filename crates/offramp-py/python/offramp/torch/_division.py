"""Which weights stay ordinary tensors, and what that leaves of a budget for the others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

PAGE = 4096
_MIB = 1 << 20
# Only small weights are worth this part of a budget. The scheduler puts the rest to better use.
_SMALL_SHARE = 16


@dataclass(eq=False)
class Need:
    """One weight, as far as a budget depends on it."""

    bytes: int
    row_bytes: int
    is_dense: bool = True
    """Whether every pass uses all of it, unlike experts and tables."""
    is_staged: bool = False
    """Whether each use takes a converted or an aligned copy."""
    must_stay: bool = False


@dataclass(frozen=True)
class Division:
    """`held_bytes`, `room_bytes` and the room for staging add up to at most the budget."""

    budget_bytes: int
    held: frozenset[Need]
    held_bytes: int
    piece_bytes: int
    """The size that weights are split to."""
    room_bytes: int
    """The scheduler's tier. It is zero if every weight is held."""
    works: bool

    def has_room_for(self, sizes: Collection[int]) -> bool:
        """Whether arrays of these sizes can be put together from pieces, and leased at once."""
        return (
            sum(map(footprint, sizes)) + footprint(self.piece_bytes) <= self.room_bytes
        )


def footprint(size: int) -> int:
    """The most that `size` bytes take in a tier, where they keep their place in a file's pages."""
    return (size + 2 * PAGE - 2) // PAGE * PAGE


def divide(budget: int, needs: Sequence[Need]) -> Division:
    total = sum(need.bytes for need in needs)
    if total <= budget:
        return Division(budget, frozenset(needs), total, 0, 0, works=True)
    dense = _streaming(
        budget, needs, [need for need in needs if need.is_dense or need.must_stay]
    )
    if dense.works and dense.held_bytes <= budget - budget // 8:
        return dense
    return _streaming(budget, needs, smallest(needs, budget // _SMALL_SHARE))


def divide_shared(budget: int, row_bytes: int = 1) -> Division:
    """For weights that are not known yet. `held_bytes` is what the small ones may take."""
    held = min(budget // (2 * _SMALL_SHARE), 256 * _MIB)
    return _with_room(budget, frozenset(), held, row_bytes, is_staged=True)


def smallest(needs: Sequence[Need], allowance: int) -> list[Need]:
    """Those that must stay, and the smallest that fit beside them. Those of one size go together."""
    held = [need for need in needs if need.must_stay]
    allowance -= sum(need.bytes for need in held)
    others = (need for need in needs if need.is_dense and not need.must_stay)
    ordered = sorted(others, key=lambda need: need.bytes)
    for size, group in groupby(ordered, lambda need: need.bytes):
        alike = list(group)
        allowance -= size * len(alike)
        if allowance < 0:
            break
        held += alike
    return held


def smallest_budget(too_small: int, works: Callable[[int], bool]) -> int:
    """A budget above `too_small` that works, and that does not with a byte less."""
    low, high = too_small, too_small + PAGE
    while not works(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if works(middle) else (middle, high)
    return high


def _streaming(budget: int, needs: Sequence[Need], kept: Sequence[Need]) -> Division:
    held = frozenset(kept)
    streamed = [need for need in needs if need not in held]
    row_bytes = max((need.row_bytes for need in streamed), default=1)
    is_staged = any(need.is_staged for need in streamed)
    return _with_room(
        budget, held, sum(need.bytes for need in held), row_bytes, is_staged
    )


def _with_room(
    budget: int, held: frozenset[Need], held_bytes: int, row_bytes: int, is_staged: bool
) -> Division:
    left = budget - held_bytes
    # Small enough that many are in flight, and large enough that most weights stay whole.
    piece = max(min(max(left // 32, min(left // 8, 2 * _MIB)), 256 * _MIB), row_bytes)
    room = (left - (2 * piece if is_staged else 0)) // PAGE * PAGE
    return Division(budget, held, held_bytes, piece, room, room >= 2 * footprint(piece))
