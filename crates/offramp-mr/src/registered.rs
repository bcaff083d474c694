use std::fmt::{self, Debug};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::registrar::Registrations;
use crate::{Error, ErrorKind, Piece, Refusal, Registrar};

/// The caller's own buffer, such as a `Vec<u8>`, registered for as long as this value holds it.
pub struct Registered<B> {
    registrations: Registrations,
    /// A box, taken apart so that moving it cannot invalidate the registered pointer. Nothing
    /// touches it until the registrations are released.
    owner: Option<NonNull<B>>,
}

// SAFETY: it owns a `B`, and the bytes that `B` lent.
unsafe impl<B: Send> Send for Registered<B> {}
// SAFETY: a shared reference reaches only those bytes, and never `B`.
unsafe impl<B> Sync for Registered<B> {}

impl<B: AsMut<[u8]> + 'static> Registered<B> {
    /// Applies each registrar to `buffer`'s bytes, in order.
    pub fn new(buffer: B, registrars: &[Arc<dyn Registrar>]) -> Result<Self, Refusal<B>> {
        let mut owner = NonNull::from(Box::leak(Box::new(buffer)));
        // SAFETY: the box is ours, and this borrow of it lasts until `take` has released everything.
        let registrations = unsafe { Registrations::new(NonNull::from(owner.as_mut().as_mut())) };
        let mut registered = Self { registrations, owner: Some(owner) };
        match registrars.iter().try_for_each(|registrar| registered.pieces(registrar).map(drop)) {
            Ok(()) => Ok(registered),
            Err(error) => Err(Refusal { error, memory: registered.take() }),
        }
    }
}

impl<B> Registered<B> {
    /// The registrations that cover the buffer, for a transfer by `registrar`'s device.
    pub fn pieces(&self, registrar: &Arc<dyn Registrar>) -> Result<Vec<Piece>, Error> {
        self.registrations.pieces(registrar, self.registrations.memory())
    }

    /// Undoes the registrations and returns the buffer. If a device will not let go, it is leaked.
    pub fn into_inner(mut self) -> Result<B, Error> {
        self.take().ok_or_else(|| {
            Error::new(
                ErrorKind::Registration,
                "a registration could not be undone, so its memory is leaked",
            )
        })
    }

    fn take(&mut self) -> Option<B> {
        let owner = self.owner.take().filter(|_| self.registrations.release())?;
        // SAFETY: it came from `Box::leak`, is taken once, and nothing refers to its bytes any more.
        Some(*unsafe { Box::from_raw(owner.as_ptr()) })
    }
}

impl<B> Deref for Registered<B> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer lent these bytes exclusively to `self`, which stays borrowed.
        unsafe { self.registrations.memory().as_ref() }
    }
}

impl<B> DerefMut for Registered<B> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { self.registrations.memory().as_mut() }
    }
}

impl<B> Drop for Registered<B> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<B> Debug for Registered<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.registrations).finish()
    }
}
