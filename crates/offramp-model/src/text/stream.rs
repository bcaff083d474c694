use super::Tokenizer;
use super::decoder::{Bytes, Decoder};
use crate::Error;

/// Turns generated tokens into text as they come.
///
/// Bytes that form no character become U+FFFD. Special tokens, and ids that the tokenizer does not
/// have, add no text.
#[derive(Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    decoder: &'a Decoder,
    is_first: bool,
    /// How many characters may still be dropped from the start of the text.
    to_strip: usize,
    /// The beginning of a character: at most three bytes.
    pending: Vec<u8>,
    /// How many of those came from the prompt, and so are shown only if they become a character.
    inherited: usize,
}

impl<'a> TextStream<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer, decoder: &'a Decoder, prompt: &[u32]) -> Self {
        let (to_strip, pending) = (decoder.strip.0, Vec::new());
        let mut stream =
            Self { tokenizer, decoder, is_first: true, to_strip, pending, inherited: 0 };
        for &id in prompt {
            stream.advance(id);
        }
        stream.inherited = stream.pending.len();
        stream
    }

    /// The text that `id` completes. It is empty in the middle of a character. No id is an error.
    pub fn push(&mut self, id: u32) -> Result<String, Error> {
        Ok(self.advance(id))
    }

    /// The text that is still held back: U+FFFD if the last token ended inside a character.
    pub fn finish(mut self) -> String {
        self.drain(true)
    }

    fn advance(&mut self, id: u32) -> String {
        let Some(token) = self.tokenizer.spelling(id) else { return String::new() };
        self.pending.extend(self.decoder.bytes_of(token, self.is_first));
        self.is_first = false;
        self.drain(false)
    }

    fn drain(&mut self, is_end: bool) -> String {
        let (bytes, mut text) = (std::mem::take(&mut self.pending), String::new());
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            text += chunk.valid();
            self.inherited = self.inherited.saturating_sub(chunk.valid().len());
            let is_beginning =
                str::from_utf8(chunk.invalid()).is_err_and(|it| it.error_len().is_none());
            if is_beginning && !is_end && chunks.peek().is_none() {
                self.pending = chunk.invalid().to_vec();
            } else {
                let stray = chunk.invalid().len() - std::mem::take(&mut self.inherited);
                // As the library does: a mark for each byte token, or one for a broken character.
                let marks =
                    if self.decoder.bytes == Bytes::Fallback { stray } else { stray.min(1) };
                text.extend(std::iter::repeat_n(char::REPLACEMENT_CHARACTER, marks));
            }
        }
        for (old, new) in &self.decoder.late_replacements {
            text = text.replace(*old, new);
        }
        let mut rest = text.as_str();
        while self.to_strip > 0 && !rest.is_empty() {
            match rest.strip_prefix(self.decoder.strip.1) {
                Some(after) => (rest, self.to_strip) = (after, self.to_strip - 1),
                None => self.to_strip = 0,
            }
        }
        rest.to_owned()
    }
}

impl Tokenizer {
    /// Starts decoding the tokens that follow `prompt`, which decides the first one's spacing.
    pub fn stream(&self, prompt: &[u32]) -> TextStream<'_> {
        TextStream::new(self, &self.decoder, prompt)
    }
}
