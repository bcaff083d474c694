"""The GPU's path as far as it goes without torch's kernels.

The runtime is on the stand-in driver, whose streams run late and whose memory the host cannot touch.
Models compute on the CPU, on copies that go down and up again in the order of the current stream.
"""

import ctypes
import gc
import weakref
from types import SimpleNamespace

import offramp
import pytest
import torch
from models import assert_close, loaded, saved, soon, stack, tokens, twins
from offramp import _native
from offramp.torch import _tiers, stats

pytestmark = pytest.mark.standin
CUDA = 2
USED = b"used_dltensor"


class Described(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("rank_and_type", ctypes.c_uint64),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides_offset_and_owner", ctypes.c_uint64 * 3),
        ("deleter", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
    )


def described(capsule):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = (
        ctypes.c_void_p,
        [ctypes.py_object, ctypes.c_char_p],
    )
    return Described.from_address(pointer(capsule, b"dltensor"))


class Driver:
    def __init__(self):
        self.library, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.library.standin_count.restype = ctypes.c_uint64
        self.call("cuInit", 0)
        assert self.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        self.call("cuCtxSetCurrent", context.value)

    def call(self, name, *numbers):
        assert getattr(self.library, name)(*map(ctypes.c_uint64, numbers)) == 0, name

    def stream(self):
        stream = ctypes.c_void_p()
        assert self.library.cuStreamCreate(ctypes.byref(stream), 1) == 0
        return stream.value

    def count(self, name):
        return self.library.standin_count(name.encode())


@pytest.fixture
def driver():
    driver = Driver()
    yield driver
    assert driver.count("misuses") == 0


@pytest.fixture
def streams(driver, monkeypatch):
    """Puts every new budget on the GPU. The first of the streams is the current one."""
    streams, from_dlpack = [driver.stream(), driver.stream(), 0], torch.from_dlpack

    def copied(capsule):
        view = described(capsule)
        if view.device_type != CUDA:
            return from_dlpack(capsule)
        data, address, stream = bytearray(view.shape[0]), view.address, streams[0]
        assert address % 256 == 0
        host = ctypes.addressof(ctypes.c_char.from_buffer(data))
        driver.call("cuMemcpyDtoHAsync_v2", host, address, len(data), stream)
        driver.call("cuStreamSynchronize", stream)
        before, window = bytes(data), memoryview(data)

        def release():
            if data != before:
                driver.call("cuMemcpyHtoDAsync_v2", address, host, len(data), stream)
                driver.call("cuStreamSynchronize", stream)
            view.deleter(ctypes.addressof(view))

        ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), USED)
        weakref.finalize(window, release)
        return torch.frombuffer(window, dtype=torch.uint8)

    def on_gpu(budget, _, host_budget):
        return _native.Runtime(budget, 0, max(budget, 1 << 20))

    monkeypatch.setattr(torch, "from_dlpack", copied)
    monkeypatch.setattr(_tiers, "_native", SimpleNamespace(Runtime=on_gpu))
    monkeypatch.setattr(_tiers.Tiers, "stream", lambda _: streams[0])
    return streams


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_a_checkpoint_streams_through_three_tiers_on_changing_streams(
    tmp_path, streams, kind
):
    plain, ours = loaded(saved(tmp_path, kind, tie_word_embeddings=True), "cpu")
    for _ in range(6):
        ids = tokens("cpu", 3)
        assert_close(ours(ids).logits, plain(ids).logits)
        streams.append(streams.pop(0))
    now = stats(ours)
    assert (
        min(
            now["total_gpu_memory_bytes"],
            now["transfers_to_gpu"],
            now["transfers_to_cpu"],
        )
        > 0
    )
    assert now["planned_passes"] > 0 or now["expert_hits"] > 0


def test_a_module_is_written_assembled_and_released(streams, driver):
    before = driver.count("allocated_bytes"), driver.count("registered_bytes")
    plain, ours = twins(stack(), "cpu")
    values = torch.randn(3, 256)
    with torch.no_grad():
        ours[2].weight.mul_(2), plain[2].weight.mul_(2)
    for _ in range(3):
        assert_close(ours(values), plain(values))
        assert_close(ours[2].weight.logsumexp(0), plain[2].weight.logsumexp(0))
    assert driver.count("allocated_bytes") > before[0]
    del ours
    gc.collect()
    assert soon(
        lambda: (
            (driver.count("allocated_bytes"), driver.count("registered_bytes"))
            <= before
        )
    )


def test_a_piece_is_not_overwritten_while_work_on_it_is_queued(driver):
    size, count, stream = 1 << 16, 12, driver.stream()
    runtime = _native.Runtime(3 * size, 0, 2 * count * size)
    pieces = [runtime.create("piece", size) for _ in range(count)]
    for number, piece in enumerate(pieces):
        torch.from_dlpack(runtime.acquire([piece], "h", False, 0)[0]).fill_(number)
    results = ctypes.c_uint64()
    assert (
        driver.library.cuMemAlloc_v2(
            ctypes.byref(results), ctypes.c_size_t(count * size)
        )
        == 0
    )
    for _ in range(5):
        lender = runtime.open_pass()
        for number, piece in enumerate(pieces):
            (capsule,) = lender.acquire([piece], "r", True, stream)
            source = described(capsule).address
            driver.call(
                "cuMemcpyDtoDAsync_v2",
                results.value + number * size,
                source,
                size,
                stream,
            )
            del capsule
        del lender
        found = torch.empty(count, size, dtype=torch.uint8)
        driver.call(
            "cuMemcpyDtoHAsync_v2",
            found.data_ptr(),
            results.value,
            count * size,
            stream,
        )
        driver.call("cuStreamSynchronize", stream)
        assert (found == torch.arange(count)[:, None]).all()


def test_an_optimizer_steps_arrays_on_the_gpu(driver):
    count, stream = 50_000, driver.stream()
    weights = _native.Runtime(1 << 20, 0, 1 << 20)
    pieces = [weights.create(name, 4 * count) for name in ("parameter", "gradient")]
    for piece, value in zip(pieces, (1.0, 4.0)):
        torch.from_dlpack(weights.acquire([piece], "h", False, 0)[0]).view(
            torch.float32
        ).fill_(value)
    capsules = weights.acquire(pieces, "ur", False, stream)
    driver.call("cuStreamSynchronize", stream)
    address, again = (
        described(capsules[0]).address,
        weights.try_acquire(pieces[1], stream),
    )
    assert again is not None
    for capsule in capsules:
        # As torch describes float32: one dimension, and one lane of 32 bits of code 2.
        described(capsule).rank_and_type = 1 | 2 << 32 | 32 << 40 | 1 << 48
        described(capsule).shape[0] = count
    group = (0.5, 0.9, False, 0.0), [("weight", count, "torch.float32")]
    optimizer = _native.Optimizer(
        _native.Runtime(1 << 20, None, 0), [group], 1 << 16, 1, 0
    )
    optimizer.step([(0, *capsules)])
    found = torch.empty(count)
    driver.call("cuMemcpyDtoHAsync_v2", found.data_ptr(), address, 4 * count, stream)
    driver.call("cuStreamSynchronize", stream)
    assert (found == -1).all()


def test_a_gpu_that_is_missing_or_full_is_named(driver):
    with pytest.raises(offramp.DeviceError, match="no cuda:7"):
        _native.Runtime(1 << 20, 7, 1 << 20)
    with pytest.raises(offramp.NoSpaceError, match="does not fit"):
        _native.Runtime(1 << 40, 0, 1 << 20)
