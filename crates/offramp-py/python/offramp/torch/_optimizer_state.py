"""An optimizer's state in a runtime, for one fixed list of parameters."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.dlpack import to_dlpack

from .. import _native
from .._errors import BudgetTooSmallError, InvalidRequestError, UnsupportedError
from ._budget import Amount, Budget, default_bytes
from ._division import PAGE
from ._temporary import temporary
from ._tensor import OffloadedTensor

Rule = tuple[float, ...]
Entry = dict[str, torch.Tensor]
"""One parameter's state, as torch's optimizers keep it."""
_Due = tuple[int, torch.Tensor, torch.Tensor]
"""A parameter's index, its values and its gradient."""

_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_MAX_CHUNK_BYTES = 32 << 20
_MIN_BUDGET_BYTES = 256 << 10
# A GPU's arrays pass through up to this many chunks.
_STAGING_CHUNKS = 6


class Group(NamedTuple):
    rule: Rule
    moments: tuple[str, ...]
    parameters: Sequence[torch.Tensor]


class _Form(NamedTuple):
    group: int
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


class State:
    def __init__(self, groups: Sequence[Group], budget: Amount | Budget) -> None:
        self.moments = [group.moments for group in groups]
        self._places: dict[torch.Tensor, tuple[int, _Form]] = {}
        described, gpus, self.bytes = [], set(), 0
        for number, group in enumerate(groups):
            arrays = []
            for position, parameter in enumerate(group.parameters):
                values, name = (
                    local(parameter),
                    f"parameter {position} of group {number}",
                )
                _check(name, values, parameter in self._places)
                self._places[parameter] = len(self._places), _form(number, values)
                arrays.append((name, values.numel(), str(values.dtype)))
                has_master = values.dtype != torch.float32
                self.bytes += 4 * values.numel() * (len(group.moments) + has_master)
                gpus |= {values.device.index} if values.is_cuda else set()
            described.append((group.rule, arrays))
        if len(gpus) > 1:
            raise UnsupportedError("one optimizer serves one GPU: make one for each")
        self._gpu = next(iter(gpus), None)
        self._passes = budget._tiers.passes if isinstance(budget, Budget) else None
        self.runtime, self.budget_bytes, chunk_bytes = self._runtime(budget)
        threads = torch.get_num_threads()
        self._native = _native.Optimizer(
            self.runtime, described, chunk_bytes, threads, self._gpu
        )

    def _runtime(self, budget: Amount | Budget) -> tuple[_native.Runtime, int, int]:
        """With the budget and the size of a chunk. No more is mapped than the state can use."""
        if isinstance(budget, Budget):
            size = budget._tiers.host_bytes
            return budget._tiers.runtime, size, min(size // 16, _MAX_CHUNK_BYTES)
        given = budget.of(self.bytes)
        is_whole = (
            (budget.percent or 0) >= 100
            or budget.percent is not None
            and not self.bytes
        )
        size = default_bytes(torch.device("cpu")) if given is None else given
        if is_whole:
            size = 2 * self.bytes + 16 * _MAX_CHUNK_BYTES
        if size < _MIN_BUDGET_BYTES and budget.percent is None:
            raise BudgetTooSmallError(
                f"a budget of {size} bytes is too small for an optimizer: the smallest that works is "
                f"{_MIN_BUDGET_BYTES} bytes"
            )
        size = max(size, _MIN_BUDGET_BYTES)
        chunk = min(size // 16, _MAX_CHUNK_BYTES, max(self.bytes, 4 << 20))
        padding = (
            PAGE * (2 * self.bytes // chunk + len(self._places)) + self.bytes // 128
        )
        staging = _STAGING_CHUNKS * chunk if self._gpu is not None else 0
        mapped = min(size, self.bytes + padding + staging + _MIN_BUDGET_BYTES)
        return _native.Runtime(mapped, None, 0), mapped if is_whole else size, chunk

    def has(self, group: int, parameter: torch.Tensor) -> bool:
        """Whether it has room for the parameter as that is now."""
        place = self._places.get(parameter)
        return place is not None and place[1] == _form(group, local(parameter))

    def step(
        self, rules: Sequence[Rule], due: Sequence[tuple[torch.Tensor, torch.Tensor]]
    ) -> None:
        """Updates each parameter by its gradient."""
        self._native.set_rules(rules)
        direct: list[_Due] = []
        indirect: list[_Due] = []
        for parameter, gradient in due:
            values = local(parameter)
            is_direct = values.is_contiguous() and not isinstance(
                values, OffloadedTensor
            )
            subset = self._places[parameter][0], values, local(gradient)
            (direct if is_direct else indirect).append(subset)
        self._step(direct)
        torch.autograd.graph.increment_version([parameter for parameter, _ in due])
        for index, values, gradient in indirect:
            copy = values.clone(memory_format=torch.contiguous_format)
            self._step([(index, copy, gradient)])
            values.copy_(copy)

    def _step(self, subset: Sequence[_Due]) -> None:
        arrays = [
            (index, to_dlpack(values), to_dlpack(gradient.resolve_neg().contiguous()))
            for index, values, gradient in subset
        ]
        if self._gpu is not None:
            torch.cuda.current_stream(self._gpu).synchronize()
        if self._passes:
            self._passes.end_own()
        self._native.step(arrays)

    def stepped(self) -> list[torch.Tensor]:
        return [parameter for parameter in self._places if self.has_stepped(parameter)]

    def has_stepped(self, parameter: torch.Tensor) -> bool:
        """Whether there is any state to read."""
        if (place := self._places.get(parameter)) is None:
            return False
        return bool(
            self._native.steps_of(place[0]) and self._native.state_names(place[0])
        )

    def read(self, parameter: torch.Tensor) -> Entry:
        """A copy of its state."""
        index, form = self._places[parameter]
        names, make = self._native.state_names(index), _in_memory
        if self.bytes > self.budget_bytes:
            make = temporary
        arrays = [make(form.shape, torch.float32) for _ in names]
        self._native.read_state(index, [to_dlpack(array) for array in arrays])
        entry = {name: _like(parameter, array) for name, array in zip(names, arrays)}
        if "exp_avg" not in entry:
            return entry
        return {
            "step": torch.tensor(float(self._native.steps_of(index)), device="cpu"),
            **entry,
        }

    def write(self, parameter: torch.Tensor, entry: Mapping[str, Any]) -> None:
        """What the entry lacks starts as zeros."""
        index, shape = self._places[parameter][0], local(parameter).shape
        arrays = [
            torch.zeros(shape, dtype=torch.float32, device="cpu")
            if entry.get(name) is None
            else local(entry[name]).detach().to("cpu", torch.float32).contiguous()
            for name in self._native.state_names(index)
        ]
        steps = int(entry.get("step", bool(entry)))
        self._native.write_state(index, steps, [to_dlpack(array) for array in arrays])

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads(self._native.stats())
        return summary


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part, if it is a `DTensor`."""
    part: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return part


def _like(parameter: Any, part: torch.Tensor) -> Any:
    if local(parameter) is parameter:
        return part
    mesh, placements = parameter.device_mesh, parameter.placements
    return parameter.from_local(
        part, mesh, placements, shape=parameter.shape, stride=parameter.stride()
    )


def _in_memory(shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def _form(group: int, values: torch.Tensor) -> _Form:
    return _Form(group, values.shape, values.dtype, values.device)


def _check(name: str, values: torch.Tensor, is_repeated: bool) -> None:
    if is_repeated:
        raise InvalidRequestError(f"{name} is in the optimizer twice")
    is_ordinary = type(values) in (torch.Tensor, torch.nn.Parameter)
    is_ordinary |= isinstance(values, OffloadedTensor)
    is_near = values.device.type in ("cpu", "cuda") and values.layout == torch.strided
    if values.dtype not in _TYPES or not is_ordinary or not is_near:
        raise UnsupportedError(
            f"{name} is a {type(values).__name__} of {values.dtype} on {values.device}: Offramp trains "
            "dense float32, bfloat16 and float16 tensors, on the CPU or a CUDA device"
        )
