use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use offramp_util::read_text;

use super::bad;
use super::header::MAX_HEADER_BYTES;
use crate::Error;

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

pub(super) fn shard_names(path: &Path) -> Result<Vec<String>, Error> {
    if path.metadata().is_ok_and(|entry| !entry.is_file()) {
        return Err(bad(path, "not a regular file"));
    }
    let text = read_text(path, MAX_HEADER_BYTES).map_err(|cause| bad(path, cause))?;
    let index: Index = serde_json::from_str(&text)
        .map_err(|cause| bad(path, format!("not a shard index: {cause}")))?;
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    let escapes = |name: &&String| {
        !Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    match names.iter().find(escapes) {
        Some(name) => {
            Err(bad(path, format!("the shard {name:?} is outside the checkpoint's folder")))
        }
        None => Ok(names.into_iter().collect()),
    }
}
