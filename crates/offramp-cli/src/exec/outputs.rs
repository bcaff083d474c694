//! The files that the library writes while the program runs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use offramp::calibration::Profile;
use offramp::model::is_gguf;
use offramp::sched::CPUOffloadStats;
use serde_json::json;

use crate::files::{Inputs, save};

#[derive(Args)]
pub(super) struct Outputs {
    /// Keep the counts of bytes, hits and stalls in this file, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Write a page with the first tokens' measured timeline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write that timeline for Perfetto
    #[arg(long, value_name = "FILE")]
    chrome_trace: Option<PathBuf>,
    /// Write the experts that each token chose, for `offramp experts replay`
    #[arg(long, value_name = "FILE")]
    save_routing: Option<PathBuf>,
}

impl Outputs {
    fn named(&self) -> [(&'static str, Option<&PathBuf>); 4] {
        [
            ("STATS", self.stats.as_ref()),
            ("REPORT", self.report.as_ref()),
            ("CHROME_TRACE", self.chrome_trace.as_ref()),
            ("SAVE_ROUTING", self.save_routing.as_ref()),
        ]
    }

    /// Each variable's name without its prefix, and a path that holds in any working folder.
    pub(super) fn settings(&self) -> Result<Vec<(&'static str, Option<OsString>)>> {
        let setting = |(name, path): (_, Option<&PathBuf>)| {
            Ok((name, path.map(|path| destination(path)).transpose()?.map(OsString::from)))
        };
        self.named().into_iter().map(setting).collect()
    }

    /// Refuses an output that is one of the files in `read`, or that the program may read.
    pub(super) fn check<'a>(
        &self,
        read: impl Iterator<Item = &'a Path>,
        arguments: &[OsString],
    ) -> Result<()> {
        let outputs = self.named().into_iter().filter_map(|(_, path)| path);
        for path in outputs.clone() {
            let name = path.display();
            // The program finds a model's other parts, and its cached downloads, by itself.
            ensure!(!is_gguf(path), "{name} names a GGUF file, which is never overwritten");
            let is_special = fs::metadata(path).is_ok_and(|entry| !entry.is_file());
            ensure!(!is_special, "cannot write {name}: it is not a regular file");
        }
        // llama.cpp takes its arguments from these variables too.
        let variables = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"LLAMA_"));
        let words = Vec::from_iter(variables.map(|(_, value)| value).chain(arguments.to_vec()));
        let named =
            words.iter().flat_map(|word| possible_paths(word)).filter(|path| path.is_file());
        let inputs = Inputs::default().with(read).with(named).with(["-"]);
        inputs.with(Profile::default_path()).check(outputs)
    }

    /// What the stats file holds if the program loads no model.
    pub(super) fn write_empty_stats(&self) -> Result<()> {
        save(self.stats.as_deref(), || {
            let empty = json!({
                "weight_bytes": 0, "budget_bytes": 0, "peak_bytes": 0, "read_bytes": 0,
                "expert_hits": 0, "expert_misses": 0, "stall_seconds": 0.0,
                "stats": CPUOffloadStats::default(),
            });
            format!("{empty}\n")
        })
    }
}

/// The word, and what follows the `=` of `--name=FILE`.
fn possible_paths(word: &OsStr) -> impl Iterator<Item = &Path> {
    let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1);
    value.map(OsStr::from_bytes).into_iter().chain([word]).map(Path::new)
}

/// Links are followed here, since the library replaces a file by renaming another onto it.
fn destination(path: &Path) -> Result<PathBuf> {
    let found = path.canonicalize().or_else(|_| path::absolute(path));
    found.with_context(|| format!("cannot write {}", path.display()))
}
