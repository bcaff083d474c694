//! The real models: the user's files, or Q4_K_M files made from the hub's checkpoints.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use offramp_testing::process::complete;
use offramp_testing::python::environment;

use super::contestant::llama_program;
use crate::python::peers_folder;

pub(super) const DENSE: Source = Source {
    name: "dense",
    variable: "OFFRAMP_LLAMA_DENSE",
    hub_name: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
};
pub(super) const MIXTURE: Source = Source {
    name: "mixture",
    variable: "OFFRAMP_LLAMA_MIXTURE",
    hub_name: "ibm-granite/granite-3.1-1b-a400m-instruct",
};

pub(super) struct Source {
    name: &'static str,
    variable: &'static str,
    hub_name: &'static str,
}

pub(super) struct Model {
    pub(super) name: &'static str,
    pub(super) file: PathBuf,
}

impl Source {
    pub(super) fn open(&self) -> Result<Model> {
        let Self { name, variable, hub_name } = *self;
        let file = match env::var_os(variable) {
            Some(file) => {
                fs::canonicalize(file).with_context(|| format!("cannot open ${variable}"))
            }
            None => quantised(hub_name).with_context(|| {
                format!("cannot convert {hub_name}: set {variable} to a GGUF file")
            }),
        };
        Ok(Model { name, file: file? })
    }
}

fn quantised(hub_name: &str) -> Result<PathBuf> {
    made_once(hub_name, "Q4_K_M", |file| {
        let (quantize, whole) = (llama_program("llama-quantize")?, file.with_extension("whole"));
        convert(hub_name, &whole)?;
        complete(Command::new(quantize).args([&whole, file]).arg("Q4_K_M"))
    })
}

/// A hub model as a GGUF file, with its weights as they are.
pub(crate) fn in_bfloat16(hub_name: &str) -> Result<PathBuf> {
    made_once(hub_name, "BF16", |file| convert(hub_name, file))
}

fn convert(hub_name: &str, file: &Path) -> Result<()> {
    let python = environment("llama/gguf", &peers_folder().join("requirements-gguf.txt"))?;
    complete(Command::new(python).arg(peers_folder().join("make_gguf.py")).arg(hub_name).arg(file))
}

/// The file stays in `target/llama/models`.
fn made_once(
    hub_name: &str,
    kind: &str,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/llama/models");
    let file = folder.join(format!("{}-{kind}.gguf", hub_name.replace('/', "-")));
    if !file.is_file() {
        eprintln!("Making a {kind} file of {hub_name} in target/llama/models");
        fs::create_dir_all(&folder)?;
        let scratch = tempfile::tempdir_in(&folder)?;
        make(&scratch.path().join(kind))?;
        fs::rename(scratch.path().join(kind), &file)?;
    }
    Ok(file)
}
