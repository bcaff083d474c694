//! The C library's calls on mappings. They keep llama.cpp from reading a model that it maps.

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::off_t;

use super::loading::has_read_a_header;
use crate::messages::{guarded, refuse};
use crate::models::{MODELS, Verdict};
use crate::settings::note;
use crate::{addresses, engine, reporter};

/// The function that a hook stands in for, which may be another preloaded library's.
struct Original(&'static CStr, AtomicPtr<c_void>);

static MMAP: Original = Original(c"mmap", AtomicPtr::new(ptr::null_mut()));
static MUNMAP: Original = Original(c"munmap", AtomicPtr::new(ptr::null_mut()));
static MADVISE: Original = Original(c"madvise", AtomicPtr::new(ptr::null_mut()));
static MLOCK: Original = Original(c"mlock", AtomicPtr::new(ptr::null_mut()));

/// A hook cannot look for its own, since `dlsym` allocates and an allocator may be its caller.
pub(super) fn find_originals() {
    for Original(name, address) in [&MMAP, &MUNMAP, &MADVISE, &MLOCK] {
        // SAFETY: it takes a name.
        address.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
    }
}

/// Calls an original, or the kernel if the library has not started yet.
macro_rules! original {
    ($original:ident, $call:ident, $($argument:ident: $type:ty),* => $result:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        match std::mem::transmute::<*mut c_void, Option<Function>>($original.1.load(Relaxed)) {
            Some(function) => function($($argument),*),
            None => libc::syscall(libc::$call, $($argument as usize),*) as $result,
        }
    }};
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    let map = |flags: c_int| {
        // SAFETY: the caller's own call, at most without the reading ahead.
        unsafe {
            original!(MMAP, SYS_mmap, address: *mut c_void, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: off_t => *mut c_void)
        }
    };
    let is_populated = flags & libc::MAP_POPULATE != 0;
    let is_as_a_model = fd >= 0
        && offset == 0
        && protection == libc::PROT_READ
        && flags & !libc::MAP_POPULATE == libc::MAP_SHARED;
    if !is_as_a_model || !(is_populated || has_read_a_header()) {
        return map(flags);
    }
    // SAFETY: the descriptor is the caller's for this call, and is not closed here. Closing even a
    // copy of it would release the program's locks on the file.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    guarded(|| {
        let whole = file.metadata().ok().filter(|file| file.len() == len as u64);
        let part = whole.and_then(|file| MODELS.lock().take_part(&file));
        let Some((path, tensor_bytes)) = part else {
            let mut magic = [0; 4];
            if !has_read_a_header()
                && file.read_exact_at(&mut magic, 0).is_ok()
                && magic == *b"GGUF"
            {
                refuse(
                    "this program has its own copy of ggml, which Offramp cannot reach: use a release build of llama.cpp, or build it with -DBUILD_SHARED_LIBS=ON",
                );
            }
            return map(flags);
        };
        let verdict = MODELS.lock().verdict();
        if let Verdict::StepAside(reason) = verdict {
            static SAID: std::sync::Once = std::sync::Once::new();
            SAID.call_once(|| note(reason));
            return map(flags);
        }
        let mapped = map(flags & !libc::MAP_POPULATE);
        if mapped != libc::MAP_FAILED {
            let source =
                MODELS.lock().add_mapping((mapped.addr(), len), (&path, &file), tensor_bytes);
            reporter::model_is_mapped();
            engine::map(mapped.addr(), source.unwrap_or_else(|cause| refuse(cause)));
        }
        mapped
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    // SAFETY: the two are one function wherever an address has 64 bits.
    unsafe { mmap(address, len, protection, flags, fd, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(mut address: *mut c_void, mut len: usize) -> c_int {
    if is_a_model(address) {
        let Some(ended) = guarded(|| MODELS.lock().give_up(address.addr(), len)) else { return 0 };
        engine::unmap(ended.start);
        (address, len) = (address.with_addr(ended.start), ended.len());
    }
    // SAFETY: the caller's own call, or a mapping all of which it has asked to unmap by now.
    unsafe { original!(MUNMAP, SYS_munmap, address: *mut c_void, len: usize => c_int) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(address: *mut c_void, len: usize, advice: c_int) -> c_int {
    if advice == libc::MADV_WILLNEED && is_a_model(address) {
        return 0;
    }
    // SAFETY: the caller's own call.
    unsafe {
        original!(MADVISE, SYS_madvise, address: *mut c_void, len: usize, advice: c_int => c_int)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_madvise(address: *mut c_void, len: usize, advice: c_int) -> c_int {
    // Linux's advice of that name would discard the contents, so the C library ignores it too.
    // SAFETY: the other kinds of advice have the same numbers and meanings for both functions.
    match advice == libc::POSIX_MADV_DONTNEED || unsafe { madvise(address, len, advice) } == 0 {
        true => 0,
        false => std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlock(address: *const c_void, len: usize) -> c_int {
    if is_a_model(address) {
        refuse(
            "llama.cpp was told to lock the whole model in memory: leave out --mlock, or use `--load-mode mmap`",
        );
    }
    // SAFETY: the caller's own call.
    unsafe { original!(MLOCK, SYS_mlock, address: *const c_void, len: usize => c_int) }
}

pub(super) fn is_a_model(address: *const c_void) -> bool {
    addresses::is_mapped(address.addr()) && MODELS.lock().mapping_at(address.addr()).is_some()
}
