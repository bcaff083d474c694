//! The ways of asking for a lease.

use std::borrow::{Borrow, Cow};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use crate::lease::current_thread;
use crate::passes::PassId;
use crate::state::{Caller, Loans, State};
use crate::tensor::gather;
use crate::{Error, Lease, Runtime, Use};

const MAX_PREFETCHED_TOGETHER: usize = 32;

impl Runtime {
    /// Waits until all of `uses` are in the compute tier and free to use, and leases them together.
    pub fn acquire(
        &self,
        uses: impl IntoIterator<Item = impl Borrow<Use>>,
    ) -> Result<Lease<'_>, Error> {
        self.lease(&gather(uses), true, None)
    }

    /// As [`acquire`](Self::acquire), and it fails with [`TimedOut`](crate::ErrorKind::TimedOut) after `timeout`.
    ///
    /// A step that has timed out has not been taken, so asking again stays on the plan.
    pub fn acquire_within(
        &self,
        uses: impl IntoIterator<Item = impl Borrow<Use>>,
        timeout: Duration,
    ) -> Result<Lease<'_>, Error> {
        self.lease(&gather(uses), true, Instant::now().checked_add(timeout))
    }

    /// As [`acquire`](Self::acquire), but never a step: for tensors that differ from pass to pass.
    ///
    /// Up to [`spare_bytes`](Self::spare_bytes) can be loaded this way without disturbing a plan.
    pub fn acquire_aside(
        &self,
        uses: impl IntoIterator<Item = impl Borrow<Use>>,
    ) -> Result<Lease<'_>, Error> {
        self.lease(&gather(uses), false, None)
    }

    /// As [`acquire_aside`](Self::acquire_aside), and it fails with [`TimedOut`](crate::ErrorKind::TimedOut) after `timeout`.
    pub fn acquire_aside_within(
        &self,
        uses: impl IntoIterator<Item = impl Borrow<Use>>,
        timeout: Duration,
    ) -> Result<Lease<'_>, Error> {
        self.lease(&gather(uses), false, Instant::now().checked_add(timeout))
    }

    /// Leases `uses` only if that needs no transfer and no waiting. It is never a step.
    pub fn try_acquire(
        &self,
        uses: impl IntoIterator<Item = impl Borrow<Use>>,
    ) -> Result<Option<Lease<'_>>, Error> {
        let (uses, thread) = (gather(uses), current_thread());
        let loans = self.shared.change(|state| {
            self.validate(state, &uses).map(|()| state.try_lend(Caller::Thread(thread), &uses))
        })?;
        loans.map(|loans| Lease::new(Cow::Borrowed(self), loans, thread, None)).transpose()
    }

    /// As [`acquire_aside`](Self::acquire_aside), for any async runtime. Loading starts at once.
    ///
    /// A task that awaits this while it holds a lease can wait for ever, and is not told.
    pub fn acquire_async(&self, uses: impl IntoIterator<Item = impl Borrow<Use>>) -> Acquire<'_> {
        let uses = gather(uses).into_vec();
        let request = self.shared.change(|state| {
            self.validate(state, &uses).map(|()| state.waiters.enqueue(Caller::Future, &uses))
        });
        Acquire { runtime: self, uses, request }
    }

    /// Starts loading tensors that will be leased soon, as far as there is room.
    ///
    /// They go [to host memory](Use::in_host) if the first use does.
    pub fn prefetch(&self, uses: impl IntoIterator<Item = impl Borrow<Use>>) -> Result<(), Error> {
        let uses = gather(uses);
        let first = uses.first().filter(|_| uses.iter().any(|used| used.access.reads()));
        let Some(&Use { in_host, .. }) = first else { return Ok(()) };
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
                    false => _ = state.waiters.enqueue(Caller::Prefetch, &[read]),
                }
            }
            for uses in together.chunks(MAX_PREFETCHED_TOGETHER) {
                state.waiters.enqueue(Caller::Prefetch, uses);
            }
            Ok(())
        })
    }

    #[inline]
    pub(crate) fn validate(&self, state: &State, uses: &[Use]) -> Result<(), Error> {
        state.require_no_panic()?;
        if state.memory.device_address.is_some()
            && self.stream.is_none()
            && state.memory.tier_of(uses) == 0
        {
            return Err(Error::invalid("a lease on a device needs a stream: call `on_stream`"));
        }
        state.memory.validate(uses)
    }

    fn lease(
        &self,
        uses: &[Use],
        may_be_step: bool,
        deadline: Option<Instant>,
    ) -> Result<Lease<'_>, Error> {
        let thread = current_thread();
        let (loans, pass) = self.borrow_loans(uses, may_be_step, deadline, thread)?;
        Lease::new(Cow::Borrowed(self), loans, thread, pass)
    }

    /// Waits for the loans of a lease, and returns them with the pass that it is a step of.
    #[inline]
    pub(crate) fn borrow_loans(
        &self,
        uses: &[Use],
        may_be_step: bool,
        deadline: Option<Instant>,
        thread: ThreadId,
    ) -> Result<(Loans, Option<PassId>), Error> {
        let mut step = None;
        let lent_or_queued = self.shared.change(|state| {
            self.validate(state, uses)?;
            if may_be_step
                && state.memory.tier_of(uses) == 0
                && let Some(pass) = state.passes.pass_of(self.pass, thread)
            {
                step = Some(pass).zip(state.passes.begin_step(pass, uses, &mut state.memory));
                state.begin_recorded_step(step);
            }
            let caller =
                step.map_or(Caller::Thread(thread), |(pass, _)| Caller::Step(thread, pass));
            let loans =
                state.try_lend(caller, uses).inspect(|_| self.log_lease(state, thread, uses));
            Ok::<_, Error>(
                loans.ok_or_else(|| (state.waiters.enqueue(caller, uses), Instant::now())),
            )
        })?;
        let loans = lent_or_queued.or_else(|(id, since)| {
            let answer = self.shared.wait_until(deadline, |state| state.waiters.collect(id));
            self.shared.change(|state| {
                let answer = answer
                    .or_else(|cause| state.withdraw(id).ok_or(cause))
                    .unwrap_or_else(|cause| {
                        if step.and_then(|(pass, _)| state.passes.executor_of(pass)).is_none() {
                            state.keep_loading(uses);
                        }
                        Err(cause)
                    });
                self.count_stall(state, thread, since);
                if let Some((pass, index)) = step.filter(|_| answer.is_err()) {
                    state.passes.fail_step(pass, index, uses);
                }
                answer.inspect(|_| self.log_lease(state, thread, uses))
            })
        })?;
        Ok((loans, step.map(|(pass, _)| pass)))
    }

    pub(crate) fn count_stall(&self, state: &mut State, thread: ThreadId, since: Instant) {
        let stall = since.elapsed();
        state.stall += stall;
        self.log_wait(state, thread, stall);
        state.passes.discount(self.pass, thread, stall);
    }
}

