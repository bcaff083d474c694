"""Gives a parameter other values of another class, and keeps it the same object if torch allows."""

from functools import cache

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._errors import InvalidRequestError
from ._survey import Found
from ._tensor import attributes_of

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def replace(entry: Found, values: torch.Tensor) -> None:
    for each in (entry, *entry.aliases):
        old = each.tensor
        new = nn.Parameter(values, old.requires_grad)
        attributes = attributes_of(old)
        attributes.pop("_is_param", None)
        vars(new).update(attributes)
        new.grad = None if old.grad is None else old.grad.to(new.device)
        hooks = [(name, getattr(old, name)) for name in _HOOKS]
        try:
            torch.utils.swap_tensors(old, new)
        except RuntimeError:
            # A view, a graph or a weak reference has it.
            for module, key in each.owners:
                setattr(module, key, new)
            vars(old)["_replaced_as"], each.tensor = each.name, new
            _watch_optimizers()
        for name, registered in hooks:
            if registered is not None:
                setattr(each.tensor, name, registered)


@cache
def _watch_optimizers() -> None:
    """One that has a replaced parameter would never see a gradient for it."""

    def check(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None and (
                    name := vars(parameter).get("_replaced_as")
                ):
                    raise InvalidRequestError(
                        f"this optimizer has {name!r} from before it was offloaded: make the "
                        "optimizer after calling `offload`"
                    )

    register_optimizer_step_pre_hook(check)
