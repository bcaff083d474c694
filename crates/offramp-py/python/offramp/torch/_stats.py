"""What a budget holds and has moved, as numbers and as a page."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

from .. import _native
from .._errors import InvalidRequestError
from ._budget import Budget
from ._optimizers import OffloadedOptimizer
from ._placement import PLACEMENTS, Placement, models_in


class Stats(TypedDict):
    """The five fields of `CPUOffloadStats` come first. Counts are from the start."""

    total_cpu_memory_bytes: int
    total_gpu_memory_bytes: int
    transfers_to_cpu: int
    transfers_to_gpu: int
    transfer_time_ms: float
    budget_bytes: int
    offloaded_bytes: int
    peak_bytes: int
    read_bytes: int
    stall_seconds: float
    passes: int
    planned_passes: int
    expert_hits: int
    expert_misses: int


def stats(subject: object) -> Stats:
    """The statistics of a model, a pipeline, an optimizer or a `Budget`.

    Those that share a budget share its statistics.
    """
    if optimizer := _optimizer_in(subject):
        if isinstance(optimizer._budget, Budget):
            return stats(optimizer._budget)
        if not (state := optimizer.state.offloaded):
            return _stats(None, optimizer._budget.bytes or 0, 0)
        result = _stats(state.runtime, state.budget_bytes, state.bytes)
        result.update(state.summary())
        return result
    placement = _placement_of(subject)
    runtime = placement.tiers.runtime if placement.tiers else None
    result = _stats(runtime, placement.budget_bytes, placement.weight_bytes)
    is_on_gpu = placement.device.type == "cuda"
    result["total_gpu_memory_bytes" if is_on_gpu else "total_cpu_memory_bytes"] += (
        placement.held_bytes
    )
    result["peak_bytes"] += placement.held_bytes
    return result


@contextmanager
def report(
    subject: object,
    html: str | PathLike[str] | None = None,
    *,
    chrome_trace: str | PathLike[str] | None = None,
    passes: int = 8,
) -> Iterator[None]:
    """Records the first `passes` inside the block, and writes them as a page, a trace, or both."""
    if html is None and chrome_trace is None or passes < 1:
        raise InvalidRequestError(
            "a report needs a file to write, and at least one pass"
        )
    optimizer = _optimizer_in(subject)
    tiers = None if optimizer else _placement_of(subject).tiers
    if not optimizer and not tiers:
        raise InvalidRequestError(
            "the whole model is in memory, so there are no moves to report"
        )
    runtime = tiers.runtime if tiers else optimizer._ready().runtime  # type: ignore[union-attr]
    if tiers:
        tiers.passes.end_own()
    runtime.record(passes)
    try:
        yield
        if tiers:
            tiers.passes.end_own()
        texts = _native.report(runtime, type(subject).__name__)
    finally:
        runtime.record(0)
    if texts is None:
        raise InvalidRequestError("nothing that is offloaded ran inside the block")
    for path, text in zip((html, chrome_trace), texts):
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")


def _optimizer_in(subject: object) -> OffloadedOptimizer | None:
    # accelerate wraps the optimizer of a `Trainer`.
    optimizer = getattr(subject, "optimizer", subject)
    return optimizer if isinstance(optimizer, OffloadedOptimizer) else None


def _placement_of(subject: object) -> Placement:
    if isinstance(subject, Budget):
        tiers, sizes = subject._tiers, (subject._weight_bytes, subject._held_bytes)
        return Placement(subject.device, tiers.division.budget_bytes, *sizes, tiers)
    # A pipeline of transformers has its model in an attribute, and peft's has it as a descendant.
    holder = (
        subject if hasattr(subject, "modules") else getattr(subject, "model", subject)
    )
    modules = (module for model in models_in(holder) for module in model.modules())
    placement = next((PLACEMENTS[it] for it in modules if it in PLACEMENTS), None)
    if placement is None:
        raise InvalidRequestError(
            f"this {type(subject).__name__} has not been offloaded"
        )
    return _placement_of(placement.shared) if placement.shared else placement


def _stats(runtime: _native.Runtime | None, budget: int, offloaded: int) -> Stats:
    result: Any = dict.fromkeys(Stats.__annotations__, 0)
    result |= {"transfer_time_ms": 0.0, "stall_seconds": 0.0}
    result |= {"budget_bytes": budget, "offloaded_bytes": offloaded}
    if runtime:
        both = json.loads(runtime.stats())
        scheduler = both["scheduler"]
        result |= both["summary"]
        result |= {
            name: scheduler[name]
            for name in ("stall_seconds", "passes", "planned_passes")
        }
        result |= {
            f"expert_{name}": scheduler["experts"][name] for name in ("hits", "misses")
        }
        result["peak_bytes"] = scheduler["tiers"][0]["peak_bytes"]
        result["read_bytes"] = sum(
            it["bytes"] for it in scheduler["links"] if it["to"] == 0
        )
    complete: Stats = result
    return complete
