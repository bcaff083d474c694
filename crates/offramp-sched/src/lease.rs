use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, MutexGuard};
use std::thread::{self, ThreadId};

use offramp_transfer::Extent;

use crate::memory::{Held, Loan};
use crate::passes::PassId;
use crate::state::Loans;
use crate::{Error, Runtime};

/// Tensors held in the compute tier, in the order in which they were asked for.
///
/// # Protocol
///
/// 1. [`Runtime::acquire`] waits until all of the tensors are in place and no other lease conflicts.
/// 2. While the lease lives, nothing evicts them. Reads are shared, and a write is exclusive.
/// 3. Dropping it ends it. If its thread is panicking, the tensors that it wrote are left without contents.
///
/// Like a lock guard it stays on its thread, which is how a deadlock is told from a wait.
/// [`into_owned`](Self::into_owned) frees it from the thread and from the runtime's borrow.
///
/// On a device, a lease covers the work that is queued on the runtime's stream while it lives. That
/// work runs after the tensors have arrived, and their memory is not reused until it has ended.
///
/// # Alignment
///
/// A created tensor starts on a page. In host memory, one from a source is aligned as it is in its
/// file, which may be not at all. On a device it starts at a multiple of
/// [256 bytes](offramp_transfer::DEVICE_ALIGNMENT), if the device's engines
/// [copy parts](offramp_transfer::Engine::copies_parts), as Offramp's own do.
#[derive(Debug)]
pub struct Lease<'a, Holder = OneThread> {
    runtime: Cow<'a, Runtime>,
    loans: Loans,
    /// `None` if any thread may hold it.
    thread: Option<ThreadId>,
    /// The pass that it is a step of.
    pass: Option<PassId>,
    was_panicking: bool,
    holder: PhantomData<Holder>,
}

/// A [`Lease`] that is `Send` and `'static`, so that a binding can keep it between calls.
///
/// The runtime cannot know who holds it. So a request that may be waiting for it is not told of a
/// deadlock: use [`Runtime::acquire_within`].
pub type OwnedLease = Lease<'static, AnyThread>;

/// Marks a [`Lease`] that stays on its thread.
#[derive(Debug)]
pub struct OneThread(PhantomData<MutexGuard<'static, ()>>);

/// Marks an [`OwnedLease`].
#[derive(Debug)]
pub struct AnyThread(());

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
        runtime: Cow<'a, Runtime>,
        loans: Loans,
        thread: ThreadId,
        pass: Option<PassId>,
    ) -> Result<Self, Error> {
        let (thread, was_panicking) = (Some(thread), thread::panicking());
        let lease = Self { runtime, loans, thread, pass, was_panicking, holder: PhantomData };
        let runtime = &*lease.runtime;
        if let Some(ordered) = &runtime.stream {
            let queued = lease.loans.iter().try_for_each(|loan| {
                let Held::Device { after, stale, .. } = &loan.held else { return Ok(()) };
                after.iter().try_for_each(|fence| ordered.wait_for(&**fence))?;
                stale
                    .iter()
                    .try_for_each(|stale| ordered.stream.zero(stale.0.store(), stale.1.clone()))
            });
            queued.map_err(|cause| runtime.shared.change(|state| state.lose_device(&cause)))?;
        }
        Ok(lease)
    }

    /// The same lease, which can go to another thread and outlive the handle that it came from.
    ///
    /// On a device it ends behind the work that its stream has then, as the dropping thread sees that stream.
    pub fn into_owned(mut self) -> OwnedLease {
        if let Some(thread) = self.thread.filter(|_| !self.loans.is_empty()) {
            self.runtime.shared.change(|state| state.disown(thread, &self.loans));
        }
        Lease {
            runtime: Cow::Owned(Runtime::clone(&self.runtime)),
            loans: mem::take(&mut self.loans),
            thread: None,
            pass: self.pass,
            was_panicking: self.was_panicking,
            holder: PhantomData,
        }
    }
}

impl<Holder> Lease<'_, Holder> {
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
        exclusive_bytes(&mut self.loans[position], position)
    }

    /// The bytes of the tensor at `read`, and those of another at `write` for writing.
    ///
    /// # Panics
    ///
    /// As `bytes` and `bytes_mut` do, or if the two positions are the same.
    pub fn read_write(&mut self, read: usize, write: usize) -> (&[u8], &mut [u8]) {
        let loans = self.loans.get_disjoint_mut([read, write]);
        let [from, to] = loans.expect("the positions are two of this lease's");
        (shared_bytes(from), exclusive_bytes(to, write))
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

fn exclusive_bytes(loan: &mut Loan, position: usize) -> &mut [u8] {
    match bytes_of(loan) {
        Bytes::Exclusive(bytes) => bytes,
        Bytes::Shared(_) => panic!("tensor {position} of this lease was leased only to read"),
    }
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

impl<Holder> Drop for Lease<'_, Holder> {
    fn drop(&mut self) {
        if self.loans.is_empty() {
            return;
        }
        self.loans.iter_mut().for_each(zero_if_stale);
        let whole = self.was_panicking || !thread::panicking();
        let on_device = matches!(self.loans.first(), Some(Loan { held: Held::Device { .. }, .. }));
        let released = self.runtime.stream.as_ref().filter(|_| on_device).map(|ordered| {
            // A tensor that has been lent from this place before is likely to stay there.
            let is_new = |loan: &Loan| matches!(loan.held, Held::Device { is_first: true, .. });
            (ordered.serial, ordered.fence(self.loans.iter().any(is_new)))
        });
        self.runtime.shared.change(|state| {
            match &released {
                Some((serial, Ok(fence))) => {
                    for loan in &self.loans {
                        state.memory.fence_loan(loan, (*serial, current_thread()), fence);
                    }
                }
                Some((_, Err(cause))) => drop(state.lose_device(cause)),
                None => {}
            }
            if let Some(pass) = self.pass {
                state.passes.release(pass, self.loans.iter().map(|loan| loan.used));
            }
            state.take_back(self.thread, mem::take(&mut self.loans), whole);
        });
    }
}

pub(crate) fn current_thread() -> ThreadId {
    // `thread::current` costs two atomic operations, which a resident lease would notice.
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}
