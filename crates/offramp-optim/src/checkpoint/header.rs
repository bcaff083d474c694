//! What a checkpoint's header says, and whether it suits an optimizer.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;
use std::str::FromStr;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Serialize;

use super::CHECKSUM_BYTES;
use crate::parameter::{Entry, Progress, RESERVED_PREFIX};
use crate::{AdamW, DType, Optimizer, Rule, Sgd};

const FORMAT: &str = "offramp-optim";
const VERSION: &str = "1";
const SUM: &str = "gradient_sum";
/// The limit that safetensors sets.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// For each parameter, where each of its [`arrays`] starts, counted from the end of the header.
pub(super) type Offsets = Vec<Vec<u64>>;

/// What a checkpoint holds for an optimizer.
pub(super) struct Contents {
    pub(super) rules: Vec<Rule>,
    pub(super) progress: Vec<Progress>,
    pub(super) offsets: Offsets,
}

#[derive(Serialize)]
struct Header {
    #[serde(rename = "__metadata__")]
    notes: BTreeMap<String, String>,
    #[serde(flatten)]
    tensors: BTreeMap<String, TensorInfo>,
}

/// The names and types of a parameter's tensors: its state, any sum, and then its values.
fn arrays(entry: &Entry, has_sum: bool) -> impl Iterator<Item = (String, Dtype)> {
    let dtype = match entry.parameter.dtype {
        DType::F32 => Dtype::F32,
        DType::BF16 => Dtype::BF16,
        DType::F16 => Dtype::F16,
    };
    let state = entry.arrays.iter().copied().chain(has_sum.then_some(SUM));
    let state = state.map(|array| (state_name(array, entry), Dtype::F32));
    state.chain([(entry.parameter.name.clone(), dtype)])
}

fn state_name(array: &str, entry: &Entry) -> String {
    format!("{RESERVED_PREFIX}{array}.{}", entry.parameter.name)
}

/// The start of the file, up to its first tensor, and where the tensors go.
pub(super) fn write(optimizer: &Optimizer) -> Result<(Vec<u8>, Offsets), String> {
    let (mut tensors, mut end) = (BTreeMap::new(), 0);
    let mut offsets = vec![Vec::new(); optimizer.entries.len()];
    // The wide types come first, which keeps every tensor aligned for readers that map the file.
    for bits in [32, 16] {
        for (entry, offsets) in zip(&optimizer.entries, &mut offsets) {
            let arrays = arrays(entry, entry.progress.has_sum);
            for (name, dtype) in arrays.filter(|(_, dtype)| dtype.bitsize() == bits) {
                let (start, shape) = (end, entry.parameter.shape.clone());
                end += entry.len * bits / 8;
                tensors.insert(name, TensorInfo { dtype, shape, data_offsets: (start, end) });
                offsets.push(start as u64);
            }
        }
    }
    let len = CHECKSUM_BYTES as usize;
    let checksum =
        TensorInfo { dtype: Dtype::U8, shape: vec![len], data_offsets: (end, end + len) };
    tensors.insert(format!("{RESERVED_PREFIX}crc32"), checksum);

    let header = Header { notes: notes(optimizer), tensors };
    let mut json = serde_json::to_vec(&header).map_err(|cause| cause.to_string())?;
    json.resize(json.len().next_multiple_of(8), b' ');
    if json.len() as u64 > MAX_HEADER_BYTES {
        return Err(format!("its header would pass the limit of {MAX_HEADER_BYTES} bytes"));
    }
    Ok(([&(json.len() as u64).to_le_bytes()[..], &json].concat(), offsets))
}

fn notes(optimizer: &Optimizer) -> BTreeMap<String, String> {
    let mut notes = BTreeMap::from(
        [("format", FORMAT), ("version", VERSION)].map(|(key, value)| (key.into(), value.into())),
    );
    notes.insert("groups".into(), optimizer.rules.len().to_string());
    for (group, mut rule) in optimizer.rules.iter().copied().enumerate() {
        let kind = match rule {
            Rule::AdamW(_) => "adamw",
            Rule::Sgd(Sgd { nesterov: false, .. }) => "sgd",
            Rule::Sgd(_) => "nesterov",
        };
        notes.insert(format!("rule.{group}"), kind.into());
        for (name, value, _) in rule.numbers() {
            notes.insert(format!("{name}.{group}"), format!("{value:?}"));
        }
    }
    for Entry { parameter, group, progress, .. } in &optimizer.entries {
        notes.insert(format!("group.{}", parameter.name), group.to_string());
        notes.insert(format!("steps.{}", parameter.name), progress.steps.to_string());
    }
    notes
}

