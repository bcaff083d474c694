use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use offramp_cuda::cudarc::driver::{CudaStream, DriverError, result, sys};

const PTX: &str = concat!(include_str!("multiply_add.ptx"), "\0");
/// Few enough to run all at once on any GPU, so that the kernel's time is spent once.
const BLOCKS: u32 = 8;

/// Queues work on one stream, as a framework would. Only `read` and `write` wait for it.
///
/// A wrong address is a sticky error or wrong bytes on the GPU, and never harms the host.
#[derive(Debug)]
pub struct Kernels {
    stream: Arc<CudaStream>,
    module: sys::CUmodule,
    function: sys::CUfunction,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Kernels {}
// SAFETY: as for `Send`.
unsafe impl Sync for Kernels {}

impl Kernels {
    /// Loads the kernel into the stream's context.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self, DriverError> {
        stream.context().bind_to_thread()?;
        // SAFETY: the text is a C string, and the module is new.
        let (module, function) = unsafe {
            let module = result::module::load_data(PTX.as_ptr().cast())?;
            (module, result::module::get_function(module, c"multiply_add".into())?)
        };
        let kernels = Self { stream, module, function };
        // The driver finishes loading at the first launch, and may then wait for other streams.
        kernels.occupy(Duration::ZERO)?;
        kernels.stream.synchronize()?;
        Ok(kernels)
    }

    /// The stream.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// After `time`, sets each byte of `target` to itself times `factor`, plus its byte at `source`.
    ///
    /// A factor of 0 copies. An odd one keeps a trace of every byte that was ever added.
    pub fn multiply_add(
        &self,
        target: Range<u64>,
        factor: u8,
        source: u64,
        time: Duration,
    ) -> Result<(), DriverError> {
        let (bytes, nanos) = (target.end - target.start, time.as_nanos() as u64);
        let mut values = [target.start, source, bytes, factor.into(), nanos];
        let mut parameters = values.each_mut().map(|value| (value as *mut u64).cast::<c_void>());
        self.stream.context().bind_to_thread()?;
        let (grid, block, stream) = ((BLOCKS, 1, 1), (256, 1, 1), self.stream.cu_stream());
        // SAFETY: these are the kernel's five parameters.
        unsafe { result::launch_kernel(self.function, grid, block, 0, stream, &mut parameters) }
    }

    /// Keeps the stream busy for `time`.
    pub fn occupy(&self, time: Duration) -> Result<(), DriverError> {
        self.multiply_add(0..0, 0, 0, time)
    }

    /// After `time`, touches an address that does not exist, which is a sticky error.
    ///
    /// # Panics
    ///
    /// On a real GPU, which may be someone else's and has to stay healthy.
    pub fn fault(&self, time: Duration) -> Result<(), DriverError> {
        assert!(super::StandIn::is_loaded(), "only the stand-in driver is faulted on purpose");
        self.multiply_add(8..16, 0, 8, time)
    }

    /// Sets every byte of `target`.
    pub fn fill(&self, target: Range<u64>, byte: u8) -> Result<(), DriverError> {
        self.stream.context().bind_to_thread()?;
        let bytes = (target.end - target.start) as usize;
        // SAFETY: the driver checks the range.
        unsafe { result::memset_d8_async(target.start, byte, bytes, self.stream.cu_stream()) }
    }

    /// Puts `bytes` at `target`.
    pub fn write(&self, target: u64, bytes: &[u8]) -> Result<(), DriverError> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: the driver checks the range, and the copy ends while `bytes` is borrowed.
        unsafe { result::memcpy_htod_async(target, bytes, self.stream.cu_stream()) }?;
        self.stream.synchronize()
    }

    /// The bytes of `source`, once everything before it on the stream has ended.
    pub fn read(&self, source: Range<u64>) -> Result<Vec<u8>, DriverError> {
        self.stream.context().bind_to_thread()?;
        let mut bytes = vec![0; (source.end - source.start) as usize];
        // SAFETY: the driver checks the range, and the copy has ended before `bytes` is used.
        unsafe { result::memcpy_dtoh_async(&mut bytes, source.start, self.stream.cu_stream()) }?;
        self.stream.synchronize().map(|()| bytes)
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        if self.stream.synchronize().is_ok() {
            // SAFETY: the module is ours, and its kernel has ended.
            let _ = unsafe { result::module::unload(self.module) };
        }
    }
}
