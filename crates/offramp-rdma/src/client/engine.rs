use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use offramp_mr::Registrar;
use offramp_transfer::{Engine, Extent, Job, Space, Store, StoreKind};
use rustix::event::{EventfdFlags, eventfd};

use super::connection::Connection;
use super::device_region::DeviceRegion;
use super::driver::{Driver, Transfer};
use super::stripes;
use crate::Error;
use crate::protocol::Grant;

/// Memory borrowed from a server. It is usable for as long as its [`RdmaEngine`] lives.
#[derive(Debug)]
pub struct RdmaStore {
    rails: Arc<[Rail]>,
    capacity: u64,
}

/// Copies between one [`RdmaStore`] and host memory, with one-sided READs and WRITEs.
///
/// A host store is registered on its first transfer, which counts against the locked-memory limit.
/// Any failure on the way ends every pending and later job with
/// [`Lost`](offramp_transfer::ErrorKind::Lost).
#[derive(Debug)]
pub struct RdmaEngine {
    rails: Arc<[Rail]>,
    inbox: Inbox,
    /// The device that it reaches, and the thread that holds jobs until their fences are reached.
    device: Option<(Space, mpsc::Sender<Transfer>)>,
    staging_reason: Option<String>,
}

/// The way to the driver, which ends once every clone is dropped.
#[derive(Clone, Debug)]
struct Inbox {
    /// `None` only while it is dropped.
    sender: Option<mpsc::Sender<Vec<Transfer>>>,
    doorbell: Arc<OwnedFd>,
}

#[derive(Debug)]
struct Rail {
    device: String,
    registrar: Arc<dyn Registrar>,
    device_key: u32,
    grant: Grant,
}

/// Starts the engine for `connections`, each of which has borrowed `share` bytes.
pub(super) fn start(
    connections: Vec<Connection>,
    share: u64,
    deadline: Duration,
    staging_reason: Option<String>,
) -> Result<(RdmaStore, RdmaEngine), Error> {
    let rail = |open: &Connection| Rail {
        device: open.domain.device().into(),
        registrar: open.domain.clone(),
        device_key: open.device.as_ref().map_or(0, DeviceRegion::key),
        grant: open.grant.clone(),
    };
    let rails: Arc<[Rail]> = connections.iter().map(rail).collect();
    let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .map_err(|cause| Error::system("start the engine", cause))?;
    let (doorbell, (sender, arrivals)) = (Arc::new(doorbell), mpsc::channel());
    let device = connections[0].device.as_ref().map(|region| region.space.clone());
    let driver = Driver::new(connections, arrivals, doorbell.clone(), deadline);
    let inbox = Inbox { sender: Some(sender), doorbell };
    spawn("offramp-rdma", || driver.run())?;
    let device = device.map(|space| {
        let ((fenced, held), inbox) = (mpsc::channel(), inbox.clone());
        spawn("offramp-fences", move || {
            held.into_iter().for_each(|held| inbox.send_after_fences(held))
        })?;
        Ok::<_, Error>((space, fenced))
    });
    let store = RdmaStore { rails: rails.clone(), capacity: share * rails.len() as u64 };
    Ok((store, RdmaEngine { rails, inbox, device: device.transpose()?, staging_reason }))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let started = thread::Builder::new().name(name.into()).spawn(work);
    started.map(drop).map_err(|cause| Error::system("start the engine", cause))
}

impl Store for RdmaStore {
    fn name(&self) -> &str {
        "remote memory"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Remote
    }

    fn capacity_bytes(&self) -> u64 {
        self.capacity
    }
}

impl RdmaEngine {
    /// What it registers host memory with. A pool that has them pays for that, or fails, up front.
    pub fn registrars(&self) -> impl Iterator<Item = Arc<dyn Registrar>> {
        self.rails.iter().map(|rail| rail.registrar.clone())
    }

