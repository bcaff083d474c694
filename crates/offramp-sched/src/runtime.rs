use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::{Arc, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use offramp_plan::{CyclicPlanner, Planner, Policy, ReuseInterval};
use offramp_transfer::{Engine, HostStore, Space, Store, StoreKind};

use crate::memory::{Memory, Tier};
use crate::order::Order;
use crate::passes::Passes;
use crate::shared::Shared;
use crate::state::{Caller, State};
use crate::{Acquire, Error, Lease, SourceId, Stats, TensorId, Use};

/// Sets up a [`Runtime`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    tiers: Vec<Tier>,
    planner: Box<dyn Planner>,
    policy: Box<dyn Policy>,
}

impl Builder {
    /// Adds a tier beyond those so far. `engine` copies between it and the one before.
    ///
    /// Written tensors end up in the last tier.
    ///
    /// # Panics
    ///
    /// If the store is read-only. [`Runtime::attach`] takes those.
    pub fn tier(mut self, store: impl Store, engine: impl Engine + 'static) -> Self {
        assert!(store.is_writable(), "a tier must be writable");
        self.tiers.push(Tier::behind(self.tiers.len() - 1, Space::new(store), Arc::new(engine)));
        self
    }

    /// As [`tier`](Self::tier), for a last tier that is faster than the sources, such as another
    /// machine's memory. A plan copies the tensors that it streams there once, so it should have
    /// room for them. If it is lost, they are read from their sources again.
    pub fn mirror_tier(self, store: impl Store, engine: impl Engine + 'static) -> Self {
        let mut builder = self.tier(store, engine);
        builder.tiers.last_mut().into_iter().for_each(|tier| tier.mirrors_sources = true);
        builder
    }

    /// Replaces [`CyclicPlanner`]. Its plans are checked like any other.
    pub fn planner(self, planner: impl Planner + 'static) -> Self {
        Self { planner: Box::new(planner), ..self }
    }

    /// Replaces [`ReuseInterval`] as the online policy.
    pub fn policy(self, policy: impl Policy + 'static) -> Self {
        Self { policy: Box::new(policy), ..self }
    }

    /// The runtime, with no tensors yet.
    pub fn build(self) -> Runtime {
        Runtime(Shared::new(State::new(
            Memory::new(self.tiers, self.policy),
            Passes::new(self.planner),
        )))
    }
}

/// Keeps tensors across tiers, and lends them out in the first. Clones share one runtime.
///
/// It has no thread of its own: work is done by callers, and by engines as their transfers end.
#[derive(Clone, Debug)]
pub struct Runtime(Arc<Shared>);

impl Runtime {
    /// Starts on a runtime that computes in `store`, whose size is the budget.
    pub fn builder(store: HostStore) -> Builder {
        let tiers = vec![Tier::compute(Space::new(store))];
        Builder {
            tiers,
            planner: Box::<CyclicPlanner>::default(),
            policy: Box::<ReuseInterval>::default(),
        }
    }

    /// The size of the compute tier.
    pub fn budget_bytes(&self) -> u64 {
        self.0.read(|state| state.memory.tiers[0].capacity())
    }

