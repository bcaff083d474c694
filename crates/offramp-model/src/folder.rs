//! A model's folder as a whole: where its files disagree, the one that transformers follows wins.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use offramp_transfer::{Checkpoint, IoMode, StoredTensor};

use crate::fields::Fields;
use crate::files::{bad, is_present, read, read_named};
use crate::head::Comparison;
use crate::part::{EMBEDDING, HEAD};
use crate::{Description, Error, Generation, Role, config, gguf};

const MAX_CONFIG_BYTES: u64 = 1 << 20;
pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION: &str = "generation_config.json";
pub(crate) const ADAPTER: &str = "adapter_config.json";
/// Of GPTQ, AWQ and ModelOpt.
pub(crate) const QUANTIZATION: [&str; 3] =
    ["quantize_config.json", "quant_config.json", "hf_quant_config.json"];
/// What quantizers store beside a matrix, or in its place.
const QUANTIZED_PARTS: [&str; 7] =
    ["qweight", "scales", "weight_scale", "weight_scale_inv", "weight_packed", "SCB", "absmax"];
pub(crate) const TEXT_FILES: [&str; 6] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
];
const ENDINGS: [&str; 9] = [
    "config.json",
    "vocab.json",
    "merges.txt",
    ".safetensors",
    ".index.json",
    ".gguf",
    ".bin",
    ".jinja",
    ".model",
];

/// A model in Hugging Face's layout.
#[derive(Debug)]
#[non_exhaustive]
pub struct Folder {
    /// What its files say together.
    pub description: Description,
    /// Its safetensors weights, or the reason that it has none.
    pub checkpoint: Result<Checkpoint, Error>,
}

impl Folder {
    /// Reads `config.json` and `generation_config.json`, of up to 1 MiB each, and the weights' headers.
    ///
    /// A folder without safetensors weights is still described. One with damaged weights is refused.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let (mut description, fields) = read_settings(folder)?;
        let named = named_weights(&fields).map_err(|cause| cause.in_file(&folder.join(CONFIG)))?;
        let path = named.map_or(folder.to_owned(), |name| folder.join(name));
        let checkpoint = Checkpoint::open(&path, IoMode::default()).map_err(Error::from);
        match &checkpoint {
            Ok(checkpoint) => description.fit(checkpoint),
            Err(cause) if has_file(folder, ".safetensors") => return Err(cause.clone()),
            Err(_) if has_file(folder, ".bin") => {
                description.heed_quantization_files(folder);
                let cause = "its .bin files are not supported as weights, only safetensors";
                description.rule_out(Error::unsupported(cause).in_file(folder));
            }
            Err(_) => description.heed_quantization_files(folder),
        }
        Ok(Self { description, checkpoint })
    }

    /// Whether a file of this name, in a model's folder, is or would become a part of the model.
    pub fn is_model_file(name: &str) -> bool {
        TEXT_FILES.contains(&name) || ENDINGS.iter().any(|ending| name.ends_with(ending))
    }
}

fn read_settings(folder: &Path) -> Result<(Description, Fields), Error> {
    if existing(folder, CONFIG).is_none() && has_file(folder, ".gguf") {
        return Err(bad(
            folder,
            format_args!("it has GGUF files and no {CONFIG}: name one of those"),
        ));
    }
    let fields = read_fields(&folder.join(CONFIG))?;
    let mut description = describe(&fields, &folder.join(CONFIG))?;
    if let Some(path) = existing(folder, GENERATION) {
        let generation = Generation::read(&read_fields(&path)?);
        description.generation = generation.map_err(|cause| cause.in_file(&path))?;
    }
    if let Some(path) = existing(folder, ADAPTER) {
        let cause = "an adapter is not supported: merge it into the weights, and remove this file";
        description.rule_out(Error::unsupported(cause).in_file(&path));
    }
    Ok((description, fields))
}

fn existing(folder: &Path, name: &str) -> Option<PathBuf> {
    Some(folder.join(name)).filter(|path| is_present(path))
}

pub(crate) fn read_fields(path: &Path) -> Result<Fields, Error> {
    Fields::parse(&read(path, MAX_CONFIG_BYTES)?).map_err(|cause| cause.in_file(path))
}

/// A `config.json` on its own.
pub(crate) fn read_config(path: &Path) -> Result<Description, Error> {
    let fields = Fields::parse(&read_named(path, MAX_CONFIG_BYTES)?);
    describe(&fields.map_err(|cause| cause.in_file(path))?, path)
}

fn describe(fields: &Fields, path: &Path) -> Result<Description, Error> {
    let mut description = config::describe(fields).map_err(|cause| cause.in_file(path))?;
    description.decoder = description.decoder.map_err(|cause| cause.in_file(path));
    description.weight_bytes = description.weight_bytes.map_err(|cause| cause.in_file(path));
    Ok(description)
}

