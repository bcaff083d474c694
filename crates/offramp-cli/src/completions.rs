use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;
use serde_json::json;

#[derive(Args)]
pub(crate) struct Options {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(options: &Options, mut command: Command, json: bool) -> Result<()> {
    // Into memory first, since `generate` panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "offramp", &mut script);
    let script = String::from_utf8(script)?;
    match json {
        true => writeln!(io::stdout(), "{}", json!({"script": script}))?,
        false => write!(io::stdout(), "{script}")?,
    }
    Ok(())
}
