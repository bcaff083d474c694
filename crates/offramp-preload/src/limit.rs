//! The limit on the whole process, and the budget that it leaves.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::available_parallelism;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use offramp_ggml::Demand;

use crate::own_memory::{resident_bytes, untouched_bytes};
use crate::settings::settings;

const MIB: u64 = 1 << 20;
/// Kept free for what a graph allocates, and for the code that it runs for the first time.
const MARGIN_BYTES: u64 = 16 * MIB;
/// For each CPU, a thread's stack and its kernels' work space.
const THREAD_BYTES: u64 = MIB;
/// A new budget leaves this much more, and one part in `SLACK_SHARE`, so that it need not shrink
/// when the program grows a little.
const SLACK_BYTES: u64 = 24 * MIB;
const SLACK_SHARE: u64 = 64;

/// The largest copy of a sequence's state that the program has made. It may make another at any time.
static STATE_BYTES: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub(crate) struct Limit {
    bytes: u64,
    source: Source,
    margin_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Given,
    Default,
    /// Since that is less than was given.
    AllThatIsFree,
}

/// `None` under `--budget` alone, or if `/proc` does not say what is free. It is fixed at the first call.
pub(crate) fn limit() -> Option<&'static Limit> {
    static LIMIT: LazyLock<Option<Limit>> = LazyLock::new(|| {
        let given = settings().memory_bytes;
        let (free, source) = match (given, settings().budget) {
            (_, Some(_)) => (None, Source::AllThatIsFree),
            (Some(_), None) => (offramp::usable_memory_bytes(), Source::AllThatIsFree),
            (None, None) => (offramp::default_memory_bytes(), Source::Default),
        };
        let free = free.map(|free| (free + resident_bytes().unwrap_or(0), source));
        let (bytes, source) =
            given.map(|bytes| (bytes, Source::Given)).into_iter().chain(free).min()?;
        let cpus = available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        Some(Limit { bytes, source, margin_bytes: MARGIN_BYTES + cpus * THREAD_BYTES })
    });
    LIMIT.as_ref()
}

pub(crate) fn expect_state(bytes: u64) {
    STATE_BYTES.fetch_max(bytes, Relaxed);
}

/// The budget where `room` is left. One that is in force, with what it has mapped, stays for as long
/// as it fits and could not double.
fn share_of(room: u64, least: u64, in_force: Option<(u64, u64)>) -> Option<u64> {
    let fresh = room.saturating_sub(SLACK_BYTES + room / SLACK_SHARE).max(room / 4).max(least);
    let kept = in_force.filter(|&(budget, mapped)| mapped <= room && fresh / 2 <= budget);
    // A program that starts with no slack would be ended by its first request.
    let needed = least + if in_force.is_none() { SLACK_BYTES } else { 0 };
    kept.map(|(budget, _)| budget).or((room >= needed).then_some(fresh))
}

impl Limit {
    /// The budget for a graph, and what the program needs beside it.
    pub(crate) fn share(&self, demand: &Demand<'_>) -> Result<(u64, u64)> {
        let buffers: u64 = demand.compute_buffers.iter().map(untouched_bytes).sum();
        let coming = buffers + demand.scratch_bytes + STATE_BYTES.load(Relaxed);
        let own =
            resident_bytes()?.saturating_sub(demand.mapped_bytes) + coming + self.margin_bytes;
        let in_force = demand.budget_bytes.map(|budget| (budget, demand.mapped_bytes));
        let share = share_of(self.bytes.saturating_sub(own), demand.least_bytes, in_force);
        let enough = (own + demand.least_bytes + SLACK_BYTES).div_ceil(MIB) + 1;
        let refusal = || self.too_little(ByteSize(own), format!("at least --memory {enough}MiB"));
        Ok((share.ok_or_else(refusal)?, own))
    }

    /// What follows a budget in a sentence. One that `is_short` cannot hold the weights.
    pub(crate) fn reason(&self, own_bytes: u64, is_short: bool) -> String {
        let link = if is_short { "since" } else { "and" };
        format!("{link} llama.cpp itself needs {} of {self}", ByteSize(own_bytes))
    }

    /// Fails if `coming_bytes` more would take the program past the limit.
    pub(crate) fn check_room_for(&self, coming_bytes: u64) -> Result<()> {
        let own = resident_bytes()? + coming_bytes + self.margin_bytes;
        let needs = format_args!("{} and its compute buffers", ByteSize(own));
        ensure!(own <= self.bytes, self.too_little(needs, "a larger --memory".into()));
        Ok(())
    }

    fn too_little(&self, needs: impl fmt::Display, larger: String) -> anyhow::Error {
        let larger = if self.source == Source::Given { larger } else { "more free memory".into() };
        anyhow!(
            "{self} is too little, since llama.cpp itself needs {needs}: give it a shorter context (-c), a smaller batch (-ub), or {larger}"
        )
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = ByteSize(self.bytes);
        match self.source {
            Source::Given => write!(f, "--memory {size}"),
            Source::Default => write!(f, "the default share of the free memory ({size})"),
            Source::AllThatIsFree => write!(f, "the memory that can be had ({size})"),
        }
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

    #[test]
    fn a_share_starts_only_with_slack_and_grows_back_once_it_can_double() {
        assert_eq!(share_of(SLACK_BYTES, MIB, None), None);
        let in_force = Some((100 * MIB, 100 * MIB));
        assert_eq!(share_of(200 * MIB, MIB, in_force), Some(100 * MIB));
        assert_eq!(share_of(256 * MIB, MIB, in_force), Some(228 * MIB));
    }
}
