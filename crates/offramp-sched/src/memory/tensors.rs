//! Adding and removing tensors.

use std::ops::Range;

use offramp_transfer::{ALIGNMENT, DEVICE_ALIGNMENT, aligned_window};
use smallvec::SmallVec;

use super::{Entry, Memory, Replica, Tier};
use crate::tensor::next_serial;
use crate::{Error, SourceId, TensorId};

impl Memory {
    pub(crate) fn create(&mut self, name: String, bytes: u64) -> Result<TensorId, Error> {
        // A last tier that may evict never gets what was written.
        let may_evict = self.tiers[self.last].space.store().may_evict();
        let home = self.last - usize::from(may_evict);
        let footprint = self.footprint_of(&name, 0..bytes, home)?;
        let (tier, needed) = (&self.tiers[home], self.unbacked_bytes + footprint);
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
        let tier = self.source(source)?;
        let footprint = self.footprint_of(&name, range.clone(), tier.inward())?;
        let extent = tier
            .space
            .claim(aligned_window(range.clone()))
            .map_err(|cause| Error::transfer(&name, cause))?;
        let bytes = (range.start % ALIGNMENT) as usize..(range.end - extent.offset()) as usize;
        let device_shift =
            if self.aligns_on_device(tier) { range.start % DEVICE_ALIGNMENT } else { 0 };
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
            device_shift,
            footprint,
            source: Some(source.tier),
            replicas,
            ..Entry::default()
        }))
    }

    /// Whether there is a device, and every way into it can shift a tensor of `source`.
    fn aligns_on_device(&self, source: &Tier) -> bool {
        let edges = self.tiers[..=self.last].iter().filter_map(|tier| tier.edge.as_ref());
        let mut edges = edges.chain(&source.edge).filter(|edge| edge.inward == 0);
        self.device_address.is_some() && edges.all(|edge| edge.copies_parts)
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
        self.entries[index] = Entry { serial, used_at_routing: self.experts.routings, ..entry };
        self.policy.reset(index);
        TensorId { index, serial }
    }

    pub(crate) fn require_removable(&self, id: TensorId) -> Result<(), Error> {
        let entry = self.lookup(id)?;
        match entry.is_lent() {
            true => Err(Error::invalid(format!(
                "tensor {:?} is leased and cannot be removed",
                entry.name
            ))),
            false => Ok(()),
        }
    }

    /// Removes a tensor that is not lent, and is no expert's.
    pub(crate) fn remove(&mut self, id: TensorId) {
        let entry = &self.entries[id.index];
        let (footprint, backed) = (entry.footprint, entry.source.is_some());
        self.total_bytes -= footprint;
        self.unbacked_bytes -= if backed { 0 } else { footprint };
        self.entries[id.index].serial = 0;
        self.reap(id.index);
    }

    /// Frees a removed tensor, unless a transfer still has it.
    pub(super) fn reap(&mut self, index: usize) {
        if self.entries[index].serial == 0 && self.entries[index].moving.is_none() {
            while let Some(replica) = self.entries[index].replicas.last() {
                self.drop_replica(index, replica.tier);
            }
            self.vacant_entries.push(index);
        }
    }
}
