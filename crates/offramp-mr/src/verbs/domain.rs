use std::ffi::{CStr, c_int, c_void};
use std::fmt::{self, Debug};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use offramp_sys::verbs::{
    self, Functions, IBV_ACCESS_LOCAL_WRITE, ibv_context, ibv_device, ibv_device_attr, ibv_mr,
    ibv_pd,
};

use crate::{Error, ErrorKind, Registrar, Registration};

/// A protection domain on one RDMA device. Keys made in it work only on its own queue pairs.
pub struct Domain {
    verbs: &'static Functions,
    /// Invariant: live, as is its context.
    pd: NonNull<ibv_pd>,
    closes_context: bool,
    device: String,
    max_bytes: u64,
    opened_by: u32,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Domain {}
// SAFETY: as for `Send`.
unsafe impl Sync for Domain {}

/// The RDMA devices. There are none if the libraries or the kernel's support are missing.
pub fn device_names() -> Vec<String> {
    let mut names = Vec::new();
    if let Ok(verbs) = verbs::functions() {
        for_each_device(verbs, |name, _| names.push(name));
    }
    names
}

fn for_each_device(verbs: &Functions, mut visit: impl FnMut(String, *mut ibv_device)) {
    let mut count = 0;
    // SAFETY: a list that is not null has `count` live devices until it is freed.
    unsafe {
        let list = verbs.ibv_get_device_list(&mut count);
        if !list.is_null() {
            (0..count as usize)
                .map(|index| *list.add(index))
                .for_each(|device| visit(name_of(verbs, device), device));
            verbs.ibv_free_device_list(list);
        }
    }
}

/// # Safety
///
/// `device` must be live.
unsafe fn name_of(verbs: &Functions, device: *mut ibv_device) -> String {
    // SAFETY: a live device's name is a C string inside it.
    unsafe { CStr::from_ptr(verbs.ibv_get_device_name(device)) }.to_string_lossy().into()
}

fn functions() -> Result<&'static Functions, Error> {
    verbs::functions().map_err(|cause| Error::new(ErrorKind::Unavailable, cause))
}

impl Domain {
    /// A new domain on the device of this name, such as `mlx5_0`.
    pub fn open(device: &str) -> Result<Arc<Self>, Error> {
        let (verbs, mut opened) = (functions()?, None);
        for_each_device(verbs, |name, found| {
            if name == device {
                // SAFETY: the device is live while it is visited.
                opened = Some(
                    NonNull::new(unsafe { verbs.ibv_open_device(found) })
                        .ok_or_else(io::Error::last_os_error),
                );
            }
        });
        let unavailable = |message| Error::new(ErrorKind::Unavailable, message);
        let context = opened
            .ok_or_else(|| {
                unavailable(format!(
                    "no RDMA device is named {device:?}: this machine has {:?}",
                    device_names()
                ))
            })?
            .map_err(|cause| {
                unavailable(format!("cannot open the RDMA device {device}: {cause}"))
            })?;
        // SAFETY: the context is open, and is closed only by the domain or, without one, here.
        unsafe {
            Self::new(context, true).inspect_err(|_| _ = verbs.ibv_close_device(context.as_ptr()))
        }
    }

