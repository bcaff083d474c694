use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use offramp_mr::Registrar;
use offramp_sys::cuda::{
    CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_SUCCESS,
    CUdevice, CUresult, Functions,
};

use crate::context::Context;
use crate::driver::{Driver, no_such_device};
use crate::registrar::HostRegistrar;
use crate::{Error, ErrorKind};

/// One GPU, in one CUDA context. Clones share everything.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) context: Arc<Context>,
    pub(crate) registrar: Arc<HostRegistrar>,
    name: String,
    pci_address: String,
    total_bytes: u64,
}

impl Device {
    /// How many GPUs this process may use. It creates no context.
    pub fn count() -> Result<usize, Error> {
        match Driver::start() {
            Err(cause) if cause.kind() == ErrorKind::NoDevice => Ok(0),
            driver => driver?.device_count(),
        }
    }

    /// Opens a GPU's primary context, which is the one that candle and CUDA's runtime use.
    ///
    /// `index` is CUDA's, which `CUDA_VISIBLE_DEVICES` changes and which need not be `nvidia-smi`'s.
    /// The thread's current context stays as it was.
    pub fn open(index: usize) -> Result<Self, Error> {
        let driver = Driver::start()?;
        let count = driver.device_count()?;
        if index >= count {
            let finding = format!("there is no cuda:{index}: CUDA finds {count}, numbered from 0");
            return Err(no_such_device(&finding));
        }
        let context = driver.keeping_current(|| CudaContext::new(index)).map_err(|cause| {
            let cause = driver.describe(cause.0 as CUresult);
            let remedy = "`nvidia-smi` shows whether another process has filled or reserved it";
            Error::new(ErrorKind::Io, format!("cannot open cuda:{index}: {cause}. {remedy}"))
        })?;
        Self::join(context)
    }

    /// Works in the caller's context, and changes none of its settings.
    pub fn join(context: Arc<CudaContext>) -> Result<Self, Error> {
        let context = Context::new(Driver::start()?, context);
        let functions = context.driver.functions;
        Ok(Self {
            name: text_about(&context, functions.cuDeviceGetName)?,
            pci_address: text_about(&context, functions.cuDeviceGetPCIBusId)?.to_lowercase(),
            total_bytes: free_and_total_bytes(&context)?.1,
            registrar: HostRegistrar::shared(&context),
            context,
        })
    }

    /// CUDA's index of the GPU.
    pub fn index(&self) -> usize {
        self.context.cudarc.ordinal()
    }

    /// The product's name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The address as sysfs spells it, such as `0000:1a:00.0`.
    pub fn pci_address(&self) -> &str {
        &self.pci_address
    }

    /// The size of the GPU's memory.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// The part of it that no process is using now.
    pub fn free_bytes(&self) -> Result<u64, Error> {
        Ok(free_and_total_bytes(&self.context)?.0)
    }

    /// The context, for making streams and loading kernels.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context.cudarc
    }

    /// Pins host memory for every GPU. An engine does that on first use, and a
    /// [`Pool`](offramp_mr::Pool) with this registrar does it, or fails, up front.
    pub fn registrar(&self) -> Arc<dyn Registrar> {
        self.registrar.clone()
    }

    /// Pins memory in pieces of at most `bytes` from now on, in the whole process.
    ///
    /// The default is 16 GiB, since drivers have a limit for one call and do not report it.
    pub fn limit_registrations(&self, bytes: u64) {
        self.registrar.limit(bytes);
    }

    /// Lets the GPU's default pool, from which cudarc and candle allocate, keep up to `bytes` when
    /// the process waits for the GPU. CUDA starts at zero, so that each token's activations are mapped again.
    pub fn keep_pooled_memory(&self, mut bytes: u64) -> Result<(), Error> {
        let Functions { cuDeviceGetDefaultMemPool: find, cuMemPoolSetAttribute: set, .. } =
            *self.context.driver.functions;
        let has_pools = self.context.supports(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
        let Some((find, set)) = find.zip(set).filter(|_| has_pools) else { return Ok(()) };
        let mut pool = ptr::null_mut();
        // SAFETY: the first call has a place for its result, and this attribute is 64 bits wide.
        self.context.call("set its pool's threshold", |_| unsafe {
            match find(&mut pool, self.context.cudarc.cu_device()) {
                CUDA_SUCCESS => {
                    set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut bytes).cast())
                }
                code => code,
            }
        })
    }
}

fn free_and_total_bytes(context: &Context) -> Result<(u64, u64), Error> {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the call needs only places for its results.
    context.call("report its memory", |driver| unsafe {
        (driver.cuMemGetInfo_v2)(&mut free, &mut total)
    })?;
    Ok((free as u64, total as u64))
}

fn text_about(
    context: &Context,
    ask: unsafe extern "C" fn(*mut c_char, c_int, CUdevice) -> CUresult,
) -> Result<String, Error> {
    let mut text = [0_u8; 256];
    // SAFETY: the driver is told of one byte less than the buffer has.
    context.call("identify itself", |_| unsafe {
        ask(text.as_mut_ptr().cast(), text.len() as c_int - 1, context.cudarc.cu_device())
    })?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}
