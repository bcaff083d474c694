//! Python environments under `target/`, and the wheel.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use offramp_testing::process::complete;

use crate::cargo::without_xtasks_variables;

const FOLDER: &str = "target/python";
const BYTECODE: &str = "bytecode";
pub(crate) const TESTS: &str = "crates/offramp-py/tests";
const REQUIREMENTS: &str = "crates/offramp-py/tests/requirements.txt";

/// `OFFRAMP_PEER_PYTHON`, or an environment with torch and the libraries that the tests use.
pub(crate) fn interpreter() -> Result<PathBuf> {
    offramp_testing::python::environment("python/environment", REQUIREMENTS.as_ref())
}

pub(crate) fn bytecode_folder() -> Result<PathBuf> {
    Ok(path::absolute(FOLDER)?.join(BYTECODE))
}

/// Puts the tests' version of pytest in `folder`. It is plain Python, with what 3.10 lacks for it.
pub(crate) fn install_pytest(python: &Path, folder: &Path) -> Result<()> {
    let mut install = pip(python, "install --no-compile pytest exceptiongroup tomli --constraint");
    complete(install.arg(REQUIREMENTS).arg("--target").arg(folder))
}

/// The wheel, built from the checkout and installed in a folder of its own.
pub(crate) struct Wheel {
    python: PathBuf,
    folder: PathBuf,
}

impl Wheel {
    /// `profile` is `dev` or `release`.
    pub(crate) fn install(python: PathBuf, profile: &str) -> Result<Self> {
        let folder = path::absolute(FOLDER)?.join(profile);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let mut install = pip(&python, "install --no-deps . --config-settings");
        complete(install.arg(format!("profile={profile}")).arg("--target").arg(&folder))?;
        Ok(Self { python, folder })
    }

    /// Lets `command`, and any Python that it starts, import the package.
    pub(crate) fn lend<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("OFFRAMP_PEER_PYTHON", &self.python).env("PYTHONPATH", &self.folder);
        // Without compiled modules, importing torch takes several times as long.
        command.env_remove("PYTHONDONTWRITEBYTECODE");
        command.env("PYTHONPYCACHEPREFIX", self.folder.with_file_name(BYTECODE))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn python(&self) -> Command {
        let mut command = Command::new(&self.python);
        self.lend(&mut command);
        command
    }
}

pub(crate) fn pip(python: &Path, words: &str) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", "pip", "--quiet"]).args(words.split(' '));
    without_xtasks_variables(command)
}
