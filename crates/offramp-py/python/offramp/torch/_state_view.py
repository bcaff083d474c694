"""`Optimizer.state`, over state that is offloaded."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch

from ._optimizer_state import Entry, State


class StateView(MutableMapping[torch.Tensor, Entry]):
    """An entry is copied out when it is asked for, and the next step takes it back with any changes."""

    def __init__(
        self, entries: Mapping[torch.Tensor, Entry], offloaded: State | None = None
    ) -> None:
        self.outside = dict(entries)
        """These stand in for what is offloaded. An empty one is a parameter without state."""
        self.offloaded = offloaded

    def __getitem__(self, parameter: torch.Tensor) -> Entry:
        if parameter not in self.outside:
            self.outside[parameter] = self._entry(parameter)
        return self.outside[parameter]

    def __setitem__(self, parameter: torch.Tensor, entry: Entry) -> None:
        self.outside[parameter] = entry

    def __delitem__(self, parameter: torch.Tensor) -> None:
        self.outside[parameter] = {}

    def __contains__(self, parameter: Any) -> bool:
        if parameter in self.outside:
            return bool(self.outside[parameter])
        return self.offloaded is not None and self.offloaded.has_stepped(parameter)

    def __iter__(self) -> Iterator[torch.Tensor]:
        stepped = self.offloaded.stepped() if self.offloaded else []
        return iter(
            [it for it in dict.fromkeys([*stepped, *self.outside]) if it in self]
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def get(self, parameter: torch.Tensor, default: Any = None) -> Any:
        return self[parameter] if parameter in self else default  # noqa: SIM401

    def clear(self) -> None:
        self.outside, self.offloaded = {}, None

    def copy(self) -> dict[torch.Tensor, Entry]:
        """Every entry, and none of them has to be taken back."""
        return {it: self.outside.get(it) or self._entry(it) for it in self}

    def _entry(self, parameter: torch.Tensor) -> Entry:
        state = self.offloaded
        return state.read(parameter) if state and state.has_stepped(parameter) else {}
