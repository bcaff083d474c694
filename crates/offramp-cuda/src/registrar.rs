//! Pinning our own mappings for the GPUs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use offramp_mr::{Error, ErrorKind, Registrar, Registration};
use offramp_sys::cuda::{
    CU_MEMHOSTREGISTER_PORTABLE, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
    CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY,
};
use parking_lot::Mutex;

use crate::context::Context;
use crate::driver::is_sticky;

const DEFAULT_MAX_BYTES: u64 = 16 << 30;

/// The end of each live registration, by its start. The driver's own table is per process too.
static PINNED: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

/// The driver refuses to pin a page twice, even for another GPU, so all devices share one of these.
#[derive(Debug)]
pub(crate) struct HostRegistrar {
    context: Arc<Context>,
    max_bytes: AtomicU64,
}

impl HostRegistrar {
    /// The one in use, or a new one that works through `context`.
    pub(crate) fn shared(context: &Arc<Context>) -> Arc<Self> {
        static IN_USE: Mutex<Weak<HostRegistrar>> = Mutex::new(Weak::new());
        let mut in_use = IN_USE.lock();
        let registrar = in_use.upgrade().unwrap_or_else(|| {
            Arc::new(Self { context: context.clone(), max_bytes: DEFAULT_MAX_BYTES.into() })
        });
        *in_use = Arc::downgrade(&registrar);
        registrar
    }

    pub(crate) fn limit(&self, bytes: u64) {
        self.max_bytes.store(bytes, Relaxed);
    }
}

/// The registration that `address` is in.
pub(crate) fn pinned_around(address: u64) -> Option<Range<u64>> {
    let (start, end) = PINNED.lock().range(..=address).next_back().map(|(&a, &b)| (a, b))?;
    (address < end).then_some(start..end)
}

impl Registrar for HostRegistrar {
    fn max_bytes(&self) -> u64 {
        self.max_bytes.load(Relaxed)
    }

    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        let (start, bytes) = (memory.as_ptr().cast(), memory.len());
        // SAFETY: the caller keeps the memory mapped until it is released.
        let code = self.context.code_of(|driver| unsafe {
            (driver.cuMemHostRegister_v2)(start, bytes, CU_MEMHOSTREGISTER_PORTABLE)
        });
        self.context.check(&format!("pin {bytes} bytes of host memory"), code).map_err(
            |cause| {
                let remedy = match code {
                    _ if is_sticky(code) => "",
                    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED => {
                        ". Pass memory that is not pinned yet"
                    }
                    // The driver pins on its own account, and does not consult `ulimit -l`.
                    CUDA_ERROR_OUT_OF_MEMORY => {
                        ". Lower the host budget: it must fit the free RAM, the cgroup's limit and, under WSL 2, what Windows lets a GPU pin"
                    }
                    CUDA_ERROR_INVALID_VALUE => {
                        ". The driver takes only so much in one call, and only ordinary writable memory: lower the host budget, or `Device::limit_registrations`"
                    }
                    _ => ". This kernel or sandbox may not let the driver pin pages: `dmesg` may say why",
                };
                Error::new(ErrorKind::Registration, format!("{cause}{remedy}"))
            },
        )?;
        let start = start as u64;
        PINNED.lock().insert(start, start + bytes as u64);
        Ok(Box::new(Pinned { context: self.context.clone(), start }))
    }
}

#[derive(Debug)]
struct Pinned {
    context: Arc<Context>,
    start: u64,
}

impl Registration for Pinned {
    fn key(&self) -> u64 {
        self.start
    }

    fn release(self: Box<Self>) -> Result<(), Error> {
        PINNED.lock().remove(&self.start);
        // SAFETY: this is where the registration starts, and it is released once.
        let released = self.context.call("unpin host memory", |driver| unsafe {
            (driver.cuMemHostUnregister)(self.start as *mut _)
        });
        released.map_err(|cause| Error::new(ErrorKind::Registration, cause.to_string()))
    }
}
