//! The physical limit: one large copy between pinned memory and the GPU.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use offramp_cuda::cudarc::driver::{CudaStream, sys};
use offramp_cuda::{CudaStore, Device};
use offramp_mr::Pool;
use offramp_transfer::{Extent, HostStore, Space};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

pub(crate) struct Link {
    stream: Arc<CudaStream>,
    host: Extent,
    gpu: Extent,
}

/// Every contestant's host memory is of this one kind.
pub(crate) fn pinned_store(device: &Device, bytes: u64) -> Result<HostStore> {
    Ok(HostStore::in_pool(&Pool::builder().registrar(device.registrar()).build()?, bytes)?)
}

/// Two extents as the driver's calls take them.
pub(crate) fn addresses(host: &Extent, gpu: &Extent) -> Result<(*mut std::ffi::c_void, u64)> {
    let host = host.host_memory().map(|memory| memory.as_ptr().cast());
    host.zip(gpu.device_address()).context("an extent is in the wrong kind of store")
}

impl Link {
    pub(crate) fn new(device: &Device, bytes: u64) -> Result<Self> {
        Ok(Self {
            stream: device.context().new_stream()?,
            host: Space::new(pinned_store(device, bytes)?).allocate(bytes)?,
            gpu: Space::new(CudaStore::new(device, bytes)?).allocate(bytes)?,
        })
    }

    pub(crate) fn bytes_per_second(&self, direction: Direction) -> Result<f64> {
        let (host, gpu) = addresses(&self.host, &self.gpu)?;
        let (bytes, stream) = (self.host.len_bytes() as usize, self.stream.cu_stream());
        self.stream.context().synchronize()?;
        let start = Instant::now();
        // SAFETY: both extents are that long, and their bytes are never borrowed.
        let queued = unsafe {
            match direction {
                Direction::Upload => sys::cuMemcpyHtoDAsync_v2(gpu, host, bytes, stream),
                Direction::Download => sys::cuMemcpyDtoHAsync_v2(host, gpu, bytes, stream),
            }
        };
        queued.result()?;
        self.stream.synchronize()?;
        Ok(bytes as f64 / start.elapsed().as_secs_f64())
    }
}
