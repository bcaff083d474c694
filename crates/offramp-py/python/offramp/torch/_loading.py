"""`from_pretrained`: the library's own loading, on tensors that stay in their files.

The library resolves names, downloads, renames, fuses and ties as it always does. For the length of the
call, and on its thread alone, the functions through which it would read weights are ours.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from typing import Any, NoReturn, Protocol, TypeVar

import torch
from torch import nn

from .._errors import InvalidRequestError, UnsupportedError
from ._budget import Budget, Device, Size
from ._checkpoint import Checkpoint
from ._in_files import Conversions
from ._placement import PLACEMENTS, Request, models_in, place
from ._tensor import attributes_of, offloaded
from ._weight import Weight

_Model_co = TypeVar("_Model_co", covariant=True)

_LOADING = threading.RLock()
_MIN_CONVERTED_BYTES = 64 << 10
_NOT_PLACED_BY_OTHERS = "Offramp places the weights, by `budget` and `device`"
_REFUSED_ARGUMENTS = {
    "device_map": _NOT_PLACED_BY_OTHERS,
    "max_memory": _NOT_PLACED_BY_OTHERS,
    "tp_plan": _NOT_PLACED_BY_OTHERS,
    "distributed_config": _NOT_PLACED_BY_OTHERS,
    "parallel_config": _NOT_PLACED_BY_OTHERS,
    "quantization_config": "quantised weights cannot be streamed",
    "gguf_file": "`offramp exec` runs a GGUF file, with llama.cpp",
    "use_flashpack": "only safetensors can be streamed",
}


class _Loadable(Protocol[_Model_co]):
    def from_pretrained(self, name: Any, /, *args: Any, **kwargs: Any) -> _Model_co: ...


def from_pretrained(
    cls: _Loadable[_Model_co],
    name_or_folder: str | PathLike[str],
    *,
    budget: Size | Budget | None = None,
    device: Device | None = None,
    host_budget: Size | None = None,
    **kwargs: Any,
) -> _Model_co:
    """What `cls.from_pretrained` gives, with weights that are read in place and never all in memory.

    `cls` is a model class of transformers or diffusers, an auto class, or a diffusers pipeline, whose
    models then share the budget. `budget`, `device` and `host_budget` are as for `offload`, and a
    percentage is of the weights in the model's `dtype`. Other arguments go to `cls.from_pretrained`.
    """
    request = Request(budget, device, host_budget)
    if not hasattr(cls, "from_pretrained"):
        raise InvalidRequestError(
            f"{cls!r} has no `from_pretrained`: build it, and call `offload`"
        )
    for name, reason in _REFUSED_ARGUMENTS.items():
        if kwargs.get(name):
            raise UnsupportedError(f"leave `{name}` out: {reason}")
    if kwargs.get("low_cpu_mem_usage") is False:
        raise UnsupportedError(
            "leave `low_cpu_mem_usage=False` out: it reads the whole model"
        )
    kwargs.pop("disable_mmap", None)
    with _LOADING, torch.inference_mode(False), _reading_in_place():
        loaded = cls.from_pretrained(name_or_folder, **kwargs)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    # A component that was passed in and is offloaded already keeps its own budget.
    given = {
        id(it)
        for it in kwargs.values()
        if isinstance(it, nn.Module) and it in PLACEMENTS
    }
    place([it for it in models_in(model) if id(it) not in given], request)
    return loaded


@contextmanager
def _reading_in_place() -> Iterator[None]:
    with ExitStack() as stack:

        def replace(holder: object, name: str, ours: Callable[..., Any]) -> None:
            chosen = _on_this_thread(ours, getattr(holder, name), stack)
            stack.enter_context(_set(holder, name, chosen))

        # Imported first, so that they bind the real functions.
        transformers = _module("transformers", "modeling_utils")
        diffusers = _module("diffusers", "models.modeling_utils")
        replace(import_module("safetensors.torch"), "safe_open", _open)
        replace(import_module("safetensors"), "safe_open", _open)
        if transformers:
            replace(transformers, "safe_open", _open)
            replace(transformers, "load_state_dict", _refuse_pickle)
            replace(transformers, "get_hf_quantizer", _refuse_quantizer)
            replace(transformers, "convert_and_load_state_dict_in_model", _converting())
            if hasattr(transformers, "_is_on_hf_mount"):
                replace(transformers, "_is_on_hf_mount", lambda *_: False)
        if diffusers:
            shards = import_module("diffusers.models.model_loading_utils")
            replace(diffusers, "load_state_dict", _refuse_pickle)
            replace(shards, "load_state_dict", _refuse_pickle)
            replace(diffusers.DiffusersAutoQuantizer, "from_config", _quantised)
            replace(
                diffusers.DiffusersAutoQuantizer,
                "merge_quantization_configs",
                _quantised,
            )
            stack.enter_context(_set(diffusers, "HF_ENABLE_PARALLEL_LOADING", False))
        yield


def _module(library: str, name: str) -> Any:
    """A module of a library that may be used. A pipeline of diffusers imports transformers late."""
    is_wanted = (
        library in sys.modules
        or library == "transformers"
        and "diffusers" in sys.modules
    )
    if not is_wanted or find_spec(library) is None:
        return None
    version = import_module(library).__version__
    if library == "transformers" and int(version.split(".")[0]) < 5:
        raise UnsupportedError(
            f"transformers {version} is too old: Offramp needs version 5"
        )
    return import_module(f"{library}.{name}")


@contextmanager
def _set(holder: object, name: str, value: object) -> Iterator[None]:
    original = vars(holder)[name]
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, original)


def _on_this_thread(
    ours: Callable[..., Any], theirs: Callable[..., Any], stack: ExitStack
) -> Callable[..., Any]:
    """`ours`, which gets `theirs` first. A module that is imported meanwhile may keep the result."""
    threads = {threading.get_ident()}
    stack.callback(threads.clear)

    def chosen(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() in threads:
            return ours(theirs, *args, **kwargs)
        return theirs(*args, **kwargs)

    return chosen


def _open(
    theirs: Callable[..., Any], filename: str, *args: Any, **kwargs: Any
) -> Checkpoint:
    checkpoint = Checkpoint(filename)
    with theirs(filename, "np") as file:
        checkpoint.stored_metadata = file.metadata()
    return checkpoint


def _refuse_pickle(
    theirs: Callable[..., Any], file: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(file, (str, PathLike)) and not str(file).endswith(".safetensors"):
        raise UnsupportedError(
            f"{file} is a pickle, and only safetensors can be streamed: load the model once without "
            "Offramp and call `save_pretrained`, or give the loaded model to `offload`"
        )
    return theirs(file, *args, **kwargs)


def _refuse_quantizer(
    theirs: Callable[..., Any], config: Any, *args: Any, **kwargs: Any
) -> Any:
    for part in (config, config.get_text_config(decoder=True)):
        if settings := getattr(part, "quantization_config", None):
            _quantised(theirs, settings)
    return theirs(config, *args, **kwargs)


def _quantised(theirs: object, settings: Any, *_: object, **__: object) -> NoReturn:
    settings = settings if isinstance(settings, dict) else vars(settings)
    raise UnsupportedError(
        f"this checkpoint is quantised ({settings.get('quant_method', 'bitsandbytes')!r}), and cannot "
        "be streamed: load an unquantised one, or run a GGUF file with `offramp exec`"
    )


def _converting() -> Callable[..., Any]:
    """Has each weight that transformers really computes go to a file as soon as it is set."""
    conversions: list[Conversions] = []
    thread = threading.get_ident()

    def keep(module: nn.Module, name: str, tensor: nn.Parameter) -> nn.Parameter | None:
        is_computed = type(tensor) is nn.Parameter and tensor.is_cpu
        if (
            threading.get_ident() != thread
            or not is_computed
            or tensor.nbytes < _MIN_CONVERTED_BYTES
        ):
            return None
        if not conversions:
            conversions.append(Conversions())
        weight = Weight(conversions[0].add(name, tensor))
        kept = nn.Parameter(offloaded(weight, tensor.shape), tensor.requires_grad)
        vars(kept).update(attributes_of(tensor))
        return kept

    def convert(theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        register: Any = nn.modules.module.register_module_parameter_registration_hook
        with register(keep):
            return theirs(*args, **kwargs)

    return convert
