mod copies;
mod lane;
mod queue;

use std::sync::Arc;
use std::{mem, thread};

use copies::Direction;
pub use copies::Span;
use lane::{Batch, Lane};
use offramp_mr::Registrar;
use offramp_sys::cuda::{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, CUDA_SUCCESS};
use offramp_transfer::{Engine, Fence, Job};
use parking_lot::{Mutex, MutexGuard};

use crate::context::Context;
use crate::event::{Event, Waiting};
use crate::{Device, Error};

/// The lanes. An urgent upload has its own, where no prefetch is waiting for a kernel ahead of it.
const URGENT: usize = 0;
const INWARD: usize = 1;
const OUTWARD: usize = 2;
const USUAL_WAITING: [Waiting; 3] = [Waiting::Spinning, Waiting::Sleeping, Waiting::Spinning];

/// Copies between a GPU's [`CudaStore`](crate::CudaStore)s and host memory or other GPUs.
///
/// Uploads and downloads have separate streams, so they overlap each other and any kernel. Jobs
/// that are submitted together share driver calls, and small neighbours become one copy. Dropping
/// the engine waits for the copies that it has queued.
#[derive(Debug)]
pub struct CudaEngine(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    lanes: [Lane; 3],
    backlog: Mutex<Backlog>,
    context: Arc<Context>,
    registrar: Arc<dyn Registrar>,
    /// How it reaches the peer that it was made for.
    peer_mode: Option<String>,
}

#[derive(Debug, Default)]
struct Backlog {
    jobs: Vec<Job>,
    /// Whether some thread is starting jobs, and will start these before it stops.
    is_attended: bool,
}

impl CudaEngine {
    /// An engine for `device`. It pins a host store on first use, unless that is pinned already.
    ///
    /// Its threads spin for downloads and urgent uploads, which someone is waiting for, and sleep
    /// for other uploads.
    pub fn new(device: &Device) -> Result<Self, Error> {
        Self::start(device, USUAL_WAITING, None)
    }

    /// As [`new`](Self::new), and it waits for every copy in one way.
    pub fn waiting_by(device: &Device, waiting: Waiting) -> Result<Self, Error> {
        Self::start(device, [waiting; 3], None)
    }

    /// As [`new`](Self::new), and lets the two GPUs reach each other's memory directly if they can.
    ///
    /// If not, the driver stages their copies through the host, and [`Engine::mode`] says why.
    pub fn with_peer(device: &Device, peer: &Device) -> Result<Self, Error> {
        let (ours, theirs) = (&device.context, &peer.context);
        if ours.handle() == theirs.handle() {
            return Err(Error::invalid(format!("{} cannot be its own peer", ours.name)));
        }
        let mode = match grant_access(ours, theirs).and_then(|()| grant_access(theirs, ours)) {
            Ok(()) => "direct peer copies".into(),
            Err(reason) => format!("peer copies staged through the host: {reason}"),
        };
        Self::start(device, USUAL_WAITING, Some(mode))
    }

    fn start(
        device: &Device,
        waiting: [Waiting; 3],
        peer_mode: Option<String>,
    ) -> Result<Self, Error> {
        let lane = |lane: usize, name| Lane::new(&device.context, name, waiting[lane]);
        Ok(Self(Arc::new(Shared {
            lanes: [
                lane(URGENT, "offramp-urgent")?,
                lane(INWARD, "offramp-upload")?,
                lane(OUTWARD, "offramp-download")?,
            ],
            backlog: Mutex::default(),
            context: device.context.clone(),
            registrar: device.registrar(),
            peer_mode,
        })))
    }

    /// Copies into GPU memory that is the caller's own, after `fences`, and returns the fence
    /// after that. The host memory must be pinned by [`Device::registrar`].
    ///
    /// # Safety
    ///
    /// Until that fence is reached, both sides of each span must stay allocated, nothing may write
    /// the sources, and nothing else may touch the targets, which must not overlap. After an
    /// error they are free at once, unless the device is lost.
    pub unsafe fn upload(
        &self,
        spans: &[Span],
        fences: &[Arc<dyn Fence>],
    ) -> Result<Arc<dyn Fence>, offramp_transfer::Error> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_spans(Direction::Upload, spans, fences) }
    }

    /// As [`upload`](Self::upload), out of the GPU.
    ///
    /// # Safety
    ///
    /// As for `upload`.
    pub unsafe fn download(
        &self,
        spans: &[Span],
        fences: &[Arc<dyn Fence>],
    ) -> Result<Arc<dyn Fence>, offramp_transfer::Error> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_spans(Direction::Download, spans, fences) }
    }

    unsafe fn copy_spans(
        &self,
        direction: Direction,
        spans: &[Span],
        fences: &[Arc<dyn Fence>],
    ) -> Result<Arc<dyn Fence>, offramp_transfer::Error> {
        let copies = copies::of_spans(direction, spans)?;
        foreign(fences).try_for_each(Fence::wait)?;
        let lane = &self.0.lanes[if direction == Direction::Upload { INWARD } else { OUTWARD }];
        // SAFETY: the promise of `upload`'s or `download`'s caller.
        Ok(unsafe { lane.queue.push(fences, &copies) }?)
    }
}

