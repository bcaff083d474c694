//! From a model's name and a prompt to token ids, and back to text.

pub use offramp_model::hub::download;
pub use offramp_model::text::{TextStream, Tokenizer};
