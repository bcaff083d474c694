//! Attaching and detaching read-only stores.

use std::any::Any;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use offramp_transfer::{Engine, Job, Space, Store, StoreKind};

use super::{Memory, Tier};
use crate::{Error, SourceId, TensorId};

/// Stands for a detached source's store and engine, so that statistics keep what it carried.
#[derive(Clone, Debug)]
struct Detached {
    name: String,
    kind: StoreKind,
    mode: String,
}

impl Store for Detached {
    fn name(&self) -> &str {
        &self.name
    }

    fn kind(&self) -> StoreKind {
        self.kind
    }

    fn capacity_bytes(&self) -> u64 {
        0
    }
}

impl Engine for Detached {
    fn mode(&self) -> String {
        self.mode.clone()
    }

    fn submit(&self, _: Vec<Job>) {
        unreachable!("no tensor has a good copy in a detached source");
    }
}

impl Tier {
    /// What is left of this source under `name`, with what others have carried added.
    fn remains(&self, name: &str, others: Option<&Self>) -> Self {
        let edge = self.edge.as_ref().expect("a source has an edge");
        let detached = Detached {
            name: name.into(),
            kind: self.space.store().kind(),
            mode: edge.engine.mode(),
        };
        let mut tier = Self::behind(edge.inward, Space::new(detached.clone()), Arc::new(detached));
        tier.is_detached = true;
        for edge in [edge].into_iter().chain(others.and_then(|other| other.edge.as_ref())) {
            tier.edge.iter_mut().for_each(|ours| ours.loads.add(&edge.loads));
        }
        tier
    }

    fn is_vacant(&self) -> bool {
        (self.space.store() as &dyn Any).is::<Detached>()
    }
}

impl Memory {
    /// It takes a detached source's place if there are two, so that their number does not grow.
    pub(crate) fn attach(&mut self, space: Space, engine: Arc<dyn Engine>) -> SourceId {
        let host = self.tiers[..=self.last].iter().rposition(|tier| {
            tier.space.store().kind() == StoreKind::Host && !tier.mirrors_sources
        });
        let tier = Tier::behind(host.unwrap_or(0), space, engine);
        let (serial, mut vacant) =
            (tier.serial, (0..self.tiers.len()).filter(|&place| self.tiers[place].is_vacant()));
        let Some((kept, place)) = vacant.next().zip(vacant.next()) else {
            self.tiers.push(tier);
            return SourceId { tier: self.tiers.len() - 1, serial };
        };
        let merged = mem::replace(&mut self.tiers[place], tier);
        self.tiers[kept] = self.tiers[kept].remains("detached sources", Some(&merged));
        SourceId { tier: place, serial }
    }

    pub(super) fn source(&self, id: SourceId) -> Result<&Tier, Error> {
        let tier = self.tiers.get(id.tier).filter(|tier| tier.serial == id.serial);
        tier.filter(|tier| !tier.is_detached)
            .ok_or_else(|| Error::invalid("the source was detached, or belongs to another runtime"))
    }

    /// Refuses every later use of the source and its tensors, unless one of them is lent.
    pub(crate) fn close_source(&mut self, id: SourceId) -> Result<(), Error> {
        let source = self.source(id)?;
        if source.loans > 0 {
            let message =
                format!("{} cannot be detached while its tensors are leased", source.name());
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

    /// Whether a transfer has the tensor with this index, and so keeps its copy in the source.
    pub(crate) fn is_moving_from(&self, source: SourceId, index: usize) -> bool {
        let entry = self.entries.get(index);
        entry.is_some_and(|entry| entry.moving.is_some() && entry.replica(source.tier).is_some())
    }

    /// Hands over the tier of a source that has no tensors left.
    pub(crate) fn take_source(&mut self, id: SourceId) -> Tier {
        let remains = self.tiers[id.tier].remains(self.tiers[id.tier].name(), None);
        mem::replace(&mut self.tiers[id.tier], remains)
    }
}
