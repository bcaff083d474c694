"""`save_pretrained`, which needs tensors that have memory."""

import weakref
from typing import Any

import torch
from torch import nn

from ._tensor import OffloadedTensor, exported


class SavePretrained:
    """Stands in for one model's method, and gives it copies of the offloaded weights on disk."""

    def __init__(self, model: nn.Module) -> None:
        # A cycle would keep the model's memory until the next collection.
        self._model = weakref.ref(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model(),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model: Any = self._model()
        copies: dict[Any, torch.Tensor] = {}

        def export(tensors: dict[str, Any]) -> dict[str, Any]:
            for name, tensor in tensors.items():
                if isinstance(tensor, OffloadedTensor):
                    # Tied weights stay one tensor, which is how the library knows them.
                    view = (
                        tensor._weight,
                        tensor.shape,
                        tensor.stride(),
                        tensor.storage_offset(),
                    )
                    if view not in copies:
                        copies[view] = exported(tensor.detach())
                    tensors[name] = copies[view]
            return tensors

        if kwargs.get("state_dict") is not None:
            kwargs["state_dict"] = export(dict(kwargs["state_dict"]))

        def hook(module: nn.Module, tensors: dict[str, Any], *_: object) -> None:
            export(tensors)

        with model.register_state_dict_post_hook(hook):
            return type(model).save_pretrained(model, *args, **kwargs)
