use std::any::Any;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::{Arc, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use offramp_mr::Registrar;
use offramp_transfer::{Engine, HostStore, Space, Store, StoreKind, Stream, aligned_window};

use crate::memory::Tier;
use crate::order::Order;
use crate::shared::Shared;
use crate::state::{Caller, State};
use crate::tensor::next_serial;
use crate::{Acquire, Builder, Error, ErrorKind, Lease, SourceId, Stats, TensorId, Use};

const MAX_PREFETCHED_TOGETHER: usize = 32;

/// Keeps tensors across tiers, and lends them out in the first. Clones share one runtime.
///
/// It has no thread of its own: work is done by callers, and by engines as their transfers end.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub(crate) shared: Arc<Shared>,
    /// With a number that tells it from other streams.
    pub(crate) stream: Option<(u64, Arc<dyn Stream>)>,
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

    /// This runtime, with its leases ordered on `stream`. A runtime on a device needs one, and each
    /// handle may have its own. On the host it changes nothing.
    ///
    /// Acquiring then waits only until the loads are in the device's queue.
    #[must_use]
    pub fn on_stream(&self, stream: Arc<dyn Stream>) -> Self {
        Self {
            shared: self.shared.clone(),
            stream: self.is_on_device().then(|| (next_serial(), stream)),
        }
    }

    /// Whether leases give [addresses on a device](Lease::device_range), and not bytes.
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
        self.shared.change(|state| {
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
        self.shared.change(|state| state.memory.register(name, source, range))
    }

    /// Adds a tensor with no contents. Its first lease must overwrite it.
    pub fn create(&self, name: impl Into<String>, bytes: u64) -> Result<TensorId, Error> {
        let name = name.into();
        self.shared.change(|state| state.memory.create(name, bytes))
    }

    /// Discards a tensor that is not leased, and any plan that has it.
    pub fn remove(&self, tensor: TensorId) -> Result<(), Error> {
        self.shared.change(|state| {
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
        self.shared.change(|state| state.passes.set_trace(order, &mut state.memory))
    }

    /// Loads what the given trace keeps resident, or everything if it all fits, and waits for that.
    ///
    /// It only saves the first pass some waiting, so a failure is left for a lease to report.
    pub fn preload(&self) {
        let everything_fits = self.shared.change(|state| {
            state.passes.follow_given_trace();
            let fits = state.memory.everything_fits();
            if fits {
                state.memory.load_all();
            }
            fits
        });
        self.shared.wait(|state| {
            let settling =
                state.passes.follower.as_ref().is_some_and(|follower| follower.is_settling());
            (state.memory.in_flight == 0 || !everything_fits && !settling).then_some(())
        });
    }

    /// Opens a pass. Until it is dropped, each [`acquire`](Self::acquire) on this thread is its next step.
    ///
    /// One pass is open at a time. Leases inside a second one are served by the online policy.
    ///
    /// It [checks](Store::check) each source. If one has changed, no lease reads its tensors from
    /// then on, not even those that are at hand.
    pub fn pass(&self) -> Pass<'_> {
        self.check_sources();
        let is_open =
            self.shared.change(|state| state.passes.begin(current_thread(), &state.memory));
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

    /// What no plan is using of the compute tier, and of the host tier behind a device.
    pub fn spare_bytes(&self) -> u64 {
        self.shared.read(|State { memory, passes, .. }| {
            let spare = (0..=memory.host_tier().min(memory.last)).map(|tier| {
                let planned = passes.follower.as_ref().map(|follower| follower.schedule.tops[tier]);
                memory.tiers[tier].capacity() - planned.unwrap_or(0)
            });
            spare.min().unwrap_or(0)
        })
    }

    /// Has plans leave `bytes` more [spare](Self::spare_bytes), for a workload whose leases are not
    /// steps. It is refused if the current plan could not be made in the rest.
    pub fn set_aside(&self, bytes: u64) -> Result<SetAside, Error> {
        let bytes = aligned_window(0..bytes.min(self.budget_bytes())).end;
        self.shared.change(|state| {
            state.memory.set_aside_bytes += bytes;
            let planned = state.passes.plan_again(&mut state.memory);
            planned.inspect_err(|_| state.memory.set_aside_bytes -= bytes)
        })?;
        Ok(SetAside { runtime: self.clone(), bytes })
    }

    /// Leases `uses` only if that needs no transfer and no waiting. It is never a step.
    pub fn try_acquire(&self, uses: impl AsRef<[Use]>) -> Result<Option<Lease<'_>>, Error> {
        let (uses, thread) = (uses.as_ref(), current_thread());
        let loans = self.shared.change(|state| {
            self.validate(state, uses).map(|()| state.try_lend(Caller::Thread(thread), uses))
        })?;
        loans.map(|loans| Lease::new(self, loans, thread, None)).transpose()
    }

    /// As [`acquire_aside`](Self::acquire_aside), for any async runtime. Loading starts at once.
    ///
    /// A task that awaits this while it holds a lease can wait for ever, and is not told.
    pub fn acquire_async(&self, uses: impl AsRef<[Use]>) -> Acquire<'_> {
        let uses = uses.as_ref();
        let request = self.shared.change(|state| {
            self.validate(state, uses).map(|()| state.enqueue(Caller::Future, uses))
        });
        Acquire { runtime: self, uses: uses.to_vec(), request }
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

    /// Starts loading tensors that will be leased soon, such as the experts that a router has chosen,
    /// as far as there is room. They go [to host memory](Use::in_host) if the first use does.
    pub fn prefetch(&self, uses: impl AsRef<[Use]>) -> Result<(), Error> {
        let uses = uses.as_ref();
        let Some(&Use { in_host, .. }) = uses.first() else { return Ok(()) };
        let loaded = uses.iter().filter(|used| used.access.reads());
        let reads = loaded.map(|used| Use { in_host, ..used.tensor.read() });
        self.shared.change(|state| {
            reads.clone().try_for_each(|read| state.memory.validate(&[read]))?;
            let tier = state.memory.tier_of(&uses[..1]);
            // A request is all or nothing, so only small tensors share one.
            let small = state.memory.tiers[tier].capacity() / (8 * MAX_PREFETCHED_TOGETHER as u64);
            let mut together = Vec::new();
            for read in reads {
                state.memory.mark_prefetched(read.tensor.index);
                let entry = state.memory.entry(read.tensor.index);
                match entry.footprint <= small && entry.has_contents() {
                    true => together.push(read),
                    false => _ = state.enqueue(Caller::Prefetch, &[read]),
                }
            }
            for uses in together.chunks(MAX_PREFETCHED_TOGETHER) {
                state.enqueue(Caller::Prefetch, uses);
            }
            Ok(())
        })
    }

    /// What has happened so far, and a prediction for the next pass, which takes a simulation.
    pub fn stats(&self) -> Stats {
        self.shared.read(Stats::of)
    }

    /// A check may wait for a file server, so it runs outside the lock.
    fn check_sources(&self) {
        let source = |number: usize| {
            self.shared.read(|State { memory, .. }| {
                let tier = memory.last + 1 + number;
                Some((tier, memory.tiers.get(tier)?.space.clone()))
            })
        };
        for (tier, space) in (0..).map_while(source) {
            // Any other failure may pass, and is left for a read to meet.
            if let Err(cause) = space.store().check()
                && cause.kind() == offramp_transfer::ErrorKind::InvalidData
            {
                self.shared.change(|state| state.memory.tiers[tier].change = Some(cause));
            }
        }
    }

    #[inline]
    fn validate(&self, state: &State, uses: &[Use]) -> Result<(), Error> {
        if state.memory.device_address.is_some()
            && self.stream.is_none()
            && state.memory.tier_of(uses) == 0
        {
            return Err(Error::invalid("a lease on a device needs a stream: call `on_stream`"));
        }
        state.memory.validate(uses)
    }

    fn lease(&self, uses: &[Use], may_be_step: bool) -> Result<Lease<'_>, Error> {
        let (thread, mut pass) = (current_thread(), None);
        let lent_or_queued = self.shared.change(|state| {
            self.validate(state, uses)?;
            if may_be_step && state.memory.tier_of(uses) == 0 {
                pass = state.passes.begin_step(thread, uses, &mut state.memory);
            }
            if let Some(journal) = state.memory.journal.as_mut().filter(|_| pass.is_some()) {
                journal.end_step();
            }
            let caller = if pass.is_some() { Caller::Step(thread) } else { Caller::Thread(thread) };
            Ok::<_, Error>(
                state
                    .try_lend(caller, uses)
                    .ok_or_else(|| (state.enqueue(caller, uses), Instant::now())),
            )
        })?;
        let loans = lent_or_queued.or_else(|(id, since)| {
            let answer = self.shared.wait(|state| state.collect(id));
            self.shared.change(|state| {
                let stall = since.elapsed();
                state.stall += stall;
                state.passes.discount(thread, stall);
                if let Some(pass) = pass.filter(|_| answer.is_err()) {
                    uses.iter().for_each(|&used| state.passes.release(pass, used));
                }
            });
            answer
        })?;
        Lease::new(self, loans, thread, pass)
    }
}

fn current_thread() -> ThreadId {
    // `thread::current` costs two atomic operations, which a resident lease would notice.
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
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
        self.runtime.shared.change(|state| {
            state.memory.set_aside_bytes -= self.bytes;
            // On failure the plan for less room stays.
            let _ = state.passes.plan_again(&mut state.memory);
        });
    }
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
            self.runtime.shared.change(|state| {
                let before = state.passes.count;
                state.memory.journal.iter_mut().for_each(|journal| journal.end_step());
                state.passes.end(&mut state.memory);
                if state.passes.count > before {
                    state.record_pass();
                }
            });
        }
    }
}
