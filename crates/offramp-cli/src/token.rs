use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use offramp::rdma::Token;

pub(crate) const TOKEN_VARIABLE: &str = "OFFRAMP_TOKEN";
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
        Ok(self.read_with_secret()?.0)
    }

    /// The token, and the text that it was made from.
    pub(crate) fn read_with_secret(&self) -> Result<(Token, String)> {
        let Some(path) = &self.token_file else {
            let secret = std::env::var(TOKEN_VARIABLE).ok().with_context(|| {
                format!("a shared token is required: set {TOKEN_VARIABLE}, or give --token-file")
            })?;
            return Ok((Token::new(&secret)?, secret));
        };
        let secret = crate::files::read_text(path, MAX_TOKEN_BYTES)?;
        Ok((Token::new(&secret).with_context(|| path.display().to_string())?, secret))
    }
}
