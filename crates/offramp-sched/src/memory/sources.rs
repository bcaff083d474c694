//! Attaching and detaching read-only stores.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use offramp_transfer::{Engine, Space, Store, StoreKind};

use super::{Memory, Tier};
use crate::{Error, SourceId, TensorId};

/// Holds a detached source's place, so that the tiers after it keep their numbers.
#[derive(Debug)]
struct Vacant;

impl Store for Vacant {
    fn name(&self) -> &str {
        "a detached source"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Disk
    }

    fn capacity_bytes(&self) -> u64 {
        0
    }
}

impl Memory {
    pub(crate) fn attach(&mut self, space: Space, engine: Arc<dyn Engine>) -> SourceId {
        let host = self.tiers[..=self.last].iter().rposition(|tier| {
            tier.space.store().kind() == StoreKind::Host && !tier.mirrors_sources
        });
        let tier = Tier::behind(host.unwrap_or(0), space, engine);
        let vacant = self.tiers.iter().position(Tier::is_vacant);
        let id = SourceId { tier: vacant.unwrap_or(self.tiers.len()), serial: tier.serial };
        match vacant {
            Some(place) => self.tiers[place] = tier,
            None => self.tiers.push(tier),
        }
        id
    }

    pub(super) fn source(&self, id: SourceId) -> Result<&Tier, Error> {
        let tier = self.tiers.get(id.tier).filter(|tier| tier.serial == id.serial);
        tier.filter(|tier| !tier.is_detached)
            .ok_or_else(|| Error::invalid("the source was detached, or belongs to another runtime"))
    }

    /// Refuses every later use of the source and its tensors, unless one of them is lent.
    pub(crate) fn close_source(&mut self, id: SourceId) -> Result<(), Error> {
        let name = self.source(id)?.name();
        let is_lent = |entry: &&super::Entry| entry.source == Some(id.tier) && entry.is_lent();
        if let Some(entry) = self.entries.iter().find(is_lent) {
            let message = format!("{name} cannot be detached: tensor {:?} is leased", entry.name);
            return Err(Error::invalid(message));
        }
        self.tiers[id.tier].is_detached = true;
        Ok(())
    }

    /// The tensors among `indices` whose contents are still the source's.
    pub(crate) fn tensors_of(&self, source: SourceId, indices: Range<usize>) -> Vec<TensorId> {
        let entries = indices.map_while(|index| Some((index, self.entries.get(index)?)));
        let ours =
            entries.filter(|(_, entry)| entry.serial != 0 && entry.source == Some(source.tier));
        ours.map(|(index, entry)| TensorId { index, serial: entry.serial }).collect()
    }

    /// Hands over a closed source's tier, once no transfer holds a tensor that has a copy in it.
    pub(crate) fn take_source(&mut self, id: SourceId) -> Option<Tier> {
        let mut moving = self.entries.iter().filter(|entry| entry.moving.is_some());
        if self.in_flight > 0 && moving.any(|entry| entry.replica(id.tier).is_some()) {
            return None;
        }
        let mut vacant = Tier::compute(Space::new(Vacant));
        vacant.is_detached = true;
        Some(mem::replace(&mut self.tiers[id.tier], vacant))
    }
}
