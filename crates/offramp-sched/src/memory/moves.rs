//! Starting and ending transfers.

use std::iter::successors;
use std::sync::Arc;

use offramp_transfer::ErrorKind::Lost;
use offramp_transfer::{Completion, Engine, Extent};

use super::tier::{Edge, Occupant};
use super::{Memory, Moving, Outcome, Progress, Traffic};
use crate::Error;
use crate::tensor::next_serial;

/// A transfer that has been decided on.
#[derive(Debug)]
pub(crate) struct Outgoing {
    pub(crate) tensor: usize,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) source: Arc<Extent>,
    pub(crate) target: Extent,
    pub(crate) urgent: bool,
}

impl Memory {
    /// Gets a good copy of the tensor into `tier`, one hop at a time from the nearest there is.
    pub(crate) fn fill(&mut self, index: usize, tier: usize) -> Outcome {
        let entry = &self.entries[index];
        if entry.is_valid_in(tier) {
            return Ok(Progress::Done);
        }
        if entry.moving.is_some() || entry.writer {
            return Ok(self.wait_on(index));
        }
        self.require_contents(index)?;
        let good =
            entry.replicas.iter().filter(|replica| replica.valid).map(|replica| replica.tier);
        let from = good.min_by_key(|&from| (self.route(from, tier).count(), from)).unwrap_or(tier);
        let to = self.route(from, tier).nth(1).unwrap_or(tier);
        match self.reserve(index, to)? {
            Progress::Done => self.start(index, from, to),
            waiting => Ok(waiting),
        }
    }

    /// Starts every tensor that has contents on its next hop inward.
    pub(crate) fn load_all(&mut self) {
        for index in 0..self.entries.len() {
            // Whoever needs the tensor will meet the same error.
            let _ = self.fill(index, 0);
        }
    }

    /// Drops the tensor's copy in `tier`, once it is unused and is not the last good one.
    pub(crate) fn evict(&mut self, index: usize, tier: usize) -> Outcome {
        let entry = &mut self.entries[index];
        if entry.moving.is_some() || tier == 0 && entry.is_lent() {
            return Ok(self.wait_on(index));
        }
        if !entry.is_only_in(tier) {
            self.evictions += 1;
            self.drop_replica(index, tier);
            return Ok(Progress::Done);
        }
        if tier == self.last {
            return Ok(Progress::NoRoom);
        }
        entry.leaving = Some(tier);
        self.fill(index, tier + 1)
    }

    /// Records how the tensor's transfer ended. A failure comes with whether trying again avoids its cause.
    pub(crate) fn complete(
        &mut self,
        index: usize,
        completion: Completion,
    ) -> Result<(), (Error, bool)> {
        let (mut status, target) = completion.into_parts();
        let Some(Moving { from, to, .. }) = self.entries[index].moving.take() else {
            return Ok(());
        };
        let loss = status.as_ref().err().filter(|cause| cause.kind() == Lost);
        let has_another_route = loss.is_some()
            && (from > to || self.entries[index].source.is_some())
            && from.max(to) <= self.last;
        if let Some(cause) = loss {
            self.lose(from.max(to), cause.to_string());
        }
        if let Some(cause) = &self.tiers[to].lost {
            status = Err(offramp_transfer::Error::new(Lost, cause));
        }
        let entry = &mut self.entries[index];
        let status = status.map_err(|cause| Error::transfer(&entry.name, cause));
        let (footprint, offset) = (entry.footprint, entry.offset_in(to).unwrap_or_default());
        entry.write_back_failed = status.is_err() && to > from;
        entry.leaving.take_if(|_| status.is_err());
        match (target, entry.replica_mut(to)) {
            (Some(target), Some(replica)) => {
                (replica.extent, replica.valid) = (Some(target.into()), status.is_ok())
            }
            _ => {
                self.drop_replica(index, to);
                self.tiers[to]
                    .occupants
                    .insert(offset, Occupant { end: offset + footprint, tensor: None });
            }
        }
        if self.entries[index].leaving == Some(from) && to > from {
            self.evictions += 1;
            self.drop_replica(index, from);
        }
        self.in_flight -= 1;
        self.traffic(from, to).end(status.is_ok().then_some(footprint));
        self.reap(index);
        status.map_err(|error| (error, has_another_route))
    }

    /// Forgets every copy in a writable tier that is gone.
    fn lose(&mut self, tier: usize, cause: String) {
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

    fn start(&mut self, index: usize, from: usize, to: usize) -> Outcome {
        let entry = &mut self.entries[index];
        let source = entry.replica(from).and_then(|replica| replica.extent.clone());
        let target =
            entry.replica_mut(to).and_then(|replica| Arc::into_inner(replica.extent.take()?));
        let (source, target) =
            source.zip(target).expect("an idle tensor's replicas hold their extents");
        entry.moving = Some(Moving { from, to, serial: next_serial() });
        self.in_flight += 1;
        self.traffic(from, to).start();
        let engine = self.edge(from, to).engine.clone();
        self.outbox.push(Outgoing { tensor: index, engine, source, target, urgent: self.urgent });
        Ok(self.wait_on(index))
    }

    fn wait_on(&mut self, index: usize) -> Progress {
        if self.entries[index].moving.is_some() {
            self.awaited.push(index);
        }
        Progress::Pending
    }

    /// The tiers from `from` to the writable tier `to`, both included.
    fn route(&self, from: usize, to: usize) -> impl Iterator<Item = usize> {
        successors(Some(from), move |&at| {
            (at != to).then(|| if at < to { at + 1 } else { self.tiers[at].inward() })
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
