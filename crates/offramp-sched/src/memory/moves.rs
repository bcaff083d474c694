//! Starting and ending transfers.

use std::iter::successors;
use std::mem;
use std::sync::Arc;

use offramp_transfer::ErrorKind::Lost;
use offramp_transfer::{Completion, Engine, Extent, Fence, StoreKind};

use super::tier::{Edge, Occupant};
use super::{Fences, Memory, Moving, Outcome, Progress, Round, Traffic};
use crate::tensor::next_serial;
use crate::{Error, ErrorKind};

/// A transfer that has been decided on.
#[derive(Debug)]
pub(crate) struct Outgoing {
    pub(crate) tensor: usize,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) source: Arc<Extent>,
    pub(crate) target: Extent,
    /// What the copy leaves out at the start of each.
    pub(crate) skipped: [u64; 2],
    pub(crate) urgent: bool,
    pub(crate) after: Fences,
    /// Whether its target can be lent as soon as it is in the device's queue.
    pub(crate) feeds_device: bool,
}

/// A transfer that has failed.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// Whether it was to clear room, so that it concerns others than the tensor's users.
    pub(crate) was_outward: bool,
    pub(crate) lost_a_tier: bool,
    /// Whether trying again avoids its cause.
    pub(crate) has_another_route: bool,
}

impl Memory {
    /// Gets a good copy of the tensor into `tier`, one hop at a time from the nearest there is.
    pub(crate) fn fill(&mut self, index: usize, tier: usize, round: &mut Round) -> Outcome {
        let entry = &self.entries[index];
        if entry.is_valid_in(tier) {
            return Ok(Progress::Done);
        }
        if entry.moving.is_some() || entry.writer {
            return Ok(self.wait_on(index, round));
        }
        self.require_contents(index)?;
        let (from, to) = self.next_hop(index, tier);
        match self.reserve(index, to, round)? {
            Progress::Done => self.start(index, from, to, round),
            waiting => Ok(waiting),
        }
    }

    /// Whether [`fill`](Self::fill) would start a transfer on a link that has no other.
    pub(crate) fn would_fill_on_an_idle_link(&mut self, index: usize, tier: usize) -> bool {
        let (from, to) = self.next_hop(index, tier);
        from != to && self.entries[index].moving.is_none() && self.traffic(from, to).is_idle()
    }

    fn next_hop(&self, index: usize, tier: usize) -> (usize, usize) {
        let replicas = self.entries[index].replicas.iter();
        let good = replicas.filter(|replica| replica.valid).map(|replica| replica.tier);
        let from = good.min_by_key(|&from| (self.route(from, tier).count(), from)).unwrap_or(tier);
        (from, self.route(from, tier).nth(1).unwrap_or(tier))
    }

    /// Drops the tensor's copy in `tier`, once it is unused and is not the last good one.
    pub(crate) fn evict(&mut self, index: usize, tier: usize, round: &mut Round) -> Outcome {
        let entry = &mut self.entries[index];
        if entry.moving.is_some() || entry.is_lent_in(tier) {
            return Ok(self.wait_on(index, round));
        }
        if !entry.is_only_in(tier) {
            self.evictions += u64::from(entry.expert.is_none());
            self.drop_replica(index, tier);
            return Ok(Progress::Done);
        }
        if tier == self.last {
            return Ok(Progress::NoRoom);
        }
        entry.leaving = Some(tier);
        self.fill(index, tier + 1, round)
    }

    /// Records that the tensor's load into the device is queued, and ends at `fence`.
    pub(crate) fn enqueued(&mut self, index: usize, fence: Arc<dyn Fence>) {
        let entry = &mut self.entries[index];
        entry.enqueued = true;
        let valid = !entry.discarded;
        entry.replica_mut(0).into_iter().for_each(|replica| replica.valid = valid);
        self.hazards.write(entry.compute_range(), Some(fence));
    }

