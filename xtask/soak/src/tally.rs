//! What has happened so far, on any thread.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use clap::ValueEnum;

/// A whole run must have seen each of these.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Event {
    Transfers,
    FailedTransfers,
    PlannedPasses,
    PlanDepartures,
    RefusedCalls,
    VerifiedTokens,
    VerifiedSteps,
    VerifiedCheckpoints,
    VerifiedKvBlocks,
    VerifiedLeases,
    VerifiedExperts,
    VerifiedTickets,
    DetachedSources,
    TimedOutLeases,
    OptimizerRestores,
    CancelledAcquisitions,
    CancelledRequests,
    CancelledTickets,
    Delays,
    ShortCalls,
    EarlyEnds,
    IoErrors,
    FullDiskWrites,
    OversizedWrites,
    LostPoolCalls,
    LostPeers,
}

static COUNTS: [AtomicU64; Event::LostPeers as usize + 1] = [const { AtomicU64::new(0) }; _];

impl Event {
    pub(crate) fn add(self, count: u64) {
        COUNTS[self as usize].fetch_add(count, Relaxed);
    }

    pub(crate) fn count(self) -> u64 {
        COUNTS[self as usize].load(Relaxed)
    }
}

pub(crate) fn counts() -> impl Iterator<Item = (String, u64)> {
    let named =
        |event: &Event| Some((event.to_possible_value()?.get_name().to_owned(), event.count()));
    Event::value_variants().iter().filter_map(named)
}
