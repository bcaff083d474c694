use std::ffi::{CString, c_char};
use std::thread;

use parking_lot::{Mutex, MutexGuard};

/// What a test can change in the stand-in driver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Setting {
    /// The seed of its delays, and of the order within a batch.
    Seed(u64),
    /// The longest of those delays. The default is 200.
    MaxDelayMicros(u64),
    /// What each copy takes beyond its delay. The default is 0.
    CopyMicros(u64),
    /// How long the process lives on after the driver has shut down. The default is 0.
    ExitMicros(u64),
    /// The driver's CUDA version. The default is 13000.
    Version(u64),
    /// How many GPUs there are. The default is 2.
    Devices(u64),
    /// Each GPU's memory. The default is 4 GiB.
    MemoryBytes(u64),
    /// The largest registration that succeeds. The default is no limit.
    MaxRegistrationBytes(u64),
    /// Whether the GPUs can reach each other. The default is true.
    PeerAccess(bool),
    /// Whether they can export a dma-buf, which is a memfd here. The default is true.
    DmaBuf(bool),
    /// Whether they can use the host's addresses of pinned memory. The default is true.
    HostPointers(bool),
}

/// What the stand-in driver counts. A batch is one call and many copies.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Count {
    /// Of any function, those that only ask for or change the thread's context included.
    Calls,
    /// Waits for an event that has `CU_EVENT_BLOCKING_SYNC`.
    Sleeps,
    /// Waits for one that has not.
    Spins,
    /// What the memory pools have had to map.
    PoolMappedBytes,
    Uploads,
    UploadBytes,
    Downloads,
    DownloadBytes,
    DeviceCopies,
    CopyCalls,
    /// Copies whose host memory was not pinned.
    PageableCopies,
    /// Calls that broke a rule of the driver's documentation.
    Misuses,
    /// The GPU memory that is allocated now.
    AllocatedBytes,
    /// The host memory that is pinned now.
    RegisteredBytes,
}

/// Control of the stand-in driver, for one test at a time.
///
/// Dropping it panics if the driver was misused, and restores the defaults.
#[derive(Debug)]
pub struct StandIn {
    _turn: MutexGuard<'static, ()>,
}

impl StandIn {
    /// Takes control, with default settings and counts of zero.
    ///
    /// # Panics
    ///
    /// If the process's driver is not the stand-in.
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let standin = Self { _turn: TURN.lock() };
        standin.reset();
        standin
    }

    /// Changes a setting. An engine reads the driver's abilities when it is made.
    pub fn set(&self, setting: Setting) {
        let (name, value) = match setting {
            Setting::Seed(seed) => (c"seed", seed),
            Setting::MaxDelayMicros(micros) => (c"max_delay_micros", micros),
            Setting::CopyMicros(micros) => (c"copy_micros", micros),
            Setting::ExitMicros(micros) => (c"exit_micros", micros),
            Setting::Version(version) => (c"version", version),
            Setting::Devices(count) => (c"devices", count),
            Setting::MemoryBytes(bytes) => (c"memory_bytes", bytes),
            Setting::MaxRegistrationBytes(bytes) => (c"max_registration_bytes", bytes),
            Setting::PeerAccess(on) => (c"peer_access", on.into()),
            Setting::DmaBuf(on) => (c"dma_buf", on.into()),
            Setting::HostPointers(on) => (c"host_pointers", on.into()),
        };
        type Set = unsafe extern "C" fn(*const c_char, u64) -> bool;
        // SAFETY: this is the function's signature, and the name is a C string.
        assert!(unsafe { control::<Set>("standin_set")(name.as_ptr(), value) }, "{setting:?}");
    }

    /// Makes one call of `function`, such as `cuMemAlloc_v2`, return `code`, after `spared_calls`.
    pub fn fail(&self, function: &str, spared_calls: u64, code: i32) {
        let function = CString::new(function).expect("a function's name");
        type Fail = unsafe extern "C" fn(*const c_char, u64, i32);
        // SAFETY: as in `set`.
        unsafe { control::<Fail>("standin_fail")(function.as_ptr(), spared_calls, code) }
    }

    /// The driver's own count.
    pub fn count(&self, count: Count) -> u64 {
        let name = match count {
            Count::Calls => c"calls",
            Count::Sleeps => c"sleeps",
            Count::Spins => c"spins",
            Count::PoolMappedBytes => c"pool_mapped_bytes",
            Count::Uploads => c"uploads",
            Count::UploadBytes => c"upload_bytes",
            Count::Downloads => c"downloads",
            Count::DownloadBytes => c"download_bytes",
            Count::DeviceCopies => c"device_copies",
            Count::CopyCalls => c"copy_calls",
            Count::PageableCopies => c"pageable_copies",
            Count::Misuses => c"misuses",
            Count::AllocatedBytes => c"allocated_bytes",
            Count::RegisteredBytes => c"registered_bytes",
        };
        type Read = unsafe extern "C" fn(*const c_char) -> u64;
        // SAFETY: as in `set`.
        unsafe { control::<Read>("standin_count")(name.as_ptr()) }
    }

    /// Restores the default settings, and forgets the counts and the failures to come.
    pub fn reset(&self) {
        // SAFETY: this is the function's signature.
        unsafe { control::<unsafe extern "C" fn()>("standin_reset")() }
    }

    /// Whether the process's driver is the stand-in, whose speed means nothing.
    pub fn is_loaded() -> bool {
        // SAFETY: the symbol is not used.
        let is_standin = |driver: &offramp_sys::cuda::Functions| unsafe {
            driver.library.get::<*const ()>("standin_reset").is_ok()
        };
        offramp_sys::cuda::functions().is_ok_and(is_standin)
    }
}

/// # Safety
///
/// `F` must be the type of the function.
unsafe fn control<F: Copy>(name: &str) -> F {
    assert!(StandIn::is_loaded(), "run this with `cargo xtask matrix --require cuda-standin`");
    let driver = offramp_sys::cuda::functions().expect("it is loaded");
    // SAFETY: the caller's promise, and the library stays loaded.
    *unsafe { driver.library.get(name) }.expect("a control of the stand-in")
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if !thread::panicking() {
            let misuses = self.count(Count::Misuses);
            self.reset();
            assert_eq!(misuses, 0, "the driver was misused, as its messages above say");
        }
    }
}
