use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use offramp_mr::verbs::Domain;
use offramp_sys::verbs::{RDMA_CM_EVENT_ESTABLISHED, RDMA_CM_EVENT_REJECTED};
use parking_lot::Mutex;

use super::device_region::DeviceRegion;
use crate::cm::{Channel, Id};
use crate::protocol::{Grant, Refusal};
use crate::queue::{Depths, QueuePair};
use crate::{Error, ErrorKind};

/// Enough to fill a link with large reads, and within every adapter's limit as a responder.
const MAX_READS: i32 = 16;

/// One NIC's path to its share of the borrowed memory.
pub(super) struct Connection {
    /// Dropped before `id`.
    pub(super) queue: QueuePair,
    pub(super) id: Id,
    /// Dropped after `queue`, whose requests may use it.
    pub(super) device: Option<DeviceRegion>,
    pub(super) domain: Arc<Domain>,
    pub(super) grant: Grant,
    pub(super) address: SocketAddr,
}

impl Connection {
    /// Sends `request`, which asks for `bytes`.
    pub(super) fn open(
        address: SocketAddr,
        source: Option<IpAddr>,
        request: &[u8],
        bytes: u64,
        depths: Depths,
        deadline: Option<Instant>,
    ) -> Result<Self, Error> {
        let open = || {
            let id = Id::new(&Channel::new()?)?;
            id.resolve(address, source, deadline)?;
            let domain = shared_domain(&id)?;
            // SAFETY: the domain is on the id's device, and the id connects only here.
            let queue = unsafe { QueuePair::new(&id, &domain, depths) }?;
            id.connect(request, id.limits()?.max_qp_init_rd_atom.clamp(1, MAX_READS) as u8)?;
            let answer = id.channel.wait_for_event(deadline)?;
            match (answer.kind, Refusal::decode(&answer.message)) {
                (RDMA_CM_EVENT_ESTABLISHED, _) => Ok(Self {
                    grant: Grant::decode(&answer.message, bytes)?,
                    queue,
                    id,
                    device: None,
                    domain,
                    address,
                }),
                (RDMA_CM_EVENT_REJECTED, Some(refusal)) => Err(refusal.into()),
                _ => Err(Error::new(
                    ErrorKind::Unreachable,
                    format!("no Offramp server answers there ({})", answer.description),
                )),
            }
        };
        open().map_err(|cause| {
            cause.about(format_args!("cannot borrow {bytes} bytes from rdma://{address}"))
        })
    }
}

/// One domain for each device, for the life of the process, so that host memory is pinned once
/// however many connections use it. It grants no remote access, so they have nothing to keep apart.
fn shared_domain(id: &Id) -> Result<Arc<Domain>, Error> {
    static DOMAINS: Mutex<Vec<(Id, Arc<Domain>)>> = Mutex::new(Vec::new());
    let (mut domains, context) = (DOMAINS.lock(), id.context()?);
    if let Some((_, domain)) =
        domains.iter().find(|(anchor, _)| anchor.context().is_ok_and(|known| known == context))
    {
        return Ok(domain.clone());
    }
    let anchor = id.on_same_device()?;
    if anchor.context()? != context {
        return Err(Error::new(
            ErrorKind::Unavailable,
            "the local address is on more than one RDMA device",
        ));
    }
    // SAFETY: the anchor is never dropped.
    let domain = unsafe { anchor.new_domain() }?;
    domains.push((anchor, domain.clone()));
    Ok(domain)
}
