//! Calling the driver in one context, from any thread.

use std::cell::Cell;
use std::fmt::{self, Debug};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use offramp_sys::cuda::{
    CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE,
    CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, CUcontext, CUevent, CUresult, Functions,
};
use parking_lot::Mutex;

use crate::driver::{Driver, is_sticky};
use crate::exit::unless_exiting;
use crate::{Error, ErrorKind};

thread_local! {
    /// Whether this thread has been found with no context. A disk's never gets one, so such a thread is not asked again.
    static HAD_NO_CONTEXT: Cell<bool> = const { Cell::new(false) };
}

/// Every handle that this crate makes holds its context, and so never outlives it.
pub(crate) struct Context {
    pub(crate) driver: Driver,
    handle: usize,
    /// Such as `cuda:0`.
    pub(crate) name: String,
    /// Events that no fence is using, as addresses: those that spin, and those that sleep.
    pub(crate) idle_events: Mutex<[Vec<usize>; 2]>,
    /// The first sticky error.
    lost: OnceLock<Error>,
    pub(crate) cudarc: ManuallyDrop<Arc<CudaContext>>,
}

impl Context {
    pub(crate) fn new(driver: Driver, cudarc: Arc<CudaContext>) -> Arc<Self> {
        let name = format!("cuda:{}", cudarc.ordinal());
        Arc::new(Self {
            driver,
            handle: cudarc.cu_ctx() as usize,
            name,
            idle_events: Mutex::default(),
            lost: OnceLock::new(),
            cudarc: ManuallyDrop::new(cudarc),
        })
    }

    pub(crate) fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }

    /// Makes `call` with this context current, and leaves the thread's own as it was.
    ///
    /// cudarc's `bind_to_thread` would not, and would take an error that is meant for the caller.
    pub(crate) fn code_of(&self, call: impl FnOnce(&Functions) -> CUresult) -> CUresult {
        let (functions, mut current) = (self.driver.functions, ptr::null_mut());
        // SAFETY: the context is live, and what is pushed is popped.
        let code = unless_exiting(|| unsafe {
            if !HAD_NO_CONTEXT.get() {
                (functions.cuCtxGetCurrent)(&mut current);
                if current == self.handle() {
                    return call(functions);
                }
                HAD_NO_CONTEXT.set(current.is_null());
            }
            let pushed = (functions.cuCtxPushCurrent_v2)(self.handle());
            if pushed != CUDA_SUCCESS {
                return pushed;
            }
            let code = call(functions);
            (functions.cuCtxPopCurrent_v2)(&mut current);
            code
        });
        code.unwrap_or(CUDA_ERROR_DEINITIALIZED)
    }

    /// The same for a call on an event or a created stream. Those name their own context, so the call
    /// does the same under any other, or else is refused. It is tried first as the thread is.
    pub(crate) fn code_on_handle(&self, call: impl Fn(&Functions) -> CUresult) -> CUresult {
        match unless_exiting(|| call(self.driver.functions)) {
            None => CUDA_ERROR_DEINITIALIZED,
            Some(CUDA_ERROR_INVALID_CONTEXT | CUDA_ERROR_INVALID_HANDLE) => self.code_of(call),
            Some(code) => code,
        }
    }

    /// Makes this context current for good, on a thread of our own.
    pub(crate) fn adopt_thread(&self) {
        // SAFETY: the context is live, and the thread's calls hold it.
        unless_exiting(|| unsafe { (self.driver.functions.cuCtxSetCurrent)(self.handle()) });
    }

    /// As `code_of`, unless the context is lost. `purpose` completes "cannot".
    pub(crate) fn call(
        &self,
        purpose: &str,
        call: impl FnOnce(&Functions) -> CUresult,
    ) -> Result<(), Error> {
        self.health()?;
        self.check(purpose, self.code_of(call))
    }

    pub(crate) fn check(&self, purpose: &str, code: CUresult) -> Result<(), Error> {
        let kind = match code {
            CUDA_SUCCESS => return Ok(()),
            _ if is_sticky(code) => return Err(self.lose(code)),
            CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::NoSpace,
            _ => ErrorKind::Io,
        };
        let cause = self.driver.describe(code);
        Err(Error::new(kind, format!("{} cannot {purpose}: {cause}", self.name)))
    }

    pub(crate) fn health(&self) -> Result<(), Error> {
        self.lost.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Gives the context up, and returns the first reason there was to.
    pub(crate) fn lose(&self, code: CUresult) -> Error {
        let explain = || {
            let (name, cause) = (&self.name, self.driver.describe(code));
            let remedy = "An earlier kernel may be at fault, and the process must restart";
            Error::new(ErrorKind::DeviceLost, format!("{name} is lost: {cause}. {remedy}"))
        };
        self.lost.get_or_init(explain).clone()
    }

    /// A yes-or-no attribute of the device. A driver that does not know it means no.
    pub(crate) fn supports(&self, attribute: i32) -> bool {
        let (mut value, device) = (0, self.cudarc.cu_device());
        // SAFETY: the call needs only a place for its result.
        unsafe { (self.driver.functions.cuDeviceGetAttribute)(&mut value, attribute, device) };
        value != 0
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for &event in self.idle_events.lock().iter().flatten() {
            // SAFETY: the event is of this context, and nothing else refers to it.
            self.code_of(|driver| unsafe { (driver.cuEventDestroy_v2)(event as CUevent) });
        }
        // SAFETY: nothing uses the field after this.
        let cudarc = ManuallyDrop::new(unsafe { ManuallyDrop::take(&mut self.cudarc) });
        // cudarc would otherwise make it current for good.
        self.code_of(|_| {
            drop(ManuallyDrop::into_inner(cudarc));
            CUDA_SUCCESS
        });
    }
}

impl Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
