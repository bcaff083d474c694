"""torch's optimizers, with their state in Offramp's tiers."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from .._errors import InvalidRequestError, UnsupportedError
from ._budget import Amount, Budget, Size
from ._optimizer_state import Entry, Group, Rule, State, local
from ._state_view import StateView

_UNSUPPORTED = ("amsgrad", "dampening", "capturable", "differentiable")


class OffloadedOptimizer(torch.optim.Optimizer):
    """What `AdamW` and `SGD` share."""

    def __init__(
        self,
        params: ParamsT,
        *args: Any,
        budget: Size | Budget | None = None,
        **kwargs: Any,
    ) -> None:
        self._budget = budget if isinstance(budget, Budget) else Amount.parse(budget)
        # These choose among torch's own kernels. With `fused`, `GradScaler` would not unscale.
        kwargs.pop("foreach", None), kwargs.pop("fused", None)
        super().__init__(params, *args, **kwargs)
        self._rules()

    @property
    def state(self) -> Any:
        """Each parameter's state, as in torch. What you get stays connected until the next step."""
        return vars(self)["state"]

    @state.setter
    def state(self, entries: Any) -> None:
        vars(self)["state"] = (
            entries if isinstance(entries, StateView) else StateView(entries)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.state = state["state"]

    def _rule(self, group: dict[str, Any]) -> tuple[Rule, tuple[str, ...]]:
        """A group's hyperparameters, and the names of the moments that they need."""
        raise NotImplementedError

    def _rules(self) -> list[tuple[Rule, tuple[str, ...]]]:
        for group in self.param_groups:
            for option in _UNSUPPORTED:
                if group.get(option):
                    raise UnsupportedError(f"Offramp's optimizers have no `{option}`")
        return [self._rule(group) for group in self.param_groups]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            due = [
                (parameter, _gradient(parameter.grad, group["maximize"]))
                for group in self.param_groups
                for parameter in group["params"]
                if parameter.grad is not None
            ]
            if due:
                self._ready().step([rule for rule, _ in self._rules()], due)
        return loss

    def _ready(self) -> State:
        """The state, with what was taken out put back."""
        view: StateView = self.state
        if not view.offloaded or not self._fits(view.offloaded):
            groups = [
                Group(*rule, [it for it in group["params"] if self._is_trained(it)])
                for rule, group in zip(self._rules(), self.param_groups)
            ]
            # The old one goes first, so that the budget holds.
            view.outside, view.offloaded = view.copy(), None
            view.offloaded = State(groups, self._budget)
        if view.outside:
            for number, group in enumerate(self.param_groups):
                for parameter in group["params"]:
                    if parameter in view.outside and view.offloaded.has(
                        number, parameter
                    ):
                        view.offloaded.write(parameter, view.outside[parameter])
            view.outside = {}
        return view.offloaded

    def _fits(self, state: State) -> bool:
        """It does not once parameters have been added, thawed or converted."""
        outside = self.state.outside
        return state.moments == [moments for _, moments in self._rules()] and all(
            state.has(number, parameter)
            for number, group in enumerate(self.param_groups)
            for parameter in group["params"]
            if parameter.grad is not None or outside.get(parameter)
        )

    def _is_trained(self, parameter: torch.Tensor) -> bool:
        return (
            parameter.requires_grad
            or parameter.grad is not None
            or parameter in self.state
        )

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state in float32, which torch's own optimizer can load.

        If the state is larger than the budget, so that it may be larger than memory, the copy is
        backed by nameless files.
        """
        view, self.state = self.state, self.state.copy()
        try:
            return super().state_dict()
        finally:
            self.state = view

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the state of this class or of torch's, without rounding it to the parameters' type."""
        entries: dict[torch.Tensor, Entry] = {}

        def take(_: torch.optim.Optimizer, given: dict[str, Any]) -> dict[str, Any]:
            for saved, group in zip(given["param_groups"], self.param_groups):
                self._check_saved(saved)
                for key, parameter in zip(saved["params"], group["params"]):
                    if key in given["state"]:
                        entries[parameter] = self._checked(
                            given["state"][key], parameter, saved
                        )
            # torch would copy all of it into memory.
            return {**given, "state": {}}

        def load(_: torch.optim.Optimizer) -> None:
            self.state = entries
            if entries:
                self._ready()

        with (
            self.register_load_state_dict_pre_hook(take),
            self.register_load_state_dict_post_hook(load, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _check_saved(self, group: dict[str, Any]) -> None:
        try:
            self._rule(group)
        except KeyError as missing:
            message = f"the state is not {type(self).__name__}'s: its groups have no {missing}"
            raise InvalidRequestError(message) from None
        for option in _UNSUPPORTED:
            if group.get(option):
                raise UnsupportedError(
                    f"the state was saved with `{option}`, which Offramp lacks"
                )

    def _checked(
        self, entry: Entry, parameter: torch.Tensor, group: dict[str, Any]
    ) -> Entry:
        _, moments = self._rule(group)
        if "exp_avg" in moments and entry and not {"step", *moments} <= entry.keys():
            raise InvalidRequestError(f"a parameter's state has only {sorted(entry)}")
        for name in (*moments, "master"):
            if (array := entry.get(name)) is not None and local(array).shape != local(
                parameter
            ).shape:
                raise InvalidRequestError(
                    f"a saved `{name}` has the shape {tuple(array.shape)}, and its parameter "
                    f"{tuple(parameter.shape)}"
                )
        return entry

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._budget, Budget):
            raise UnsupportedError(
                "a shared budget cannot be copied: use `state_dict()`"
            )
        return super().__getstate__() | {
            "state": self.state.copy(),
            "_budget": self._budget,
        }


def _gradient(gradient: torch.Tensor, is_maximized: bool) -> torch.Tensor:
    if gradient.layout != torch.strided:
        raise UnsupportedError("Offramp's optimizers take no sparse gradients")
    return -gradient if is_maximized else gradient


class AdamW(OffloadedOptimizer, torch.optim.AdamW):
    """`torch.optim.AdamW`, whose state takes at most `budget` of RAM, with the rest on disk.

    `budget` is bytes, `"2GiB"`, `"25%"` of the state, or a `Budget` that others have too. The default is
    most of the free RAM. A 16-bit parameter gets a float32 master copy in the state.
    """

    def _rule(self, group: dict[str, Any]) -> tuple[Rule, tuple[str, ...]]:
        numbers = (group["lr"], *group["betas"], group["eps"], group["weight_decay"])
        return tuple(map(float, numbers)), ("exp_avg", "exp_avg_sq")


class SGD(OffloadedOptimizer, torch.optim.SGD):
    """`torch.optim.SGD`, with a `budget` as `AdamW` has."""

    def _rule(self, group: dict[str, Any]) -> tuple[Rule, tuple[str, ...]]:
        rate, momentum, decay = (
            float(group[it]) for it in ("lr", "momentum", "weight_decay")
        )
        moments = ("momentum_buffer",) if momentum > 0 else ()
        return (rate, momentum, bool(group["nesterov"]), decay), moments
