use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use offramp_sys::verbs::{IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE};

use super::Domain;
use crate::{Error, Piece, Refusal, Region, Registered, Registrar, Registration};

/// What a peer may do with an [`Exposed`] region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemoteAccess {
    /// RDMA READ.
    Read,
    /// RDMA READ and WRITE.
    ReadWrite,
}

/// A region that peers in one domain can reach, to the byte, and none of its neighbours.
///
/// Its bytes cannot be touched until access is revoked, which dropping it also does:
///
/// ```compile_fail,E0608
/// fn peek(exposed: &offramp_mr::verbs::Exposed) -> u8 {
///     exposed[0]
/// }
/// ```
#[derive(Debug)]
pub struct Exposed {
    /// Never dereferenced.
    region: Registered<Region>,
    windows: Vec<Piece>,
}

impl Exposed {
    /// Grants `access` to `region` through a registration of its own.
    pub fn new(
        region: Region,
        domain: &Arc<Domain>,
        access: RemoteAccess,
    ) -> Result<Self, Refusal<Region>> {
        let grant: Arc<dyn Registrar> = Arc::new(Grant { domain: domain.clone(), access });
        let region = Registered::new(region, slice::from_ref(&grant))?;
        let windows = region.pieces(&grant).expect("it was just registered");
        Ok(Self { region, windows })
    }

    /// What to tell the peer: addresses and their `rkey`s. There are several above the device's size limit.
    pub fn windows(&self) -> &[Piece] {
        &self.windows
    }

    /// Ends the access. Once this returns, no peer can touch the region.
    pub fn revoke(self) -> Result<Region, Error> {
        self.region.into_inner()
    }
}

/// Private, because it breaks [`Registrar::register`]'s rule: it is sound only inside [`Exposed`].
#[derive(Debug)]
struct Grant {
    domain: Arc<Domain>,
    access: RemoteAccess,
}

impl Registrar for Grant {
    fn max_bytes(&self) -> u64 {
        self.domain.max_bytes()
    }

    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        let write =
            if self.access == RemoteAccess::ReadWrite { IBV_ACCESS_REMOTE_WRITE } else { 0 };
        // SAFETY: the caller keeps the memory mapped, and `Exposed` forms no reference to it.
        unsafe { self.domain.register_with(memory, IBV_ACCESS_REMOTE_READ | write) }
    }
}
