//! Leases as DLPack capsules of bytes.

use std::ffi::c_void;
use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDevice, DLManagedTensor};
use dlpark::legacy::Dlpack;
use dlpark::metadata::Fixed;
use offramp::sched::{Bytes, OwnedLease};
use pyo3::PyResult;

use crate::error::invalid;
use crate::piece::Registered;
use crate::process::Unforked;

/// What the capsules of one lease own together.
struct Held {
    // Dropped first: a tensor cannot be removed while it is leased.
    _lease: OwnedLease,
    _pieces: Vec<Arc<Registered>>,
}

/// One capsule for each of the lease's tensors, which are `pieces`. The lease ends with the last of them.
///
/// `gpu` is the device that the lease is on. The caller may write only what it leased for writing.
pub(crate) fn capsules(
    mut lease: OwnedLease,
    pieces: Vec<Arc<Registered>>,
    gpu: Option<i32>,
) -> PyResult<Vec<Dlpack>> {
    let places: Vec<(*mut c_void, u64)> = match gpu {
        Some(_) => (0..pieces.len())
            .map(|position| lease.device_range(position))
            .map(|range| (range.start as _, range.end - range.start))
            .collect(),
        None => lease.iter_mut().map(place_of).collect(),
    };
    let held = Arc::new(Unforked::new(Held { _lease: lease, _pieces: pieces }));
    let device = gpu.map_or(DLDevice::CPU, DLDevice::cuda);
    // SAFETY: each place is the lease's, on its device. They are in the tier's slab, so they do not
    // move with the lease.
    places.into_iter().map(|place| unsafe { capsule(held.clone(), place, device) }).collect()
}

/// # Safety
///
/// `len` bytes at `address` must be valid on `device` for as long as `owner` lives.
pub(crate) unsafe fn capsule(
    owner: Arc<impl Send + Sync>,
    (address, len): (*mut c_void, u64),
    device: DLDevice,
) -> PyResult<Dlpack> {
    let prepared = Fixed::new([len], [1]).prepare_as::<DLManagedTensor>().map_err(invalid)?;
    let mut tensor = prepared.initialize(owner);
    tensor.set_data(address).set_dtype(DLDataType::U8).set_device(device);
    // SAFETY: it describes just those bytes, and its deleter is what drops their owner.
    Ok(unsafe { tensor.finish() })
}

fn place_of(bytes: Bytes<'_>) -> (*mut c_void, u64) {
    match bytes {
        Bytes::Shared(bytes) => (bytes.as_ptr().cast_mut().cast(), bytes.len() as u64),
        Bytes::Exclusive(bytes) => (bytes.as_mut_ptr().cast(), bytes.len() as u64),
    }
}
