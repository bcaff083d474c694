use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};

use crate::memory::Loan;
use crate::shared::Shared;
use crate::state::{Caller, Loans};
use crate::{Error, Use};

/// Tensors held in the compute tier, in the order in which they were asked for.
///
/// Like a lock guard it stays on its thread, which is how a deadlock is told from a wait. If that
/// thread panics, the tensors that it was writing are left without contents.
///
/// A tensor from a source is aligned in memory as it is in its file, which may be not at all. A
/// created one starts on a page.
#[derive(Debug)]
pub struct Lease<'a> {
    shared: &'a Arc<Shared>,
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

const IN_HOST_MEMORY: &str = "the compute tier is host memory";

impl<'a> Lease<'a> {
    pub(crate) fn new(
        shared: &'a Arc<Shared>,
        loans: Loans,
        thread: ThreadId,
        pass: Option<u64>,
    ) -> Self {
        Self {
            shared,
            loans,
            thread,
            pass,
            was_panicking: thread::panicking(),
            stays_on_thread: PhantomData,
        }
    }

    /// The bytes of the tensor at `position` in the request.
    ///
    /// # Panics
    ///
    /// If the request was shorter than that.
    pub fn bytes(&self, position: usize) -> &[u8] {
        shared_bytes(&self.loans[position])
    }

    /// The same, for writing.
    ///
    /// # Panics
    ///
    /// If the request was shorter than that, or leased this tensor only to read.
    pub fn bytes_mut(&mut self, position: usize) -> &mut [u8] {
        match bytes_of(&mut self.loans[position]) {
            Bytes::Exclusive(bytes) => bytes,
            Bytes::Shared(_) => panic!("tensor {position} of this lease was leased only to read"),
        }
    }

    /// Every tensor's bytes at once, for reading some while writing others.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = Bytes<'_>> {
        self.loans.iter_mut().map(bytes_of)
    }
}

fn shared_bytes(loan: &Loan) -> &[u8] {
    &loan.extent.bytes().expect(IN_HOST_MEMORY)[loan.bytes.clone()]
}

fn bytes_of(loan: &mut Loan) -> Bytes<'_> {
    if !loan.used.access.writes() {
        return Bytes::Shared(shared_bytes(loan));
    }
    let extent = Arc::get_mut(&mut loan.extent).expect("a writer has the only reference");
    Bytes::Exclusive(&mut extent.bytes_mut().expect(IN_HOST_MEMORY)[loan.bytes.clone()])
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let whole = self.was_panicking || !thread::panicking();
        self.shared.change(|state| {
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
    pub(crate) shared: &'a Arc<Shared>,
    pub(crate) uses: Vec<Use>,
    pub(crate) request: Result<u64, Error>,
}

impl<'a> Future for Acquire<'a> {
    type Output = Result<Lease<'a>, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (shared, mut id, thread) = (self.shared, self.request.clone()?, thread::current().id());
        let loans = shared.change(|state| {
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
        loans
            .map_or(Poll::Pending, |loans| Poll::Ready(Ok(Lease::new(shared, loans, thread, None))))
    }
}

impl Drop for Acquire<'_> {
    fn drop(&mut self) {
        if let Ok(id) = self.request {
            self.shared.change(|state| state.cancel(id));
        }
    }
}
