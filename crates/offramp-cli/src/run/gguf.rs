//! The `offramp exec` line for a GGUF file, which llama.cpp runs and the decoder does not.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use bytesize::{GB, GIB, KB, KIB, MB, MIB};
use offramp::Budget;
use offramp::model::is_gguf;
use offramp_util::printable;

use super::Options;

/// The room for a prompt. With no `-c`, llama.cpp reserves the model's whole trained length, which can take gigabytes.
const PROMPT_TOKENS: u32 = 4096;

pub(super) fn refuse(options: &Options) -> Result<()> {
    let Some(model) = options.model.as_deref().filter(|path| !path.is_dir() && is_gguf(path))
    else {
        return Ok(());
    };
    // It would be taken for a name on the hub.
    ensure!(model.exists(), "there is no {}", model.display());
    // Escaped before they are quoted, since the message is escaped afterwards.
    let words = Vec::from_iter(exec_line(options, model).iter().map(printable));
    let line = shlex::try_join(words.iter().map(String::as_str))?;
    bail!("{} is a GGUF file, so run it with llama.cpp: {line}", model.display())
}

fn exec_line(options: &Options, model: &Path) -> Vec<String> {
    let budget = match options.budget {
        Some(Budget::Bytes(bytes)) => Some(exact_size(bytes)),
        Some(Budget::Percent(share)) => Some(format!("{share}%")),
        _ => None,
    };
    let memory = options.memory.map(|size| exact_size(size.as_u64()));
    let prompt = options.prompt.for_llama_cpp();
    let program = if prompt.is_some() { "llama-completion" } else { "llama-server" };

    let mut words = vec!["offramp".into(), "exec".into()];
    words.extend(flag("--budget", budget).chain(flag("--memory", memory)));
    words.extend(["--".into(), program.into(), "-m".into(), model.to_string_lossy().into()]);
    let new_tokens = prompt.as_ref().map(|_| options.tokens);
    words.extend(flag("-c", Some(PROMPT_TOKENS.saturating_add(new_tokens.unwrap_or(0)))));
    words.extend(flag("-t", options.threads).chain(flag("-n", new_tokens)));
    words.extend(prompt.into_iter().flatten());
    words
}

fn flag(name: &str, value: Option<impl ToString>) -> impl Iterator<Item = String> {
    value.into_iter().flat_map(move |value| [name.into(), value.to_string()])
}

/// `ByteSize` would round.
fn exact_size(bytes: u64) -> String {
    let units = [(GIB, "GiB"), (GB, "GB"), (MIB, "MiB"), (MB, "MB"), (KIB, "KiB"), (KB, "kB")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| bytes.is_multiple_of(*size)).unwrap_or((1, ""));
    format!("{}{unit}", bytes / size)
}
