use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use offramp_mr::Registrar;
use offramp_transfer::{HostStore, StoreKind, Stream};

use crate::ordering::LeaseStream;
use crate::passes::PassId;
use crate::shared::Shared;
use crate::state::State;
use crate::{Error, ErrorKind, TensorId};

/// Keeps tensors across tiers, and lends them out in the first. Clones share one runtime.
///
/// Work is done by callers, and by engines as their transfers end. It starts a thread only to make a long plan.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub(crate) shared: Arc<Shared>,
    pub(crate) stream: Option<Arc<LeaseStream>>,
    /// The pass whose steps this handle's leases are, on any thread.
    pub(crate) pass: Option<PassId>,
}

impl Runtime {
    /// This runtime, with its leases ordered on `stream`. A runtime on a device needs one, and each
    /// handle may have its own. On the host it changes nothing.
    ///
    /// Acquiring then waits only until the loads are in the device's queue.
    #[must_use]
    pub fn on_stream(&self, stream: Arc<dyn Stream>) -> Self {
        Self {
            shared: self.shared.clone(),
            stream: self.is_on_device().then(|| LeaseStream::new(stream)),
            pass: self.pass,
        }
    }

    /// Whether leases give [addresses on a device](crate::Lease::device_range), and not bytes.
    pub fn is_on_device(&self) -> bool {
        self.shared.read(|state| state.memory.device_address.is_some())
    }

    /// Tells the planner what links from one kind of store to another cost, until they have been measured.
    pub fn expect_link(
        &self,
        from: StoreKind,
        to: StoreKind,
        bytes_per_second: f64,
        latency: Duration,
    ) {
        let cost = (bytes_per_second, latency.as_secs_f64());
        self.shared.change(|state| {
            state.memory.expected_links.retain(|(kinds, _)| *kinds != [from, to]);
            state.memory.expected_links.push(([from, to], cost));
        });
    }

    /// The size of the compute tier.
    pub fn budget_bytes(&self) -> u64 {
        self.shared.read(|state| state.memory.tiers[0].capacity())
    }

    /// All that has been loaded into the compute tier so far. It is cheap enough to ask for every token.
    pub fn loaded_bytes(&self) -> u64 {
        self.shared.read(|state| {
            let inward = state.memory.links().filter(|&(_, to, _)| to == 0);
            inward.map(|(.., traffic)| traffic.bytes).sum()
        })
    }

    /// Adds a tensor with no contents. Its first lease must overwrite it.
    pub fn create(&self, name: impl Into<String>, bytes: u64) -> Result<TensorId, Error> {
        let name = name.into();
        self.shared.change(|state| state.memory.create(name, bytes))
    }

    /// Discards a tensor that is not leased, and any plan or router that has it.
    pub fn remove(&self, tensor: TensorId) -> Result<(), Error> {
        self.shared
            .change(|state| state.memory.require_removable(tensor).map(|()| state.remove(tensor)))
    }

    /// Registers the whole host tier with a device, so that it can copy to and from leased bytes.
    pub fn pin_host(&self, registrar: &Arc<dyn Registrar>) -> Result<(), Error> {
        let space = self.shared.read(|State { memory, .. }| {
            memory.tiers[memory.host_tier().min(memory.last)].space.clone()
        });
        let host = (space.store() as &dyn Any).downcast_ref::<HostStore>();
        let host = host.ok_or_else(|| Error::invalid("this runtime has no host tier"))?;
        host.register(registrar).map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))
    }
}
