//! Room for leases that are not steps.

use offramp_transfer::aligned_window;

use crate::state::State;
use crate::{Error, Runtime};

impl Runtime {
    /// What no plan is using of the compute tier, and of the host tier behind a device.
    pub fn spare_bytes(&self) -> u64 {
        self.shared.read(|state| spare_in(state, 0).min(spare_in(state, state.memory.host_tier())))
    }

    /// What no plan is using of the tier that lends [host memory](crate::Use::in_host).
    pub fn spare_host_bytes(&self) -> u64 {
        self.shared.read(|state| spare_in(state, state.memory.host_tier()))
    }

    /// Has plans leave `bytes` more [spare](Self::spare_bytes), for a workload whose leases are not
    /// steps. It is refused if the current plans could not be made in the rest.
    pub fn set_aside(&self, bytes: u64) -> Result<SetAside, Error> {
        let bytes = aligned_window(0..bytes.min(self.budget_bytes())).end;
        self.shared.change(|state| state.memory.set_aside_bytes += bytes);
        let aside = SetAside { runtime: self.clone(), bytes };
        self.plan_again().map(|()| aside)
    }

    /// Starts demoting tensors in the background, so that `count` new ones of `bytes_each` will find
    /// room without waiting. It leaves a plan's room alone, and reserves nothing.
    pub fn make_room(&self, bytes_each: u64, count: usize) {
        let footprint = aligned_window(0..bytes_each.max(1)).end;
        // Any more would empty the tier for leases that may never come.
        let count = count.min((self.budget_bytes() / footprint / 4) as usize);
        self.shared.change(|state| state.memory.clear_ahead(footprint, count));
    }
}

fn spare_in(State { memory, passes, .. }: &State, tier: usize) -> u64 {
    let tier = tier.min(memory.last);
    let regions = passes.executors().map(|executor| &executor.schedule.regions[tier]);
    memory.tiers[tier].capacity() - regions.map(|region| region.end - region.start).sum::<u64>()
}

/// Room that plans leave alone, from [`Runtime::set_aside`], until this is dropped.
#[derive(Debug)]
#[must_use = "the room is given back when this is dropped"]
pub struct SetAside {
    runtime: Runtime,
    bytes: u64,
}

impl Drop for SetAside {
    fn drop(&mut self) {
        // The next pass plans for it.
        self.runtime.shared.change(|state| state.memory.set_aside_bytes -= self.bytes);
    }
}
