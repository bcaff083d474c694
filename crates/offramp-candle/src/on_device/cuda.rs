//! Showing a lease's GPU memory to candle.

use std::mem::ManuallyDrop;
use std::ops::Range;

use candle_core::cuda::cudarc::driver::{DevicePtrMut, DeviceRepr, ValidAsZeroBits, result};
use candle_core::cuda::{CudaDType, CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, CudaStorage, DType, Device, Result, Storage, Tensor};
use half::{bf16, f16};
use offramp_sched::Runtime;

use super::Block;
use crate::element::Element;
use crate::{Error, ErrorKind};

const MANY_TOKENS: usize = 32;

pub(super) fn open(index: usize) -> std::result::Result<Device, Error> {
    let device = CudaDevice::new_with_stream(index)?;
    // SAFETY: candle queues all of this device's work on its one stream, and our copy streams touch
    // none of its tensors. Tracking would cost two events for every tensor.
    unsafe { device.disable_event_tracking() };
    let device = Device::Cuda(device);
    require_kernels(&device, DType::F32)?;
    Ok(device)
}

/// Runs one small kernel, since candle loads them only when they are first used.
pub(crate) fn require_kernels(device: &Device, element: DType) -> std::result::Result<(), Error> {
    let run = || Tensor::zeros(1, element, device)?.silu()?.to_device(&Device::Cpu);
    run().map(drop).map_err(|cause| {
        let message = format!(
            "this build's {element:?} kernels do not run on this GPU ({cause}). Build with the GPU's own \
             CUDA_COMPUTE_CAP, which BF16 needs to be 80 or more, and a toolkit no newer than the driver"
        );
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// `runtime`, with its leases ordered on the stream that candle's kernels run on.
pub(crate) fn ordered(
    runtime: &Runtime,
    device: &CudaDevice,
) -> std::result::Result<Runtime, Error> {
    let stream = device.cuda_stream();
    let (ours, theirs) =
        (runtime.stats().tiers.swap_remove(0).name, format!("cuda:{}", stream.context().ordinal()));
    if ours != theirs {
        let message = format!("the runtime computes in {ours}, and candle's device is {theirs}");
        return Err(Error::new(ErrorKind::InvalidRequest, message));
    }
    let joined = offramp_cuda::Device::join(stream.context().clone());
    let stream = joined.and_then(|joined| joined.stream(stream));
    Ok(runtime.on_stream(stream.map_err(|cause| Error::new(ErrorKind::Io, cause))?))
}

/// The block's values, flat, in a tensor of their own.
pub(super) fn copy(block: &Block, device: &CudaDevice) -> Result<Tensor> {
    let (storage, (rows, columns)) = (Storage::Cuda(copied(block, device)?), block.shape);
    Ok(Tensor::from_storage(storage, rows * columns, candle_core::op::BackpropOp::none(), false))
}

/// Calls `queue` with the block where it landed, or with a copy if a kernel could not read it there.
///
/// With many `tokens` a copy also pays where it lets cuBLAS use its kernels for aligned rows.
pub(super) fn with_rows<T>(
    block: &Block,
    device: &CudaDevice,
    tokens: usize,
    queue: impl FnOnce(&CudaStorage) -> Result<T>,
) -> Result<T> {
    let Range { start, end } = block.lease.device_range(0);
    let alignment = if tokens >= MANY_TOKENS { 16 } else { block.element.bytes() as u64 };
    if !start.is_multiple_of(alignment) {
        return queue(&copied(block, device)?);
    }
    let (stream, count) = (device.cuda_stream(), (end - start) as usize / block.element.bytes());
    // SAFETY: the lease keeps these aligned bytes for the work that is queued on this stream while
    // it lives, and every bit pattern is a float. The slice is only read, and never frees them.
    let slice = unsafe {
        match block.element {
            Element::F32 => CudaStorageSlice::F32(stream.upgrade_device_ptr(start, count)),
            Element::F16 => CudaStorageSlice::F16(stream.upgrade_device_ptr(start, count)),
            Element::Bf16 => CudaStorageSlice::BF16(stream.upgrade_device_ptr(start, count)),
        }
    };
    let rows = ManuallyDrop::new(CudaStorage { slice, device: device.clone() });
    let outcome = queue(&rows);
    match ManuallyDrop::into_inner(rows).slice {
        CudaStorageSlice::F32(slice) => _ = slice.leak(),
        CudaStorageSlice::F16(slice) => _ = slice.leak(),
        CudaStorageSlice::BF16(slice) => _ = slice.leak(),
        other => std::mem::forget(other),
    }
    outcome
}

fn copied(block: &Block, device: &CudaDevice) -> Result<CudaStorage> {
    match block.element {
        Element::F32 => copied_as::<f32>(block, device),
        Element::F16 => copied_as::<f16>(block, device),
        Element::Bf16 => copied_as::<bf16>(block, device),
    }
}

fn copied_as<T: CudaDType + DeviceRepr + ValidAsZeroBits>(
    block: &Block,
    device: &CudaDevice,
) -> Result<CudaStorage> {
    let (source, stream) = (block.lease.device_range(0), device.cuda_stream());
    let count = (source.end - source.start) as usize / size_of::<T>();
    let mut slice = device.alloc_zeros::<T>(count)?;
    let (target, written) = slice.device_ptr_mut(&stream);
    // SAFETY: the target is new and of this size, and the lease keeps the source for this stream.
    unsafe {
        result::memcpy_dtod_async(target, source.start, count * size_of::<T>(), stream.cu_stream())
    }
    .w()?;
    drop(written);
    Ok(CudaStorage::wrap_cuda_slice(slice, device.clone()))
}
