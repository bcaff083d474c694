use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use offramp::rdma::Token;

const MAX_TOKEN_BYTES: u64 = 4096;

/// Never an argument itself, which every user of the machine could read.
#[derive(Args)]
pub(crate) struct TokenSource {
    /// A file with the secret that client and server share [default: the OFFRAMP_TOKEN variable]
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
}

impl TokenSource {
    pub(crate) fn read(&self) -> Result<Token> {
        let Some(path) = &self.token_file else {
            let secret = std::env::var("OFFRAMP_TOKEN").ok();
            return Ok(Token::new(&secret.context(
                "a shared token is required: set OFFRAMP_TOKEN, or give --token-file",
            )?)?);
        };
        Token::new(&crate::files::read_text(path, MAX_TOKEN_BYTES)?)
            .with_context(|| path.display().to_string())
    }
}
