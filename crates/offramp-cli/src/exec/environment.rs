//! The variables that carry the options to the library, and to llama.cpp.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use offramp::{Budget, Pick, Remote};

use super::Options;
use crate::tiers::DiskMode;
use crate::token::TOKEN_VARIABLE;

const PREFIX: &str = "OFFRAMP_EXEC_";
/// With no size given, a server may keep old prompts in this part of the free memory.
const PROMPT_CACHE_SHARE: u64 = 16;
const USUAL_PROMPT_CACHE_MIB: u64 = 8192;

pub(super) fn set(command: &mut Command, options: &Options) -> Result<()> {
    for (name, value) in settings(options)?.into_iter().chain(options.outputs.settings()?) {
        match value {
            Some(value) => command.env(format!("{PREFIX}{name}"), value),
            // An outer `offramp exec` may have set it.
            None => command.env_remove(format!("{PREFIX}{name}")),
        };
    }
    if let Some(url) = &options.tiers.remote {
        // The client is made only so that a bad URL or token is refused before the program starts.
        Remote::from_url(url, || {
            let (token, secret) = options.tiers.token.read_with_secret()?;
            ensure!(
                !secret.contains('\0'),
                "the token has a zero byte, which no variable can hold"
            );
            command.env(TOKEN_VARIABLE, secret);
            Ok(token)
        })?;
    }
    // No other mode leaves weights in the file.
    set_default(command, "LLAMA_ARG_LOAD_MODE", "mmap");
    // A server's copies of old prompts would grow by gigabytes, and push the weights out.
    let cache_bytes = match (options.memory, options.budget) {
        (Some(_), _) => Some(0),
        (None, None) => offramp::usable_memory_bytes().map(|free| free / PROMPT_CACHE_SHARE),
        (None, Some(_)) => None,
    };
    if let Some(mib) =
        cache_bytes.map(|bytes| bytes >> 20).filter(|&mib| mib < USUAL_PROMPT_CACHE_MIB)
    {
        set_default(command, "LLAMA_ARG_CACHE_RAM", &mib.to_string());
        set_default(command, "LLAMA_ARG_CTX_CHECKPOINTS", "3");
    }
    Ok(())
}

fn settings(options: &Options) -> Result<[(&'static str, Option<OsString>); 8]> {
    let budget = match options.budget {
        None => None,
        Some(Budget::Bytes(bytes)) => Some(bytes.to_string()),
        Some(Budget::Percent(share)) => Some(format!("{share}%")),
        Some(other) => bail!("a budget of {other:?} cannot be passed to a program"),
    };
    let tiers = &options.tiers;
    let io = tiers.io.to_possible_value().filter(|_| tiers.io != DiskMode::IoUring);
    let settings = [
        ("BUDGET", budget),
        ("MEMORY", options.memory.map(|size| size.as_u64().to_string())),
        ("STRICT", options.strict.then(|| "1".into())),
        ("QUIET", options.quiet.then(|| "1".into())),
        ("IO", io.map(|mode| mode.get_name().into())),
        ("NUMA_NODE", unless_auto(&tiers.numa_node)),
        ("NIC", unless_auto(&tiers.nic)),
        ("REMOTE", tiers.remote.clone()),
    ];
    Ok(settings.map(|(name, value)| (name, value.map(OsString::from))))
}

fn unless_auto(pick: &Pick<impl ToString>) -> Option<String> {
    match pick {
        Pick::Auto => None,
        Pick::Off => Some("none".into()),
        Pick::Given(value) => Some(value.to_string()),
    }
}

fn set_default(command: &mut Command, name: &str, value: &str) {
    if env::var_os(name).is_none() {
        command.env(name, value);
    }
}
