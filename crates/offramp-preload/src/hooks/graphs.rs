//! ggml's calls that compute a graph, or copy a weight's bytes.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::{ptr, slice};

use offramp_ggml::{Observer, upload};
use offramp_sys::ggml::*;
use parking_lot::Mutex;

use super::memory::is_a_model;
use crate::library::api;
use crate::messages::{guarded, refuse};
use crate::models::MODELS;
use crate::{addresses, engine};

/// The program's evaluation callbacks and their data, by the address of their scheduler.
static OBSERVERS: Mutex<BTreeMap<usize, (ggml_backend_sched_eval_callback, usize)>> =
    Mutex::new(BTreeMap::new());

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_set_eval_callback(
    sched: ggml_backend_sched_t,
    callback: ggml_backend_sched_eval_callback,
    data: *mut c_void,
) {
    OBSERVERS.lock().insert(sched.addr(), (callback, data.expose_provenance()));
    // SAFETY: the caller's own call.
    unsafe { api().ggml_backend_sched_set_eval_callback(sched, callback, data) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_free(sched: ggml_backend_sched_t) {
    OBSERVERS.lock().remove(&sched.addr());
    if super::loading::has_read_a_header() {
        engine::forget_scheduler(sched);
    }
    // SAFETY: the caller's own call.
    unsafe { api().ggml_backend_sched_free(sched) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute_async(
    sched: ggml_backend_sched_t,
    graph: *mut ggml_cgraph,
) -> ggml_status {
    // SAFETY: the caller's own call, with the callback that it has set for this scheduler.
    unsafe {
        if !addresses::any() {
            return api().ggml_backend_sched_graph_compute_async(sched, graph);
        }
        let (callback, data) = OBSERVERS.lock().get(&sched.addr()).copied().unwrap_or_default();
        let data = ptr::with_exposed_provenance_mut(data);
        let status = engine::compute((sched, graph), callback.map(|_| Observer { callback, data }));
        api().ggml_backend_sched_set_eval_callback(sched, callback, data);
        status
    }
}

/// ggml's own may have the function above compiled into it.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute(
    sched: ggml_backend_sched_t,
    graph: *mut ggml_cgraph,
) -> ggml_status {
    // SAFETY: the caller's own call, which is these two.
    unsafe {
        let status = ggml_backend_sched_graph_compute_async(sched, graph);
        api().ggml_backend_sched_synchronize(sched);
        status
    }
}

/// Copies mapped weights with `set`, which takes a part and its offset, and is done when it returns.
fn set_from_a_model(data: *const c_void, size: usize, set: impl Fn(*const c_void, usize, usize)) {
    if !upload(data.addr(), size, |offset, part| set(part.as_ptr().cast(), offset, part.len())) {
        // A layer that moves to a GPU at the start goes in one piece, since a back end may rearrange it.
        set(data, 0, size);
        MODELS
            .lock()
            .mapping_at(data.addr())
            .into_iter()
            .for_each(|it| it.drop_pages(data.addr(), size));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_set(
    tensor: *mut ggml_tensor,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's own call, or a part of it with the same bytes.
    let set = |part, start, len| unsafe {
        api().ggml_backend_tensor_set(tensor, part, offset + start, len)
    };
    if is_a_model(data) { set_from_a_model(data, size, set) } else { set(data, 0, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_set_async(
    backend: ggml_backend_t,
    tensor: *mut ggml_tensor,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's own call, or a part of it with the same bytes, which is waited for.
    unsafe {
        if !is_a_model(data) {
            return api().ggml_backend_tensor_set_async(backend, tensor, data, offset, size);
        }
        set_from_a_model(data, size, |part, start, len| {
            api().ggml_backend_tensor_set_async(backend, tensor, part, offset + start, len);
            api().ggml_backend_synchronize(backend);
        });
    }
}

/// Serves a program that looks at a weight from the file, so that the mapping stays untouched.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_get(
    tensor: *const ggml_tensor,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's own call, in which the tensor is live and `data` has room for `size` bytes.
    unsafe {
        let address = (*tensor).data.wrapping_byte_add(offset);
        let file = (size > 0 && is_a_model(address)).then(|| {
            MODELS.lock().mapping_at(address.addr()).map(|it| (it.file.clone(), it.addresses.start))
        });
        let Some((file, start)) = file.flatten() else {
            return api().ggml_backend_tensor_get(tensor, data, offset, size);
        };
        data.cast::<u8>().write_bytes(0, size);
        let bytes = slice::from_raw_parts_mut(data.cast(), size);
        // This call has no way to fail.
        guarded(|| file.read_exact_at(bytes, (address.addr() - start) as u64))
            .unwrap_or_else(|cause| refuse(cause));
    }
}
