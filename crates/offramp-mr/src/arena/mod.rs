//! A private jemalloc arena. It changes no process-wide setting, and always names its own cache:
//! with the automatic one, jemalloc would hand out other arenas' memory.

mod hooks;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_int, c_uint};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use hooks::Hooks;
use offramp_sys::jemalloc::{
    MALLOCX_ALIGN, MALLOCX_ARENA, MALLOCX_TCACHE, mallctl, mallocx, sdallocx,
};
use parking_lot::Mutex;

use crate::slab::{Account, Slab};
use crate::{Error, ErrorKind};

/// Slabs start at one huge page and grow to this.
const MAX_SLAB_BYTES: usize = 4 << 20;
/// jemalloc's cache stops here, and transfer buffers are mostly larger, so the last few are kept by us.
const MAX_CACHED_BY_JEMALLOC: usize = 32 << 10;
const MAX_SPARES: usize = 16;

#[derive(Debug)]
pub(crate) struct Arena {
    index: c_uint,
    /// An explicit cache serves one thread at a time, which `state`'s lock sees to.
    cache: Option<c_uint>,
    state: Mutex<State>,
    /// jemalloc has its address until the arena is destroyed.
    hooks: Arc<Hooks>,
    account: Arc<Account>,
}

#[derive(Debug, Default)]
struct State {
    /// By address: the slab on each mapping that has one now. It is idle if only this refers to it.
    slabs: BTreeMap<usize, Arc<Slab>>,
    allocated: u64,
    /// Freed, and not yet returned to jemalloc. The latest is last.
    spares: VecDeque<Allocation>,
}

/// What `mallocx` gave, and the flags that it was given.
#[derive(Clone, Copy, Debug)]
struct Allocation {
    memory: NonNull<[u8]>,
    flags: c_int,
}

// SAFETY: the pointer is only handed on, or back to jemalloc under the arena's lock.
unsafe impl Send for Allocation {}

impl Allocation {
    /// # Safety
    ///
    /// It must be unused from now on, and its arena's lock held.
    unsafe fn free(self) {
        // SAFETY: it was allocated with this size and these flags, and the lock guards the cache.
        unsafe { sdallocx(self.memory.as_ptr().cast(), self.memory.len(), self.flags) };
    }
}

/// One allocation, freed on drop.
#[derive(Debug)]
pub(crate) struct Block {
    arena: Arc<Arena>,
    allocation: Allocation,
}

/// jemalloc's `arena_config_t`.
#[repr(C)]
struct Config {
    hooks: *const Hooks,
    metadata_uses_hooks: bool,
}

impl Arena {
    pub(crate) fn new(account: Arc<Account>) -> Result<Arc<Self>, Error> {
        let refused = |cause| {
            Error::new(
                ErrorKind::Unavailable,
                format!("jemalloc cannot make another arena: {cause}"),
            )
        };
        let (hooks, mut index, mut cache) = (Arc::new(Hooks::new()), 0, 0);
        // Its records stay out of the pinned memory.
        let config = Config { hooks: Arc::as_ptr(&hooks), metadata_uses_hooks: false };
        // SAFETY: these are the control's types, and `drop` keeps the hooks for as long as the arena.
        unsafe { control("experimental.arenas_create_ext", Some(&mut index), Some(&config)) }
            .map_err(refused)?;
        let mut arena = Self { index, cache: None, state: Mutex::default(), hooks, account };
        // SAFETY: each control is given its documented type.
        unsafe {
            control::<()>("tcache.create", Some(&mut cache), None).map_err(refused)?;
            arena.cache = Some(cache);
            control(&format!("arena.{index}.dirty_decay_ms"), None, Some(&-1isize))
                .map_err(refused)?;
            // It is absent when `retain` is off, and slabs are then only as large as each need.
            let _ =
                control(&format!("arena.{index}.retain_grow_limit"), None, Some(&MAX_SLAB_BYTES));
        }
        Ok(Arc::new(arena))
    }

