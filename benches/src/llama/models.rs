//! The real models: the user's files, or Q4_K_M files made from the hub's checkpoints.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::contestant::llama_program;
use crate::python;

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

/// Made once, in `target/llama/models`.
fn quantised(hub_name: &str) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/llama/models");
    let file = folder.join(format!("{}-Q4_K_M.gguf", hub_name.replace('/', "-")));
    if file.is_file() {
        return Ok(file);
    }
    eprintln!("Making a Q4_K_M file of {hub_name} in target/llama/models");
    let quantize = llama_program("llama-quantize")?;
    let python = python::environment("llama/gguf", "requirements-gguf.txt")?;
    fs::create_dir_all(&folder)?;
    let scratch = tempfile::tempdir_in(&folder)?;
    let (whole, small) = (scratch.path().join("BF16"), scratch.path().join("Q4_K_M"));
    let script = python::peers_folder().join("make_gguf.py");
    python::run(Command::new(python).arg(script).arg(hub_name).arg(&whole))?;
    python::run(Command::new(quantize).args([&whole, &small]).arg("Q4_K_M"))?;
    fs::rename(small, &file)?;
    Ok(file)
}