/// A header in this format and version.
pub(super) struct Parsed(Metadata);

impl Parsed {
    pub(super) fn new(json: &[u8]) -> Result<Self, String> {
        let metadata = serde_json::from_slice(json)
            .map_err(|cause| format!("damaged, or not a safetensors file: {cause}"))?;
        let header = Self(metadata);
        if !header.note::<String>("format").is_ok_and(|format| format == FORMAT) {
            return Err("a safetensors file, but not an optimizer's checkpoint".into());
        }
        match header.note::<String>("version")? {
            version if version == VERSION => Ok(header),
            other => Err(format!("its format is version {other:?}, and this reads only {VERSION}")),
        }
    }

    pub(super) fn data_bytes(&self) -> u64 {
        self.0.data_len() as u64
    }

    /// Finds each parameter by its name, wherever it is in the file.
    pub(super) fn contents(&self, optimizer: &Optimizer) -> Result<Contents, String> {
        let (saved, wanted) = (self.note::<usize>("groups")?, optimizer.rules.len());
        if saved != wanted {
            return Err(format!("it has {saved} groups, and the optimizer has {wanted}"));
        }
        let rules = (0..wanted).map(|group| {
            optimizer.successor(group, self.rule(group)?).map_err(|cause| cause.to_string())
        });
        let rules = rules.collect::<Result<_, _>>()?;

        let mut tensors = self.0.tensors();
        let found = optimizer.entries.iter().map(|entry| self.claim(entry, &mut tensors));
        let (progress, offsets) = found.collect::<Result<_, _>>()?;
        match tensors.keys().filter(|name| !name.starts_with(RESERVED_PREFIX)).min() {
            Some(name) => Err(format!("it has the parameter {name:?}, and the optimizer does not")),
            None => Ok(Contents { rules, progress, offsets }),
        }
    }

    /// Takes one parameter's tensors out of `tensors`.
    fn claim(
        &self,
        entry: &Entry,
        tensors: &mut HashMap<String, &TensorInfo>,
    ) -> Result<(Progress, Vec<u64>), String> {
        let (name, shape) = (&entry.parameter.name, &entry.parameter.shape);
        let has_sum = tensors.contains_key(&state_name(SUM, entry));
        let arrays = Vec::from_iter(arrays(entry, has_sum));
        let mut offsets = vec![0; arrays.len()];
        // The parameter comes first, so that a message names it rather than its state.
        for ((name, dtype), offset) in zip(&arrays, &mut offsets).rev() {
            let saved = tensors.remove(name).ok_or_else(|| format!("it has no tensor {name:?}"))?;
            if (saved.dtype, &saved.shape) != (*dtype, shape) {
                return Err(format!(
                    "{name:?} is {} {:?} there, and {dtype} {shape:?} in the optimizer",
                    saved.dtype, saved.shape
                ));
            }
            *offset = saved.data_offsets.0 as u64;
        }
        let (saved, wanted) = (self.note::<usize>(&format!("group.{name}"))?, entry.group);
        if saved != wanted {
            return Err(format!(
                "{name:?} is in group {saved} there, and {wanted} in the optimizer"
            ));
        }
        Ok((Progress { steps: self.note(&format!("steps.{name}"))?, has_sum }, offsets))
    }

    fn rule(&self, group: usize) -> Result<Rule, String> {
        let mut rule: Rule = match self.note::<String>(&format!("rule.{group}"))?.as_str() {
            "adamw" => AdamW::default().into(),
            "sgd" => Sgd::default().into(),
            "nesterov" => Sgd { nesterov: true, ..Sgd::default() }.into(),
            other => return Err(format!("group {group} has the unknown rule {other:?}")),
        };
        for (name, value, _) in rule.numbers() {
            *value = self.note(&format!("{name}.{group}"))?;
        }
        Ok(rule)
    }

    fn note<T: FromStr>(&self, key: &str) -> Result<T, String> {
        let note = self.0.metadata().as_ref().and_then(|notes| notes.get(key)?.parse().ok());
        note.ok_or_else(|| format!("damaged: its metadata has no valid {key:?}"))
    }
}