impl Engine for CudaEngine {
    fn mode(&self) -> String {
        let unbatched = self.0.lanes.iter().find_map(|lane| lane.queue.why_unbatched());
        self.0.peer_mode.clone().unwrap_or_else(|| match unbatched {
            None => "CUDA, batched copies".into(),
            Some(reason) => format!("CUDA, one call a copy: {reason}"),
        })
    }

    fn submit(&self, jobs: Vec<Job>) {
        let (ready, held): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| {
            foreign(job.fences()).all(|fence| fence.is_reached().is_ok_and(|reached| reached))
        });
        self.0.start(ready);
        if !held.is_empty() {
            let shared = self.0.clone();
            // If no thread starts, the jobs drop and report themselves abandoned.
            let _ = thread::Builder::new().spawn(move || {
                for job in held {
                    let waited = foreign(job.fences()).try_for_each(Fence::wait);
                    match waited {
                        Ok(()) => shared.start(vec![job]),
                        Err(cause) => job.abandon(cause),
                    }
                }
            });
        }
    }

    fn copies_parts(&self) -> bool {
        true
    }
}

impl Shared {
    /// Queues jobs on the calling thread, since waking another costs as much as a large copy.
    ///
    /// A job's listeners may submit more, and so may other threads. Those join the backlog, so
    /// nothing recurses and each lane's jobs reach its thread in the order of its stream.
    fn start(&self, jobs: Vec<Job>) {
        let mut backlog = self.backlog.lock();
        backlog.jobs.extend(jobs);
        if mem::replace(&mut backlog.is_attended, true) {
            return;
        }
        while !backlog.jobs.is_empty() {
            let jobs = mem::take(&mut backlog.jobs);
            MutexGuard::unlocked(&mut backlog, || self.start_in_batches(jobs));
        }
        backlog.is_attended = false;
    }

    fn start_in_batches(&self, jobs: Vec<Job>) {
        let mut batches = <[Batch; 3]>::default();
        for job in jobs {
            let lane = match (copies::is_in(&self.context, job.target()), job.is_urgent()) {
                (true, true) => URGENT,
                (true, false) => INWARD,
                (false, _) => OUTWARD,
            };
            let batch = &mut batches[lane];
            if !batch.has_room_for(&job) {
                self.lanes[lane].start(batch);
            }
            match copies::add_job(&job, &self.context, &self.registrar, &mut batch.copies) {
                Ok(()) => batch.add(job),
                Err(cause) => job.finish(Err(cause)),
            }
        }
        self.lanes.iter().zip(&mut batches).for_each(|(lane, batch)| lane.start(batch));
    }
}

/// The fences of other back ends, which a stream cannot wait for.
fn foreign(fences: &[Arc<dyn Fence>]) -> impl Iterator<Item = &dyn Fence> {
    fences.iter().map(|fence| &**fence).filter(|fence| Event::of(*fence).is_none())
}

/// Lets `context` reach `peer`'s memory, or says why it cannot.
fn grant_access(context: &Context, peer: &Context) -> Result<(), String> {
    let (mut possible, devices) = (0, [context, peer].map(|side| side.cudarc.cu_device()));
    // SAFETY: both contexts are live, and the first call has a place for its result.
    let code = context.code_of(|driver| unsafe {
        match (driver.cuDeviceCanAccessPeer)(&mut possible, devices[0], devices[1]) {
            CUDA_SUCCESS if possible != 0 => (driver.cuCtxEnablePeerAccess)(peer.handle(), 0),
            code => code,
        }
    });
    match code {
        CUDA_SUCCESS if possible == 0 => {
            Err(format!("{} has no path to {}", context.name, peer.name))
        }
        CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
        code => context.check("reach its peer", code).map_err(|cause| cause.to_string()),
    }
}
