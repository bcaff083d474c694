//! Starts `llama-server`, and times one request by the server's own clock.

use std::env;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Error, Result, ensure};
use offramp_testing::llama::{FOLDER_VARIABLE, Server, program};
use serde_json::{Value, json};

use crate::cgroup::Cap;

pub(crate) fn llama_program(name: &str) -> Result<PathBuf> {
    program(name).with_context(|| {
        format!("set {FOLDER_VARIABLE} to a folder with a native {name}: see docs/benchmarks.md")
    })
}

/// How a server is started.
#[derive(Clone, Copy)]
pub(super) enum Way<'a> {
    /// Repacked weights round differently and cannot be paged, so repacking is off.
    Alone,
    /// Under `offramp exec` with this option.
    Exec(&'a str),
}

pub(super) struct Programs {
    offramp: PathBuf,
    server: PathBuf,
    threads: NonZeroUsize,
}

impl Programs {
    pub(super) fn find(threads: NonZeroUsize) -> Result<Self> {
        let beside = env::current_exe()?.with_file_name("offramp");
        let offramp = env::var_os("OFFRAMP").map_or(beside, PathBuf::from);
        ensure!(offramp.is_file(), "{} is not built", offramp.display());
        Ok(Self { offramp, server: llama_program("llama-server")?, threads })
    }

    pub(super) fn serve(&self, way: Way, model: &Path, options: &str, cap: Option<&Cap>) -> Server {
        let (server, offramp) = (self.server.clone().into(), self.offramp.clone().into());
        let words: Vec<OsString> = match way {
            Way::Alone => vec![server, "--no-repack".into()],
            Way::Exec(option) => vec![offramp, "exec".into(), option.into(), "--".into(), server],
        };
        let mut command = cap.map_or_else(|| Command::new("env"), Cap::launcher);
        command.args(words).arg("-m").arg(model).args(["-t", &self.threads.to_string()]);
        command.args(["--device", "none", "--cache-ram", "0"]).args(options.split(' '));
        Server::start(command.env("LLAMA_ARG_LOAD_MODE", "mmap"))
    }
}

pub(super) struct Reply {
    pub(super) text: String,
    pub(super) prompt_tokens_per_second: f64,
    /// Of the tokens after the first, which comes with the prompt.
    pub(super) tokens_per_second: f64,
}

/// Samples `tokens` with a fixed seed. Nothing of an earlier prompt is reused.
pub(super) fn complete(server: &Server, prompt: &[Value], tokens: usize) -> Result<Reply> {
    let request = json!({
        "prompt": prompt, "n_predict": tokens, "seed": 1, "ignore_eos": true, "cache_prompt": false,
    });
    let reply = server.post("/completion", &request).map_err(Error::msg)?;
    let timings = &reply["timings"];
    let is_whole = timings["prompt_n"] == prompt.len() && timings["predicted_n"] == tokens;
    ensure!(is_whole, "the server ran other tokens than were asked for: {timings}");
    let rate = |count: usize, name: &str| {
        timings[name].as_f64().map(|ms| 1e3 * count as f64 / ms).context("the reply has no timings")
    };
    Ok(Reply {
        text: reply["content"].as_str().context("the reply has no text")?.into(),
        prompt_tokens_per_second: rate(prompt.len(), "prompt_ms")?,
        tokens_per_second: rate(tokens - 1, "predicted_ms")?,
    })
}
