//! Tensors that pass through a small GPU tier under the scheduler's plan.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_sched::{Runtime, Use};
use offramp_testing::cuda::Kernels;
use offramp_transfer::{ALIGNMENT, Extent, Space, StoreKind};

use crate::link::{Direction, pinned_store};

const GPU_BYTES: u64 = 64 << 20;
const TIMED_PASSES: usize = 4;
/// From a copy's end to the next one's start, through the host.
const LATENCY: Duration = Duration::from_micros(100);
/// What each kernel reads of its tensor, which is enough to tell the tensor from any other.
const CHECKED_BYTES: u64 = 256;

pub(crate) struct Streaming {
    runtime: Runtime,
    steps: Vec<Use>,
    direction: Direction,
    kernels: Kernels,
    /// With no time, a step has no kernel.
    kernel_time: Duration,
    checksum: Extent,
}

pub(crate) struct Timing {
    /// Those that crossed the link. The tensors that stay on the GPU do not count.
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
}

impl Timing {
    pub(crate) fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.seconds
    }
}

impl Streaming {
    /// Leases with nothing between them, which read or else overwrite.
    pub(crate) fn new(
        (device, engine): (&Device, CudaEngine),
        bytes: u64,
        tensor_bytes: u64,
        direction: Direction,
        link_bytes_per_second: f64,
    ) -> Result<Self> {
        let stream = device.context().new_stream()?;
        let host = pinned_store(device, bytes + GPU_BYTES)?;
        let runtime = Runtime::builder(CudaStore::new(device, GPU_BYTES)?)
            .tier(host, engine)
            .build()
            .on_stream(device.stream(stream.clone())?);
        runtime.expect_link(StoreKind::Host, StoreKind::Device, link_bytes_per_second, LATENCY);
        runtime.expect_link(StoreKind::Device, StoreKind::Host, link_bytes_per_second, LATENCY);
        let steps = (0..bytes / tensor_bytes).map(|index| {
            let tensor = runtime.create(format!("tensor {index}"), tensor_bytes)?;
            runtime.acquire([tensor.overwrite().in_host()])?.bytes_mut(0).fill(index as u8);
            Ok(if direction == Direction::Upload { tensor.read() } else { tensor.overwrite() })
        });
        let mut streaming = Self {
            steps: steps.collect::<Result<_>>()?,
            runtime,
            direction,
            kernels: Kernels::new(stream)?,
            kernel_time: Duration::ZERO,
            checksum: Space::new(CudaStore::new(device, 64 << 10)?).allocate(ALIGNMENT)?,
        };
        streaming.plan(Duration::ZERO)?;
        Ok(streaming)
    }

    /// Reads, each with a kernel, and the kernels take as long in all as the uploads do.
    pub(crate) fn with_kernels(
        device: &Device,
        bytes: u64,
        tensor_bytes: u64,
        link_bytes_per_second: f64,
    ) -> Result<Self> {
        let mut streaming = Self::new(
            (device, CudaEngine::new(device)?),
            bytes,
            tensor_bytes,
            Direction::Upload,
            link_bytes_per_second,
        )?;
        let steps = (TIMED_PASSES * streaming.steps.len()) as f64;
        let copy_seconds = streaming.time()?.bytes as f64 / link_bytes_per_second;
        streaming.plan(Duration::from_secs_f64(copy_seconds / steps))?;
        Ok(streaming)
    }

    fn plan(&mut self, kernel_time: Duration) -> Result<()> {
        self.kernel_time = kernel_time;
        self.runtime.set_trace(self.steps.iter().map(|&step| (kernel_time, [step])))?;
        self.runtime.preload();
        self.pass()
    }

    fn pass(&self) -> Result<()> {
        let pass = self.runtime.pass();
        self.steps.iter().try_for_each(|&step| {
            let lease = pass.acquire([step])?;
            self.launch(lease.device_range(0).start)
        })
    }

    fn launch(&self, source: u64) -> Result<()> {
        if !self.kernel_time.is_zero() {
            self.kernels.multiply_add(self.checksum()?, 3, source, self.kernel_time)?;
        }
        Ok(())
    }

    fn checksum(&self) -> Result<std::ops::Range<u64>> {
        let start = self.checksum.device_address().context("the checksum is not on the GPU")?;
        Ok(start..start + CHECKED_BYTES)
    }

    /// From one idle GPU to the next.
    fn seconds_of(&self, pass: impl Fn() -> Result<()>) -> Result<f64> {
        self.kernels.fill(self.checksum()?, 0)?;
        let context = self.kernels.stream().context();
        context.synchronize()?;
        let start = Instant::now();
        (0..TIMED_PASSES).try_for_each(|_| pass())?;
        context.synchronize()?;
        Ok(start.elapsed().as_secs_f64())
    }

    pub(crate) fn time_kernels_alone(&self) -> Result<f64> {
        let source = self.checksum()?.end;
        self.seconds_of(|| self.steps.iter().try_for_each(|_| self.launch(source)))
    }

    pub(crate) fn time(&self) -> Result<Timing> {
        let from = usize::from(self.direction == Direction::Upload);
        let progress = || {
            let stats = self.runtime.stats();
            let links = stats.links.iter().filter(|link| link.from == from);
            (links.map(|link| link.bytes).sum::<u64>(), stats.planned_passes)
        };
        let (before, seconds, after) = (progress(), self.seconds_of(|| self.pass())?, progress());
        ensure!(after.1 - before.1 == TIMED_PASSES as u64, "a pass left its plan");
        if !self.kernel_time.is_zero() {
            let terms = (0..self.steps.len()).cycle().take(TIMED_PASSES * self.steps.len());
            let wanted = terms.fold(0_u8, |sum, term| sum.wrapping_mul(3).wrapping_add(term as u8));
            let found = self.kernels.read(self.checksum()?)?;
            ensure!(found.iter().all(|&sum| sum == wanted), "a kernel read the wrong bytes");
        }
        Ok(Timing { bytes: after.0 - before.0, seconds })
    }
}