    /// Records how the tensor's transfer ended.
    pub(crate) fn complete(&mut self, index: usize, completion: Completion) -> Result<(), Failure> {
        let (mut status, target) = completion.into_parts();
        let Some(Moving { from, to, .. }) = self.entries[index].moving.take() else {
            return Ok(());
        };
        self.journal.iter_mut().for_each(|journal| journal.end_move(index));
        let enqueued = mem::take(&mut self.entries[index].enqueued);
        let discarded = mem::take(&mut self.entries[index].discarded);
        let loss = status.as_ref().err().filter(|cause| cause.kind() == Lost);
        let on_device = self.device_address.is_some() && from.min(to) == 0;
        let beside_host = self.tiers[from.max(to)].space.store().kind() == StoreKind::Host;
        // A copy to a mirror clears no room, and without it the source serves.
        let is_a_mirror_copy = to > from && self.entries[index].source.is_some();
        let (mut has_another_route, lost_a_tier) = (is_a_mirror_copy, loss.is_some());
        match &status {
            // Kernels may have been queued on what the load was to bring.
            Err(cause) if on_device && (to == 0 && enqueued || loss.is_some() && beside_host) => {
                self.lose(0, cause.to_string())
            }
            Err(cause) if loss.is_some() => {
                has_another_route = (from > to || self.entries[index].source.is_some())
                    && from.max(to) <= self.last;
                self.lose(from.max(to), cause.to_string());
            }
            Ok(()) if on_device && to == 0 && !enqueued => {
                self.hazards.write(self.entries[index].compute_range(), None)
            }
            _ => {}
        }
        if let Some(cause) = &self.tiers[to].lost {
            status = Err(offramp_transfer::Error::new(Lost, cause));
        }
        let entry = &mut self.entries[index];
        let status = status.map_err(|cause| match &self.tiers[0].lost {
            Some(loss) => Error::new(ErrorKind::DeviceLost, loss),
            None => Error::transfer(&entry.name, cause),
        });
        let (footprint, offset) = (entry.footprint, entry.offset_in(to).unwrap_or_default());
        entry.write_back_failed = status.is_err() && to > from;
        entry.leaving.take_if(|_| status.is_err());
        match (target, entry.replica_mut(to)) {
            (Some(target), Some(replica)) => {
                replica.extent = Some(target.into());
                replica.valid = status.is_ok() && (replica.valid || !(enqueued || discarded));
            }
            _ => {
                self.drop_replica(index, to);
                self.tiers[to]
                    .occupants
                    .insert(offset, Occupant { end: offset + footprint, tensor: None });
            }
        }
        if self.entries[index].leaving == Some(from) && to > from {
            self.evictions += u64::from(self.entries[index].expert.is_none());
            self.drop_replica(index, from);
        }
        self.in_flight -= 1;
        let skipped = if on_device { self.entries[index].device_shift } else { 0 };
        self.traffic(from, to).end(status.is_ok().then_some(footprint - skipped));
        self.reap(index);
        status.map_err(|error| Failure {
            error,
            was_outward: to > from && !is_a_mirror_copy,
            lost_a_tier,
            has_another_route,
        })
    }

    /// Forgets every copy in a writable tier that is gone.
    pub(crate) fn lose(&mut self, tier: usize, cause: String) {
        if tier > self.last || self.tiers[tier].lost.is_some() {
            return;
        }
        self.tiers[tier].lost = Some(cause);
        for entry in &mut self.entries {
            if entry.is_only_in(tier) {
                entry.lost_with = Some(tier);
            }
            entry.replica_mut(tier).into_iter().for_each(|replica| replica.valid = false);
        }
    }

    fn start(&mut self, index: usize, from: usize, to: usize, round: &mut Round) -> Outcome {
        let entry = &mut self.entries[index];
        let source = entry.replica(from).and_then(|replica| replica.extent.clone());
        let target =
            entry.replica_mut(to).and_then(|replica| Arc::into_inner(replica.extent.take()?));
        let (source, mut target) =
            source.zip(target).expect("an idle tensor's replicas hold their extents");
        entry.moving = Some(Moving { from, to, serial: next_serial() });
        let on_device = self.device_address.is_some() && from.min(to) == 0;
        let after = match on_device {
            true => self.hazards.before(entry.compute_range(), to == 0),
            false => Fences::new(),
        };
        let shift = if on_device { entry.device_shift } else { 0 };
        // The copy leaves these as they were, and they travel on to the outer tiers.
        target.bytes_mut().into_iter().for_each(|bytes| bytes[..shift as usize].fill(0));
        self.in_flight += 1;
        self.traffic(from, to).start();
        self.note_move(index, from, to);
        let engine = self.edge(from, to).engine.clone();
        let (urgent, feeds_device) = (round.need.is_urgent(), on_device && to == 0);
        self.outbox.push(Outgoing {
            tensor: index,
            engine,
            source,
            target,
            skipped: if to == 0 { [shift, 0] } else { [0, shift] },
            urgent,
            after,
            feeds_device,
        });
        Ok(self.wait_on(index, round))
    }

    fn wait_on(&self, index: usize, round: &mut Round) -> Progress {
        if self.entries[index].moving.is_some() {
            round.awaited.push(index);
        }
        Progress::Pending
    }

    /// The tiers from `from` to the writable tier `to`, both included.
    fn route(&self, from: usize, to: usize) -> impl Iterator<Item = usize> {
        successors(Some(from), move |&at| match self.tiers[at].inward() {
            _ if at == to => None,
            _ if at < to => Some(if self.tiers[to].inward() == at { to } else { at + 1 }),
            inward => Some(if at > self.last { inward } else { inward.max(to) }),
        })
    }

    /// An outer tier always has the higher index.
    fn edge(&mut self, from: usize, to: usize) -> &mut Edge {
        self.tiers[from.max(to)].edge.as_mut().expect("only the compute tier has no edge")
    }

    fn traffic(&mut self, from: usize, to: usize) -> &mut Traffic {
        let edge = self.edge(from, to);
        if from > to { &mut edge.loads } else { &mut edge.stores }
    }
}
