//! Where every tensor's copies are, and the safe ways to change that.
//!
//! Nothing here blocks. A method does what it can and says whether it is done, and is called again
//! after the next completion or release. Whatever it is asked, it never drops a copy that is lent,
//! in flight or the last good one.

mod hazards;
mod journal;
mod lending;
mod moves;
mod room;
mod tier;
mod window;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use hazards::Hazards;
pub(crate) use hazards::{Fences, Queue};
pub(crate) use lending::{Held, Loan};
pub(crate) use moves::Outgoing;
use offramp_plan::Policy;
use offramp_transfer::{ALIGNMENT, Extent, HostStore, StoreKind, aligned_window};
use smallvec::SmallVec;
pub(crate) use tier::{Tier, Traffic};

use crate::tensor::next_serial;
use crate::{Error, ErrorKind, SourceId, TensorId, Use};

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
    pub(crate) journal: Option<Box<journal::Journal>>,
    /// What plans leave free in each tier that lends.
    pub(crate) set_aside_bytes: u64,
    /// The rate and latency of links between two kinds of store, for until they are measured.
    pub(crate) expected_links: Vec<([StoreKind; 2], (f64, f64))>,
    entries: Vec<Entry>,
    vacant_entries: Vec<usize>,
    policy: Box<dyn Policy>,
    /// Counts uses, for the policy.
    clock: u64,
    total_bytes: u64,
    /// The part of `total_bytes` that no source holds.
    unbacked_bytes: u64,
    pub(crate) in_flight: usize,
    pub(crate) evictions: u64,
    /// Transfers to submit once the lock is released.
    pub(crate) outbox: Vec<Outgoing>,
    /// Whether the transfers being started are ones that a caller is waiting for.
    pub(crate) urgent: bool,
    /// The tensors whose transfers the calls so far are waiting on.
    pub(crate) awaited: Vec<usize>,
    /// The tiers in which room is being cleared for an earlier call, which later ones must not take.
    pub(crate) crowded: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// Zero once the tensor is removed.
    serial: u64,
    pub(crate) name: String,
    /// The tensor's bytes inside each of its extents.
    bytes: Range<usize>,
    pub(crate) footprint: u64,
    /// The source that has its contents, until it is first written.
    pub(crate) source: Option<usize>,
    /// At most one in each tier.
    replicas: SmallVec<[Replica; 2]>,
    /// How many loans it has in the compute tier, and in the host tier behind a device.
    loans: [usize; 2],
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

    fn is_only_in(&self, tier: usize) -> bool {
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

    fn is_lent_in(&self, tier: usize) -> bool {
        self.loans.get(tier).is_some_and(|&count| count > 0)
    }
}

