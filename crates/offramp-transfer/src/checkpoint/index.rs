use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path};

use super::bad;
use super::header::MOST_HEADER_BYTES;
use crate::Error;

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

pub(super) fn shard_names(path: &Path) -> Result<Vec<String>, Error> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MOST_HEADER_BYTES + 1).read_to_string(&mut text))
        .map_err(|cause| bad(path, cause))?;
    if text.len() as u64 > MOST_HEADER_BYTES {
        return Err(bad(path, format!("larger than the limit of {MOST_HEADER_BYTES} bytes")));
    }
    let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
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
