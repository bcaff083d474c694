//! One runtime on faulty tiers.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use offramp_sched::Runtime;
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{DiskEngine, DiskStore, HostEngine, HostStore, IoMode, Space};
use tempfile::TempDir;

use crate::faults::{self, Fillable, SPOILED_SHARE, Storm};
use crate::peer::{Peer, PeerEngine, Sabotage};
use crate::tally::Event;
use crate::watchdog::wait_until;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) budget_bytes: u64,
    /// Whether a second host tier, as large as the first, comes before the last.
    pub(crate) has_middle_tier: bool,
    /// Whether the last tier is a peer's memory, and not a spill file.
    pub(crate) has_peer: bool,
    /// Whether it is there when the heap is measured.
    pub(crate) is_lasting: bool,
    pub(crate) io_mode: IoMode,
}

pub(crate) struct Rig {
    pub(crate) shape: Shape,
    pub(crate) runtime: Runtime,
    pub(crate) budget: Budget,
    /// The spill tier's engine, if there is that tier.
    pub(crate) disk: FaultyEngine,
    pub(crate) folder: TempDir,
    engines: Vec<FaultyEngine>,
    tallied: [u64; 4],
}

/// The addresses that the budget pays for.
#[derive(Clone)]
pub(crate) struct Budget(Range<usize>);

impl Budget {
    pub(crate) fn require(&self, leased: &[u8]) -> Result<()> {
        let Range { start, end } = leased.as_ptr_range();
        let is_inside = self.0.start <= start.addr() && end.addr() <= self.0.end;
        ensure!(is_inside, "budget overrun: {start:?}..{end:?} is outside {:#x?}", self.0);
        Ok(())
    }
}

pub(crate) fn host(bytes: u64) -> Result<HostStore> {
    Ok(HostStore::new(bytes)?.poisoning_with(0xA5))
}

pub(crate) fn spill(folder: &Path, io_mode: IoMode) -> Result<DiskStore> {
    Ok(DiskStore::spill(folder, 1 << 30, io_mode)?.intercepting(faults::intercept))
}

impl Rig {
    pub(crate) fn new(
        shape: Shape,
        folder: &Path,
        sabotage: Option<Sabotage>,
        rng: &mut Rng,
    ) -> Result<Self> {
        let compute = Space::new(host(shape.budget_bytes)?);
        let start =
            compute.claim(0..shape.budget_bytes)?.host_memory().context("not on the host")?;
        let budget = Budget(start.addr().get()..start.addr().get() + shape.budget_bytes as usize);

        let spill = spill(folder, shape.io_mode)?;
        let disk = FaultyEngine::new(Fillable(DiskEngine::new(&spill)?), rng.u64(..))?;
        let (mut builder, mut engines) = (Runtime::builder(compute), vec![disk.clone()]);
        if shape.has_middle_tier {
            let engine = FaultyEngine::new(HostEngine::new()?, rng.u64(..))?;
            builder = builder.tier(host(shape.budget_bytes)?, engine.clone());
            engines.push(engine);
        }
        let builder = if shape.has_peer {
            let engine = FaultyEngine::new(PeerEngine::new(sabotage), rng.u64(..))?;
            engines.push(engine.clone());
            builder.mirror_tier(Peer::new(), engine)
        } else {
            builder.tier(spill, disk.clone())
        };
        let (runtime, folder) = (builder.build(), tempfile::tempdir_in(folder)?);
        Ok(Self { shape, runtime, budget, disk, folder, engines, tallied: [0; _] })
    }

    /// Starts or ends a storm, and draws new delays.
    pub(crate) fn set_weather(&self, storm: Option<Storm>, rng: &mut Rng) -> Result<()> {
        faults::set(storm)?;
        let share = |kind| if storm == Some(kind) { SPOILED_SHARE } else { 0.0 };
        for (index, engine) in self.engines.iter().enumerate() {
            engine.adjust(|faults| {
                faults.max_delay = Duration::from_micros([0, 0, 100, 1000][rng.usize(..4)]);
                faults.failed_share = share(Storm::IoErrors);
                faults.short_share = share(Storm::EarlyEnds);
                faults.lost |= storm == Some(Storm::LostPeer) && index == self.engines.len() - 1;
            });
        }
        Ok(())
    }

    pub(crate) fn failed_transfers(&self) -> u64 {
        self.runtime.stats().links.iter().map(|link| link.failures).sum()
    }

    /// Checks every tier's peak, and adds what the runtime has done to the tally.
    pub(crate) fn audit(&mut self) -> Result<()> {
        let stats = self.runtime.stats();
        for tier in &stats.tiers[..=usize::from(self.shape.has_middle_tier)] {
            let (most, budget) =
                (tier.peak_bytes.max(tier.capacity_bytes), self.shape.budget_bytes);
            ensure!(most <= budget, "budget overrun: a tier of {budget} bytes took {most}");
        }
        let totals = [
            (Event::Transfers, stats.links.iter().map(|link| link.transfers).sum()),
            (Event::FailedTransfers, stats.links.iter().map(|link| link.failures).sum()),
            (Event::PlannedPasses, stats.planned_passes),
            (Event::PlanDepartures, stats.departures),
        ];
        for ((event, total), tallied) in totals.into_iter().zip(&mut self.tallied) {
            event.add(total - std::mem::replace(tallied, total));
        }
        Ok(())
    }

    pub(crate) fn has_lost_a_tier(&self) -> bool {
        self.runtime.stats().tiers.iter().any(|tier| tier.lost.is_some())
    }

    /// Ends a rig whose tenants have gone.
    pub(crate) fn close(mut self) -> Result<()> {
        wait_until("the tiers to be empty", || {
            self.runtime.stats().tiers.iter().all(|tier| tier.used_bytes == 0)
        });
        self.audit()
    }
}
