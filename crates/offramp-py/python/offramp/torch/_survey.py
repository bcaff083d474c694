"""What a model's parameters are, as far as offloading depends on it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from .._errors import InvalidRequestError, UnsupportedError
from ._division import Need
from ._in_files import InFiles
from ._in_tiers import InTiers
from ._tensor import OffloadedTensor, span_of
from ._weight import Weight, row_length

_ONE_OF_A_LIST_OF_EXPERTS = re.compile(r"(^|\.)(local_)?experts\.(expert_)?\d+\.")


@dataclass(eq=False)
class Found:
    """One parameter, which several modules have if it is tied."""

    name: str
    model: nn.Module
    tensor: nn.Parameter
    owners: list[tuple[nn.Module, str]] = field(default_factory=list)
    aliases: list["Found"] = field(default_factory=list)
    """Other parameters that show the same memory, having been tied through `.data`."""
    row: int = 1
    expert_length: int = 0
    """The values in each expert, if it is a stack of them."""
    is_expert: bool = False
    is_linear: bool = False
    """Whether a linear layer has it, outside torch's own attention layers."""
    in_place: Weight | None = None
    """Its weight, if the scheduler can read that where it is."""
    need: Need = field(init=False)


def survey(models: Sequence[nn.Module], device: torch.device) -> list[Found]:
    found: dict[int, Found] = {}
    for model in models:
        for module, key, name, tensor in _parameters(model):
            _check(name, tensor)
            entry = found.setdefault(id(tensor), Found(name, model, tensor))
            entry.owners.append((module, key))
    fused = {
        module
        for model in models
        for layer in model.modules()
        if isinstance(layer, (nn.MultiheadAttention, nn.TransformerEncoderLayer))
        for module in layer.modules()
    }
    for entry in found.values():
        _describe(entry, device)
        owners = {module for module, _ in entry.owners}
        has_linear = any(isinstance(module, nn.Linear) for module in owners)
        entry.is_linear = has_linear and entry.tensor.ndim == 2 and not owners & fused
    distinct: dict[object, Found] = {}
    for entry in found.values():
        tensor = entry.tensor
        form = tensor.device, tensor.dtype, tensor.shape, tensor.stride()
        first = distinct.setdefault(
            (tensor.data_ptr(), form) if tensor.numel() else entry, entry
        )
        if first is not entry:
            first.aliases.append(entry)
    return list(distinct.values())


def _parameters(model: nn.Module) -> Iterator[tuple[nn.Module, str, str, nn.Parameter]]:
    for prefix, module in model.named_modules():
        if hasattr(module, "_hf_hook"):
            raise InvalidRequestError(
                "accelerate already places this model: load it without `device_map`"
            )
        for key, tensor in module.named_parameters(
            recurse=False, remove_duplicate=False
        ):
            yield module, key, f"{prefix}.{key}".lstrip("."), tensor


def _check(name: str, tensor: torch.Tensor) -> None:
    if isinstance(tensor, OffloadedTensor):
        if isinstance(tensor._weight.contents, InTiers):
            raise InvalidRequestError(f"{name!r} is offloaded already")
    elif nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InvalidRequestError(
            f"{name!r} has no values yet: load or initialise it first"
        )
    elif (
        type(tensor) is not nn.Parameter
        or tensor.is_quantized
        or tensor.layout != torch.strided
    ):
        raise UnsupportedError(
            f"{name!r} is a {type(tensor).__name__} of {tensor.dtype} in {tensor.layout}, and only "
            "ordinary dense parameters can be offloaded, not quantised, sparse or sharded ones"
        )


def _describe(entry: Found, device: torch.device) -> None:
    tensor, modules = entry.tensor, [module for module, _ in entry.owners]
    is_kernel = any(isinstance(module, nn.modules.conv._ConvNd) for module in modules)
    entry.row = row_length(tensor.shape, is_kernel)
    entry.is_expert = bool(_ONE_OF_A_LIST_OF_EXPERTS.search(entry.name))
    words = f"{entry.name} {type(modules[0]).__name__}".lower()
    if tensor.ndim == 3 and not is_kernel and len(tensor) > 1 and "expert" in words:
        entry.is_expert, entry.expert_length = True, tensor.shape[1:].numel()
    is_table = all(isinstance(module, nn.Embedding) for module in modules)
    is_staged, size = False, tensor.itemsize
    if isinstance(tensor, OffloadedTensor) and (files := _files_of(tensor, entry.row)):
        entry.in_place = Weight(files, tensor._weight.casts)
        # The scheduler aligns what it puts on a GPU.
        is_misaligned = device.type == "cpu" and any(
            it.start % files.dtype.itemsize for it in files.extents
        )
        is_staged = bool(tensor._weight.casts) or is_misaligned
    # cuDNN wants a recurrent layer's weights in one buffer of its own.
    is_cudnn = device.type == "cuda" and isinstance(modules[0], nn.RNNBase)
    entry.need = Need(
        bytes=tensor.numel() * size,
        row_bytes=entry.row * size,
        is_dense=not (is_table or entry.is_expert) or tensor.ndim < 2,
        is_staged=is_staged,
        must_stay=is_cudnn or not tensor.numel(),
    )


def _files_of(tensor: OffloadedTensor, row: int) -> InFiles | None:
    """A narrower type is worth converting to once, since it halves every later read."""
    files = tensor._weight.contents
    if not isinstance(files, InFiles) or not tensor.is_contiguous():
        return None
    sizes = [dtype.itemsize for dtype in (files.dtype, *tensor._weight.casts)]
    files = InFiles(files.name, files.dtype, list(files.extents_of(*span_of(tensor))))
    is_by_rows = all(bound % row == 0 for bound in files.bounds)
    return files if is_by_rows and max(sizes) == sizes[-1] else None
