//! Calling the driver in one context, from any thread.

use std::fmt::{self, Debug};
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use offramp_sys::cuda::{
    CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, CUcontext, CUevent, CUresult, Functions,
};
use parking_lot::Mutex;

use crate::driver::{Driver, is_sticky};
use crate::{Error, ErrorKind};

/// Every handle that this crate makes holds its context, and so never outlives it.
pub(crate) struct Context {
    pub(crate) driver: Driver,
    /// Such as `cuda:0`.
    pub(crate) name: String,
    /// Events that no fence is using, as addresses.
    pub(crate) idle_events: Mutex<Vec<usize>>,
    /// The first sticky error.
    lost: OnceLock<Error>,
    pub(crate) cudarc: Arc<CudaContext>,
}

impl Context {
    pub(crate) fn new(driver: Driver, cudarc: Arc<CudaContext>) -> Arc<Self> {
        let name = format!("cuda:{}", cudarc.ordinal());
        Arc::new(Self {
            driver,
            name,
            idle_events: Mutex::default(),
            lost: OnceLock::new(),
            cudarc,
        })
    }

    pub(crate) fn handle(&self) -> CUcontext {
        self.cudarc.cu_ctx().cast()
    }

    /// Makes `call` with this context current, and leaves the thread's own as it was.
    ///
    /// cudarc's `bind_to_thread` would not, and would take an error that is meant for the caller.
    pub(crate) fn code_of(&self, call: impl FnOnce(&Functions) -> CUresult) -> CUresult {
        let (functions, mut current) = (self.driver.functions, ptr::null_mut());
        // SAFETY: the context is live, and what is pushed is popped.
        unsafe {
            (functions.cuCtxGetCurrent)(&mut current);
            if current == self.handle() {
                return call(functions);
            }
            let pushed = (functions.cuCtxPushCurrent_v2)(self.handle());
            if pushed != CUDA_SUCCESS {
                return pushed;
            }
            let code = call(functions);
            (functions.cuCtxPopCurrent_v2)(&mut current);
            code
        }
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
        for &event in self.idle_events.lock().iter() {
            // SAFETY: the event is of this context, and nothing else refers to it.
            self.code_of(|driver| unsafe { (driver.cuEventDestroy_v2)(event as CUevent) });
        }
    }
}

impl Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
