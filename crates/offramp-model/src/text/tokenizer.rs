use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};

use super::{bad, chat, read};
use crate::Error;

const FILE: &str = "tokenizer.json";

/// A model's own tokenizer and chat template.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    folder: PathBuf,
}

impl Tokenizer {
    /// Reads `tokenizer.json`, of up to 128 MiB, in `folder`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let (folder, path) = (folder.as_ref().to_owned(), folder.as_ref().join(FILE));
        let mut inner: tokenizers::Tokenizer =
            read(&path)?.parse().map_err(|cause| bad(&path, cause))?;
        // Settings left over from training would cut or pad the prompt.
        inner.with_padding(None).with_truncation(None).map_err(|cause| bad(&path, cause))?;
        Ok(Self { inner, folder })
    }

    /// `text` as typed, after any start token that the model expects.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.ids(text, true)
    }

    /// `message` as a user's turn in the model's chat template, up to where the reply begins.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>, Error> {
        self.ids(&chat::render(&self.folder, message)?, false)
    }

    /// Starts decoding the tokens that follow `prompt`, which decides the first one's spacing.
    pub fn stream(&self, prompt: &[u32]) -> TextStream<'_> {
        TextStream { tokenizer: self, ids: prompt.to_vec(), shown: String::new(), shown_ids: 0 }
    }

    fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        let encoding = self.inner.encode_fast(text, add_special_tokens);
        Ok(encoding.map_err(|cause| bad(&self.folder.join(FILE), cause))?.get_ids().to_vec())
    }
}

impl Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("folder", &self.folder).finish_non_exhaustive()
    }
}

/// Turns generated tokens into text as they come.
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    ids: Vec<u32>,
    shown: String,
    shown_ids: usize,
}

impl TextStream<'_> {
    /// The text that `id` completes. It is empty in the middle of a character.
    pub fn push(&mut self, id: u32) -> Result<String, Error> {
        let Self { tokenizer, ids, shown, shown_ids } = self;
        let text =
            tokenizers::step_decode_stream(&tokenizer.inner, vec![id], true, ids, shown, shown_ids);
        Ok(text.map_err(|cause| bad(&tokenizer.folder.join(FILE), cause))?.unwrap_or_default())
    }
}
