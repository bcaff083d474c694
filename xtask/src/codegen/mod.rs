//! Generated files are committed, so that users need no generator.

mod catalog;
mod ggml;
mod verbs;

use std::fs;

use anyhow::{Context, Result, ensure};
use bindgen::callbacks::{DeriveTrait, ImplementsTrait, ParseCallbacks};
use clap::{Args, ValueEnum};

#[derive(Args)]
pub(crate) struct Options {
    /// What to generate [default: everything]
    only: Option<Target>,
    /// Write nothing, and fail if a committed file differs
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Target {
    /// The hardware catalog, from its tables
    Catalog,
    /// The verbs bindings, from the installed headers
    Verbs,
    /// The ggml bindings, from the headers of conda-forge's llama.cpp
    Ggml,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let is_wanted = |target| options.only.is_none_or(|only| only == target);
    if is_wanted(Target::Catalog) {
        for (path, text) in catalog::generate()? {
            emit(path, &text, options.check, "codegen")?;
        }
    }
    if is_wanted(Target::Verbs) {
        emit(verbs::OUTPUT, &verbs::generate()?, options.check, "codegen")?;
    }
    if is_wanted(Target::Ggml) {
        emit(ggml::OUTPUT, &ggml::generate()?, options.check, "codegen")?;
    }
    Ok(())
}

/// Writes a file that `task` generates or, with `check`, fails if it is stale.
pub(crate) fn emit(path: &str, text: &str, check: bool, task: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|committed| committed.lines().eq(text.lines())) {
        eprintln!("{path} is current");
        return Ok(());
    }
    ensure!(!check, "{path} differs from its sources: run `cargo xtask {task}`");
    fs::write(path, text).context(path.to_owned())
}

/// Without this, bindgen gives up on real unions and on `Copy` wherever a type comes from elsewhere.
#[derive(Debug)]
struct BlockedTypesAreCopy;

impl ParseCallbacks for BlockedTypesAreCopy {
    fn blocklisted_type_implements_trait(
        &self,
        _: &str,
        derived: DeriveTrait,
    ) -> Option<ImplementsTrait> {
        (derived == DeriveTrait::Copy).then_some(ImplementsTrait::Yes)
    }
}