    /// `bytes` is not zero, and `alignment` is a power of two. The block lies in the slab.
    pub(crate) fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        alignment: usize,
    ) -> Result<(Arc<Slab>, Block), Error> {
        let cache = MALLOCX_TCACHE(self.cache.unwrap_or_default() as usize);
        let flags = MALLOCX_ARENA(self.index as usize) | cache | MALLOCX_ALIGN(alignment);
        let mut state = self.state.lock();
        let (start, slab) = loop {
            let start = self
                .find_block(&mut state, bytes, flags)
                .ok_or_else(|| self.account.over_capacity(bytes))?;
            // A block of a condemned mapping is never freed, so jemalloc runs out of them.
            if let Some(slab) = self.slab_at(&mut state, start.addr().get()) {
                break (start, slab);
            }
        };
        state.allocated += bytes as u64;
        drop(state);
        let allocation = Allocation { memory: NonNull::slice_from_raw_parts(start, bytes), flags };
        let block = Block { arena: self.clone(), allocation };
        // The block starts in the slab, and jemalloc never merges ranges of two slabs.
        slab.map(|slab| (slab, block))
    }

    fn find_block(&self, state: &mut State, bytes: usize, flags: c_int) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero, the arena and the cache are live, and `state` proves the lock.
        let attempt = || NonNull::new(unsafe { mallocx(bytes, flags) }.cast::<u8>());
        let spare = state
            .spares
            .iter()
            .rposition(|spare| (spare.memory.len(), spare.flags) == (bytes, flags));
        let spare = spare.and_then(|position| state.spares.remove(position));
        spare.map(|spare| spare.memory.cast()).or_else(attempt).or_else(|| {
            // jemalloc passes over free ranges that are far larger than a request, until they are purged.
            self.gather_free_ranges(state);
            self.hooks.allowance.store(self.account.room(), Relaxed);
            let start = attempt();
            self.hooks.allowance.store(0, Relaxed);
            start
        })
    }

    /// The slab that has `address`, made resident and registered if it is not. `None` if its mapping is condemned.
    fn slab_at(&self, state: &mut State, address: usize) -> Option<Result<Arc<Slab>, Error>> {
        if let Some((start, slab)) = state.slabs.range(..=address).next_back()
            && address - start < slab.registrations.memory().len()
        {
            return Some(Ok(slab.clone()));
        }
        let found = self
            .hooks
            .mappings
            .lock()
            .range(..=address)
            .next_back()
            .map(|(&start, mapping)| (start, mapping.clone()));
        let found = found.filter(|(start, mapping)| address - start < mapping.as_ptr().len());
        let (start, mapping) = found.expect("a private arena allocates only from its hooks");
        if mapping.condemned.load(Relaxed) {
            return None;
        }
        // SAFETY: the mapping has no slab, so it has no region either, and no device knows it.
        let slab = unsafe { Slab::new(mapping, &self.account) }.map(Arc::new);
        state.slabs.extend(slab.iter().map(|slab| (start, slab.clone())));
        Some(slab)
    }

    pub(crate) fn trim(&self) -> u64 {
        let mut state = self.state.lock();
        self.gather_free_ranges(&mut state);
        let idle = state.slabs.extract_if(.., |_, slab| Arc::get_mut(slab).is_some());
        let idle: Vec<_> = idle.map(|(start, _)| start).collect();
        let mappings = self.hooks.mappings.lock();
        let returned = idle
            .iter()
            .map(|start| &mappings[start])
            .filter(|mapping| !mapping.condemned.load(Relaxed));
        returned.map(|mapping| mapping.as_ptr().len() as u64).sum()
    }

    pub(crate) fn allocated_bytes(&self) -> u64 {
        self.state.lock().allocated
    }

    fn gather_free_ranges(&self, state: &mut State) {
        // SAFETY: spares are unused, each control is given its documented type, and `state` proves the lock.
        unsafe {
            state.spares.drain(..).for_each(|spare| spare.free());
            let _ = control("tcache.flush", None, self.cache.as_ref());
            let _ = control::<()>(&format!("arena.{}.purge", self.index), None, None);
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: every block has a reference to the arena, so none is left. The cache goes first,
        // and the spares go with the arena.
        let destroyed = unsafe {
            let cache =
                self.cache.map_or(Ok(()), |cache| control("tcache.destroy", None, Some(&cache)));
            cache.and_then(|()| control::<()>(&format!("arena.{}.destroy", self.index), None, None))
        };
        if destroyed.is_err() {
            mem::forget(self.hooks.clone());
        }
    }
}

impl Block {
    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        self.allocation.memory
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.arena.state.lock();
        let (mut freed, bytes) = (Some(self.allocation), self.memory().len());
        state.allocated -= bytes as u64;
        if bytes > MAX_CACHED_BY_JEMALLOC {
            freed = if state.spares.len() == MAX_SPARES { state.spares.pop_front() } else { None };
            state.spares.push_back(self.allocation);
        }
        if let Some(freed) = freed {
            // SAFETY: its block is gone, and the lock is held.
            unsafe { freed.free() };
        }
    }
}

/// # Safety
///
/// The control must read a `T` and write an index, where those are given, and be safe to call now.
unsafe fn control<T>(name: &str, index: Option<&mut c_uint>, input: Option<&T>) -> io::Result<()> {
    let (name, mut index_len) = (CString::new(name)?, size_of::<c_uint>());
    let (output, output_len) = index.map_or((ptr::null_mut(), ptr::null_mut()), |index| {
        (ptr::from_mut(index).cast(), &raw mut index_len)
    });
    let (input, input_len) = input.map_or((ptr::null_mut(), 0), |input| {
        (ptr::from_ref(input).cast_mut().cast(), size_of::<T>())
    });
    // SAFETY: the caller's promise, and each pointer comes with its true length.
    match unsafe { mallctl(name.as_ptr(), output, output_len, input, input_len) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