    /// Why it does not reach the device that [`connect_to_device`](crate::Client::connect_to_device) was given.
    pub fn staging_reason(&self) -> Option<&str> {
        self.staging_reason.as_deref()
    }

    fn accept(&self, job: Job) -> Option<Transfer> {
        let is_ours = |extent: &Extent| {
            extent.store::<RdmaStore>().is_some_and(|store| Arc::ptr_eq(&store.rails, &self.rails))
        };
        let writes = is_ours(job.target());
        let (source, target) =
            ((job.source(), job.source_range()), (job.target(), job.target_range()));
        let ((remote, far), (local, near)) =
            if writes { (target, source) } else { (source, target) };
        let is_reached =
            |(space, _): &(Space, _)| std::ptr::addr_eq(space.store(), local.space().store());
        let device = local.space().store().device_memory();
        let device = device.filter(|_| self.device.as_ref().is_some_and(is_reached));
        let rails = self.rails.iter().map(|rail| {
            if let Some(base) = device.map(|memory| memory.address()) {
                let addresses = base + near.start..base + near.end;
                return Ok((&rail.grant, vec![(addresses, rail.device_key)]));
            }
            let pieces = local.host_pieces(near.clone(), &rail.registrar)?.into_iter();
            let pieces = pieces.map(|piece| {
                (piece.addresses.start as u64..piece.addresses.end as u64, piece.key as u32)
            });
            Ok((&rail.grant, pieces.collect()))
        });
        let foreign = || {
            offramp_transfer::Error::new(
                offramp_transfer::ErrorKind::InvalidRequest,
                "an RDMA engine serves only its own store",
            )
        };
        let rails =
            if is_ours(remote) { rails.collect::<Result<Vec<_>, _>>() } else { Err(foreign()) };
        match rails.map(|rails| stripes::cut(&rails, far.start, writes)) {
            // SAFETY: the segments lie in the job's local extent, and READs land only in a target.
            Ok(segments) => Some(unsafe { Transfer::new(segments, job) }),
            Err(refusal) => {
                job.finish(Err(refusal));
                None
            }
        }
    }
}

impl Engine for RdmaEngine {
    fn mode(&self) -> String {
        let nics =
            self.rails.iter().map(|rail| rail.device.as_str()).collect::<Vec<_>>().join(", ");
        match (&self.device, &self.staging_reason) {
            (Some(_), _) => format!("GPUDirect RDMA on {nics}"),
            (_, Some(reason)) => format!("one-sided RDMA on {nics}, through host memory: {reason}"),
            _ => format!("one-sided RDMA on {nics}"),
        }
    }

    fn submit(&self, jobs: Vec<Job>) {
        let mut transfers = Vec::from_iter(jobs.into_iter().filter_map(|job| self.accept(job)));
        if let Some((_, fenced)) = &self.device {
            let held = transfers.extract_if(.., |transfer| !transfer.job.fences().is_empty());
            held.for_each(|transfer| _ = fenced.send(transfer));
        }
        self.inbox.send(transfers);
    }

    fn copies_parts(&self) -> bool {
        true
    }
}

impl Inbox {
    fn send(&self, transfers: Vec<Transfer>) {
        // If the thread is gone, the jobs drop here and report themselves abandoned.
        let _ = self.sender.as_ref().map(|sender| sender.send(transfers));
        self.ring();
    }

    /// A NIC cannot wait for a device's work, so a thread does.
    fn send_after_fences(&self, transfer: Transfer) {
        match transfer.job.fences().iter().try_for_each(|fence| fence.wait()) {
            Ok(()) => self.send(vec![transfer]),
            // It is the device that may be lost, and not this store.
            Err(cause) => transfer.job.finish(Err(offramp_transfer::Error::new(
                offramp_transfer::ErrorKind::Io,
                cause.to_string(),
            ))),
        }
    }

    fn ring(&self) {
        // It fails only when the counter is full, and then it has rung already.
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.sender = None;
        self.ring();
    }
}
