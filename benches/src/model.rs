use std::path::{Path, PathBuf};

use clap::Args;

#[derive(Args)]
pub(crate) struct ModelName {
    /// A Llama model's folder or hub name
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
}

impl ModelName {
    pub(crate) fn folder(&self) -> Result<PathBuf, offramp::Error> {
        match Path::new(&self.model) {
            folder if folder.is_dir() => Ok(folder.to_owned()),
            _ => Ok(offramp::text::download(&self.model, |_, _, _| {})?),
        }
    }
}
