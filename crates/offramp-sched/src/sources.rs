//! Read-only stores, and the tensors in them.

use std::ops::Range;
use std::sync::Arc;

use offramp_transfer::{Engine, Space, Store};

use crate::memory::TENSORS_PER_TURN;
use crate::state::State;
use crate::{Error, Runtime, SourceId, TensorId};

impl Runtime {
    /// Adds a read-only store, until it is [detached](Self::detach). `engine` copies from it to host memory.
    pub fn attach(
        &self,
        store: impl Store,
        engine: impl Engine + 'static,
    ) -> Result<SourceId, Error> {
        if store.is_writable() {
            return Err(Error::invalid(format!(
                "{} is writable, so it cannot be a source",
                store.name()
            )));
        }
        let (space, engine) = (Space::new(store), Arc::new(engine));
        Ok(self.shared.change(|state| state.memory.attach(space, engine)))
    }

    /// Adds a tensor whose contents are `range` of `source`. Writing it never changes the source.
    ///
    /// In memory it costs its [`aligned_window`](offramp_transfer::aligned_window).
    pub fn register(
        &self,
        name: impl Into<String>,
        source: SourceId,
        range: Range<u64>,
    ) -> Result<TensorId, Error> {
        let name = name.into();
        self.shared.change(|state| state.memory.register(name, source, range))
    }

    /// Removes a source's tensors, waits for their transfers to end, and drops its store and engine.
    ///
    /// Tensors that have been written since they were registered stay. If one of the others is
    /// leased, it is refused and nothing changes.
    pub fn detach(&self, source: SourceId) -> Result<(), Error> {
        let tensors = self.shared.change(|state| {
            state.memory.close_source(source).map(|()| state.memory.entry_count())
        })?;
        let mut moving = Vec::new();
        for first in (0..tensors).step_by(TENSORS_PER_TURN) {
            let indices = first..first + TENSORS_PER_TURN;
            self.shared.change_in_turn(|state| {
                let ours = state.memory.tensors_of(source, indices.clone());
                ours.into_iter().for_each(|tensor| state.remove(tensor));
                moving.extend(indices.filter(|&index| state.memory.is_moving_from(source, index)));
            });
        }
        let tier = self.shared.watch(|state| {
            moving.retain(|&index| state.memory.is_moving_from(source, index));
            moving.is_empty().then(|| state.memory.take_source(source))
        })?;
        // Outside the lock, since an engine may wait for its threads.
        drop(tier);
        Ok(())
    }

    /// A check may wait for a file server, so it runs outside the lock.
    pub(crate) fn check_sources(&self) {
        let source = |number: usize| {
            self.shared.read(|State { memory, .. }| {
                let place = memory.last + 1 + number;
                memory.tiers.get(place).map(|tier| (place, tier.serial, tier.space.clone()))
            })
        };
        for (place, serial, space) in (0..).map_while(source) {
            // Any other failure may pass, and is left for a read to meet.
            if let Err(cause) = space.store().check()
                && cause.kind() == offramp_transfer::ErrorKind::InvalidData
            {
                self.shared.change(|state| {
                    let tier = &mut state.memory.tiers[place];
                    if tier.serial == serial {
                        tier.change = Some(cause);
                    }
                });
            }
        }
    }
}
