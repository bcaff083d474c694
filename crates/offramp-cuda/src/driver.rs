//! Starting the driver, before cudarc can panic for want of it, and reading its result codes.

use std::ffi::CStr;
use std::ptr;

use offramp_sys::cuda::{
    self, CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
    CUDA_SUCCESS, CUresult, Functions, LoadError,
};

use crate::{Error, ErrorKind};

const OLDEST_VERSION: i32 = 12000;
const UPGRADE: &str = "Install NVIDIA's driver 525 or later, which has CUDA 12.0";

/// A driver that has started.
#[derive(Clone, Copy)]
pub(crate) struct Driver {
    pub(crate) functions: &'static Functions,
    /// 1000 × major + 10 × minor.
    pub(crate) version: i32,
}

impl Driver {
    pub(crate) fn start() -> Result<Self, Error> {
        let mut driver = Self { functions: cuda::functions().map_err(not_loaded)?, version: 0 };
        // SAFETY: neither call needs more than a place for its result.
        let (asked, started) = unsafe {
            let Functions { cuDriverGetVersion, cuInit, .. } = driver.functions;
            (cuDriverGetVersion(&mut driver.version), cuInit(0))
        };
        if asked == CUDA_SUCCESS && driver.version < OLDEST_VERSION {
            let (major, minor) = (driver.version / 1000, driver.version % 1000 / 10);
            let message = format!("the GPU driver has CUDA {major}.{minor}, which is too old");
            return Err(Error::new(ErrorKind::OldDriver, format!("{message}. {UPGRADE}")));
        }
        let remedy = match started {
            CUDA_SUCCESS => {
                crate::exit::watch();
                return Ok(driver);
            }
            CUDA_ERROR_NO_DEVICE => return Err(no_such_device("CUDA finds no GPU")),
            CUDA_ERROR_STUB_LIBRARY => "Take the toolkit's `stubs` folder out of LD_LIBRARY_PATH",
            CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => "Restart the machine after a driver's upgrade",
            _ => {
                "Check that `nvidia-smi` works, and that this process did not fork after using CUDA"
            }
        };
        let message =
            format!("the GPU driver cannot start: {}. {remedy}", driver.describe(started));
        Err(Error::new(ErrorKind::NoDriver, message))
    }

    pub(crate) fn device_count(self) -> Result<usize, Error> {
        let mut count = 0;
        // SAFETY: the driver has started.
        match unsafe { (self.functions.cuDeviceGetCount)(&mut count) } {
            CUDA_SUCCESS => Ok(count as usize),
            code => Err(no_such_device(&format!("cannot count GPUs: {}", self.describe(code)))),
        }
    }

    /// Runs `work`, and then gives the thread back the context that it had. cudarc makes its own
    /// current when it opens one.
    pub(crate) fn keeping_current<T>(self, work: impl FnOnce() -> T) -> T {
        let mut before = ptr::null_mut();
        // SAFETY: the call needs only a place for its result.
        unsafe { (self.functions.cuCtxGetCurrent)(&mut before) };
        let (result, mut after) = (work(), ptr::null_mut());
        // SAFETY: as above, and whoever made that context current keeps it alive.
        unsafe {
            (self.functions.cuCtxGetCurrent)(&mut after);
            if after != before {
                (self.functions.cuCtxSetCurrent)(before);
            }
        }
        result
    }

    pub(crate) fn describe(self, code: CUresult) -> String {
        let mut text = ptr::null();
        // SAFETY: the driver gives a static C string, or null for a code that it does not know.
        let text = crate::exit::unless_exiting(|| unsafe {
            (self.functions.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        });
        let text = text.unwrap_or(c"the process is exiting");
        format!("{} (CUDA error {code})", text.to_string_lossy())
    }
}

/// Whether `code` means that the context is of no more use: a kernel's fault or failed assertion,
/// an uncorrectable hardware error, or a context or driver that has been shut down.
pub(crate) fn is_sticky(code: CUresult) -> bool {
    matches!(code, 4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911)
}

pub(crate) fn no_such_device(finding: &str) -> Error {
    let message = format!("{finding}. Check `nvidia-smi -L` and CUDA_VISIBLE_DEVICES");
    Error::new(ErrorKind::NoDevice, message)
}

fn not_loaded(cause: &LoadError) -> Error {
    match cause {
        LoadError::Library(cause) => Error::new(
            ErrorKind::NoDriver,
            format!(
                "cannot load NVIDIA's driver: {cause}. Install it, or start the container with `--gpus all`"
            ),
        ),
        LoadError::Symbol(name) => {
            Error::new(ErrorKind::OldDriver, format!("the GPU driver lacks {name}. {UPGRADE}"))
        }
    }
}
