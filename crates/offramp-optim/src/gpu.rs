//! Parameters and gradients in a GPU's memory.

use std::sync::Arc;
use std::time::Duration;

use offramp_cuda::cudarc::driver::CudaStream;
use offramp_cuda::{CudaEngine, Device};
use offramp_sched::{CPUOffloadStats, Runtime, TensorId};
use offramp_transfer::Stream;
use parking_lot::Mutex;

use crate::chunks::Chunks;
use crate::values::{Source, Target};
use crate::{DType, Error, Values, ValuesMut};

/// One chunk's arrays come down and another's go up while a third is updated.
pub(crate) const SLOTS: usize = 3;
/// A gradient and a parameter, if both are float32.
const MAX_STAGED_BYTES_FOR_A_VALUE: usize = 8;

/// The way to and from the caller's GPU.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub(crate) engine: CudaEngine,
    pub(crate) stream: Arc<dyn Stream>,
    pub(crate) runtime: Runtime,
    /// The slots, which have contents only during a sweep.
    pub(crate) staging: TensorId,
    pub(crate) slot_bytes: usize,
    pub(crate) traffic: Mutex<Traffic>,
}

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) downloads: usize,
    pub(crate) uploads: usize,
    pub(crate) waited: Duration,
}

impl Values<'_> {
    /// `len` values at `address` on the optimizer's [GPU](crate::Builder::gpu).
    ///
    /// # Safety
    ///
    /// They must stay allocated until the call that takes this has returned. Only work that was
    /// queued on the optimizer's stream before that call may write them meanwhile.
    pub unsafe fn on_device(address: u64, dtype: DType, len: usize) -> Self {
        Self { dtype, len, source: Source::Device(address) }
    }
}

impl ValuesMut<'_> {
    /// As [`Values::on_device`], for writing.
    ///
    /// # Safety
    ///
    /// As for that, and nothing else may read them meanwhile: no other array of the call overlaps them.
    pub unsafe fn on_device(address: u64, dtype: DType, len: usize) -> Self {
        Self { dtype, len, target: Target::Device(address) }
    }
}

impl Gpu {
    pub(crate) fn new(
        device: &Device,
        stream: Arc<CudaStream>,
        chunks: &Chunks,
    ) -> Result<Self, Error> {
        let (stream, engine) = (device.stream(stream)?, CudaEngine::new(device)?);
        let runtime = chunks.runtime.clone();
        runtime.pin_host(&device.registrar())?;
        let max_values = chunks.list.iter().map(|chunk| chunk.len()).max().unwrap_or(1);
        let slot_bytes = max_values * MAX_STAGED_BYTES_FOR_A_VALUE;
        let staging = runtime.create("optimizer staging", (SLOTS * slot_bytes) as u64)?;
        Ok(Self { engine, stream, runtime, staging, slot_bytes, traffic: Mutex::default() })
    }

    pub(crate) fn added_to(&self, mut stats: CPUOffloadStats) -> CPUOffloadStats {
        let traffic = self.traffic.lock();
        stats.transfers_to_cpu += traffic.downloads;
        stats.transfers_to_gpu += traffic.uploads;
        stats.transfer_time_ms += traffic.waited.as_secs_f64() * 1e3;
        stats
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // It is refused only if a lost device may still write it.
        let _ = self.runtime.remove(self.staging);
    }
}

impl From<offramp_cuda::Error> for Error {
    fn from(cause: offramp_cuda::Error) -> Self {
        match cause.kind() {
            offramp_cuda::ErrorKind::InvalidRequest => Self::invalid(cause),
            offramp_cuda::ErrorKind::DeviceLost => Self::new(crate::ErrorKind::DeviceLost, cause),
            _ => Self::new(crate::ErrorKind::Io, cause),
        }
    }
}
