//! The budget, from the options and the limit, and its runtimes.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use offramp::rdma::Token;
use offramp::sched::{Runtime, SourceId};
use offramp::transfer::SourceFile;
use offramp::{Budget, Remote};
use offramp_ggml::{Demand, Purpose, Supplier};

use crate::limit::limit;
use crate::own_memory::resident_bytes;
use crate::settings::{note, settings};

/// How long a server gets to free the weights. Any that are left expire.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(10);
/// llama.cpp takes more than this for itself only with a long context.
const MODEST_OWN_BYTES: u64 = 1 << 30;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, Default)]
pub(crate) struct Budgeter {
    /// Of the models that are mapped.
    pub(crate) weight_bytes: u64,
    /// The budget that is about to be used and why, until that is said.
    announcement: Option<String>,
    said: HashSet<String>,
    remote: Option<Remote>,
}

impl Budgeter {
    fn choose(&mut self, demand: &Demand<'_>) -> Result<u64> {
        let asked = settings().budget.map(|budget| match budget {
            Budget::Bytes(bytes) => bytes,
            Budget::Percent(share @ ..100.0) => (self.weight_bytes as f64 * share / 100.0) as u64,
            _ => u64::MAX,
        });
        let left =
            limit().map(|limit| limit.share(demand).map(|share| (limit, share))).transpose()?;
        let bytes = asked.into_iter().chain(left.map(|(_, (share, _))| share)).min();
        let bytes = bytes.context("/proc does not say how much memory is free: give --budget")?;
        if demand.budget_bytes == Some(bytes) {
            return Ok(bytes);
        }
        let why = match left.filter(|_| asked != Some(bytes)) {
            Some((limit, (_, own_bytes))) => limit.reason(own_bytes, bytes < self.weight_bytes),
            None => {
                let own_bytes = resident_bytes().unwrap_or(0).saturating_sub(demand.mapped_bytes);
                as_asked(bytes, own_bytes)
            }
        };
        let weights = ByteSize(self.weight_bytes);
        self.announcement = Some(match bytes >= self.weight_bytes {
            true => format!("the budget holds all {weights} of weights, {why}"),
            false => {
                let share = 100.0 * bytes as f64 / self.weight_bytes as f64;
                format!(
                    "the budget is {}, {share:.0}% of {weights} of weights, {why}",
                    ByteSize(bytes)
                )
            }
        });
        Ok(bytes)
    }

    fn open(
        &mut self,
        bytes: u64,
        purpose: Purpose,
        files: &[SourceFile],
    ) -> Result<(Runtime, SourceId)> {
        let settings = settings();
        let mut builder = offramp::Runtime::builder()
            .budget(Budget::Bytes(bytes))
            .numa_node(settings.numa_node.clone())
            .nic(settings.nic.clone())
            .io_mode(settings.io_mode);
        if let (Purpose::Streaming { mirror_bytes: bytes @ 1.. }, Some(url)) =
            (purpose, &settings.remote)
        {
            let remote = self.remote.take().map_or_else(|| Remote::from_url(url, token), Ok)?;
            builder = builder.remote(self.remote.insert(remote).clone(), bytes);
        }
        let runtime = builder.build()?;
        let source = runtime.attach_files(files)?;
        for line in self.announcement.take().iter().chain(runtime.notes()) {
            if self.said.insert(line.clone()) {
                note(line);
            }
        }
        Ok((Runtime::clone(&runtime), source))
    }

    /// Lets a pool delete the weights of the runtimes that have gone.
    pub(crate) fn wait_for_remote(&self) {
        if let Some(Remote::Valkey(client)) = &self.remote {
            client.wait_for_stores(PATIENCE_AT_EXIT);
        }
    }
}

/// The reason for a budget that was given, which names what dwarfs it.
fn as_asked(budget_bytes: u64, own_bytes: u64) -> String {
    match own_bytes > budget_bytes.max(MODEST_OWN_BYTES) {
        true => format!(
            "as --budget says. llama.cpp itself has {} on top, and would have less with a shorter context (-c)",
            ByteSize(own_bytes)
        ),
        false => "as --budget says".into(),
    }
}

fn token() -> Result<Token> {
    let secret = std::env::var("OFFRAMP_TOKEN").ok();
    Ok(Token::new(
        &secret.context("a shared token is required: set OFFRAMP_TOKEN, or give --token-file")?,
    )?)
}

impl Supplier for Budgeter {
    fn budget_bytes(&mut self, demand: &Demand<'_>) -> Result<u64, Cause> {
        Ok(self.choose(demand)?)
    }

    fn runtime(
        &mut self,
        bytes: u64,
        purpose: Purpose,
        files: &[SourceFile],
    ) -> Result<(Runtime, SourceId), Cause> {
        Ok(self.open(bytes, purpose, files)?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_context_that_dwarfs_the_budget_is_named() {
        let is_named = |budget_mib: u64, own_mib: u64| {
            super::as_asked(budget_mib << 20, own_mib << 20).contains("(-c)")
        };
        assert!(is_named(200, 6000) && !is_named(200, 300) && !is_named(12_000, 6000));
    }
}
