//! The link to each GPU.

use std::time::Duration;

use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_transfer::{HostStore, Space};

use super::link::Route;
use super::{Duplex, Gpu};
use crate::{Error, ErrorKind};

/// More than a CPU's cache, which a GPU may read directly.
const RING_BYTES: u64 = 128 << 20;

/// Every GPU, in about `time` in all. With no driver there are none.
pub(super) fn measure_all(time: Duration) -> Result<Vec<Gpu>, Error> {
    let count = Device::count().unwrap_or(0);
    let mut gpus = Vec::<Gpu>::new();
    for index in 0..count {
        gpus.push(measure(index, time / count as u32).map_err(|cause| {
            let advice = "CUDA_VISIBLE_DEVICES can leave it out";
            Error::new(ErrorKind::Device, format!("GPU {index}: {cause}; {advice}"))
        })?);
    }
    Ok(gpus)
}

fn measure(index: usize, time: Duration) -> Result<Gpu, Box<dyn std::error::Error>> {
    let device = Device::open(index)?;
    let (host, gpu) = (HostStore::new(RING_BYTES)?, CudaStore::new(&device, RING_BYTES)?);
    let (engine, host, gpu) = (CudaEngine::new(&device)?, Space::new(host), Space::new(gpu));
    let rate = |from, to| {
        let route = Route { engine: &engine, from: (from, RING_BYTES), to: (to, RING_BYTES) };
        route.measure(time / 2).map(|(rate, _)| rate)
    };
    let link = Duplex { inward: rate(&host, &gpu)?, outward: rate(&gpu, &host)? };
    Ok(Gpu { name: device.name().into(), link })
}
