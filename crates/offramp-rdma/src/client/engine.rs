use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use offramp_mr::Registrar;
use offramp_transfer::{Engine, Extent, Job, Store, StoreKind};
use rustix::event::{EventfdFlags, eventfd};

use super::connection::Connection;
use super::driver::{Driver, Transfer};
use super::stripes;
use crate::Error;
use crate::protocol::Grant;

/// Memory borrowed from a server. It is usable for as long as its [`RdmaEngine`] lives.
#[derive(Debug)]
pub struct RemoteStore {
    rails: Arc<[Rail]>,
    capacity: u64,
}

/// Copies between one [`RemoteStore`] and host memory, with one-sided READs and WRITEs.
///
/// A host store is registered on its first transfer, which counts against the locked-memory limit.
/// Any failure on the way ends every pending and later job with
/// [`Lost`](offramp_transfer::ErrorKind::Lost).
#[derive(Debug)]
pub struct RdmaEngine {
    rails: Arc<[Rail]>,
    /// `None` only while it is dropped.
    inbox: Option<mpsc::Sender<Vec<Transfer>>>,
    doorbell: Arc<OwnedFd>,
}

#[derive(Debug)]
struct Rail {
    device: String,
    registrar: Arc<dyn Registrar>,
    grant: Grant,
}

/// Starts the engine for `connections`, each of which has borrowed `share` bytes.
pub(super) fn start(
    connections: Vec<Connection>,
    share: u64,
    deadline: Duration,
) -> Result<(RemoteStore, RdmaEngine), Error> {
    let rail = |open: &Connection| Rail {
        device: open.domain.device().into(),
        registrar: open.domain.clone(),
        grant: open.grant.clone(),
    };
    let rails: Arc<[Rail]> = connections.iter().map(rail).collect();
    let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .map_err(|cause| Error::system("start the engine", cause))?;
    let (doorbell, (inbox, arrivals)) = (Arc::new(doorbell), mpsc::channel());
    let driver = Driver::new(connections, arrivals, doorbell.clone(), deadline);
    thread::Builder::new()
        .name("offramp-rdma".into())
        .spawn(|| driver.run())
        .map_err(|cause| Error::system("start the engine", cause))?;
    let store = RemoteStore { rails: rails.clone(), capacity: share * rails.len() as u64 };
    Ok((store, RdmaEngine { rails, inbox: Some(inbox), doorbell }))
}

impl Store for RemoteStore {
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

    fn accept(&self, job: Job) -> Option<Transfer> {
        let is_ours = |extent: &Extent| {
            extent
                .store::<RemoteStore>()
                .is_some_and(|store| Arc::ptr_eq(&store.rails, &self.rails))
        };
        let writes = is_ours(job.target());
        let (remote, host) =
            if writes { (job.target(), job.source()) } else { (job.source(), job.target()) };
        let rails = self.rails.iter().map(|rail| {
            let pieces = host.host_pieces(&rail.registrar)?.into_iter();
            Ok((
                &rail.grant,
                pieces
                    .map(|piece| {
                        (piece.addresses.start as u64..piece.addresses.end as u64, piece.key as u32)
                    })
                    .collect(),
            ))
        });
        let foreign = || {
            offramp_transfer::Error::new(
                offramp_transfer::ErrorKind::InvalidRequest,
                "an RDMA engine serves only its own store",
            )
        };
        let rails =
            if is_ours(remote) { rails.collect::<Result<Vec<_>, _>>() } else { Err(foreign()) };
        match rails.map(|rails| stripes::cut(&rails, remote.offset(), writes)) {
            // SAFETY: the segments cover the job's host extent, and READs land only in a target.
            Ok(segments) => Some(unsafe { Transfer::new(segments, job) }),
            Err(refusal) => {
                job.finish(Err(refusal));
                None
            }
        }
    }

    fn ring(&self) {
        // It fails only when the counter is full, and then it has rung already.
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }
}

impl Engine for RdmaEngine {
    fn mode(&self) -> String {
        format!(
            "one-sided RDMA on {}",
            self.rails.iter().map(|rail| rail.device.as_str()).collect::<Vec<_>>().join(", ")
        )
    }

    fn submit(&self, jobs: Vec<Job>) {
        if let Some(inbox) = &self.inbox {
            // If the thread is gone, the jobs drop here and report themselves abandoned.
            let _ = inbox.send(jobs.into_iter().filter_map(|job| self.accept(job)).collect());
            self.ring();
        }
    }
}

impl Drop for RdmaEngine {
    fn drop(&mut self) {
        self.inbox = None;
        self.ring();
    }
}
