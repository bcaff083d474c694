//! `offramp exec`: becomes another program, with the library that supplies ggml's weights loaded into it.

mod binary;
mod environment;
mod findings;
mod library;
mod obstacle;
mod options;
mod outputs;
mod probe;
mod program;

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, anyhow};
use clap::error::ErrorKind::ArgumentConflict;
pub(crate) use findings::findings;
use library::Library;
pub(crate) use options::Options;
use program::Program;

/// Returns only if the program did not start.
pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    if json {
        let message = "standard output is the program's, so give --stats FILE and not --json\n";
        return Err(clap::Error::raw(ArgumentConflict, message).into());
    }
    let (name, arguments) = options.command.split_first().context("no program was named")?;
    let library = Library::find()?;
    let program = Program::find(name)?;
    if let Some(obstacle) = program.obstacle(Some(&library)) {
        return Err(obstacle.into());
    }
    let mut command = library.preloaded_into(program.path())?;
    environment::set(&mut command, options)?;
    let read = [program.path(), library.path()].into_iter();
    options.outputs.check(read.chain(options.tiers.token.token_file.as_deref()), arguments)?;
    options.outputs.write_empty_stats()?;
    // This also restores SIGPIPE, which Rust's runtime ignores.
    let cause = command.arg0(name).args(arguments).exec();
    Err(anyhow!("cannot run {}: {cause}", program.path().display()))
}
