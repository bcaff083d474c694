"""PyTorch models and optimizers within a memory budget."""

from . import _operations  # noqa: F401 (It registers what offloaded tensors can do.)
from ._budget import Budget
from ._loading import from_pretrained
from ._optimizers import SGD, AdamW
from ._placement import offload
from ._stats import Stats, report, stats
from ._tensor import OffloadedTensor

__all__ = [
    "SGD",
    "AdamW",
    "Budget",
    "OffloadedTensor",
    "Stats",
    "from_pretrained",
    "offload",
    "report",
    "stats",
]
