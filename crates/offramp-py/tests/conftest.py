import os

import pytest

# Every model is generated here, so nothing may be asked of the hub.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

import torch

NEEDS = {
    "cuda": "a GPU, and --device=cuda",
    "standin": "the stand-in CUDA driver, and --standin",
    "wheel": "an installed wheel, and --wheel",
}


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--standin", action="store_true")
    parser.addoption("--wheel", action="store_true")


def pytest_configure(config):
    for name, need in NEEDS.items():
        config.addinivalue_line("markers", f"{name}: needs {need}")


def pytest_runtest_setup(item):
    option = item.config.getoption
    has = {
        "cuda": option("device") == "cuda",
        "standin": option("standin"),
        "wheel": option("wheel"),
    }
    for name, need in NEEDS.items():
        if item.get_closest_marker(name) and not has[name]:
            pytest.skip(f"it needs {need}")


@pytest.fixture
def device(request):
    return request.config.getoption("device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    # Splitting a convolution would otherwise show TF32's rounding.
    torch.backends.cudnn.allow_tf32 = False
