"""Keeps torch's idle workers from spinning on the cores that transfers need.

After each kernel, GNU OpenMP's workers spin for several milliseconds. With a worker on every core,
that can cost a virtual disk a third of its speed. They sleep at once when OpenMP counts more threads than cores,
so a second team is kept parked while weights stream. With cores to spare it changes nothing.
"""

import threading
import time

import torch

# Enough values for torch to share them out.
_PARALLEL_VALUES = 1 << 16

_lock = threading.Lock()
_parked: threading.Thread | None = None
_until = 0.0


def spare_cores(seconds: float) -> None:
    """Has idle workers sleep, for at least that long from now."""
    global _parked, _until
    _until = max(_until, time.monotonic() + seconds)
    if _parked and _parked.is_alive() or not _lock.acquire(blocking=False):
        return
    try:
        has_team = threading.Event()
        _parked = threading.Thread(
            target=_park, args=[has_team], name="offramp", daemon=True
        )
        _parked.start()
        # The interpreter must not end while a daemon is inside torch.
        has_team.wait()
    finally:
        _lock.release()


def _park(has_team: threading.Event) -> None:
    try:
        torch.ones(_PARALLEL_VALUES, device="cpu").add_(1)
    finally:
        has_team.set()
    while (left := _until - time.monotonic()) > 0:
        time.sleep(left)
