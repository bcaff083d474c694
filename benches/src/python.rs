//! The environment that the Python peers run in.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

pub(crate) fn peers_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers")
}

/// The interpreter with torch and the peers that are built on it.
pub(crate) fn interpreter() -> Result<PathBuf> {
    environment("peers", "requirements.txt")
}

/// `OFFRAMP_PEER_PYTHON`, or an environment under `target/` that is installed on first use.
pub(crate) fn environment(name: &str, requirements: &str) -> Result<PathBuf> {
    if let Some(python) = env::var_os("OFFRAMP_PEER_PYTHON") {
        return Ok(python.into());
    }
    let (folder, wanted) =
        (peers_folder().join("../../target").join(name), peers_folder().join(requirements));
    let (python, installed) = (folder.join("bin/python"), folder.join("requirements.txt"));
    if fs::read(&installed).ok() != Some(fs::read(&wanted)?) {
        eprintln!("Installing Python packages in target/{name}");
        run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
        run(Command::new(&python)
            .args(["-m", "pip", "install", "--quiet", "--requirement"])
            .arg(&wanted))?;
        fs::copy(wanted, installed)?;
    }
    Ok(python)
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status =
        command.stdout(io::stderr()).status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