    /// Adds a read-only store for as long as the runtime lives. `engine` copies from it to host memory.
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
        self.0.change(|state| {
            let (last, tiers) = (state.memory.last, &mut state.memory.tiers);
            let host = tiers[..=last].iter().rposition(|tier| {
                tier.space.store().kind() == StoreKind::Host && !tier.mirrors_sources
            });
            let tier = Tier::behind(host.unwrap_or(0), Space::new(store), Arc::new(engine));
            let id = SourceId { tier: tiers.len(), serial: tier.serial };
            tiers.push(tier);
            Ok(id)
        })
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
        self.0.change(|state| state.memory.register(name, source, range))
    }

    /// Adds a tensor with no contents. Its first lease must overwrite it.
    pub fn create(&self, name: impl Into<String>, bytes: u64) -> Result<TensorId, Error> {
        let name = name.into();
        self.0.change(|state| state.memory.create(name, bytes))
    }

    /// Discards a tensor that is not leased, and any plan that has it.
    pub fn remove(&self, tensor: TensorId) -> Result<(), Error> {
        self.0.change(|state| {
            state.memory.remove(tensor)?;
            state.passes.forget(tensor, &mut state.memory);
            Ok(())
        })
    }

    /// Plans for passes with these steps, so that the first need not be spent learning them.
    ///
    /// A step is its compute time, or zero if that is unknown, and everything that is leased during it.
    pub fn set_trace<S: AsRef<[Use]>>(
        &self,
        steps: impl IntoIterator<Item = (Duration, S)>,
    ) -> Result<(), Error> {
        let mut order = Order::default();
        for (time, uses) in steps {
            order.push(&[], uses.as_ref(), time.as_secs_f64());
        }
        self.0.change(|state| state.passes.set_trace(order, &mut state.memory))
    }

    /// Loads what the given trace keeps resident, or everything if it all fits, and waits for that.
    ///
    /// It only saves the first pass some waiting, so a failure is left for a lease to report.
    pub fn preload(&self) {
        let everything_fits = self.0.change(|state| {
            state.passes.follow_given_trace();
            let fits = state.memory.everything_fits();
            if fits {
                state.memory.load_all();
            }
            fits
        });
        self.0.wait(|state| {
            let settling =
                state.passes.follower.as_ref().is_some_and(|follower| follower.is_settling());
            (state.memory.in_flight == 0 || !everything_fits && !settling).then_some(())
        });
    }

    /// Opens a pass. Until it is dropped, each [`acquire`](Self::acquire) on this thread is its next step.
    ///
    /// One pass is open at a time. Leases inside a second one are served by the online policy.
    pub fn pass(&self) -> Pass<'_> {
        let is_open = self.0.change(|state| state.passes.begin(current_thread(), &state.memory));
        Pass { runtime: self, is_open, stays_on_thread: PhantomData }
    }

    /// Waits until all of `uses` are in the compute tier and free to use, and leases them together.
    pub fn acquire(&self, uses: impl AsRef<[Use]>) -> Result<Lease<'_>, Error> {
        self.lease(uses.as_ref(), true)
    }

    /// As [`acquire`](Self::acquire), but never a step: for tensors that differ from pass to pass.
    ///
    /// Up to [`spare_bytes`](Self::spare_bytes) can be loaded this way without disturbing a plan.
    pub fn acquire_aside(&self, uses: impl AsRef<[Use]>) -> Result<Lease<'_>, Error> {
        self.lease(uses.as_ref(), false)
    }

    /// The part of the compute tier that no plan is using.
    pub fn spare_bytes(&self) -> u64 {
        self.0.read(|state| {
            let planned =
                state.passes.follower.as_ref().map_or(0, |follower| follower.schedule.tops[0]);
            state.memory.tiers[0].capacity() - planned
        })
    }

    /// Leases `uses` only if that needs no transfer and no waiting. It is never a step.
    pub fn try_acquire(&self, uses: impl AsRef<[Use]>) -> Result<Option<Lease<'_>>, Error> {
        let (uses, thread) = (uses.as_ref(), current_thread());
        let loans = self.0.change(|state| {
            state.memory.validate(uses).map(|()| state.try_lend(Caller::Thread(thread), uses))
        })?;
        Ok(loans.map(|loans| Lease::new(&self.0, loans, thread, None)))
    }

    /// As [`acquire_aside`](Self::acquire_aside), for any async runtime. Loading starts at once.
    ///
    /// A task that awaits this while it holds a lease can wait for ever, and is not told.
    pub fn acquire_async(&self, uses: impl AsRef<[Use]>) -> Acquire<'_> {
        let uses = uses.as_ref();
        let request = self.0.change(|state| {
            state.memory.validate(uses).map(|()| state.enqueue(Caller::Future, uses))
        });
        Acquire { shared: &self.0, uses: uses.to_vec(), request }
    }

    /// Starts loading tensors that will be read soon, such as the experts that a router has chosen,
    /// as far as there is room.
    pub fn prefetch(&self, tensors: impl AsRef<[TensorId]>) -> Result<(), Error> {
        let tensors = tensors.as_ref();
        self.0.change(|state| {
            tensors.iter().try_for_each(|tensor| {
                state.memory.validate(&[tensor.read()])?;
                state.memory.mark_prefetched(tensor.index);
                state.enqueue(Caller::Prefetch, &[tensor.read()]);
                Ok(())
            })
        })
    }

    /// What has happened so far, and a prediction for the next pass, which takes a simulation.
    pub fn stats(&self) -> Stats {
        self.0.read(Stats::of)
    }

    fn lease(&self, uses: &[Use], may_be_step: bool) -> Result<Lease<'_>, Error> {
        let (thread, mut pass) = (current_thread(), None);
        let lent_or_queued = self.0.change(|state| {
            state.memory.validate(uses)?;
            if may_be_step {
                pass = state.passes.begin_step(thread, uses, &mut state.memory);
            }
            let caller = if pass.is_some() { Caller::Step(thread) } else { Caller::Thread(thread) };
            Ok::<_, Error>(
                state
                    .try_lend(caller, uses)
                    .ok_or_else(|| (state.enqueue(caller, uses), Instant::now())),
            )
        })?;
        let loans = lent_or_queued.or_else(|(id, since)| {
            let answer = self.0.wait(|state| state.collect(id));
            self.0.change(|state| {
                let stall = since.elapsed();
                state.stall += stall;
                state.passes.discount(thread, stall);
                if let Some(pass) = pass.filter(|_| answer.is_err()) {
                    uses.iter().for_each(|&used| state.passes.release(pass, used));
                }
            });
            answer
        })?;
        Ok(Lease::new(&self.0, loans, thread, pass))
    }
}

fn current_thread() -> ThreadId {
    // `thread::current` costs two atomic operations, which a resident lease would notice.
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}

/// One run through a repeating order of leases, such as one token. It ends when dropped.
#[derive(Debug)]
#[must_use = "a pass ends when it is dropped"]
pub struct Pass<'a> {
    runtime: &'a Runtime,
    is_open: bool,
    stays_on_thread: PhantomData<MutexGuard<'a, ()>>,
}

impl Deref for Pass<'_> {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.runtime
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.runtime.0.change(|state| state.passes.end(&mut state.memory));
        }
    }
}
