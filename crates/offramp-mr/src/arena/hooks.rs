//! The extent hooks, through which jemalloc gets its address space.
//!
//! jemalloc keeps its records elsewhere and never touches these pages. So it can go on owning a
//! slab's addresses while the slab itself is given back, and nothing that it does can detach a
//! pinned page: every hook that would is absent, which means refused.

use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::mapping::{HUGE_PAGE_BYTES, Mapping};

type Absent = Option<unsafe extern "C" fn()>;

/// jemalloc's `extent_hooks_t`, and then our own state. It is spelled out because some versions
/// of the -sys crate declare its `bool`s as `int`s.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Hooks {
    alloc: unsafe extern "C" fn(
        &Self,
        *mut c_void,
        usize,
        usize,
        *mut bool,
        *mut bool,
        c_uint,
    ) -> *mut c_void,
    dalloc_destroy_commit_decommit_and_purges: [Absent; 6],
    split: extern "C" fn(&Self, *mut c_void, usize, usize, usize, bool, c_uint) -> bool,
    merge: extern "C" fn(&Self, *mut c_void, usize, *mut c_void, usize, bool, c_uint) -> bool,
    /// The largest new mapping that jemalloc may have now.
    pub(super) allowance: AtomicU64,
    /// By address.
    pub(super) mappings: Mutex<BTreeMap<usize, Arc<Mapping>>>,
}

impl Hooks {
    pub(super) fn new() -> Self {
        Self {
            alloc,
            dalloc_destroy_commit_decommit_and_purges: [None; 6],
            split,
            merge,
            allowance: 0.into(),
            mappings: Mutex::default(),
        }
    }
}

/// # Safety
///
/// `zeroed` and `committed` must be writable, as jemalloc's are.
unsafe extern "C" fn alloc(
    hooks: &Hooks,
    at: *mut c_void,
    bytes: usize,
    alignment: usize,
    zeroed: *mut bool,
    committed: *mut bool,
    _: c_uint,
) -> *mut c_void {
    let possible = at.is_null()
        && alignment <= HUGE_PAGE_BYTES
        && bytes as u64 <= hooks.allowance.load(Relaxed);
    let Some(Ok(mapping)) = possible.then(|| Mapping::new(bytes)) else { return ptr::null_mut() };
    let start = mapping.as_ptr().cast::<c_void>().as_ptr();
    hooks.mappings.lock().insert(start.addr(), mapping.into());
    // SAFETY: the caller's promise.
    unsafe { (*zeroed, *committed) = (true, true) };
    start
}

/// False means success.
extern "C" fn split(
    _: &Hooks,
    _: *mut c_void,
    _: usize,
    _: usize,
    _: usize,
    _: bool,
    _: c_uint,
) -> bool {
    false
}

/// Refuses across two slabs, which may be neighbours but are registered apart.
extern "C" fn merge(
    hooks: &Hooks,
    _: *mut c_void,
    _: usize,
    second: *mut c_void,
    _: usize,
    _: bool,
    _: c_uint,
) -> bool {
    second.addr().is_multiple_of(HUGE_PAGE_BYTES)
        && hooks.mappings.lock().contains_key(&second.addr())
}
