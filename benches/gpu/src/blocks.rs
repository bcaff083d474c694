//! Uploads of small scattered blocks, as a KV cache makes.

use std::iter::zip;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use offramp_cuda::cudarc::driver::sys;
use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_testing::cuda::Kernels;
use offramp_transfer::{Engine, Extent, Job, Space};

use crate::link::{addresses, pinned_store};

const BLOCKS: u64 = 8192;
const BLOCKS_IN_A_SUBMISSION: usize = 256;

pub(crate) struct Blocks {
    block_bytes: u64,
    engine: CudaEngine,
    kernels: Kernels,
    sources: Vec<Arc<Extent>>,
    targets: Vec<Extent>,
}

/// Every other block of `space`, shuffled, so that no two can be joined.
fn scatter(space: Space, block_bytes: u64, seed: u64) -> Result<Vec<Extent>> {
    let starts = (0..space.capacity_bytes()).step_by(2 * block_bytes as usize);
    let mut blocks = starts
        .map(|start| space.claim(start..start + block_bytes))
        .collect::<Result<Vec<_>, _>>()?;
    fastrand::Rng::with_seed(seed).shuffle(&mut blocks);
    Ok(blocks)
}

impl Blocks {
    pub(crate) fn new(device: &Device, block_bytes: u64, most_bytes: u64) -> Result<Self> {
        let bytes = most_bytes.min(BLOCKS * block_bytes);
        let (mut sources, mut rng) = (
            scatter(Space::new(pinned_store(device, 2 * bytes)?), block_bytes, 1)?,
            fastrand::Rng::with_seed(0),
        );
        sources.iter_mut().filter_map(Extent::bytes_mut).for_each(|block| rng.fill(block));
        let mut blocks = Self {
            block_bytes,
            engine: CudaEngine::new(device)?,
            kernels: Kernels::new(device.context().new_stream()?)?,
            sources: sources.into_iter().map(Arc::new).collect(),
            targets: scatter(Space::new(CudaStore::new(device, 2 * bytes)?), block_bytes, 2)?,
        };
        blocks.through_the_engine()?;
        for (source, target) in zip(&blocks.sources, &blocks.targets).step_by(7) {
            let (_, start) = addresses(source, target)?;
            let found = blocks.kernels.read(start..start + block_bytes)?;
            ensure!(source.bytes() == Some(&found), "a block arrived with the wrong bytes");
        }
        Ok(blocks)
    }

    /// Bytes a second, with making the jobs and hearing of their ends included.
    pub(crate) fn through_the_engine(&mut self) -> Result<f64> {
        let (mut targets, start) = (mem::take(&mut self.targets).into_iter(), Instant::now());
        let mut tickets = Vec::with_capacity(self.sources.len());
        for sources in self.sources.chunks(BLOCKS_IN_A_SUBMISSION) {
            let jobs = zip(sources, &mut targets).map(|(from, to)| Job::new(from.clone(), to));
            let (jobs, more): (Vec<_>, Vec<_>) = jobs.collect::<Result<_, _>>()?;
            self.engine.submit(jobs);
            tickets.extend(more);
        }
        self.targets = tickets
            .into_iter()
            .map(|ticket| ticket.wait().into_result())
            .collect::<Result<_, _>>()?;
        Ok(self.rate_since(start))
    }

    pub(crate) fn one_call_each(&self) -> Result<f64> {
        let pairs = zip(&self.sources, &self.targets).map(|(from, to)| addresses(from, to));
        let (pairs, stream) = (pairs.collect::<Result<Vec<_>>>()?, self.kernels.stream());
        stream.synchronize()?;
        let start = Instant::now();
        for (host, gpu) in pairs {
            // SAFETY: both blocks are that long, and nothing else uses them until the stream is idle.
            unsafe {
                sys::cuMemcpyHtoDAsync_v2(gpu, host, self.block_bytes as usize, stream.cu_stream())
            }
            .result()?;
        }
        stream.synchronize()?;
        Ok(self.rate_since(start))
    }

    fn rate_since(&self, start: Instant) -> f64 {
        (self.sources.len() as u64 * self.block_bytes) as f64 / start.elapsed().as_secs_f64()
    }
}
