//! Decoding against llama.cpp's `mmap`, which gets as much memory as Offramp's run took at its peak.

use anyhow::{Result, ensure};

use super::Bench;
use super::contestant::{Way, complete};
use super::models::Model;
use super::text::Text;
use crate::cgroup::{self, Cap};

const OPTIONS: &str = "-c 512 -ub 64 -np 1 --no-warmup";
const PROMPT_TOKENS: usize = 8;
const TOKENS: usize = 32;
/// Each takes most of a second.
const MAPPED_TOKENS: usize = 8;

pub(super) fn run(bench: &mut Bench, model: &Model, percent: u64) -> Result<()> {
    let option = format!("--budget={percent}%");
    for round in 0..bench.rounds {
        let decode = |way, cap_bytes, tokens| -> Result<_> {
            cgroup::evict(&model.file)?;
            let cap = Cap::new(cap_bytes)?;
            let server = bench.programs.serve(way, &model.file, OPTIONS, Some(&cap));
            let prompt = Text::new(&server)?.passage(round, PROMPT_TOKENS);
            Ok((complete(&server, &prompt, tokens)?, cap.peak_bytes()?))
        };
        // Offramp's cgroup only measures.
        let roomy_bytes = model.file.metadata()?.len() + (4 << 30);
        let (ours, peak_bytes) = decode(Way::Exec(&option), roomy_bytes, TOKENS)?;
        let (mapped, _) = decode(Way::Alone, peak_bytes, MAPPED_TOKENS)?;
        // The shorter text may end inside a character.
        let start = mapped.text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        ensure!(ours.text.starts_with(start), "the budget changed the text");
        bench.record(format!("capped {}", model.name), ours.tokens_per_second);
        bench.record(format!("capped {} mmap", model.name), mapped.tokens_per_second);
        bench.record(format!("cap MiB {}", model.name), (peak_bytes >> 20) as f64);
    }
    Ok(())
}
