//! candle's CUDA tensors as the optimizer's arrays.

use candle_core::cuda_backend::CudaStorageSlice;
use candle_core::{CudaStorage, Layout, Var};
use offramp_cuda::Device;
use offramp_cuda::cudarc::driver::DevicePtr;

use super::{range_of, unsupported};
use crate::{Builder, DType, Error};

/// Gives the builder the GPU of the variables that are on one.
pub(super) fn on_gpu_of(builder: Builder, vars: &[Var]) -> Result<Builder, Error> {
    let mut gpus = vars.iter().map(|var| var.device()).filter(|device| device.is_cuda());
    let Some(first @ candle_core::Device::Cuda(gpu)) = gpus.next() else { return Ok(builder) };
    if !gpus.all(|other| other.same_device(first)) {
        return Err(Error::invalid("the variables are on several GPUs: use an optimizer for each"));
    }
    let stream = gpu.cuda_stream();
    Ok(builder.gpu(&Device::join(stream.context().clone())?, stream))
}

/// The address, type and length of a contiguous tensor.
pub(super) fn locate(storage: &CudaStorage, layout: &Layout) -> Result<(u64, DType, usize), Error> {
    let (stream, range) = (storage.device.cuda_stream(), range_of(layout)?);
    let (address, dtype) = match &storage.slice {
        CudaStorageSlice::F32(slice) => (slice.device_ptr(&stream).0, DType::F32),
        CudaStorageSlice::BF16(slice) => (slice.device_ptr(&stream).0, DType::BF16),
        CudaStorageSlice::F16(slice) => (slice.device_ptr(&stream).0, DType::F16),
        _ => return Err(unsupported()),
    };
    Ok((address + (range.start * dtype.bytes()) as u64, dtype, range.len()))
}
