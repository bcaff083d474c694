//! `offramp doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use offramp::doctor::{self, Status};
use offramp_util::printable;
use serde_json::json;

#[derive(Args)]
pub(crate) struct Options {
    /// Examine another machine, from anything that `offramp topo --from` reads
    #[arg(long, value_name = "FILE|FOLDER")]
    from: Option<PathBuf>,
    /// Examine this spill folder, and not the default one
    #[arg(long, value_name = "FOLDER", conflicts_with = "from")]
    spill_folder: Option<PathBuf>,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let findings = match &options.from {
        Some(path) => doctor::examine_description(path)?,
        None => {
            [doctor::examine(options.spill_folder.as_deref()), crate::exec::findings()].concat()
        }
    };
    let mut out = io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{:#}", json!({"findings": findings}))?);
    }
    for finding in &findings {
        let status = match finding.status {
            Status::Ok => "ok",
            Status::Warning => "WARNING",
            Status::Error => "ERROR",
            _ => "unknown",
        };
        writeln!(out, "{status:<9}{:<12}{}", finding.check, printable(&finding.message))?;
        if let Some(remedy) = &finding.remedy {
            writeln!(out, "{:21}→ {}", "", printable(remedy))?;
        }
    }
    Ok(())
}
