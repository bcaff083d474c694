//! From what was typed, named or piped in to token ids.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::error::ErrorKind::MissingRequiredArgument;
use offramp::text::Tokenizer;

use crate::files::read_text;

const MAX_PROMPT_BYTES: u64 = 16 << 20;
const STANDARD_INPUT: &str = "-";

#[derive(Args)]
#[group(skip)]
pub(super) struct PromptOptions {
    /// The text to continue, or - for standard input [default: what is piped in]
    #[arg(
        long,
        group = "input",
        requires = "model",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    prompt: Option<String>,
    /// A file with that text
    #[arg(long, group = "input", requires = "model", value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// The prompt as token ids, which needs no tokenizer
    #[arg(long, group = "input", value_name = "1,2,3", value_delimiter = ',', value_parser = |id: &str| id.trim().parse::<u32>())]
    pub(super) prompt_ids: Vec<u32>,
    /// Put the prompt in the model's own chat template
    #[arg(long, requires = "model", conflicts_with = "prompt_ids")]
    chat: bool,
    /// A system prompt, which turns --chat on
    #[arg(
        long,
        requires = "model",
        conflicts_with = "prompt_ids",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    system: Option<String>,
}

impl PromptOptions {
    pub(super) fn is_chat(&self) -> bool {
        self.chat || self.system.is_some()
    }

    /// The file that the text comes from, or `-`.
    pub(super) fn file(&self) -> Option<&Path> {
        let is_piped = self
            .prompt
            .as_deref()
            .map_or(self.prompt_ids.is_empty(), |text| text == STANDARD_INPUT);
        self.prompt_file.as_deref().or(is_piped.then_some(STANDARD_INPUT.as_ref()))
    }

    /// `None` if the prompt is ids.
    pub(super) fn text(&self) -> Result<Option<String>> {
        let Some(path) = self.file() else { return Ok(self.prompt.clone()) };
        let is_unasked = self.prompt.is_none() && self.prompt_file.is_none();
        let text = match path == STANDARD_INPUT {
            true if is_unasked && io::stdin().is_terminal() => String::new(),
            true => read_standard_input().context("cannot read the prompt from standard input")?,
            false => read_text(path, MAX_PROMPT_BYTES)?,
        };
        if is_unasked && text.is_empty() {
            let message = "a prompt is needed: pipe one in, or give --prompt, --prompt-file or --prompt-ids\n";
            return Err(clap::Error::raw(MissingRequiredArgument, message).into());
        }
        ensure!(!text.is_empty(), "the prompt in {} is empty", path.display());
        // Editors and `echo` end a last line that the writer did not mean to end.
        let text = text.replace("\r\n", "\n");
        Ok(Some(text.strip_suffix('\n').unwrap_or(&text).into()))
    }

    /// The same as flags of `llama-completion`, if a text was asked for.
    pub(super) fn for_llama_cpp(&self) -> Option<Vec<String>> {
        // llama.cpp expands escapes such as `\n`.
        let literal = |text: &str| text.replace('\\', r"\\");
        let mut flags = match self.file() {
            None => vec!["-p".into(), literal(self.prompt.as_deref()?)],
            Some(_) if self.prompt.is_none() && self.prompt_file.is_none() => return None,
            Some(path) if path == STANDARD_INPUT => vec!["-f".into(), "/dev/stdin".into()],
            Some(path) => vec!["-f".into(), path.to_string_lossy().into()],
        };
        let mode: &[&str] = if self.is_chat() { &["-cnv", "-st"] } else { &["-no-cnv"] };
        flags.extend(mode.iter().map(|&flag| flag.into()));
        flags.extend(self.system.iter().flat_map(|text| ["-sys".into(), literal(text)]));
        Some(flags)
    }

    pub(super) fn encode(&self, text: &str, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let system = self.system.as_deref().map(|system| ("system", system));
        let ids = match self.is_chat() {
            true => tokenizer
                .encode_conversation(&Vec::from_iter(system.into_iter().chain([("user", text)])))?,
            false => tokenizer.encode(text)?,
        };
        ensure!(!ids.is_empty(), "the prompt is empty");
        Ok(ids)
    }
}

fn read_standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    let length = io::stdin().take(MAX_PROMPT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MAX_PROMPT_BYTES, "larger than the limit of 16 MiB");
    Ok(String::from_utf8(bytes)?.trim_start_matches('\u{feff}').into())
}
