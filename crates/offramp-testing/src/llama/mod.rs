//! Random models that llama.cpp runs, and its programs. Everything here panics on failure.

mod model;
mod server;
mod tensor;
mod vocabulary;

use std::env;
use std::path::PathBuf;

pub use model::{Experts, Model};
pub use server::Server;
pub use tensor::Kind;

/// The variable that names the folder with llama.cpp's programs.
pub const FOLDER_VARIABLE: &str = "OFFRAMP_LLAMA_BIN";

/// Finds one of llama.cpp's programs, such as `llama-server`.
pub fn program(name: &str) -> Option<PathBuf> {
    let folder = std::path::absolute(env::var_os(FOLDER_VARIABLE)?).ok()?;
    Some(folder.join(name)).filter(|path| path.is_file())
}
