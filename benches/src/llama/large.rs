//! A synthetic mixture with Qwen3-30B-A3B's shapes, in a process of 4 GiB.

use std::env;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use offramp_testing::llama::Model;

use super::Bench;
use super::contestant::{Way, complete};
use super::text::Text;
use crate::cgroup;

const START: &str = "large: seconds to start";
const PEAK: &str = "large: peak resident MiB";
/// A figure's name, and the median and the target that it divides.
pub(super) const FIGURES: [(&str, &str, f64); 2] =
    [("large_start_vs_5_s", START, 5.0), ("large_peak_vs_4_gib", PEAK, 4096.0)];
const PROMPT_TOKENS: usize = 16;
const TOKENS: usize = 12;

pub(super) fn run(bench: &mut Bench, folder: Option<&Path>) -> Result<()> {
    let program = env::current_exe()?;
    let folder = tempfile::tempdir_in(folder.or(program.parent()).unwrap_or(Path::new(".")))?;
    eprintln!("Writing an 18.6 GB model in {}", folder.path().display());
    let file = Model::QWEN3_30B_A3B.save(folder.path(), "large");
    for round in 0..bench.rounds {
        cgroup::evict(&file)?;
        let start = Instant::now();
        let server = bench.programs.serve(Way::Exec("--memory=4GiB"), &file, "-c 4096", None);
        bench.record(START.into(), start.elapsed().as_secs_f64());
        let text = Text::new(&server)?;
        complete(&server, &text.passage(round, 1), 1)?;
        bench.record("large: seconds to the first token".into(), start.elapsed().as_secs_f64());
        let reply = complete(&server, &text.passage(round, PROMPT_TOKENS), TOKENS)?;
        bench.record("large: tokens/s".into(), reply.tokens_per_second);
        bench.record(PEAK.into(), server.resident_bytes("VmHWM:") as f64 / f64::from(1 << 20));
    }
    Ok(())
}