    /// A new domain on an `ibv_context` that someone else opened, as rdma_cm does.
    ///
    /// # Safety
    ///
    /// The context must stay open for as long as the domain lives.
    pub unsafe fn in_context(context: NonNull<c_void>) -> Result<Arc<Self>, Error> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(context.cast(), false) }
    }

    /// # Safety
    ///
    /// As for [`in_context`](Self::in_context).
    unsafe fn new(context: NonNull<ibv_context>, closes_context: bool) -> Result<Arc<Self>, Error> {
        let (verbs, context, mut limits) =
            (functions()?, context.as_ptr(), ibv_device_attr::default());
        // SAFETY: the context is open, so its device is live.
        let (device, status) = unsafe {
            (name_of(verbs, (*context).device), verbs.ibv_query_device(context, &mut limits))
        };
        // SAFETY: the context is open.
        let pd =
            (status == 0).then(|| unsafe { verbs.ibv_alloc_pd(context) }).and_then(NonNull::new);
        let pd = pd.ok_or_else(io::Error::last_os_error).map_err(|cause| {
            Error::new(
                ErrorKind::Registration,
                format!("{device} refused a protection domain: {cause}"),
            )
        })?;
        Ok(Arc::new(Self {
            verbs,
            pd,
            closes_context,
            device,
            max_bytes: limits.max_mr_size,
            opened_by: std::process::id(),
        }))
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The `ibv_pd`, for making queue pairs, which must not outlive the domain.
    pub fn as_raw(&self) -> NonNull<c_void> {
        self.pd.cast()
    }

    /// Gives the device local access to another device's memory, which `file` exports whole and which
    /// goes by `addresses`. The key is its `lkey`.
    pub fn register_dma_buf(
        &self,
        file: BorrowedFd,
        addresses: Range<u64>,
    ) -> Result<Box<dyn Registration>, Error> {
        let bytes = addresses.end.saturating_sub(addresses.start);
        let refusal = |cause: &dyn fmt::Display| {
            let message =
                format!("{} cannot register a dma-buf of {bytes} bytes: {cause}", self.device);
            Error::new(ErrorKind::Registration, message)
        };
        let register =
            verbs::ibv_reg_dmabuf_mr().ok_or_else(|| refusal(&"it needs rdma-core 34 or later"))?;
        if bytes > self.max_bytes {
            return Err(refusal(&format_args!("its limit is {}", self.max_bytes)));
        }
        let access = IBV_ACCESS_LOCAL_WRITE as c_int;
        // SAFETY: the domain is live and the descriptor open. The kernel checks the length, and keeps
        // the exported memory for as long as the region lives.
        let region = unsafe {
            register(self.pd.as_ptr(), 0, bytes as usize, addresses.start, file.as_raw_fd(), access)
        };
        let region = NonNull::new(region).ok_or_else(|| refusal(&io::Error::last_os_error()))?;
        // SAFETY: the region was just made.
        Ok(Box::new(MemoryRegion { region, key: unsafe { region.as_ref() }.lkey }))
    }

    /// Registers `memory`. Its key is the remote one if there is any `remote_access`.
    ///
    /// # Safety
    ///
    /// As for [`Registrar::register`]. With remote access, no reference to the memory may exist either.
    pub(super) unsafe fn register_with(
        &self,
        memory: NonNull<[u8]>,
        remote_access: u32,
    ) -> Result<Box<dyn Registration>, Error> {
        let access = (IBV_ACCESS_LOCAL_WRITE | remote_access) as c_int;
        // SAFETY: the domain is live, and the caller answers for the memory.
        let region = unsafe {
            self.verbs.ibv_reg_mr(self.pd.as_ptr(), memory.as_ptr().cast(), memory.len(), access)
        };
        let region = NonNull::new(region)
            .ok_or_else(io::Error::last_os_error)
            .map_err(|cause| Error::pinning(&self.device, memory.len(), cause))?;
        // SAFETY: the region was just made.
        let ibv_mr { lkey, rkey, .. } = unsafe { region.read() };
        Ok(Box::new(MemoryRegion { region, key: if remote_access == 0 { lkey } else { rkey } }))
    }
}

/// A registration's key is its `lkey`.
impl Registrar for Domain {
    fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        // SAFETY: the caller's promise, and there is no remote access.
        unsafe { self.register_with(memory, 0) }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // A forked child shares the parent's handles.
        if std::process::id() != self.opened_by {
            return;
        }
        // SAFETY: both are live and not used again. A domain that is still in use is refused, and
        // then its context stays open too.
        unsafe {
            let context = self.pd.as_ref().context;
            if self.verbs.ibv_dealloc_pd(self.pd.as_ptr()) == 0 && self.closes_context {
                self.verbs.ibv_close_device(context);
            }
        }
    }
}

impl Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.device).finish()
    }
}

#[derive(Debug)]
struct MemoryRegion {
    /// Invariant: live until `release`.
    region: NonNull<ibv_mr>,
    key: u32,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for MemoryRegion {}

impl Registration for MemoryRegion {
    fn key(&self) -> u64 {
        self.key.into()
    }

    fn release(self: Box<Self>) -> Result<(), Error> {
        // SAFETY: the region is live, and `self` is consumed.
        match unsafe { functions()?.ibv_dereg_mr(self.region.as_ptr()) } {
            0 => Ok(()),
            code => Err(Error::new(
                ErrorKind::Registration,
                format!("cannot deregister memory: {}", io::Error::from_raw_os_error(code)),
            )),
        }
    }
}
