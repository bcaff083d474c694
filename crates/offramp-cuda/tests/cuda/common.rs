use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_testing::cuda::Kernels;
use offramp_transfer::{Completion, Engine, Extent, HostStore, Job, Space, Stream, Ticket};

pub(crate) const PAGE: u64 = 4096;
/// A kernel that outlasts anything that the host does meanwhile, even on a busy machine.
pub(crate) const LONG: Duration = Duration::from_millis(700);

/// Host and GPU memory of one size, an engine between them, and a stream to compute on.
pub(crate) struct Rig {
    pub(crate) device: Device,
    pub(crate) host: Space,
    pub(crate) gpu: Space,
    pub(crate) engine: CudaEngine,
    pub(crate) kernels: Kernels,
    pub(crate) stream: Arc<dyn Stream>,
}

impl Rig {
    pub(crate) fn new(bytes: u64) -> Self {
        let device = Device::open(0).unwrap();
        let stream = device.context().new_stream().unwrap();
        Self {
            host: Space::new(HostStore::new(bytes).unwrap()),
            gpu: Space::new(CudaStore::new(&device, bytes).unwrap()),
            engine: CudaEngine::new(&device).unwrap(),
            kernels: Kernels::new(stream.clone()).unwrap(),
            stream: device.stream(stream).unwrap(),
            device,
        }
    }

    pub(crate) fn filled(&self, bytes: &[u8]) -> Arc<Extent> {
        let mut extent = self.host.allocate(bytes.len() as u64).unwrap();
        extent.bytes_mut().unwrap().copy_from_slice(bytes);
        Arc::new(extent)
    }

    /// A job that copies `bytes` to the first free place on the GPU.
    pub(crate) fn upload(&self, bytes: &[u8]) -> (Job, Ticket) {
        Job::new(self.filled(bytes), self.gpu.allocate(bytes.len() as u64).unwrap()).unwrap()
    }

    /// Reads past the engine, so that a mistake made both ways cannot hide.
    pub(crate) fn read(&self, extent: &Extent) -> Vec<u8> {
        self.kernels.read(addresses(extent)).unwrap()
    }
}

pub(crate) fn addresses(extent: &Extent) -> Range<u64> {
    let start = extent.device_address().unwrap();
    start..start + extent.len_bytes()
}

pub(crate) fn random_bytes(len: u64, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) fn ended(ticket: Ticket) -> Completion {
    ticket.wait_for(Duration::from_secs(60)).expect("every job ends")
}

pub(crate) fn run(engine: &dyn Engine, (job, ticket): (Job, Ticket)) -> Extent {
    engine.submit(vec![job]);
    ended(ticket).into_result().unwrap()
}
