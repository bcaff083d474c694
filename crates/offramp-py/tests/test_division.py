import random
from itertools import pairwise

import pytest
from offramp.torch._division import Need, divide, footprint, smallest_budget
from offramp.torch._in_tiers import _split


@pytest.mark.parametrize("seed", range(200))
def test_a_division_stays_within_its_budget(seed):
    rng = random.Random(seed)
    rows = [rng.choice([4, 512, 40000]) for _ in range(rng.randrange(1, 30))]
    needs = [
        Need(
            row * rng.choice([1, 7, 300]),
            row,
            rng.random() < 0.7,
            rng.random() < 0.1,
            rng.random() < 0.05,
        )
        for row in rows
    ]
    budget = int(sum(need.bytes for need in needs) * rng.uniform(0, 1.2))
    if not divide(budget, needs).works:
        budget = smallest_budget(budget, lambda it: divide(it, needs).works)
        assert not divide(budget - 1, needs).works
    division = divide(budget, needs)
    streamed = [need for need in needs if need not in division.held]
    staging = 2 * division.piece_bytes * any(need.is_staged for need in streamed)
    assert division.works and division.held_bytes == sum(
        need.bytes for need in division.held
    )
    assert division.held_bytes + division.room_bytes + staging <= budget
    for need in streamed:
        assert not need.must_stay and need.row_bytes <= division.piece_bytes
        assert footprint(division.piece_bytes) <= division.room_bytes


@pytest.mark.parametrize("seed", range(100))
def test_pieces_are_whole_rows_between_the_seams(seed):
    rng = random.Random(seed)
    row, limit = rng.randrange(1, 9), rng.randrange(1, 200)
    seams = [0, *sorted(row * it for it in rng.sample(range(1, 500), 3))]
    bounds = list(_split(seams, row, limit))
    assert set(seams) <= set(bounds) and bounds[-1] == seams[-1]
    for start, stop in pairwise(bounds):
        assert 0 < stop - start <= max(limit, row) and stop % row == 0