/// The file or the index that the configuration names in place of the usual ones.
pub(crate) fn named_weights(fields: &Fields) -> Result<Option<&str>, Error> {
    let Some(name) = fields.text("transformers_weights")? else { return Ok(None) };
    let mut parts = Path::new(name).components();
    let is_inside = parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    match is_inside && name.trim_end_matches(".index.json").ends_with(".safetensors") {
        true => Ok(Some(name)),
        false => Err(Error::invalid(format_args!(
            "transformers_weights is {name:?}, which is no safetensors file or index inside the folder"
        ))),
    }
}

fn has_file(folder: &Path, ending: &str) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().ends_with(ending))
}

impl Description {
    /// Reads a folder whose weights are yet to come, and does not look at any that are there.
    pub fn without_weights(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let (mut description, _) = read_settings(folder.as_ref())?;
        description.heed_quantization_files(folder.as_ref());
        Ok(description)
    }

    /// transformers ignores these files, so they count only where the tensors cannot be seen.
    fn heed_quantization_files(&mut self, folder: &Path) {
        if let Some(path) = QUANTIZATION.into_iter().find_map(|name| existing(folder, name)) {
            self.mark_quantized(path.display());
        }
    }

    /// Brings what the configuration says into line with what is stored.
    fn fit(&mut self, checkpoint: &Checkpoint) {
        let tensors = checkpoint.tensors();
        let length = |tensor: &StoredTensor| tensor.file_range.end - tensor.file_range.start;
        let mut bytes: u64 = tensors.values().map(length).sum();
        if let Some(tables) = both_tables(tensors).filter(|_| self.tied) {
            self.compared_head =
                Comparison::new(tables, &Vec::from_iter(checkpoint.files().cloned()), None);
            match self.compared_head.as_ref().is_some_and(|found| found.are_equal) {
                true => bytes -= length(tables[1]),
                false => self.untie(),
            }
        }
        let is_quantized = |name: &&String| {
            name.rsplit_once('.').is_some_and(|(_, part)| QUANTIZED_PARTS.contains(&part))
        };
        if let Some(name) = tensors.keys().find(is_quantized) {
            self.mark_quantized(format_args!("the tensor {name:?}"));
        }
        self.weight_bytes = Ok(bytes);
        self.weight_files = checkpoint.files().map(|file| file.path().into()).collect();
        if let Err(cause) = self.check_tensors(checkpoint.path(), tensors) {
            self.rule_out(cause);
        }
    }

    /// Refuses a checkpoint at `path` whose `tensors` are not those that the decoder would compute with.
    ///
    /// transformers would fill a missing one with random numbers.
    pub fn check_tensors(
        &self,
        path: &Path,
        tensors: &BTreeMap<String, StoredTensor>,
    ) -> Result<(), Error> {
        for part in self.parts.iter().filter(|part| !matches!(part.role, Role::Attention { .. })) {
            // Some tied checkpoints keep only the head.
            let twin = tensors.get(HEAD).filter(|_| self.tied && part.name == EMBEDDING);
            let (name, needed) = (&part.name, &part.shape);
            let Some(StoredTensor { file, shape, dtype, .. }) = tensors.get(name).or(twin) else {
                return Err(bad(path, format_args!("no tensor is named {name:?}")));
            };
            if !["F32", "F16", "BF16"].contains(&dtype.as_str()) {
                let cause =
                    format!("{name:?} is {dtype}, and only F32, F16 and BF16 are supported");
                return Err(Error::unsupported(cause).in_file(file));
            }
            if !shape.iter().map(|&size| size as u64).eq(needed.iter().copied()) {
                let cause = format!("{name:?} has shape {shape:?}, and the model needs {needed:?}");
                return Err(bad(file, cause));
            }
        }
        let surplus = format!("model.layers.{}.input_layernorm.weight", self.layers);
        match tensors.contains_key(&surplus) {
            false => Ok(()),
            true => Err(bad(
                path,
                format_args!(
                    "it has {surplus:?}, and the configuration says that there are only {} layers",
                    self.layers
                ),
            )),
        }
    }
}

/// The embedding and the head, if both are stored.
fn both_tables(tensors: &BTreeMap<String, StoredTensor>) -> Option<[&StoredTensor; 2]> {
    let is_embedding =
        |name: &str| name.ends_with("embed_tokens.weight") || name.ends_with("wte.weight");
    let by_ending =
        || tensors.iter().find(|(name, _)| is_embedding(name)).map(|(_, tensor)| tensor);
    Some([tensors.get(EMBEDDING).or_else(by_ending)?, tensors.get(HEAD)?])
}

impl Description {
    /// Reads [a folder](Folder::open), a lone `config.json`, or any part of a GGUF model.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.is_dir() {
            Folder::open(path).map(|folder| folder.description)
        } else if gguf::is_gguf(path) {
            gguf::describe(path)
        } else {
            read_config(path)
        }
    }
}
