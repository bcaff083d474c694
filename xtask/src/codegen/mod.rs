//! Generated files are committed, so that users need no generator.

mod catalog;
mod verbs;

use std::fs;

use anyhow::{Context, Result, ensure};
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
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if options.only != Some(Target::Verbs) {
        for (path, text) in catalog::generate()? {
            emit(path, &text, options.check, "codegen")?;
        }
    }
    if options.only != Some(Target::Catalog) {
        emit(verbs::OUTPUT, &verbs::generate()?, options.check, "codegen")?;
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
