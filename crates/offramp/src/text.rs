//! From a model's name and a prompt to token ids, and back to text, with this crate's [`Error`].

use std::path::{Path, PathBuf};

use offramp_model::{hub, text};

use crate::Error;

/// The folder that holds the hub model `name`, after downloading and verifying what the cache lacks.
///
/// `progress` hears a file's name, its bytes so far and its size. [`hub::Download`] has more options.
pub fn download(
    name: &str,
    progress: impl FnMut(&str, u64, Option<u64>),
) -> Result<PathBuf, Error> {
    Ok(hub::Download::new(name).on_progress(progress).fetch()?)
}

/// A model's own tokenizer and chat template.
#[derive(Debug)]
pub struct Tokenizer(text::Tokenizer);

impl Tokenizer {
    /// Reads the tokenizer's files in `folder`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self(text::Tokenizer::open(folder)?))
    }

    /// `text` as typed, after any start token that the model expects.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.0.encode(text)?)
    }

    /// `message` as a user's turn in the model's chat template, up to where the reply begins.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>, Error> {
        Ok(self.0.encode_chat(message)?)
    }

    /// The same for several turns, each a role such as `system` and what it says.
    pub fn encode_conversation(&self, turns: &[(&str, &str)]) -> Result<Vec<u32>, Error> {
        Ok(self.0.encode_conversation(turns)?)
    }

    /// Starts decoding the tokens that follow `prompt`, which decides the first one's spacing.
    pub fn stream(&self, prompt: &[u32]) -> TextStream<'_> {
        TextStream(self.0.stream(prompt))
    }
}

/// Turns generated tokens into text as they come.
#[derive(Debug)]
pub struct TextStream<'a>(text::TextStream<'a>);

impl TextStream<'_> {
    /// The text that `id` completes. It is empty in the middle of a character.
    pub fn push(&mut self, id: u32) -> Result<String, Error> {
        Ok(self.0.push(id)?)
    }

    /// What is left over at the end, such as a character that was never completed.
    pub fn finish(self) -> String {
        self.0.finish()
    }
}
