use std::marker::PhantomData;
use std::mem;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};

use offramp_transfer::Extent;

use crate::memory::{Held, Loan};
use crate::state::{Caller, Loans};
use crate::{Error, Runtime, Use};

/// Tensors held in the compute tier, in the order in which they were asked for.
///
/// Like a lock guard it stays on its thread, which is how a deadlock is told from a wait. If that
/// thread panics, the tensors that it was writing are left without contents.
///
/// A tensor from a source is aligned in memory as it is in its file, which may be not at all. A
/// created one starts on a page.
///
/// On a device, a lease covers the work that is queued on the runtime's stream while it lives. That
/// work runs after the tensors have arrived, and their memory is not reused until it has ended.
#[derive(Debug)]
pub struct Lease<'a> {
    runtime: &'a Runtime,
    loans: Loans,
    thread: ThreadId,
    /// The number of the pass that it is a step of.
    pass: Option<u64>,
    was_panicking: bool,
    stays_on_thread: PhantomData<MutexGuard<'a, ()>>,
}

/// One tensor's bytes, from [`Lease::iter_mut`].
#[derive(Debug)]
pub enum Bytes<'a> {
    /// It was leased to read.
    Shared(&'a [u8]),
    /// It was leased to update or overwrite.
    Exclusive(&'a mut [u8]),
}

const ON_A_DEVICE: &str = "this lease is on a device: use `device_range`";

impl<'a> Lease<'a> {
    #[inline]
    pub(crate) fn new(
        runtime: &'a Runtime,
        loans: Loans,
        thread: ThreadId,
        pass: Option<u64>,
    ) -> Result<Self, Error> {
        let was_panicking = thread::panicking();
        let lease =
            Self { runtime, loans, thread, pass, was_panicking, stays_on_thread: PhantomData };
        if let Some((_, stream)) = &runtime.stream {
            let ordered = lease.loans.iter().try_for_each(|loan| {
                let Held::Device { after, stale, .. } = &loan.held else { return Ok(()) };
                after.iter().try_for_each(|fence| stream.wait_for(&**fence))?;
                stale.iter().try_for_each(|stale| stream.zero(stale.0.store(), stale.1.clone()))
            });
            ordered.map_err(|cause| runtime.shared.change(|state| state.lose_device(&cause)))?;
        }
        Ok(lease)
    }

    /// The device's addresses of the tensor at `position` in the request.
    ///
    /// # Panics
    ///
    /// If the request was shorter than that, or the lease is in host memory.
    pub fn device_range(&self, position: usize) -> Range<u64> {
        match &self.loans[position].held {
            Held::Device { addresses, .. } => addresses.clone(),
            _ => panic!("this lease is in host memory: use `bytes`"),
        }
    }

    /// The bytes of the tensor at `position` in the request.
    ///
    /// # Panics
    ///
    /// If the request was shorter than that, or the lease is on a device.
    pub fn bytes(&self, position: usize) -> &[u8] {
        shared_bytes(&self.loans[position])
    }

    /// The same, for writing.
    ///
    /// # Panics
    ///
    /// As `bytes` does, or if this tensor was leased only to read.
    pub fn bytes_mut(&mut self, position: usize) -> &mut [u8] {
        match bytes_of(&mut self.loans[position]) {
            Bytes::Exclusive(bytes) => bytes,
            Bytes::Shared(_) => panic!("tensor {position} of this lease was leased only to read"),
        }
    }

    /// Copies `contents` into the tensor at `position`. After an overwrite, that saves the zeroing.
    ///
    /// # Panics
    ///
    /// As `bytes_mut` does, or if `contents` is not of the tensor's length.
    pub fn write(&mut self, position: usize, contents: &[u8]) {
        let loan = &mut self.loans[position];
        if let Held::Stale { extent, bytes, .. } = &mut loan.held
            && let Some(mut extent) = extent.get_mut().take_if(|_| contents.len() == bytes.len())
        {
            let whole = whole_extent(&mut extent);
            whole[..bytes.start].fill(0);
            whole[bytes.clone()].copy_from_slice(contents);
            whole[bytes.end..].fill(0);
            loan.held = Held::Host { extent, bytes: bytes.clone() };
        } else {
            self.bytes_mut(position).copy_from_slice(contents);
        }
    }

    /// Every tensor's bytes at once, for reading some while writing others. It panics on a device.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = Bytes<'_>> {
        self.loans.iter_mut().map(bytes_of)
    }
}

