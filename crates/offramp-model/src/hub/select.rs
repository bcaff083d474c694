//! Which of a repository's files make up its model, as transformers chooses them.

use std::collections::BTreeSet;
use std::path::Path;

use offramp_transfer::Checkpoint;

use super::retry::Failure;
use crate::Error;
use crate::folder::{ADAPTER, CONFIG, GENERATION, QUANTIZATION, TEXT_FILES, read_fields};

pub(super) const TEMPLATES: &str = "additional_chat_templates/";
const MAX_NAMED_FILES: usize = 40;

/// How much of a model is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Description,
    Everything,
}

/// Has `obtain` put the small files among `names` into `folder`, and returns the weights' names.
pub(super) fn small_files(
    folder: &Path,
    names: &BTreeSet<String>,
    extent: Extent,
    obtain: &mut dyn FnMut(&str) -> Result<(), Failure>,
) -> Result<Vec<String>, Failure> {
    obtain(CONFIG)?;
    let is_text = |name: &str| {
        let template = name.strip_prefix(TEMPLATES).filter(|rest| !rest.contains('/'));
        TEXT_FILES.contains(&name) || template.is_some_and(|name| name.ends_with(".jinja"))
    };
    for name in names {
        let describes =
            QUANTIZATION.contains(&name.as_str()) || name == GENERATION || name == ADAPTER;
        if describes || extent == Extent::Everything && is_text(name) {
            obtain(&inside(name)?)?;
        }
    }
    let usual = [Checkpoint::SINGLE_FILE, Checkpoint::INDEX_FILE];
    let usual = usual.into_iter().find(|name| names.contains(*name)).map(String::from);
    match named_weights(folder)?.or(usual) {
        Some(index) if index.ends_with(".json") => {
            obtain(&index)?;
            let shards = Checkpoint::shard_names(folder.join(&index)).map_err(Error::from)?;
            shards.iter().map(|shard| inside(shard)).collect()
        }
        single => Ok(single.into_iter().collect()),
    }
}

/// Refuses a repository whose listing shows that it holds no model to read.
pub(super) fn require_model(names: &BTreeSet<String>, extent: Extent) -> Result<(), Error> {
    let ending = |end| names.iter().filter(move |name| name.to_ascii_lowercase().ends_with(end));
    let has_weights = ending(".safetensors").next().is_some();
    if names.contains(CONFIG) && has_weights {
        return Ok(());
    }
    match ending(".gguf").count() {
        0 if names.contains(CONFIG) && extent == Extent::Description => Ok(()),
        0 if names.contains(ADAPTER) => {
            Err(Error::unsupported("it is an adapter, which must be merged into its base model"))
        }
        0 => Err(no_weights()),
        count => {
            let named = ending(".gguf").take(MAX_NAMED_FILES).map(|name| format!("{name:?}"));
            let mut list = named.collect::<Vec<_>>().join(", ");
            if count > MAX_NAMED_FILES {
                list += &format!(" and {} more", count - MAX_NAMED_FILES);
            }
            Err(Error::unsupported(format!(
                "it holds GGUF files, which are not fetched by a repository's name: {list}"
            )))
        }
    }
}

pub(super) fn no_weights() -> Error {
    let (single, index) = (Checkpoint::SINGLE_FILE, Checkpoint::INDEX_FILE);
    Error::unsupported(format!("it needs {CONFIG}, and {single} or {index}"))
}

/// The file that the config's `transformers_weights` names.
fn named_weights(folder: &Path) -> Result<Option<String>, Failure> {
    // Whoever reads the model says what is wrong with a malformed config.
    let fields = read_fields(&folder.join(CONFIG)).unwrap_or_default();
    crate::folder::named_weights(&fields)?.map(inside).transpose()
}

/// `name` as a listing spells it, if it stays inside the snapshot and can be printed.
fn inside(name: &str) -> Result<String, Failure> {
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let escapes = name.starts_with('/') || parts.is_empty() || parts.contains(&"..");
    if escapes || name.contains(char::is_control) {
        Err(Error::invalid(format!("{name:?} is not a file inside the model's folder")))?;
    }
    Ok(parts.join("/"))
}
