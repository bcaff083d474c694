//! The budget, from the options and from what the program's own memory leaves, and its runtimes.

use std::collections::HashSet;
use std::ops::Range;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use offramp::rdma::Token;
use offramp::sched::{Runtime, SourceId};
use offramp::transfer::SourceFile;
use offramp::{Budget, Remote};
use offramp_ggml::{Demand, Purpose, Supplier};

use crate::messages::note;
use crate::own_memory::{resident_bytes, untouched_bytes};
use crate::settings::settings;

const MIB: u64 = 1 << 20;
/// Kept free under a limit, for what a graph allocates and the code that it runs for the first time.
const MARGIN_BYTES: u64 = 16 * MIB;
/// For each CPU, a thread's stack and its kernels' work space.
const THREAD_BYTES: u64 = MIB;
/// A new budget leaves this much more, and one part in `SLACK_SHARE`, so that it need not shrink
/// when the program grows a little.
const SLACK_BYTES: u64 = 24 * MIB;
const SLACK_SHARE: u64 = 64;
/// How long a server gets to free the weights. Any that are left expire.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(10);
const SMALLER_BUFFERS: &str = "a shorter context (-c) or a smaller batch (-ub)";

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What is taken of the free memory when no size is given. The rest is for other programs.
pub(crate) fn default_share(free_bytes: u64) -> u64 {
    free_bytes / 4 * 3
}

#[derive(Debug, Default)]
pub(crate) struct Machine {
    /// Of the models that are mapped.
    pub(crate) weight_bytes: u64,
    /// The budget that is about to be used and why, until that is said.
    announcement: Option<String>,
    said: HashSet<String>,
    remote: Option<Remote>,
}

/// What the program needs under a limit, beside its weights.
fn own_bytes(resident_bytes: u64, coming_bytes: u64) -> u64 {
    static CPUS: std::sync::LazyLock<u64> =
        std::sync::LazyLock::new(|| available_parallelism().map_or(1, |cpus| cpus.get() as u64));
    resident_bytes + coming_bytes + MARGIN_BYTES + *CPUS * THREAD_BYTES
}

/// The budget where `room` is left. One that is in force stays for as long as it fits.
fn share_of(room: u64, least: u64, in_force: Option<(u64, u64)>) -> Option<u64> {
    let kept = in_force.filter(|&(_, mapped)| mapped <= room).map(|(budget, _)| budget);
    let fresh = room.saturating_sub(SLACK_BYTES + room / SLACK_SHARE).max(room / 4);
    // A program that starts with no slack would be ended by its first request.
    let needed = least + if in_force.is_none() { SLACK_BYTES } else { 0 };
    kept.or((room >= needed).then_some(fresh.max(least)))
}

fn too_little(limit: u64, own: u64, least: u64) -> anyhow::Error {
    anyhow!(
        "--memory {} is too little, since llama.cpp itself needs {}: give it {SMALLER_BUFFERS}, or at least --memory {}MiB",
        ByteSize(limit),
        ByteSize(own),
        (own + least + SLACK_BYTES).div_ceil(MIB)
    )
}

/// Fails if filling `buffer` would take the program past its limit, or past what is free.
pub(crate) fn check_room_for(buffer: &Range<usize>) -> Result<()> {
    let coming = untouched_bytes(buffer);
    if let Some(limit) = settings().memory_bytes {
        let own = own_bytes(resident_bytes()?, coming);
        ensure!(own <= limit, too_little(limit, own, 0));
    }
    if let Some(free) = (coming > MARGIN_BYTES).then(offramp::usable_memory_bytes).flatten() {
        ensure!(
            coming <= free,
            "llama.cpp needs another {} for itself, and only {} is free: give it {SMALLER_BUFFERS}",
            ByteSize(coming),
            ByteSize(free)
        );
    }
    Ok(())
}

impl Machine {
    fn choose(&mut self, demand: &Demand<'_>) -> Result<u64> {
        let settings = settings();
        let asked = settings.budget.map(|budget| match budget {
            Budget::Bytes(bytes) => bytes,
            Budget::Percent(share @ ..100.0) => (self.weight_bytes as f64 * share / 100.0) as u64,
            _ => u64::MAX,
        });
        if let Some(budget) = demand.budget_bytes.filter(|_| settings.memory_bytes.is_none()) {
            return Ok(budget);
        }
        let coming =
            demand.scratch_bytes + demand.compute_buffers.iter().map(untouched_bytes).sum::<u64>();
        let mut choices = Vec::from_iter(asked.map(|bytes| (bytes, "as --budget says".to_owned())));
        if let Some(limit) = settings.memory_bytes {
            let own = own_bytes(resident_bytes()?.saturating_sub(demand.mapped_bytes), coming);
            let in_force = demand.budget_bytes.map(|budget| (budget, demand.mapped_bytes));
            let share = share_of(limit.saturating_sub(own), demand.least_bytes, in_force);
            let share = share.ok_or_else(|| too_little(limit, own, demand.least_bytes))?;
            if demand.budget_bytes == Some(share) {
                return Ok(share);
            }
            let why = format!(
                "since llama.cpp itself needs {} of --memory {}",
                ByteSize(own),
                ByteSize(limit)
            );
            choices.push((share, why));
        }
        if let Some(free) = asked.is_none().then(offramp::usable_memory_bytes).flatten() {
            let free = free + demand.mapped_bytes;
            let room = free.saturating_sub(coming);
            ensure!(
                room >= demand.least_bytes,
                "llama.cpp's own buffers leave no free memory for weights: give it {SMALLER_BUFFERS}"
            );
            let share = if settings.memory_bytes.is_some() { room } else { default_share(room) };
            choices
                .push((share.max(demand.least_bytes), format!("since {} is free", ByteSize(free))));
        }
        let (bytes, why) = choices
            .into_iter()
            .min()
            .context("/proc does not say how much memory is free: give --budget")?;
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

fn token() -> Result<Token> {
    let secret = std::env::var("OFFRAMP_TOKEN").ok();
    Ok(Token::new(
        &secret.context("a shared token is required: set OFFRAMP_TOKEN, or give --token-file")?,
    )?)
}

impl Supplier for Machine {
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
    use super::*;

    #[test]
    fn a_share_always_fits_and_seldom_changes_while_the_program_grows() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let (mut room, least) = (rng.u64(..8000 * MIB), rng.u64(1..4 * MIB));
            let (start, mut in_force, mut changes) = (room, None, 0);
            while let Some(share) = share_of(room, least, in_force.map(|budget| (budget, budget))) {
                assert!((least..=room).contains(&share));
                changes += u64::from(in_force.replace(share) != Some(share));
                room = room.saturating_sub(rng.u64(1..MIB));
            }
            assert!(room < least + u64::from(changes == 0) * SLACK_BYTES);
            assert!(changes <= 8 + start / SLACK_BYTES);
        }
    }
}
