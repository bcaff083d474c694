//! What a short wait for the GPU costs, with each of the driver's settings.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use offramp_cuda::cudarc::driver::CudaStream;
use offramp_cuda::{CudaEngine, CudaStore, Device, Waiting};
use offramp_transfer::{Engine, Extent, Job, Space};
use offramp_util::median;

use crate::link::pinned_store;

const TRIPS: usize = 100;
const COPY_BYTES: u64 = 64 << 10;
/// About what one token's activations take.
const ACTIVATION_BYTES: usize = 4 << 20;

pub(crate) struct Waits {
    device: Device,
    stream: Arc<CudaStream>,
    source: Arc<Extent>,
    gpu: Space,
}

impl Waits {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            stream: device.context().new_stream()?,
            source: Space::new(pinned_store(device, COPY_BYTES)?).allocate(COPY_BYTES)?.into(),
            gpu: Space::new(CudaStore::new(device, COPY_BYTES)?),
        })
    }

    /// One small upload at a time, each waited for.
    pub(crate) fn copies_per_second(&self, waiting: Waiting) -> Result<f64> {
        let engine = CudaEngine::waiting_by(&self.device, waiting)?;
        per_second(|| {
            let (job, ticket) = Job::new(self.source.clone(), self.gpu.allocate(COPY_BYTES)?)?;
            engine.submit(vec![job]);
            Ok(ticket.wait().into_result().map(drop)?)
        })
    }

    /// Allocating, freeing and waiting, as a token does, with a pool that may keep so much.
    pub(crate) fn allocations_per_second(&self, kept_bytes: u64) -> Result<f64> {
        self.device.keep_pooled_memory(kept_bytes)?;
        per_second(|| {
            drop(self.stream.alloc_zeros::<u8>(ACTIVATION_BYTES)?);
            Ok(self.stream.synchronize()?)
        })
    }
}

fn per_second(trip: impl Fn() -> Result<()>) -> Result<f64> {
    let seconds = (0..TRIPS).map(|_| {
        let start = Instant::now();
        trip().map(|()| start.elapsed().as_secs_f64())
    });
    Ok(median(seconds.collect::<Result<_>>()?).recip())
}
