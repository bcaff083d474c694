use std::fmt::Debug;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, getpid};

use crate::{Error, page_bytes};

/// Makes memory known to the kernel or to a device.
///
/// It runs under its pool's lock, so it must not call that pool.
pub trait Registrar: Debug + Send + Sync {
    /// The most that one registration may cover. Larger memory is registered in pieces of whole pages.
    fn max_bytes(&self) -> u64 {
        u64::MAX
    }

    /// Registers `memory`. That alone must not let anything read or write it.
    ///
    /// # Safety
    ///
    /// The memory must stay mapped, and the registrar alive, until the registration is released.
    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error>;
}

/// One piece of memory that a [`Registrar`] has registered. Dropping it must do nothing.
pub trait Registration: Debug + Send {
    /// What the device knows the piece by, if it has such a thing.
    fn key(&self) -> u64 {
        0
    }

    /// Undoes the registration. If that fails, the memory is leaked rather than reused.
    fn release(self: Box<Self>) -> Result<(), Error>;
}

/// A part of some memory that lies within one registration. A transfer must not cross two.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Piece {
    /// The addresses that it covers.
    pub addresses: Range<usize>,
    /// Its [`Registration::key`].
    pub key: u64,
}

/// Every registration of one range. It belongs to that memory and not to its address, so a later
/// mapping at the same address can never meet it.
#[derive(Debug)]
pub(crate) struct Registrations {
    memory: NonNull<[u8]>,
    /// A forked child shares the parent's device handles, and must leave them alone.
    owner: Pid,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    sets: Vec<Set>,
    /// Whether a release has failed.
    stuck: bool,
}

#[derive(Debug)]
struct Set {
    /// Dropped only once every piece is released.
    registrar: ManuallyDrop<Arc<dyn Registrar>>,
    pieces: Vec<(Range<usize>, Box<dyn Registration>)>,
}

// SAFETY: the pointer is only handed to registrars, which are `Send` and `Sync`.
unsafe impl Send for Registrations {}
// SAFETY: as for `Send`, and the rest is behind a lock.
unsafe impl Sync for Registrations {}

impl Registrations {
    /// # Safety
    ///
    /// `memory` must stay mapped until [`release`](Self::release) has returned true.
    pub(crate) unsafe fn new(memory: NonNull<[u8]>) -> Self {
        Self { memory, owner: getpid(), state: Mutex::default() }
    }

    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// The pieces that cover `part` for `registrar`, which first registers all the memory if it has not yet.
    pub(crate) fn pieces(
        &self,
        registrar: &Arc<dyn Registrar>,
        part: NonNull<[u8]>,
    ) -> Result<Vec<Piece>, Error> {
        let mut state = self.state.lock();
        if !state.sets.iter().any(|set| Arc::ptr_eq(&set.registrar, registrar)) {
            // It is in the list from its first piece, so that a panic cannot lose track of any.
            state
                .sets
                .push(Set { registrar: ManuallyDrop::new(registrar.clone()), pieces: Vec::new() });
            let filled = state.sets.last_mut().map_or(Ok(()), |set| self.fill(set));
            if let Err(error) = filled {
                state.release_last();
                return Err(error);
            }
        }
        let (start, end) = (part.addr().get(), part.addr().get() + part.len());
        let pieces = state
            .sets
            .iter()
            .filter(|set| Arc::ptr_eq(&set.registrar, registrar))
            .flat_map(|set| &set.pieces);
        let clipped = pieces.map(|(range, held)| Piece {
            addresses: range.start.max(start)..range.end.min(end),
            key: held.key(),
        });
        Ok(clipped.filter(|piece| !piece.addresses.is_empty()).collect())
    }

    fn fill(&self, set: &mut Set) -> Result<(), Error> {
        let most = (set.registrar.max_bytes() / page_bytes()).max(1) * page_bytes();
        let most = usize::try_from(most).unwrap_or(usize::MAX);
        for offset in (0..self.memory.len()).step_by(most) {
            let len = most.min(self.memory.len() - offset);
            // SAFETY: `offset` is inside the memory.
            let start = unsafe { self.memory.cast::<u8>().add(offset) };
            // SAFETY: the memory stays mapped by `new`'s contract, and `set` keeps the registrar.
            let registration =
                unsafe { set.registrar.register(NonNull::slice_from_raw_parts(start, len)) }?;
            set.pieces.push((start.addr().get()..start.addr().get() + len, registration));
        }
        Ok(())
    }

    /// Undoes everything, last first, and says whether the memory may be reused.
    #[must_use]
    pub(crate) fn release(&mut self) -> bool {
        let state = self.state.get_mut();
        if getpid() != self.owner {
            mem::forget(mem::take(&mut state.sets));
        }
        while !state.sets.is_empty() {
            state.release_last();
        }
        !state.stuck
    }
}

impl State {
    fn release_last(&mut self) {
        let Some(Set { registrar, pieces }) = self.sets.pop() else { return };
        // Beforehand, in case a release panics.
        let was_stuck = mem::replace(&mut self.stuck, true);
        if pieces.into_iter().rev().filter_map(|(_, held)| held.release().err()).count() == 0 {
            self.stuck = was_stuck;
            drop(ManuallyDrop::into_inner(registrar));
        }
    }
}
