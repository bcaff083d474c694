//! Files that show a run as it happened.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use offramp::Runtime;
use offramp::candle::Decoder;
use offramp::report::{Report, speed_against_budget};
use offramp::sched::Recording;

use crate::files::{refuse_to_overwrite, save};

/// Enough to show the prompt and then the steady state.
const TOKENS: usize = 4;

#[derive(Args)]
pub(super) struct Files {
    /// Write a page with the first tokens' measured timeline
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write that timeline for Perfetto
    #[arg(long, value_name = "FILE")]
    chrome_trace: Option<PathBuf>,
    /// Write one token's steps and their times, for `offramp plan`
    #[arg(long, value_name = "FILE")]
    save_trace: Option<PathBuf>,
    /// Write the tiers and the links' measured rates, for `offramp plan --machine`
    #[arg(long, value_name = "FILE")]
    save_machine: Option<PathBuf>,
}

impl Files {
    fn paths(&self) -> [&Option<PathBuf>; 4] {
        [&self.report, &self.chrome_trace, &self.save_trace, &self.save_machine]
    }

    pub(super) fn refuse_to_overwrite(&self, model: Option<PathBuf>) -> Result<()> {
        refuse_to_overwrite(model.into_iter(), self.paths().into_iter().flatten())
    }

    pub(super) fn start(&self, runtime: &Runtime, prompt_tokens: usize) {
        if self.paths().iter().any(|path| path.is_some()) {
            runtime.record(TOKENS + prompt_tokens.saturating_sub(1) / Decoder::MAX_TOKENS_PER_PASS);
        }
    }

    pub(super) fn write(
        &self,
        runtime: &Runtime,
        title: &str,
        facts: &[(&str, String)],
    ) -> Result<()> {
        let Some(Recording { trace, machine, timeline, .. }) = runtime.recording() else {
            return Ok(());
        };
        let report = Report::new(title, &trace, &machine, &timeline)?.measured();
        save(self.save_trace.as_deref(), || trace.to_json())?;
        save(self.save_machine.as_deref(), || machine.to_json())?;
        save(self.chrome_trace.as_deref(), || report.chrome_trace())?;
        save(self.report.as_deref(), || {
            let page = report.speed_curve("tokens/s", speed_against_budget(&trace, &machine));
            facts.iter().fold(page, |page, (name, value)| page.fact(*name, value)).html()
        })
    }
}
