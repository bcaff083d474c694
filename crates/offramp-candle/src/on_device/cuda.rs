//! Multiplying by a lease's GPU memory, with candle's cuBLAS.

use candle_core::cuda::cudarc::cublas::{result, sys};
use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, CudaStorage, Device, Result, Tensor, bail};
use offramp_compute::DType;
use offramp_sched::Runtime;

use super::Block;
use super::gemm::Gemm;
use crate::{Error, ErrorKind};

pub(super) fn open(index: usize) -> std::result::Result<Device, Error> {
    let device = CudaDevice::new_with_stream(index)?;
    // SAFETY: candle queues all of this device's work on its one stream, and our copy streams touch
    // none of its tensors. Tracking would cost two events for every tensor.
    unsafe { device.disable_event_tracking() };
    let joined = offramp_cuda::Device::join(device.cuda_stream().context().clone());
    let kept = joined.and_then(|joined| joined.keep_pooled_memory(u64::MAX));
    kept.map_err(|cause| Error::new(ErrorKind::Io, cause))?;
    let device = Device::Cuda(device);
    require_kernels(&device, candle_core::DType::F32)?;
    Ok(device)
}

/// Runs one small kernel, since candle loads them only when they are first used.
pub(crate) fn require_kernels(
    device: &Device,
    element: candle_core::DType,
) -> std::result::Result<(), Error> {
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

/// Queues `gemm`, with the block where it landed and the input from an element on.
///
/// cuBLAS gets the block's address itself. Wrapping it for cudarc would make two events on a device
/// that tracks them, and panic if that failed.
///
/// # Safety
///
/// `gemm` must be the block's, and lie within `output` and `input`.
pub(super) unsafe fn multiply(
    block: &Block,
    gemm: Gemm,
    output: &mut CudaStorage,
    (input, first): (&CudaStorage, usize),
) -> Result<()> {
    use CudaStorageSlice::{BF16, F16, F32};
    use sys::cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};

    let (device, rows) = (&input.device, block.lease.device_range(0).start);
    if !rows.is_multiple_of(block.element.bytes() as u64) {
        bail!("a weight is misaligned on the GPU, whose engine does not copy parts of extents");
    }
    // SAFETY: the caller's promise, and each arm names the type of all three. The lease keeps the
    // block for the work that is queued on this device's stream while it lives.
    unsafe {
        match (block.element, &mut output.slice, &input.slice) {
            (DType::F32, F32(c), F32(b)) => queue(device, gemm, CUDA_R_32F, rows, (b, first), c),
            (DType::F16, F16(c), F16(b)) => queue(device, gemm, CUDA_R_16F, rows, (b, first), c),
            (DType::BF16, BF16(c), BF16(b)) => {
                queue(device, gemm, CUDA_R_16BF, rows, (b, first), c)
            }
            _ => bail!("a product's input and output must have the type of its weights"),
        }
    }
}

/// # Safety
///
/// `kind` must be `T`, and `gemm` must lie within the three operands.
unsafe fn queue<T>(
    device: &CudaDevice,
    Gemm { m, n, k, c_start, ldc }: Gemm,
    kind: sys::cudaDataType_t,
    a: u64,
    (b, b_start): (&CudaSlice<T>, usize),
    c: &mut CudaSlice<T>,
) -> Result<()> {
    let (stream, blas) = (device.cuda_stream(), device.cublas_handle());
    stream.context().bind_to_thread().w()?;
    let ((b, _read), (c, _written)) = (b.device_ptr(&stream), c.device_ptr_mut(&stream));
    let [b, c] =
        [(b, b_start), (c, c_start)].map(|(at, start)| at + (start * size_of::<T>()) as u64);
    // Sums are in float32, and so these are.
    let (one, zero) = (1f32, 0f32);
    // SAFETY: the caller's promise. candle's handle works on that stream, and reads scalars from the host.
    let queued = unsafe {
        result::gemm_ex(
            *blas.handle(),
            sys::cublasOperation_t::CUBLAS_OP_T,
            sys::cublasOperation_t::CUBLAS_OP_N,
            m,
            n,
            k,
            (&raw const one).cast(),
            a as _,
            kind,
            k,
            b as _,
            kind,
            k,
            (&raw const zero).cast(),
            c as _,
            kind,
            ldc,
            sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
            sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        )
    };
    queued.w()
}
