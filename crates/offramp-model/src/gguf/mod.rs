//! A GGUF model of any architecture, by the names that llama.cpp gives to tensors and keys.

mod header;
mod types;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use header::{Header, MAGIC, Tensor};
use serde_json::Value;
pub use types::QUANTIZATIONS;

use crate::fields::Fields;
use crate::part::layer_count;
use crate::{Description, Error, Generation, Part, Role};

const EMBEDDING: &str = "token_embd.weight";
const HEAD: &str = "output.weight";
const MAX_FILES: u32 = 1024;

/// Whether `path` is named or starts as a GGUF file. A pipe is not read.
pub fn is_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"))
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == MAGIC
}

pub(crate) fn describe(path: &Path) -> Result<Description, Error> {
    let paths = files(path);
    let Header { metadata, mut tensors } = Header::read(&paths[0])?;
    for other in &paths[1..] {
        tensors.extend(Header::read(other)?.tensors);
    }
    let files = metadata.count("split.count").map_err(|cause| cause.in_file(path))?.unwrap_or(0);
    if files > paths.len() as u64 {
        let cause = format!(
            "it is one of {files} files, whose names must end like -00001-of-{files:05}.gguf"
        );
        return Err(Error::invalid(cause).in_file(path));
    }
    let mut description = Model::new(&metadata)
        .and_then(|model| model.describe(tensors))
        .map_err(|cause| cause.in_file(path))?;
    description.decoder = description.decoder.map_err(|cause| cause.in_file(path));
    Ok(Description { weight_files: paths, ..description })
}

/// All the files of a model that is split as `NAME-00001-of-00003.gguf`, or else `path` alone.
fn files(path: &Path) -> Vec<PathBuf> {
    let split = || {
        let (rest, count) =
            path.file_name()?.to_str()?.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (name, _) = rest.rsplit_once('-').filter(|(_, index)| index.parse::<u32>().is_ok())?;
        let last = count.parse().ok().filter(|last| (1..=MAX_FILES).contains(last))?;
        let file = |index| path.with_file_name(format!("{name}-{index:05}-of-{count}.gguf"));
        Some((1..=last).map(file).collect())
    };
    split().unwrap_or_else(|| vec![path.to_owned()])
}

struct Model<'a> {
    metadata: &'a Fields,
    architecture: &'a str,
}

impl<'a> Model<'a> {
    fn new(metadata: &'a Fields) -> Result<Self, Error> {
        let missing = || Error::invalid("general.architecture is missing");
        Ok(Self {
            metadata,
            architecture: metadata.text("general.architecture")?.ok_or_else(missing)?,
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    /// A key may have one value, or one for each layer.
    fn in_layer(&self, name: &str, layer: u64) -> Option<&Value> {
        let value = self.metadata.get(&self.key(name))?;
        value.as_array().map_or(Some(value), |values| values.get(layer as usize))
    }

    fn describe(&self, tensors: Vec<Tensor>) -> Result<Description, Error> {
        let key = self.key("block_count");
        let layers = layer_count(&key, self.metadata.size(&key)?)?;
        let tied = !tensors.iter().any(|tensor| tensor.name == HEAD);
        let bytes = tensors.iter().map(|tensor| tensor.bytes).fold(0, u64::saturating_add);
        let mut parts = Vec::new();
        for Tensor { name, shape, bytes } in tensors {
            let in_layer = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
            let in_layer = in_layer
                .and_then(|(layer, rest)| Some((u64::from(layer.parse::<u32>().ok()?), rest)));
            let role = match (&name[..], &shape[..]) {
                (HEAD, _) => Role::Head,
                (EMBEDDING, _) if tied => Role::Head,
                _ if name.ends_with("_embd.weight") => Role::Lookup,
                (_, &[count, _, ..]) if name.contains("_exps.") => {
                    Role::experts(count, self.metadata.size(&self.key("expert_used_count"))?)?
                }
                _ => Role::Dense,
            };
            let place = match (role, in_layer) {
                (Role::Lookup, _) => (u64::MAX, 2),
                (Role::Head, _) => (u64::MAX, 1),
                (_, None) => (u64::MAX, 0),
                (_, Some((layer, rest))) => (layer, if rest.starts_with("ffn") { 2 } else { 0 }),
            };
            // Recurrent layers have no such tensor, and no cache that grows.
            if let Some((layer, "attn_output.weight")) = in_layer {
                let attention =
                    Part::new(format!("blk.{layer}.attn"), &[0], self.attention(layer)?);
                parts.push(((layer, 1), Part { stored_bytes: Some(0), ..attention }));
            }
            parts.push((place, Part { name, shape, role, stored_bytes: Some(bytes) }));
        }
        parts.sort_by_key(|&(place, _)| place);
        Ok(Description {
            architecture: self.architecture.into(),
            layers: layers as u32,
            parts: parts.into_iter().map(|(_, part)| part).collect(),
            longest_context: self.metadata.optional_size(&self.key("context_length"))?,
            weight_bytes: Ok(bytes),
            tied,
            compared_head: None,
            weight_files: Vec::new(),
            generation: Generation::default(),
            decoder: Err(Error::unsupported("GGUF is not supported, only safetensors")),
        })
    }

    fn attention(&self, layer: u64) -> Result<Role, Error> {
        let size =
            |name| self.in_layer(name, layer)?.as_u64().filter(|size| (1..1 << 30).contains(size));
        let needed = |name| {
            size(name).ok_or_else(|| Error::invalid(format!("{} is missing", self.key(name))))
        };
        let heads = needed("attention.head_count")?;
        let kv_heads = size("attention.head_count_kv").unwrap_or(heads);
        let usual = needed("embedding_length")? / heads;
        let key = size("attention.key_length").unwrap_or(usual);
        // With latent attention, a value is a part of its key.
        let value = match size("attention.key_length_mla") {
            Some(_) => 0,
            None => size("attention.value_length").unwrap_or(usual),
        };
        // Where the file does not say which layers slide, llama.cpp's code does, so none is taken to.
        let slides = match self.in_layer("attention.sliding_window_pattern", layer) {
            Some(&Value::Bool(slides)) => slides,
            Some(period) => {
                period.as_u64().is_some_and(|period| !(layer + 1).is_multiple_of(period))
            }
            None => false,
        };
        Ok(Role::Attention {
            kv_values: kv_heads * (key + value),
            queries_per_key: heads.div_ceil(kv_heads),
            window: size("attention.sliding_window").filter(|_| slides),
        })
    }
}
