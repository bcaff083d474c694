#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod files;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "tokenizer")]
pub mod text;

pub use error::{Error, ErrorKind};

#[cfg(feature = "hub")]
fn require_runnable(folder: &std::path::Path) -> Result<(), Error> {
    let text = files::read(&folder.join("config.json"), 1 << 20)?;
    let config: serde_json::Value = serde_json::from_str(&text).map_err(Error::invalid)?;
    match config["model_type"].as_str() {
        Some("llama" | "qwen2" | "qwen3") => Ok(()),
        other => Err(Error::unsupported(format!("the architecture {other:?} is not supported"))),
    }
}
