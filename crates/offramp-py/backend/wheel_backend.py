"""Builds the wheel with maturin, and puts the `offramp` command and its library in it.

The setting `profile=dev` builds without optimisation.
"""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin

Settings = dict[str, Any] | None

_DATA = Path("target/wheel-data")
# Side by side is the one layout that every way of installing keeps, `--target` included.
_SCRIPTS = ("offramp", "libofframp_preload.so")


def build_wheel(
    wheel_directory: str,
    config_settings: Settings = None,
    metadata_directory: str | None = None,
) -> str:
    name: str = maturin.build_wheel(
        wheel_directory, _prepared(config_settings), metadata_directory
    )
    return name


def build_editable(
    wheel_directory: str,
    config_settings: Settings = None,
    metadata_directory: str | None = None,
) -> str:
    settings = _prepared(config_settings)
    name: str = maturin.build_editable(wheel_directory, settings, metadata_directory)
    return name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    _DATA.mkdir(parents=True, exist_ok=True)
    name: str = maturin.build_sdist(sdist_directory, config_settings)
    return name


def _prepared(given: Settings) -> Settings:
    """Builds the command and its library, and returns maturin's settings."""
    if shutil.which("cargo") is None:
        raise SystemExit(
            "Building Offramp needs Rust 1.95, a C compiler and make: cargo is missing"
        )
    settings = dict(given or {})
    profile = settings.pop("profile", "release")
    build = ["cargo", "build", "--locked", f"--profile={profile}"]
    build += ["--package=offramp-cli", "--package=offramp-preload"]
    if profile == "dev":
        # As the workspace's tests are built, so that candle is not compiled again.
        build += ["--package=offramp-unify", "--features=below-candle"]
    build.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(
        build, check=True, stdout=subprocess.PIPE
    ).stdout.splitlines()
    built = {
        Path(it).name: it
        for line in messages
        for it in json.loads(line).get("filenames", [])
    }
    shutil.rmtree(_DATA, ignore_errors=True)
    folder = _DATA / "scripts"
    folder.mkdir(parents=True)
    for name in _SCRIPTS:
        subprocess.run(["strip", built[name], "-o", folder / name], check=True)
    arguments = f"--profile {profile} {settings.get('maturin.build-args', '')}"
    return settings | {"maturin.build-args": arguments}
