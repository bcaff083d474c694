//! Files that show a run as it happened.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use offramp::report::Report;
use offramp::sched::Recording;

use super::generate::RECORDED_TOKENS;
use crate::files::{Inputs, save};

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

    pub(super) fn check(&self, inputs: &Inputs) -> Result<()> {
        inputs.check(self.paths().into_iter().flatten())
    }

    pub(super) fn are_wanted(&self) -> bool {
        self.paths().iter().any(|path| path.is_some())
    }

    pub(super) fn write(
        &self,
        recording: Option<Recording>,
        title: &str,
        run: &super::Report,
    ) -> Result<()> {
        let Some(Recording { trace, machine, timeline, .. }) = recording else {
            return Ok(());
        };
        let report = Report::new(title, &trace, &machine, &timeline)?.measured();
        save(self.save_trace.as_deref(), || trace.to_json())?;
        save(self.save_machine.as_deref(), || machine.to_json())?;
        save(self.chrome_trace.as_deref(), || report.chrome_trace())?;
        save(self.report.as_deref(), || {
            let page = report.simulated_speed_curve("tokens/s");
            let page =
                page.pass_names(pass_names(run, timeline.steps.len() / trace.steps().len().max(1)));
            run.headlines()
                .into_iter()
                .fold(page, |page, (name, value)| page.fact(name, value))
                .html()
        })
    }
}

/// The names of the last `count` passes that were recorded. The prompt's last one gives the first token.
fn pass_names(run: &super::Report, count: usize) -> Vec<String> {
    let parts = (run.prompt_tokens - run.cached_prompt_tokens).div_ceil(run.tokens_per_pass);
    let prompt = (1..=parts).map(|part| match parts {
        1 => "Prompt".into(),
        _ => format!("Prompt, part {part}"),
    });
    let tokens = (2..=run.tokens.len()).map(|token| format!("Token {token}"));
    let mut names = Vec::from_iter(prompt.chain(tokens).take(parts - 1 + RECORDED_TOKENS));
    names.split_off(names.len().saturating_sub(count))
}
