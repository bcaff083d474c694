"""Moves a model's parameters into a budget."""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn

from .. import _native
from .._errors import BudgetTooSmallError, InvalidRequestError, NoSpaceError
from ._budget import Amount, Budget, Device, Size, chosen_device, default_bytes
from ._division import Need, divide, divide_shared, smallest, smallest_budget
from ._experts import Layer
from ._in_files import InFiles
from ._in_tiers import InTiers, Role
from ._linear import OffloadedMatrix
from ._passes import Order
from ._replacing import replace
from ._saving import SavePretrained
from ._survey import Found, survey
from ._tensor import OffloadedTensor, copy_of, offloaded
from ._tiers import Tiers
from ._weight import Weight

_Model = TypeVar("_Model")
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Placement:
    """The models of one call. It has no tiers if all their weights are held."""

    device: torch.device
    budget_bytes: int
    weight_bytes: int
    held_bytes: int
    tiers: Tiers | None
    shared: Budget | None = None


PLACEMENTS: "weakref.WeakKeyDictionary[nn.Module, Placement]" = (
    weakref.WeakKeyDictionary()
)


class Request:
    """The arguments that say where weights go, checked before any is touched."""

    def __init__(
        self,
        budget: Size | Budget | None,
        device: Device | None,
        host_budget: Size | None,
    ) -> None:
        self.shared = budget if isinstance(budget, Budget) else None
        self.size = Amount() if isinstance(budget, Budget) else Amount.parse(budget)
        self.host_size = Amount.parse(host_budget)
        self.device = chosen_device(
            device if device is not None or not self.shared else self.shared.device
        )
        if self.shared and (
            host_budget is not None or self.device != self.shared.device
        ):
            raise InvalidRequestError(
                f"{self.shared!r} has its own device and host budget"
            )


def offload(
    module: _Model,
    *,
    budget: Size | Budget | None = None,
    device: Device | None = None,
    host_budget: Size | None = None,
) -> _Model:
    """Moves a module's parameters into Offramp's tiers, and returns the same module.

    Args:
        module: Any `nn.Module`. A list of them, or a diffusers pipeline, shares the budget.
        budget: The memory for weights on `device`: bytes, `"6GiB"`, `"25%"` of the weights, or a
            `Budget` that others have too. The default is most of what is free.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The default is the GPU if torch has one.
        host_budget: The pinned RAM behind a GPU. The default is what the GPU cannot hold, up to
            three quarters of what is free. The rest goes to disk.
    """
    place(models_in(module), Request(budget, device, host_budget))
    return module


def models_in(holder: object) -> list[nn.Module]:
    if isinstance(holder, nn.Module):
        return [holder]
    parts: Iterable[object] = holder if isinstance(holder, (list, tuple)) else ()
    if isinstance(components := getattr(holder, "components", None), dict):
        parts = components.values()
    models = [part for part in parts if isinstance(part, nn.Module)]
    if not models:
        raise InvalidRequestError(
            f"expected a module, a list of modules or a diffusers pipeline, not {type(holder).__name__}"
        )
    return models


def place(models: Sequence[nn.Module], request: Request) -> None:
    found = survey(models, request.device)
    divide_budget = _share if request.shared else _divide
    placement, held = divide_budget(found, request)
    with torch.inference_mode(False), torch.no_grad():
        streamed = [entry for entry in found if entry.need not in held]
        layers = _stream(streamed, placement.tiers) if placement.tiers else {}
        for entry in found:
            if entry.need in held:
                _hold(entry, request.device, is_partial=placement.tiers is not None)
        for model in models:
            _place_buffers(model, request.device)
            _link_layers(model, layers)
    for model in models:
        PLACEMENTS[model] = placement
        if placement.tiers and hasattr(model, "save_pretrained"):
            vars(model)["save_pretrained"] = SavePretrained(model)
    if shared := request.shared:
        shared._add(placement.held_bytes, placement.weight_bytes)
        weakref.finalize(
            placement, shared._add, -placement.held_bytes, -placement.weight_bytes
        )
    if request.device.type == "cuda":
        torch.cuda.empty_cache()
    # Freed parameters that were not mapped one by one would stay in the heap.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def _divide(
    found: Sequence[Found], request: Request
) -> tuple[Placement, frozenset[Need]]:
    device, needs = request.device, [entry.need for entry in found]
    total = sum(need.bytes for need in needs)
    there = sum(it.need.bytes for it in found if _is_in_memory(it.tensor, device))
    budget = request.size.of(total)
    budget = default_bytes(device) + there if budget is None else budget
    dividing = partial(divide, needs=needs)
    division = dividing(budget)
    if not division.works:
        raise _too_small(budget, lambda it: dividing(it).works)
    free = _native.free_memory_bytes() if device.type == "cpu" else None
    if free is not None and min(budget, total) - there > free:
        raise NoSpaceError(
            f"a budget of {min(budget, total)} bytes does not fit: {free} bytes are free"
        )
    tiers = None
    if division.room_bytes:
        if device.type == "cuda" and there:
            _leave_the_gpu(
                [entry for entry in found if entry.need not in division.held]
            )
        host = request.host_size.of(total)
        if host is None:
            # What makes way on the GPU for the streamed pieces is kept in the host too.
            room = division.room_bytes
            wanted = (
                total
                - budget
                + min(room, 1 << 30)
                + max(8 * division.piece_bytes, 1 << 20)
            )
            host = min(wanted, default_bytes(_CPU))
        tiers = Tiers(dividing, budget, device, host)
    return Placement(device, budget, total, division.held_bytes, tiers), division.held