/// A lease on its way, from [`Runtime::acquire_async`].
///
/// It holds nothing until it resolves. Dropping it withdraws the request.
#[derive(Debug)]
#[must_use]
pub struct Acquire<'a> {
    runtime: &'a Runtime,
    uses: Vec<Use>,
    request: Result<u64, Error>,
}

impl<'a> Future for Acquire<'a> {
    type Output = Result<Lease<'a>, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (runtime, mut id, thread) = (self.runtime, self.request.clone()?, current_thread());
        let loans = runtime.shared.change(|state| {
            state.require_no_panic()?;
            if let Some(answer) = state.waiters.collect(id) {
                answer.and_then(|_| state.memory.validate(&self.uses))?;
                // It has had its turn in the queue, so it does not yield to those behind it.
                if state.memory.can_lend(&self.uses) {
                    return Ok(Some(state.lend(Caller::Thread(thread), &self.uses)));
                }
                id = state.waiters.enqueue(Caller::Future, &self.uses);
            }
            state.set_waker(id, Some(context.waker()));
            Ok::<_, Error>(None)
        })?;
        self.request = Ok(id);
        loans.map_or(Poll::Pending, |loans| {
            Poll::Ready(Lease::new(Cow::Borrowed(runtime), loans, thread, None))
        })
    }
}

impl Drop for Acquire<'_> {
    fn drop(&mut self) {
        if let Ok(id) = self.request {
            self.runtime.shared.change(|state| drop(state.withdraw(id)));
        }
    }
}
