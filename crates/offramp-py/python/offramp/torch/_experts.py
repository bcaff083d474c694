"""One layer's experts: stacks of matrices, all of which a token uses at the same index."""

import weakref
from collections.abc import Sequence

import torch

from .. import _native
from ._passes import Order
from ._tiers import Tiers

# More pairs of a token and an expert than this make a prompt, which uses most experts anyway.
_MAX_GUESSED_ROWS = 64


class Layer:
    def __init__(self) -> None:
        self.routers: list[weakref.ref[_native.Router]] = []
        """One for each stack."""
        self.gate: torch.Tensor | None = None
        """The matrix that scores its experts, if that is known and in memory."""
        self.following: Layer | None = None

    def route(
        self,
        tiers: Tiers,
        order: Order,
        router: _native.Router,
        chosen: Sequence[int],
        tokens: torch.Tensor | None,
    ) -> _native.Routing:
        """The routing of one stack. The first that is asked for starts the reads of them all."""
        current = tiers.passes.enter(order, id(self), repeats=True)
        lender, stream = current.lender or tiers.runtime, tiers.stream()
        purpose = (list(chosen), stream)
        opened_for, routing = current.routings.pop(router, (None, None))
        if routing is not None and opened_for == purpose:
            return routing
        del routing
        current.routings = {}
        own = lender.route(router, chosen, stream)
        for other in self._living():
            if other is not router:
                current.routings[other] = purpose, lender.route(other, chosen, stream)
        if self.following and tokens is not None:
            self.following._guess(tokens, len(chosen))
        return own

    def _guess(self, tokens: torch.Tensor, count: int) -> None:
        """Scores the input of the layer before, which is much like what this one will get."""
        gate = self.gate
        if gate is None or len(tokens) > _MAX_GUESSED_ROWS or count > len(gate):
            return
        if (tokens.shape[1], tokens.device) == (gate.shape[1], gate.device):
            shares = torch.mm(tokens.to(gate.dtype), gate.t()).softmax(1)
            # The least likely are wrong too often to be worth their reads.
            likely = shares.amax(0).topk(count - count // 4).indices.tolist()
            for router in self._living():
                router.guess(likely)

    def _living(self) -> list[_native.Router]:
        return [router for reference in self.routers if (router := reference())]