impl Memory {
    pub(crate) fn new(tiers: Vec<Tier>, policy: Box<dyn Policy>) -> Self {
        Self {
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
            outbox: Vec::new(),
            urgent: false,
            awaited: Vec::new(),
            crowded: Vec::new(),
        }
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

    pub(crate) fn everything_fits(&self) -> bool {
        self.total_bytes <= self.tiers[0].capacity()
    }

    pub(crate) fn create(&mut self, name: String, bytes: u64) -> Result<TensorId, Error> {
        let footprint = self.footprint_of(&name, 0..bytes, self.last)?;
        let (tier, needed) = (&self.tiers[self.last], self.unbacked_bytes + footprint);
        if needed > tier.capacity() {
            return Err(
                tier.too_small(needed, format_args!("{name:?} and the tensors created before it"))
            );
        }
        self.unbacked_bytes = needed;
        Ok(self.insert(Entry { name, bytes: 0..bytes as usize, footprint, ..Entry::default() }))
    }

    pub(crate) fn register(
        &mut self,
        name: String,
        source: SourceId,
        range: Range<u64>,
    ) -> Result<TensorId, Error> {
        let tier = self.tiers.get(source.tier).filter(|tier| tier.serial == source.serial);
        let tier = tier.ok_or_else(|| Error::invalid("the source belongs to another runtime"))?;
        let footprint = self.footprint_of(&name, range.clone(), tier.inward())?;
        let extent = tier
            .space
            .claim(aligned_window(range.clone()))
            .map_err(|cause| Error::transfer(&name, cause))?;
        let bytes = (range.start % ALIGNMENT) as usize..(range.end - extent.offset()) as usize;
        let replica = Replica {
            tier: source.tier,
            offset: extent.offset(),
            extent: Some(extent.into()),
            valid: true,
            was_lent: false,
        };
        let replicas = SmallVec::from_iter([replica]);
        Ok(self.insert(Entry {
            name,
            bytes,
            footprint,
            source: Some(source.tier),
            replicas,
            ..Entry::default()
        }))
    }

    /// What `range` costs in a tier, if it fits in every tier out to `farthest`.
    fn footprint_of(&self, name: &str, range: Range<u64>, farthest: usize) -> Result<u64, Error> {
        if range.is_empty() {
            return Err(Error::invalid(format!("tensor {name:?} is empty")));
        }
        let window = aligned_window(range);
        let footprint = window.end - window.start;
        // Behind a device, a tensor may be meant for the host alone.
        match self.tiers[self.host_tier().min(farthest)..=farthest]
            .iter()
            .find(|tier| tier.capacity() < footprint)
        {
            Some(tier) => Err(tier.too_small(footprint, format_args!("{name:?}"))),
            None => Ok(footprint),
        }
    }

    fn insert(&mut self, entry: Entry) -> TensorId {
        let index = self.vacant_entries.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() - 1
        });
        let serial = next_serial();
        self.total_bytes += entry.footprint;
        self.entries[index] = Entry { serial, ..entry };
        self.policy.reset(index);
        TensorId { index, serial }
    }

    pub(crate) fn remove(&mut self, id: TensorId) -> Result<(), Error> {
        let entry = self.lookup(id)?;
        if entry.is_lent() {
            return Err(Error::invalid(format!(
                "tensor {:?} is leased and cannot be removed",
                entry.name
            )));
        }
        let (footprint, backed) = (entry.footprint, entry.source.is_some());
        self.total_bytes -= footprint;
        self.unbacked_bytes -= if backed { 0 } else { footprint };
        self.entries[id.index].serial = 0;
        self.reap(id.index);
        Ok(())
    }

    /// Frees a removed tensor, unless a transfer still has it.
    fn reap(&mut self, index: usize) {
        if self.entries[index].serial == 0 && self.entries[index].moving.is_none() {
            while let Some(replica) = self.entries[index].replicas.last() {
                self.drop_replica(index, replica.tier);
            }
            self.vacant_entries.push(index);
        }
    }

    fn drop_replica(&mut self, index: usize, tier: usize) {
        self.journal.iter_mut().for_each(|journal| journal.end_stay(index, tier));
        let entry = &mut self.entries[index];
        if let Some(offset) = entry.offset_in(tier) {
            self.tiers[tier].occupants.remove(&offset);
        }
        entry.replicas.retain(|replica| replica.tier != tier);
        entry.leaving.take_if(|leaving| *leaving == tier);
    }

    #[inline]
    fn lookup(&self, id: TensorId) -> Result<&Entry, Error> {
        let entry = self.entries.get(id.index).filter(|entry| entry.serial == id.serial);
        entry.ok_or_else(|| Error::invalid("the tensor was removed, or belongs to another runtime"))
    }

    /// Refuses a request that no amount of waiting would satisfy.
    #[inline]
    pub(crate) fn validate(&self, uses: &[Use]) -> Result<(), Error> {
        if let Some(cause) = &self.tiers[0].lost {
            return Err(Error::new(ErrorKind::DeviceLost, cause));
        }
        let tier = self.tier_of(uses);
        if self.device_address.is_some() {
            self.validate_beside_device(uses)?;
        }
        let mut needed = 0;
        for (position, used) in uses.iter().enumerate() {
            let entry = self.lookup(used.tensor)?;
            if let Some(change) = entry.source.and_then(|tier| self.tiers[tier].change.as_ref())
                && used.access.reads()
            {
                return Err(Error::new(ErrorKind::InvalidData, change.to_string()));
            }
            match uses[..position].iter().find(|earlier| earlier.tensor == used.tensor) {
                None => needed += entry.footprint,
                Some(earlier) if earlier != used || used.access.writes() => {
                    return Err(Error::invalid(format!(
                        "tensor {:?} is written or discarded, and listed twice",
                        entry.name
                    )));
                }
                Some(_) => {}
            }
        }
        match needed > self.tiers[tier].capacity() {
            true => Err(self.tiers[tier]
                .too_small(needed, format_args!("a lease on {} tensors", uses.len()))),
            false => Ok(()),
        }
    }

    fn validate_beside_device(&self, uses: &[Use]) -> Result<(), Error> {
        let in_host = uses.iter().filter(|used| used.in_host).count();
        let store = self.tiers[..=self.last].get(1).map(|tier| tier.space.store() as &dyn Any);
        if in_host > 0 && !store.is_some_and(<dyn Any>::is::<HostStore>) {
            return Err(Error::invalid("this runtime has no host tier behind its device"));
        }
        if in_host > 0 && in_host < uses.len() {
            return Err(Error::invalid(
                "a lease cannot be partly on the device and partly in host memory",
            ));
        }
        Ok(())
    }

    pub(crate) fn require_contents(&self, index: usize) -> Result<(), Error> {
        let entry = &self.entries[index];
        if entry.has_contents() {
            return Ok(());
        }
        let cause = entry.lost_with.and_then(|tier| self.tiers[tier].lost.as_deref());
        let message = format!(
            "tensor {:?} has no contents: {}",
            entry.name,
            cause.unwrap_or("it was never written, it was discarded, or its writer panicked")
        );
        Err(Error::new(ErrorKind::NoContents, message))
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
        self.entries[index].prefetched_at = Some(self.clock);
    }
}
