//! Has transformers answer freshly generated cases, and holds Offramp to those answers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cargo::cargo;

const OUTPUT: &str = "target/reference";
const PACKAGES: [&str; 4] = ["torch==2.16.0", "transformers==5.27.1", "peft", "jinja2"];
/// Each generator, and the file that its test reads.
const GENERATORS: [(&str, &str); 3] = [
    ("crates/offramp/tests/reference/folders.py", "folders.json"),
    ("crates/offramp-model/tests/reference/templates.py", "templates.json"),
    ("crates/offramp-model/tests/reference/tokenizer_folders.py", "tokenizers.json"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// How many cases of each kind to generate
    #[arg(long, default_value_t = 1000, value_name = "N")]
    count: u32,
    /// The same seed gives the same cases
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u32,
}

pub(crate) fn run(Options { count, seed }: &Options) -> Result<()> {
    fs::create_dir_all(OUTPUT)?;
    let (python, output) = (interpreter()?, Path::new(OUTPUT).canonicalize()?);
    for (script, file) in GENERATORS {
        let options = [format!("--seed={seed}"), format!("--count={count}")];
        complete(Command::new(&python).arg(script).args(options).arg(output.join(file)))?;
    }
    let mut tests = cargo("test --workspace --test folders --test text -- --nocapture");
    complete(tests.env("OFFRAMP_REFERENCE_DIR", output))
}

/// `OFFRAMP_PEER_PYTHON`, or an environment of its own.
fn interpreter() -> Result<PathBuf> {
    if let Some(python) = env::var_os("OFFRAMP_PEER_PYTHON") {
        return Ok(python.into());
    }
    let folder = Path::new(OUTPUT).join("python");
    complete(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
    complete(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(PACKAGES))?;
    Ok(folder.join("bin/python"))
}

fn complete(command: &mut Command) -> Result<()> {
    let status =
        command.stdout(io::stderr()).status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
