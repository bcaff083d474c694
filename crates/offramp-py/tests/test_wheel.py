import subprocess
import sys
from importlib import metadata
from pathlib import Path

import offramp
import pytest

pytestmark = pytest.mark.wheel


def test_the_command_is_installed_with_its_library():
    package = Path(offramp.__file__).parent
    places = (package.parent / "bin/offramp", Path(sys.prefix) / "bin/offramp")
    command = next(place for place in places if place.exists())
    run = [command, "exec", "--", "cat", "/proc/self/maps"]
    done = subprocess.run(run, capture_output=True, text=True, check=True, cwd="/")
    assert (
        str(command.with_name("libofframp_preload.so")) in done.stdout
        and not done.stderr
    )


def test_one_typed_module_serves_every_python_and_links_no_engine():
    package = Path(offramp.__file__).parent
    assert metadata.version("offramp") == offramp.__version__
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    script = "import offramp; print(open('/proc/self/maps').read())"
    maps = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "_native.abi3.so" in maps.stdout
    assert "libtorch" not in maps.stdout and "libcuda" not in maps.stdout
