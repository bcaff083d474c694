//! Reading and writing the files that a command is given.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    offramp::transfer::read_text(path, max_bytes)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Refuses an output that is named twice, is an input, or is a file of a model whose folder is an input.
pub(crate) fn refuse_to_overwrite<'a>(
    inputs: impl Iterator<Item = PathBuf>,
    outputs: impl Iterator<Item = &'a PathBuf>,
) -> Result<()> {
    let inputs = inputs.flat_map(|input| {
        let in_folder = fs::read_dir(&input).into_iter().flatten().flatten();
        let model_files = in_folder.map(|entry| entry.path()).filter(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            ["config.json", "tokenizer", ".safetensors"].iter().any(|part| name.contains(part))
        });
        model_files.chain([input])
    });
    let (inputs, mut seen) = (Vec::from_iter(inputs.flat_map(fs::canonicalize)), HashSet::new());
    for path in outputs {
        let is_input = path.is_file() && inputs.contains(&path.canonicalize()?);
        ensure!(!is_input, "{} is an input, and would be overwritten", path.display());
        let is_new = seen.insert(std::path::absolute(path)?);
        ensure!(is_new || path.starts_with("/dev"), "{} is named for two outputs", path.display());
    }
    Ok(())
}

/// Writes an output, if it was asked for.
pub(crate) fn save(path: Option<&Path>, contents: impl FnOnce() -> String) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, contents()).with_context(|| format!("cannot write {}", path.display()))
}
