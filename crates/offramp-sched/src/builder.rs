use std::any::Any;
use std::sync::Arc;

use offramp_plan::{CyclicPlanner, ExpertCache, ExpertPolicy, Planner, Policy, ReuseInterval};
use offramp_transfer::{Engine, HostStore, Space, Store};

use crate::Runtime;
use crate::memory::{Memory, Tier};
use crate::shared::Shared;
use crate::state::State;

/// Sets up a [`Runtime`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    tiers: Vec<Tier>,
    planner: Box<dyn Planner>,
    policy: Box<dyn Policy>,
    expert_policy: Option<Box<dyn ExpertPolicy>>,
}

impl Builder {
    pub(crate) fn new(space: Space) -> Self {
        let store = space.store();
        let computes = (store as &dyn Any).is::<HostStore>() || store.device_memory().is_some();
        assert!(computes, "the compute tier must be in host or device memory");
        let planner = match store.device_memory() {
            // A GPU's link empties the default lookahead in less time than a thread takes to wake.
            Some(_) => {
                CyclicPlanner::with_lookahead((space.capacity_bytes() / 4).clamp(4 << 20, 16 << 20))
            }
            None => CyclicPlanner::default(),
        };
        Self {
            tiers: vec![Tier::compute(space)],
            planner: Box::new(planner),
            policy: Box::<ReuseInterval>::default(),
            expert_policy: None,
        }
    }

    /// Adds a tier beyond those so far. `engine` copies between it and the one before.
    ///
    /// Written tensors end up in the last tier.
    ///
    /// # Panics
    ///
    /// If the store is read-only, which is for [`Runtime::attach`], or [may evict](Store::may_evict).
    pub fn tier(self, store: impl Store, engine: impl Engine + 'static) -> Self {
        assert!(!store.may_evict(), "a store that may evict can only be a mirror tier");
        self.with(store, engine)
    }

    fn with(mut self, store: impl Store, engine: impl Engine + 'static) -> Self {
        assert!(store.is_writable(), "a tier must be writable");
        self.tiers.push(Tier::behind(self.tiers.len() - 1, Space::new(store), Arc::new(engine)));
        self
    }

    /// As [`tier`](Self::tier), for a last tier that is faster than the sources, such as another
    /// machine's memory. Streamed tensors and experts are copied there once, so it should have
    /// room for them. If it is lost, they are read from their sources again.
    pub fn mirror_tier(self, store: impl Store, engine: impl Engine + 'static) -> Self {
        let mut builder = self.with(store, engine);
        builder.tiers.last_mut().into_iter().for_each(|tier| tier.mirrors_sources = true);
        builder
    }

    /// Says that the engine of the tier added last also reaches the compute tier, as with GPUDirect,
    /// so that loads from it skip the tiers between. All its traffic then counts as the compute tier's.
    pub fn linked_directly(mut self) -> Self {
        let edge = self.tiers.last_mut().and_then(|tier| tier.edge.as_mut());
        edge.into_iter().for_each(|edge| edge.inward = 0);
        self
    }

    /// Replaces [`CyclicPlanner`]. Its plans are checked like any other.
    pub fn planner(self, planner: impl Planner + 'static) -> Self {
        Self { planner: Box::new(planner), ..self }
    }

    /// Replaces [`ReuseInterval`] as the online policy.
    pub fn policy(self, policy: impl Policy + 'static) -> Self {
        Self { policy: Box::new(policy), ..self }
    }

    /// Replaces the policy that decides which [experts](Runtime::add_router) stay in memory.
    pub fn expert_policy(self, policy: impl ExpertPolicy + 'static) -> Self {
        Self { expert_policy: Some(Box::new(policy)), ..self }
    }

    /// The runtime, with no tensors yet.
    pub fn build(self) -> Runtime {
        let experts = match self.expert_policy {
            Some(policy) => ExpertCache::with_policy(self.tiers.len(), policy),
            None => ExpertCache::new(self.tiers.len()),
        };
        let state = State::new(Memory::new(self.tiers, self.policy, experts));
        Runtime { shared: Shared::new(state, self.planner), stream: None, pass: None }
    }
}

impl Runtime {
    /// Starts on a runtime that computes in `store`, whose size is the budget.
    ///
    /// # Panics
    ///
    /// If the store is neither a [`HostStore`] nor a device's memory.
    pub fn builder(store: impl Into<Space>) -> Builder {
        Builder::new(store.into())
    }
}
