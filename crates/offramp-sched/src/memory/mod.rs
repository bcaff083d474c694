//! Where every tensor's copies are, and the safe ways to change that.
//!
//! Nothing here blocks. A method does what it can and says whether it is done, and is called again
//! after the next completion or release. Whatever it is asked, it never drops a copy that is lent,
//! in flight or the last good one.

mod checks;
mod expert_room;
mod experts;
mod hazards;
mod journal;
mod lending;
mod moves;
mod room;
mod round;
mod search;
mod sources;
mod tensors;
mod tier;
mod window;

use std::ops::Range;
use std::sync::Arc;

use experts::Experts;
pub(crate) use experts::removed_router;
use hazards::Hazards;
pub(crate) use hazards::{Fences, Queue};
pub(crate) use journal::Journal;
pub(crate) use lending::{Held, Loan};
pub(crate) use moves::{Failure, Outgoing};
use offramp_plan::{Expert, ExpertCache, Policy};
use offramp_transfer::{Extent, StoreKind};
pub(crate) use round::{Attempts, Need, Round};
use smallvec::SmallVec;
pub(crate) use tier::{Tier, Traffic};

use crate::{Error, Use};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub(crate) enum Progress {
    Done,
    /// A transfer or a lease has to end first.
    Pending,
    /// Nothing that may be evicted would make enough room.
    NoRoom,
}

pub(crate) type Outcome = Result<Progress, Error>;

#[derive(Debug)]
pub(crate) struct Memory {
    /// The writable tiers from the compute tier outward, then the read-only sources.
    pub(crate) tiers: Vec<Tier>,
    /// The outermost writable tier, where written tensors end up.
    pub(crate) last: usize,
    /// Where the compute tier starts, if it is in a device's memory.
    pub(crate) device_address: Option<u64>,
    hazards: Hazards,
    pub(crate) journal: Option<Box<Journal>>,
    /// What plans leave free in each tier that lends.
    pub(crate) set_aside_bytes: u64,
    /// The rate and latency of links between two kinds of store, for until they are measured.
    pub(crate) expected_links: Vec<([StoreKind; 2], (f64, f64))>,
    entries: Vec<Entry>,
    vacant_entries: Vec<usize>,
    policy: Box<dyn Policy>,
    /// Counts uses of tensors that are no expert's, for the policy.
    clock: u64,
    total_bytes: u64,
    /// The part of `total_bytes` that no source holds.
    unbacked_bytes: u64,
    pub(crate) in_flight: usize,
    /// Of tensors that are no expert's.
    pub(crate) evictions: u64,
    /// How often a plan has found something in its room that can never leave.
    pub(crate) intrusions: u64,
    pub(crate) experts: Experts,
    /// Transfers to submit once the lock is released.
    pub(crate) outbox: Vec<Outgoing>,
}

#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// Zero once the tensor is removed.
    serial: u64,
    pub(crate) name: String,
    /// The tensor's bytes inside each of its extents.
    bytes: Range<usize>,
    /// How much earlier they start in a device's memory, which aligns them.
    device_shift: u64,
    pub(crate) footprint: u64,
    /// The source that has its contents, until it is first written.
    pub(crate) source: Option<usize>,
    /// At most one in each tier.
    replicas: SmallVec<[Replica; 2]>,
    /// How many loans it has in the compute tier, and in the host tier behind a device.
    loans: [usize; 2],
    /// How many of those are in owned leases.
    owned_loans: usize,
    writer: bool,
    /// At most one transfer at a time.
    pub(crate) moving: Option<Moving>,
    /// Whether that transfer is in the device's queue, where later work can follow it.
    pub(crate) enqueued: bool,
    /// Whether the contents that it carries have been discarded.
    discarded: bool,
    /// How many waiting requests have priority over it, in the same two tiers.
    wanted: [usize; 2],
    /// The tier that it is being written back from, in order to leave.
    leaving: Option<usize>,
    write_back_failed: bool,
    /// The tier that was lost with its only good copy.
    lost_with: Option<usize>,
    prefetched_at: Option<u64>,
    /// The expert that it is a part of.
    pub(crate) expert: Option<Expert>,
    /// How many routings there had been when it was last used.
    used_at_routing: u64,
}

