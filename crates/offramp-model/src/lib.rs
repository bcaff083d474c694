#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod config;
mod description;
mod error;
mod fields;
mod files;
mod folder;
mod generation;
mod gguf;
mod head;
#[cfg(feature = "hub")]
pub mod hub;
mod hyperparameters;
mod part;
mod rope;
#[cfg(feature = "tokenizer")]
pub mod text;

pub use description::Description;
pub use error::{Error, ErrorKind};
pub use folder::Folder;
pub use generation::{Generation, Sampling};
pub use gguf::{QUANTIZATIONS, is_gguf};
pub use hyperparameters::Hyperparameters;
pub use part::{Part, Role};
pub use rope::{Ramp, Rope};
