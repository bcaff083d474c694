//! `config.json`, in the spellings of transformers 4 and 5, and with its defaults.

mod classic;
mod llama;
mod runnable;

use crate::fields::Fields;
use crate::part::{EMBEDDING, HEAD};
use crate::{Description, Error, Generation, Hyperparameters, Part, Role};

/// Each makes transformers build another model than the other fields describe.
const OVERRIDES: [&str; 4] =
    ["configuration_files", "per_layer_config", "kv_sharing_modes", "is_encoder_decoder"];

pub(crate) fn describe(fields: &Fields) -> Result<Description, Error> {
    let architecture =
        fields.text("model_type")?.ok_or_else(|| Error::invalid("it names no model_type"))?;
    if let Some(field) = OVERRIDES.into_iter().find(|field| fields.is_set(field)) {
        return Err(Error::unsupported(format_args!("{field} is not supported")));
    }
    let is_classic = classic::FAMILIES.contains(&architecture);
    let tied = fields.flag("tie_word_embeddings", is_classic)?;
    let mut parts = Parts::default();
    let (layers, longest_context, decoder) = match llama::Family::named(architecture) {
        Some(family) => {
            let model = llama::Llama::read(family, fields)?;
            model.list(fields, tied, &mut parts)?;
            (model.layers, model.longest_context, Hyperparameters::new(&model, fields, tied))
        }
        None if is_classic => {
            let (layers, positions) = classic::list(architecture, fields, tied, &mut parts)?;
            (layers, positions, Err(runnable::other_architecture(architecture)))
        }
        None => {
            let all = llama::FAMILIES.iter().map(|family| family.name).chain(classic::FAMILIES);
            return Err(Error::unsupported(format_args!(
                "the architecture {architecture:?} is not supported: {} can be run, and {} can be planned",
                runnable::RUNNABLE.join(", "),
                Vec::from_iter(all).join(", ")
            )));
        }
    };
    let parameters = parts.list.iter().map(Part::parameters).fold(0, u64::saturating_add);
    let mut description = Description {
        architecture: architecture.into(),
        layers: layers as u32,
        parts: parts.list,
        longest_context: Some(longest_context),
        weight_bytes: bytes_per_weight(fields).map(|bytes| parameters.saturating_mul(bytes)),
        tied,
        compared_head: None,
        weight_files: Vec::new(),
        generation: Generation::read(fields)?,
        decoder,
    };
    // The second is MLX's.
    let mut marks = ["quantization_config", "quantization"].into_iter();
    if let Some(field) = marks.find(|field| fields.get(field).is_some()) {
        description.mark_quantized(field);
    }
    Ok(description)
}

fn bytes_per_weight(fields: &Fields) -> Result<u64, Error> {
    match fields.get("dtype").or(fields.get("torch_dtype")).map(|name| (name, name.as_str())) {
        None | Some((_, Some("float32"))) => Ok(4),
        Some((_, Some("bfloat16" | "float16"))) => Ok(2),
        Some((name, _)) => Err(Error::invalid(format!("the dtype {name} needs the bits a weight"))),
    }
}

/// The parts so far, and the prefix of the next ones' names.
#[derive(Default)]
struct Parts {
    list: Vec<Part>,
    prefix: String,
}

impl Parts {
    fn add(&mut self, name: &str, shape: &[u64], role: Role) {
        self.list.push(Part::new(format!("{}{name}", self.prefix), shape, role));
    }

    /// A layer's weight, and a bias for each of its outputs.
    fn layer(&mut self, name: &str, shape: &[u64], has_bias: bool) {
        self.add(&format!("{name}.weight"), shape, Role::Dense);
        if has_bias {
            self.add(&format!("{name}.bias"), &shape[..1], Role::Dense);
        }
    }

    /// A tied table is read whole, as the head.
    fn tables(&mut self, shape: [u64; 2], tied: bool) {
        self.prefix.clear();
        self.add(if tied { EMBEDDING } else { HEAD }, &shape, Role::Head);
        if !tied {
            self.add(EMBEDDING, &shape, Role::Lookup);
        }
    }
}

impl Description {
    /// Parses the text of a `config.json`.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        describe(&Fields::parse(text)?)
    }
}
