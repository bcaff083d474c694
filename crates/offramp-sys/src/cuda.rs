//! The CUDA driver's calls on Offramp's data path, beside cudarc and on the same library.
//!
//! cudarc's own bindings panic on a missing symbol, and return a closed enum, in which a newer
//! driver's code is undefined behaviour. Any call may report an earlier kernel's failure with such a
//! code, so here results are integers. Names and values are those of `cuda.h`.
#![allow(missing_docs, non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

pub type CUresult = c_int;
pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
pub type CUcontext = *mut c_void;
pub type CUstream = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUmemoryPool = *mut c_void;

pub const CUDA_SUCCESS: CUresult = 0;
pub const CUDA_ERROR_INVALID_VALUE: CUresult = 1;
pub const CUDA_ERROR_OUT_OF_MEMORY: CUresult = 2;
pub const CUDA_ERROR_DEINITIALIZED: CUresult = 4;
pub const CUDA_ERROR_STUB_LIBRARY: CUresult = 34;
pub const CUDA_ERROR_NO_DEVICE: CUresult = 100;
pub const CUDA_ERROR_INVALID_CONTEXT: CUresult = 201;
pub const CUDA_ERROR_INVALID_HANDLE: CUresult = 400;
pub const CUDA_ERROR_NOT_READY: CUresult = 600;
pub const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: CUresult = 704;
pub const CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED: CUresult = 712;
pub const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: CUresult = 803;

pub const CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: c_int = 91;
pub const CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: c_int = 115;
pub const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
pub const CU_EVENT_BLOCKING_SYNC: c_uint = 1;
pub const CU_EVENT_DISABLE_TIMING: c_uint = 2;
pub const CU_MEMCPY_SRC_ACCESS_ORDER_STREAM: c_uint = 1;
pub const CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: c_uint = 4;
pub const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;
pub const CU_STREAM_NON_BLOCKING: c_uint = 1;
/// As an address. It and the handles below it name default streams, of whichever context is current.
pub const CU_STREAM_PER_THREAD: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CUmemcpyAttributes {
    pub srcAccessOrder: c_uint,
    pub srcLocHint: [c_int; 2],
    pub dstLocHint: [c_int; 2],
    pub flags: c_uint,
}

/// Why there is no function table.
#[derive(Debug)]
pub enum LoadError {
    /// The loader's own message.
    Library(String),
    /// The library lacks this function.
    Symbol(&'static str),
}

macro_rules! functions {
    (
        required { $($name:ident($($argument:ty),*);)* }
        optional { $($newer:ident($($newer_argument:ty),*);)* }
    ) => {
        /// The driver's functions. Those that CUDA 11.0 lacks are optional.
        #[derive(Debug)]
        #[non_exhaustive]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> CUresult,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> CUresult>,)*
            pub library: Library,
        }

        impl Functions {
            /// # Safety
            ///
            /// `library` must be a CUDA driver.
            unsafe fn new(library: Library) -> Result<Self, LoadError> {
                // SAFETY: the signatures are those of `cuda.h`, and the table keeps the library.
                unsafe {
                    Ok(Self {
                        $($name: *library
                            .get(stringify!($name))
                            .map_err(|_| LoadError::Symbol(stringify!($name)))?,)*
                        $($newer: library.get(stringify!($newer)).ok().map(|symbol| *symbol),)*
                        library,
                    })
                }
            }
        }
    };
}

functions! {
    required {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorString(CUresult, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
        cuDeviceGetAttribute(*mut c_int, c_int, CUdevice);
        cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
        cuCtxGetCurrent(*mut CUcontext);
        cuCtxSetCurrent(CUcontext);
        cuCtxPushCurrent_v2(CUcontext);
        cuCtxPopCurrent_v2(*mut CUcontext);
        cuCtxSynchronize();
        cuCtxEnablePeerAccess(CUcontext, c_uint);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemFree_v2(CUdeviceptr);
        cuMemHostRegister_v2(*mut c_void, usize, c_uint);
        cuMemHostUnregister(*mut c_void);
        cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
        cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
        cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
        cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamDestroy_v2(CUstream);
        cuStreamSynchronize(CUstream);
        cuStreamWaitEvent(CUstream, CUevent, c_uint);
        cuEventCreate(*mut CUevent, c_uint);
        cuEventDestroy_v2(CUevent);
        cuEventRecord(CUevent, CUstream);
        cuEventQuery(CUevent);
        cuEventSynchronize(CUevent);
    }
    optional {
        cuDeviceGetDefaultMemPool(*mut CUmemoryPool, CUdevice);
        cuMemPoolSetAttribute(CUmemoryPool, c_uint, *mut c_void);
        cuMemGetHandleForAddressRange(*mut c_void, CUdeviceptr, usize, c_uint, u64);
        // CUDA 12.8. The last pointer receives the index of a copy that was refused.
        cuMemcpyBatchAsync(
            *mut CUdeviceptr, *mut CUdeviceptr, *mut usize, usize,
            *mut CUmemcpyAttributes, *mut usize, usize, *mut usize, CUstream
        );
        // CUDA 13.0.
        cuMemcpyBatchAsync_v2(
            *mut CUdeviceptr, *mut CUdeviceptr, *mut usize, usize,
            *mut CUmemcpyAttributes, *mut usize, usize, CUstream
        );
    }
}

/// The function table, or why the driver could not be loaded. It lasts for the process.
pub fn functions() -> Result<&'static Functions, &'static LoadError> {
    static TABLE: LazyLock<Result<Functions, LoadError>> = LazyLock::new(|| {
        // SAFETY: this is the driver, by its ABI version.
        let library = unsafe { Library::new("libcuda.so.1") }.map_err(|error| {
            let cause = std::error::Error::source(&error);
            LoadError::Library(cause.map_or(error.to_string(), ToString::to_string))
        })?;
        // SAFETY: as above.
        unsafe { Functions::new(library) }
    });
    TABLE.as_ref()
}
