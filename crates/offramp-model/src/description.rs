use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use offramp_transfer::{SourceFile, StoredTensor};

use crate::head::Comparison;
use crate::part::{EMBEDDING, HEAD};
use crate::{Error, Generation, Hyperparameters, Part, Role};

/// What a model's files say: its tensors in the order of use, its size, and whether the decoder runs it.
#[derive(Clone, Debug)]
pub struct Description {
    pub(crate) architecture: String,
    pub(crate) layers: u32,
    pub(crate) parts: Vec<Part>,
    pub(crate) longest_context: Option<u64>,
    /// Or why it is not known.
    pub(crate) weight_bytes: Result<u64, Error>,
    /// Whether the configuration ties the head to the embedding.
    pub(crate) tied: bool,
    pub(crate) compared_head: Option<Comparison>,
    pub(crate) weight_files: Vec<PathBuf>,
    pub(crate) generation: Generation,
    pub(crate) decoder: Result<Hyperparameters, Error>,
}

impl Description {
    /// The tensor that holds an output head in a safetensors checkpoint.
    pub const HEAD: &str = HEAD;

    /// Its `model_type`, or GGUF's `general.architecture`.
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    /// Its decoder layers.
    pub fn layers(&self) -> u32 {
        self.layers
    }

    /// Its tensors in the order of use, and then the tables that are only looked up.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Its weights. Tied ones count once.
    pub fn parameters(&self) -> u64 {
        self.parts.iter().map(Part::parameters).fold(0, u64::saturating_add)
    }

    /// Their bytes: as stored if the weights were there to see, and else by the configuration's type.
    pub fn weight_bytes(&self) -> Result<u64, Error> {
        self.weight_bytes.clone()
    }

    /// Takes the size of weights that cannot be seen from the size of their files.
    #[cfg(feature = "hub")]
    pub(crate) fn weigh(&mut self, file_bytes: u64) {
        // The configuration's figure is exact if the files add only headers, and perhaps a copy of a tied table.
        let head = self.parts.iter().find(|part| self.tied && part.role == Role::Head);
        let copy = head.map_or(0.0, |head| head.parameters() as f64 / self.parameters() as f64);
        let explains_files = |&bytes: &u64| {
            let surplus = file_bytes as f64 / bytes as f64 - 1.0;
            [surplus, surplus - copy].iter().any(|share| (0.0..0.02).contains(share))
        };
        self.weight_bytes =
            Ok(self.weight_bytes().ok().filter(explains_files).unwrap_or(file_bytes));
    }

    /// The files that hold its weights, if they were there to see.
    pub fn weight_files(&self) -> &[PathBuf] {
        &self.weight_files
    }

    /// The most tokens that it was made for.
    pub fn longest_context(&self) -> Option<u64> {
        self.longest_context
    }

    /// Its stop tokens, and how it asks to be sampled.
    pub fn generation(&self) -> &Generation {
        &self.generation
    }

    /// Its settings for Offramp's own decoder, or the reason that the decoder cannot run it.
    pub fn decoder(&self) -> Result<Hyperparameters, Error> {
        self.decoder.clone()
    }

    /// Which of the `tensors` in a checkpoint's `files` are the embedding and the head. A tied model has one name twice.
    ///
    /// As in transformers, a stored head that differs from the embedding wins over
    /// `tie_word_embeddings`. Finding that out reads both, unless [`Folder::open`](crate::Folder::open) already has.
    pub fn tables(
        &self,
        tensors: &BTreeMap<String, StoredTensor>,
        files: &[SourceFile],
    ) -> [&'static str; 2] {
        let compare = |tables| Comparison::new(tables, files, self.compared_head.as_ref());
        let is_copy = |tables| compare(tables).is_some_and(|found| found.are_equal);
        match (self.tied, tensors.get(EMBEDDING), tensors.get(HEAD)) {
            (true, _, None) => [EMBEDDING; 2],
            (true, None, Some(_)) => [HEAD; 2],
            (true, Some(embedding), Some(head)) if is_copy([embedding, head]) => [EMBEDDING; 2],
            _ => [EMBEDDING, HEAD],
        }
    }

    /// Gives a model whose configuration ties them a head beside its embedding.
    pub(crate) fn untie(&mut self) {
        let Some(head) = self.parts.iter_mut().find(|part| part.role == Role::Head) else { return };
        let embedding = Part { role: Role::Lookup, ..head.clone() };
        head.name = HEAD.into();
        self.parts.push(embedding);
    }

    /// Rules the decoder out, unless something else already has.
    pub(crate) fn rule_out(&mut self, cause: Error) {
        self.decoder = self.decoder.clone().and(Err(cause));
    }

    pub(crate) fn mark_quantized(&mut self, sign: impl Display) {
        self.rule_out(Error::unsupported(format_args!(
            "it has {sign}, and quantized weights are not supported, only F32, F16 and BF16"
        )));
        let unknown =
            format!("it has {sign}, so its quantized size needs the weights or the bits a weight");
        self.weight_bytes = Err(Error::invalid(unknown));
    }
}