#[derive(Debug)]
struct Replica {
    tier: usize,
    offset: u64,
    /// `None` while a transfer, or a writer on the host, owns it.
    extent: Option<Arc<Extent>>,
    /// Whether it holds the newest contents. If not, it is only reserved room.
    valid: bool,
    /// Whether it has been lent, so that nothing is left in it of the range's earlier occupants.
    was_lent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moving {
    from: usize,
    pub(crate) to: usize,
    serial: u64,
}

impl Entry {
    fn replica(&self, tier: usize) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.tier == tier)
    }

    fn replica_mut(&mut self, tier: usize) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.tier == tier)
    }

    pub(crate) fn offset_in(&self, tier: usize) -> Option<u64> {
        self.replica(tier).map(|replica| replica.offset)
    }

    pub(crate) fn is_valid_in(&self, tier: usize) -> bool {
        self.replica(tier).is_some_and(|replica| replica.valid)
    }

    pub(crate) fn has_contents(&self) -> bool {
        self.replicas.iter().any(|replica| replica.valid)
    }

    pub(crate) fn is_only_in(&self, tier: usize) -> bool {
        self.is_valid_in(tier)
            && self.replicas.iter().all(|replica| replica.tier == tier || !replica.valid)
    }

    /// Its extent's place in the compute tier, where it has one.
    fn compute_range(&self) -> Range<u64> {
        let offset = self.offset_in(0).unwrap_or_default();
        offset..offset + self.footprint
    }

    fn is_lent(&self) -> bool {
        self.loans != [0; 2]
    }

    /// Whether its copy in `tier` is a stop on the way to room that it has in a nearer one.
    fn is_crossing(&self, tier: usize) -> bool {
        self.replicas.iter().any(|replica| replica.tier < tier && !replica.valid)
    }

    fn is_wanted_in(&self, tier: usize) -> bool {
        self.wanted.get(tier).is_some_and(|&count| count > 0)
    }

    fn is_lent_in(&self, tier: usize) -> bool {
        self.loans.get(tier).is_some_and(|&count| count > 0)
    }
}

impl Memory {
    pub(crate) fn new(tiers: Vec<Tier>, policy: Box<dyn Policy>, experts: ExpertCache) -> Self {
        Self {
            experts: Experts::new(experts, tiers.len()),
            last: tiers.len() - 1,
            device_address: tiers[0].space.store().device_memory().map(|memory| memory.address()),
            hazards: Hazards::default(),
            journal: None,
            set_aside_bytes: 0,
            expected_links: Vec::new(),
            tiers,
            entries: Vec::new(),
            vacant_entries: Vec::new(),
            policy,
            clock: 0,
            total_bytes: 0,
            unbacked_bytes: 0,
            in_flight: 0,
            evictions: 0,
            intrusions: 0,
            outbox: Vec::new(),
        }
    }

    /// One more than the highest index that a tensor has.
    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn entry(&self, index: usize) -> &Entry {
        &self.entries[index]
    }

    /// The tier that a plan should stream the tensor from and, if it is `written`, back to.
    pub(crate) fn home_of(&self, index: usize, written: bool) -> usize {
        let mirrored =
            self.tiers[self.last].mirrors_sources && self.tiers[self.last].lost.is_none();
        self.entries[index].source.filter(|_| !written && !mirrored).unwrap_or(self.last)
    }

    /// The tier that lends bytes in host memory.
    #[inline]
    pub(crate) fn host_tier(&self) -> usize {
        usize::from(self.device_address.is_some())
    }

    /// The tier that a request is lent from.
    #[inline]
    pub(crate) fn tier_of(&self, uses: &[Use]) -> usize {
        if uses.first().is_some_and(|used| used.in_host) { self.host_tier() } else { 0 }
    }

    /// Every link as its two tiers and its traffic, in the order that plans and statistics share.
    pub(crate) fn links(&self) -> impl Iterator<Item = (usize, usize, &Traffic)> {
        let tiers = self.tiers.iter().enumerate();
        let edges = tiers.filter_map(|(index, tier)| Some((index, tier.edge.as_ref()?)));
        edges.flat_map(|(outer, edge)| {
            let stores = (outer <= self.last).then_some((edge.inward, outer, &edge.stores));
            [(outer, edge.inward, &edge.loads)].into_iter().chain(stores)
        })
    }

    /// What each of those has carried.
    pub(crate) fn link_bytes(&self) -> impl Iterator<Item = u64> {
        self.links().map(|(.., traffic)| traffic.bytes)
    }

    pub(crate) fn everything_fits(&self) -> bool {
        self.total_bytes <= self.tiers[0].capacity()
    }

    fn drop_replica(&mut self, index: usize, tier: usize) {
        self.journal.iter_mut().for_each(|journal| journal.end_stay(index, tier));
        let entry = &mut self.entries[index];
        let Some(offset) = entry.offset_in(tier) else { return };
        self.tiers[tier].occupants.remove(&offset);
        entry.replicas.retain(|replica| replica.tier != tier);
        entry.leaving.take_if(|leaving| *leaving == tier);
        self.note_expert_left(index, tier);
    }

    /// Gives a waiting request priority over its tensors, or takes it back.
    pub(crate) fn set_wanted(&mut self, uses: &[Use], wanted: bool) {
        let tier = self.tier_of(uses);
        for used in uses {
            let count = &mut self.entries[used.tensor.index].wanted[tier];
            *count = if wanted { *count + 1 } else { *count - 1 };
        }
    }

    pub(crate) fn mark_prefetched(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        (entry.prefetched_at, entry.used_at_routing) = (Some(self.clock), self.experts.routings);
    }
}

/// Work on every tensor takes the lock for this many at a time.
pub(crate) const TENSORS_PER_TURN: usize = 256;

/// The lock around the memory, for work that takes it in many short turns.
pub(crate) trait MemoryLock {
    fn read_memory<T>(&self, read: impl FnOnce(&Memory) -> T) -> T;
}
