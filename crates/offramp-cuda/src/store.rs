use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;

use offramp_mr::page_bytes;
use offramp_sys::cuda::{
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
};
use offramp_transfer::{DeviceMemory, Store, StoreKind};

use crate::context::Context;
use crate::{Device, Error, ErrorKind};

/// One plain allocation of GPU memory. Dropping it waits for the context's queued work.
#[derive(Debug)]
pub struct CudaStore {
    pub(crate) context: Arc<Context>,
    address: u64,
    bytes: u64,
}

impl CudaStore {
    /// Allocates as many whole host pages as fit in `budget_bytes`.
    ///
    /// The driver takes GPU memory 2 MiB at a time, so a multiple of that wastes none.
    pub fn new(device: &Device, budget_bytes: u64) -> Result<Self, Error> {
        let (context, page) = (device.context.clone(), page_bytes());
        let (name, bytes) = (&context.name, budget_bytes - budget_bytes % page);
        if bytes == 0 {
            return Err(Error::invalid(format!(
                "a budget of {budget_bytes} bytes is too small for {name}: it needs at least {page}"
            )));
        }
        // Under WSL 2 the driver would otherwise make up the difference from host memory.
        let (free, mut address) = (device.free_bytes()?, 0);
        let too_large = || {
            let message = format!(
                "a budget of {budget_bytes} bytes does not fit in {name}, which has {free} of its {} \
                 free. Lower the budget, or end the other processes that `nvidia-smi` lists",
                device.total_bytes()
            );
            Error::new(ErrorKind::NoSpace, message)
        };
        if bytes > free {
            return Err(too_large());
        }
        // Not cudarc's allocator: a pool's memory cannot be a dma-buf, and peers cannot reach it.
        // SAFETY: the call needs only a place for its result.
        let allocated = context.call("allocate memory", |driver| unsafe {
            (driver.cuMemAlloc_v2)(&mut address, bytes as usize)
        });
        match allocated {
            Ok(()) => Ok(Self { context, address, bytes }),
            Err(cause) if cause.kind() == ErrorKind::NoSpace => Err(too_large()),
            Err(cause) => Err(cause),
        }
    }
}

impl Store for CudaStore {
    fn name(&self) -> &str {
        &self.context.name
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Device
    }

    fn capacity_bytes(&self) -> u64 {
        self.bytes
    }

    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }
}

// SAFETY: it owns one allocation of its capacity, on the GPU that it is named for, until it is dropped.
unsafe impl DeviceMemory for CudaStore {
    fn address(&self) -> u64 {
        self.address
    }

    fn export_dma_buf(&self) -> Result<OwnedFd, offramp_transfer::Error> {
        let (context, mut descriptor) = (&self.context, -1 as c_int);
        let refusal = |reason| {
            let message = format!("{} cannot export a dma-buf: {reason}", context.name);
            Error::new(ErrorKind::Io, message)
        };
        let export = context.driver.functions.cuMemGetHandleForAddressRange;
        let export = export.filter(|_| context.supports(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED));
        let export = export.ok_or_else(|| {
            refusal("that needs a data-centre or workstation GPU and NVIDIA's open kernel modules")
        })?;
        if !self.address.is_multiple_of(page_bytes()) {
            return Err(refusal("the store is too small to start on a page").into());
        }
        // SAFETY: the range is one allocation, in whole pages, and this handle type is a C `int`.
        context.call("export a dma-buf", |_| unsafe {
            let (handle, kind) =
                ((&raw mut descriptor).cast(), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
            export(handle, self.address, self.bytes as usize, kind, 0)
        })?;
        // SAFETY: the driver has just opened it for us.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }
}

impl Drop for CudaStore {
    fn drop(&mut self) {
        // Kernels outlive their leases, and freeing is not promised to wait for them.
        // SAFETY: the call has no arguments.
        let idle = self.context.call("finish", |driver| unsafe { (driver.cuCtxSynchronize)() });
        if idle.is_ok() {
            // SAFETY: the allocation is ours, no extent of it is left, and nothing is queued.
            self.context.code_of(|driver| unsafe { (driver.cuMemFree_v2)(self.address) });
        }
    }
}
