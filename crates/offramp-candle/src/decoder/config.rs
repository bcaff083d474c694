use std::path::Path;

use offramp_model::{Description, Hyperparameters};
use offramp_transfer::Checkpoint;

use crate::{Error, Footprint};

/// A model that the decoder can run: Llama (2, 3.x, SmolLM), Qwen2 or Qwen3.
#[derive(Clone, Debug)]
pub struct Config {
    pub(super) description: Description,
    pub(super) hyperparameters: Hyperparameters,
}

impl Config {
    /// Reads a model's folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Description::open(folder)?.try_into()
    }

    /// Parses the text of a `config.json`.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Description::from_json(text)?.try_into()
    }

    /// All that the model's files say.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The tokens that end a generation.
    pub fn stop_ids(&self) -> &[u32] {
        &self.description.generation().stop_ids
    }

    /// What this model needs of a budget. Tied weights count once, even if they are stored twice.
    pub fn footprint(&self, checkpoint: &Checkpoint) -> Footprint {
        let [_, head] = self
            .description
            .tables(checkpoint.tensors(), &Vec::from_iter(checkpoint.files().cloned()));
        Footprint::without(checkpoint, Some(Description::HEAD).filter(|&name| name != head))
    }
}

impl TryFrom<Description> for Config {
    type Error = Error;

    fn try_from(description: Description) -> Result<Self, Error> {
        Ok(Self { hyperparameters: description.decoder()?, description })
    }
}