fn shared_bytes(loan: &Loan) -> &[u8] {
    let (extent, bytes) = match &loan.held {
        Held::Host { extent, bytes } => (extent, bytes),
        Held::Stale { extent, zeroed, bytes } => {
            (zeroed.get_or_init(|| zero(extent.lock().take())), bytes)
        }
        Held::Device { .. } => panic!("{ON_A_DEVICE}"),
    };
    &extent.bytes().expect(ON_A_DEVICE)[bytes.clone()]
}

fn bytes_of(loan: &mut Loan) -> Bytes<'_> {
    if !loan.used.access.writes() {
        return Bytes::Shared(shared_bytes(loan));
    }
    zero_if_stale(loan);
    let Held::Host { extent, bytes } = &mut loan.held else { panic!("{ON_A_DEVICE}") };
    Bytes::Exclusive(&mut whole_extent(extent)[bytes.clone()])
}

#[inline]
fn zero_if_stale(loan: &mut Loan) {
    if let Held::Stale { extent, zeroed, bytes } = &mut loan.held {
        let extent = zeroed.take().unwrap_or_else(|| zero(extent.get_mut().take()));
        loan.held = Held::Host { extent, bytes: bytes.clone() };
    }
}

/// The padding is zeroed too, since it travels to the outer tiers.
fn zero(extent: Option<Arc<Extent>>) -> Arc<Extent> {
    let mut extent = extent.expect("a stale extent is zeroed once");
    whole_extent(&mut extent).fill(0);
    extent
}

fn whole_extent(extent: &mut Arc<Extent>) -> &mut [u8] {
    let extent = Arc::get_mut(extent).expect("a writer has the only reference");
    extent.bytes_mut().expect(ON_A_DEVICE)
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.loans.iter_mut().for_each(zero_if_stale);
        let whole = self.was_panicking || !thread::panicking();
        let on_device = matches!(self.loans.first(), Some(Loan { held: Held::Device { .. }, .. }));
        let released = self
            .runtime
            .stream
            .as_ref()
            .filter(|_| on_device)
            .map(|(serial, stream)| (*serial, stream.record()));
        self.runtime.shared.change(|state| {
            match &released {
                Some((serial, Ok(fence))) => {
                    for loan in &self.loans {
                        state.memory.fence_loan(loan, (*serial, self.thread), fence);
                    }
                }
                Some((_, Err(cause))) => drop(state.lose_device(cause)),
                None => {}
            }
            if let Some(pass) = self.pass {
                self.loans.iter().for_each(|loan| state.passes.release(pass, loan.used));
            }
            state.take_back(self.thread, mem::take(&mut self.loans), whole);
        });
    }
}

/// A lease on its way, from [`Runtime::acquire_async`](crate::Runtime::acquire_async).
///
/// It holds nothing until it resolves. Dropping it withdraws the request.
#[derive(Debug)]
#[must_use]
pub struct Acquire<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) uses: Vec<Use>,
    pub(crate) request: Result<u64, Error>,
}

impl<'a> Future for Acquire<'a> {
    type Output = Result<Lease<'a>, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (runtime, mut id, thread) =
            (self.runtime, self.request.clone()?, thread::current().id());
        let loans = runtime.shared.change(|state| {
            if let Some(answer) = state.collect(id) {
                answer.and_then(|_| state.memory.validate(&self.uses))?;
                // It has had its turn in the queue, so it does not yield to those behind it.
                if state.memory.can_lend(&self.uses) {
                    return Ok(Some(state.lend(Caller::Thread(thread), &self.uses)));
                }
                id = state.enqueue(Caller::Future, &self.uses);
            }
            state.set_waker(id, Some(context.waker()));
            Ok::<_, Error>(None)
        })?;
        self.request = Ok(id);
        loans.map_or(Poll::Pending, |loans| Poll::Ready(Lease::new(runtime, loans, thread, None)))
    }
}

impl Drop for Acquire<'_> {
    fn drop(&mut self) {
        if let Ok(id) = self.request {
            self.runtime.shared.change(|state| state.cancel(id));
        }
    }
}
