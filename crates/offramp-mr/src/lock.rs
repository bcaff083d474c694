use std::ptr::{self, NonNull};

use rustix::mm::{mlock, munlock};

use crate::{Error, ErrorKind, Registrar, Registration};

/// Locks memory into RAM with `mlock`, within the process's locked-memory limit.
///
/// Locks cover whole pages and do not nest. So do not use it on a [`Registered`](crate::Registered)
/// buffer whose pages something else has locked, such as a locking pool's region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lock;

#[derive(Debug)]
struct Locked {
    address: usize,
    len: usize,
}

impl Registrar for Lock {
    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        // SAFETY: the caller keeps the memory mapped, and locking changes no byte.
        let locked = unsafe { mlock(memory.as_ptr().cast(), memory.len()) };
        locked.map_err(|cause| Error::pinning("mlock", memory.len(), cause.into()))?;
        Ok(Box::new(Locked {
            address: memory.cast::<u8>().expose_provenance().get(),
            len: memory.len(),
        }))
    }
}

impl Registration for Locked {
    fn release(self: Box<Self>) -> Result<(), Error> {
        // SAFETY: the memory is mapped until this returns, and unlocking changes no byte.
        let unlocked = unsafe { munlock(ptr::with_exposed_provenance_mut(self.address), self.len) };
        unlocked.map_err(|cause| {
            Error::new(ErrorKind::Registration, format!("cannot unlock memory: {cause}"))
        })
    }
}
