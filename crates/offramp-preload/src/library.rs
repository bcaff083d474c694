//! Finding the functions that the hooks stand in for.
//!
//! `RTLD_NEXT` would miss a library that the program has opened for itself, as Python does.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use offramp_ggml::Ggml;
use offramp_sys::ggml::Functions;

use crate::messages::{guarded, refuse};

/// The program's ggml. The program ends if there is none that works.
pub(crate) fn ggml() -> &'static Arc<Ggml> {
    static GGML: OnceLock<Arc<Ggml>> = OnceLock::new();
    GGML.get_or_init(|| {
        guarded(|| only_ggml().and_then(load)).unwrap_or_else(|cause| refuse(cause)).into()
    })
}

pub(crate) fn api() -> &'static Functions {
    ggml().functions()
}

pub(crate) fn load(path: Option<PathBuf>) -> Result<Ggml> {
    let Some(path) = path else {
        bail!(
            "this program has no shared ggml library: use a release build of llama.cpp, or build it with -DBUILD_SHARED_LIBS=ON"
        );
    };
    // SAFETY: the program has loaded that library, and it defines `ggml_init`.
    Ok(unsafe { Ggml::load(&path)? })
}

/// The library that has ggml, if one is loaded. With two, a hook could not tell which was meant.
pub(crate) fn only_ggml() -> Result<Option<PathBuf>> {
    let mut found = definitions(c"ggml_init");
    if let [(_, first), (_, second), ..] = &found[..] {
        bail!(
            "this program has loaded ggml twice, from {} and {}: run them in separate processes",
            first.display(),
            second.display()
        );
    }
    Ok(found.pop().map(|(_, path)| path))
}

/// The address of `symbol` in each other library that defines it, and that library's path.
/// Those libraries are never unloaded.
pub(crate) fn definitions(symbol: &CStr) -> Vec<(*mut c_void, PathBuf)> {
    let ours = library_at(definitions as *mut c_void);
    let mut found = Vec::from_iter(loaded_libraries().iter().filter_map(|name| {
        // SAFETY: with `RTLD_NOLOAD` it only counts one more user of a library that is loaded.
        let address = unsafe {
            let handle =
                libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
            let address = libc::dlsym(handle, symbol.as_ptr());
            if address.is_null() {
                libc::dlclose(handle);
            }
            address
        };
        Some((address, library_at(address).filter(|path| Some(path) != ours.as_ref())?))
    }));
    found.sort();
    found.dedup();
    found
}

fn library_at(address: *mut c_void) -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: it takes any address, and fills `found` when it succeeds.
    let name = unsafe {
        (libc::dladdr(address, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname))?
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn add(
        object: *mut libc::dl_phdr_info,
        _: usize,
        names: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a live object, and the list that it was given below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: `add` takes that list, and does not keep it.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    // The program itself has no name, and its handle would search every library.
    names.retain(|name| !name.is_empty());
    names
}