def _leave_the_gpu(found: Sequence[Found]) -> None:
    """Makes room for the budget, which is not allocated through torch."""
    for entry in found:
        if entry.tensor.is_cuda:
            values = entry.tensor.data.cpu()
            for each in (entry, *entry.aliases):
                each.tensor.data = values
    torch.cuda.empty_cache()


def _share(
    found: Sequence[Found], request: Request
) -> tuple[Placement, frozenset[Need]]:
    shared, needs = request.shared, [entry.need for entry in found]
    assert shared is not None
    division = shared._tiers.division
    held = frozenset(smallest(needs, division.held_bytes - shared._held_bytes))
    row = max((need.row_bytes for need in needs if need not in held), default=1)
    if row > division.piece_bytes:
        raise _too_small(
            division.budget_bytes, lambda it: divide_shared(it).piece_bytes >= row
        )
    total, held_bytes = (sum(need.bytes for need in each) for each in (needs, held))
    budget = division.budget_bytes
    return Placement(
        shared.device, budget, total, held_bytes, shared._tiers, shared
    ), held


def _too_small(budget: int, works: Callable[[int], bool]) -> BudgetTooSmallError:
    return BudgetTooSmallError(
        f"a budget of {budget} bytes is too small for this model: the smallest that works is "
        f"{smallest_budget(budget, works)} bytes"
    )


def _is_in_memory(tensor: torch.Tensor, device: torch.device) -> bool:
    return not isinstance(tensor, OffloadedTensor) and tensor.device == device


def _stream(found: Sequence[Found], tiers: Tiers) -> dict[nn.Module, Layer]:
    """It returns the modules that have stacks of experts."""
    register = _attach(found, tiers)
    orders: dict[nn.Module, Order] = defaultdict(Order)
    layers: dict[nn.Module, Layer] = defaultdict(Layer)
    for entry in found:
        tensor, length = entry.tensor, entry.tensor.numel()
        role = Role(
            entry.name, entry.need, tiers, orders[entry.model], not entry.is_expert
        )
        seams = range(0, length + 1, entry.expert_length or length)
        if (stored := entry.in_place) and isinstance(files := stored.contents, InFiles):
            contents = InTiers.in_place(role, stored, files, entry.row, seams, register)
            weight = Weight(contents, stored.casts)
        else:
            contents = InTiers.written(
                role, tensor.detach().contiguous().view(-1), entry.row, seams
            )
            weight = Weight(contents)
        if entry.expert_length:
            contents.route(layers[entry.owners[0][0]], entry.expert_length)
        elif entry.need.is_dense:
            contents.declare()
        kind = OffloadedMatrix if entry.is_linear else OffloadedTensor
        replace(entry, offloaded(weight, tensor.shape, kind))
    return layers


def _link_layers(model: nn.Module, layers: dict[nn.Module, Layer]) -> None:
    """Tells each layer of experts which is next, and gives it the gate that is beside it."""
    previous = None
    for parent in model.modules():
        for module in (child for child in parent.children() if child in layers):
            layer, count = layers[module], len(next(module.parameters()))
            beside = (child for child in parent.children() if child is not module)
            matrices = (
                it for child in beside for it in child.parameters(recurse=False)
            )
            gates = [it for it in matrices if it.ndim == 2 and len(it) == count]
            if len(gates) == 1 and not isinstance(gates[0], OffloadedTensor):
                layer.gate = gates[0]
            if previous and previous is not layer:
                previous.following = layer
            previous = layer


def _attach(
    found: Sequence[Found], tiers: Tiers
) -> Callable[[str, _native.File, int, int], _native.Piece]:
    """Attaches the files that weights are read from, and returns what registers a range of one."""
    stored = (it.in_place.contents for it in found if it.in_place)
    extents = (
        extent for it in stored if isinstance(it, InFiles) for extent in it.extents
    )
    files = {
        file: index
        for index, file in enumerate(dict.fromkeys(it.file for it in extents))
    }
    source: Any = tiers.runtime.attach(list(files)) if files else None
    return lambda name, file, start, size: source.register(
        name, files[file], start, size
    )


def _hold(entry: Found, device: torch.device, is_partial: bool) -> None:
    tensor = entry.tensor
    if isinstance(tensor, OffloadedTensor):
        replace(entry, copy_of(tensor, device=device).contiguous())
    elif tensor.device != device or is_partial:
        # Copied even where it is, since it may keep a whole checkpoint mapped.
        tensor.data = tensor.data.to(device, copy=True)
        for each in (tensor, *(alias.tensor for alias in entry.aliases)):
            each.data = tensor.data
            if each.grad is not None:
                each.grad.data = each.grad.data.to(device)


def _place_buffers(model: nn.Module, device: torch.device) -> None:
    for module in model.modules():
        for key, buffer in module._buffers.items():
            if isinstance(buffer, OffloadedTensor):
                module._buffers[key] = copy_of(buffer, device=device).contiguous()
            elif buffer is not None:
                module._buffers[key] = buffer.to(device)
