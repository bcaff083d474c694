//! Python environments under `target/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::process::complete;

/// `OFFRAMP_PEER_PYTHON`, or the interpreter in `target/FOLDER`, which gets `requirements` on first use.
pub fn environment(folder: &str, requirements: &Path) -> Result<PathBuf> {
    if let Some(python) = env::var_os("OFFRAMP_PEER_PYTHON") {
        return Ok(python.into());
    }
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let prefix = workspace.join("target").join(folder);
    let (python, installed) = (prefix.join("bin/python"), prefix.join("requirements.txt"));
    if fs::read(&installed).ok() != Some(fs::read(requirements)?) {
        eprintln!("Installing Python packages in target/{folder}");
        complete(Command::new("python3").args(["-m", "venv"]).arg(&prefix))?;
        let install = ["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"];
        complete(Command::new(&python).args(install).arg(requirements))?;
        fs::copy(requirements, installed)?;
    }
    Ok(python)
}
