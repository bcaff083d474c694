//! The calls of ggml and llama.cpp that set a model or a context up, or take memory.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, iter, mem, ptr};

use offramp_sys::ggml::*;

use crate::headers::Header;
use crate::library::{api, definitions, only_ggml};
use crate::messages::{guarded, refuse};
use crate::models::{MODELS, Verdict};
use crate::own_memory::untouched_bytes;
use crate::{addresses, engine, limit};

static HAS_READ_A_HEADER: AtomicBool = AtomicBool::new(false);

pub(super) fn has_read_a_header() -> bool {
    HAS_READ_A_HEADER.load(Relaxed)
}

/// A function that only some versions have.
fn original(name: &CStr) -> Option<*mut c_void> {
    guarded(|| definitions(name)).pop().map(|(address, _)| address)
}

fn is_offloading() -> bool {
    guarded(|| MODELS.lock().verdict() == Verdict::Offload)
}

/// # Safety
///
/// `read` must return a live header or null.
unsafe fn reading_header(
    path: Option<&Path>,
    read: impl FnOnce() -> *mut gguf_context,
) -> *mut gguf_context {
    guarded(only_ggml).unwrap_or_else(|cause| refuse(cause));
    if addresses::any() {
        // Whatever is loaded next takes memory first, and the budget is then what it leaves.
        engine::release();
    }
    let gguf = read();
    guarded(|| {
        // SAFETY: the caller's promise.
        let header = unsafe { Header::of_a_model(gguf.as_ref()?)? };
        let path = std::path::absolute(path?).ok()?;
        MODELS.lock().add_header(&path, &path.metadata().ok()?, header);
        HAS_READ_A_HEADER.store(true, Relaxed);
        Some(())
    });
    gguf
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn gguf_init_from_file(
    path: *const c_char,
    params: gguf_init_params,
) -> *mut gguf_context {
    // SAFETY: the caller's own call, in which the path is a C string.
    unsafe {
        let name = Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
        reading_header(Some(name), || api().gguf_init_from_file(path, params))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn gguf_init_from_file_ptr(
    file: *mut libc::FILE,
    params: gguf_init_params,
) -> *mut gguf_context {
    type Original =
        unsafe extern "C-unwind" fn(*mut libc::FILE, gguf_init_params) -> *mut gguf_context;
    let Some(original) = original(c"gguf_init_from_file_ptr") else { return ptr::null_mut() };
    // SAFETY: the caller's own call, in which the stream is open or null. The type is gguf.h's.
    unsafe {
        let path = file
            .as_mut()
            .and_then(|file| fs::read_link(format!("/proc/self/fd/{}", libc::fileno(file))).ok());
        reading_header(path.as_deref(), || {
            mem::transmute::<*mut c_void, Original>(original)(file, params)
        })
    }
}

/// Hides the buffer types that repack weights, which copies them out of the mapping.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_reg_get_proc_address(
    entry: ggml_backend_reg_t,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: the caller's own call, in which the name is a C string.
    unsafe {
        if CStr::from_ptr(name) == c"ggml_backend_dev_get_extra_bufts" && is_offloading() {
            return ptr::null_mut();
        }
        api().ggml_backend_reg_get_proc_address(entry, name)
    }
}

/// Refuses to make room for a model's own tensors in host memory, where nothing could page them.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft(
    context: *mut ggml_context,
    buffer_type: ggml_backend_buffer_type_t,
) -> ggml_backend_buffer_t {
    let api = api();
    // SAFETY: the caller's own call, in which both are live.
    unsafe {
        if api.ggml_backend_buft_is_host(buffer_type) && is_offloading() {
            let first = api.ggml_get_first_tensor(context).as_ref();
            let tensors = iter::successors(first, |&tensor| {
                api.ggml_get_next_tensor(context, ptr::from_ref(tensor).cast_mut()).as_ref()
            });
            let models = MODELS.lock();
            let mut unplaced = tensors.filter(|tensor| tensor.data.is_null());
            if let Some(path) =
                unplaced.find_map(|tensor| models.file_with(CStr::from_ptr(tensor.name.as_ptr())))
            {
                refuse(format_args!(
                    "the program reads all of {} into its own memory, which leaves nothing to offload: use `--load-mode mmap`, or in older versions leave out --no-mmap and --direct-io",
                    path.display()
                ));
            }
        }
        api.ggml_backend_alloc_ctx_tensors_from_buft(context, buffer_type)
    }
}

/// llama.cpp clears the keys and values as it creates them, which is when they take memory.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_buffer_clear(buffer: ggml_backend_buffer_t, value: u8) {
    let api = api();
    // SAFETY: the caller's own call, in which the buffer is live.
    unsafe {
        if addresses::any() && api.ggml_backend_buffer_is_host(buffer) {
            let start = api.ggml_backend_buffer_get_base(buffer).addr();
            let buffer = start..start + api.ggml_backend_buffer_get_size(buffer);
            guarded(|| engine::make_room_for(untouched_bytes(&buffer)));
        }
        api.ggml_backend_buffer_clear(buffer, value);
    }
}

/// In that mode older versions choose every expert, and so would read the whole model at the start.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn llama_set_warmup(context: *mut c_void, is_warming_up: bool) {
    type Original = unsafe extern "C-unwind" fn(*mut c_void, bool);
    if let Some(address) = original(c"llama_set_warmup") {
        // SAFETY: the caller's own call, to the function of that name and of llama.h's type.
        unsafe {
            mem::transmute::<*mut c_void, Original>(address)(
                context,
                is_warming_up && !addresses::any(),
            )
        }
    }
}

/// `llama-server` asks this before it copies a sequence's state, for a checkpoint or its cache of prompts.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn llama_state_seq_get_size_ext(
    context: *mut c_void,
    sequence: i32,
    flags: u32,
) -> usize {
    type Original = unsafe extern "C-unwind" fn(*mut c_void, i32, u32) -> usize;
    static ORIGINAL: OnceLock<Option<Original>> = OnceLock::new();
    // SAFETY: the caller's own call, to the function of that name and of llama.h's type.
    let bytes = unsafe {
        let find = || {
            original(c"llama_state_seq_get_size_ext")
                .map(|it| mem::transmute::<*mut c_void, Original>(it))
        };
        ORIGINAL.get_or_init(find).map_or(0, |original| original(context, sequence, flags))
    };
    if addresses::any() {
        limit::expect_state(bytes as u64);
        guarded(|| engine::make_room_for(bytes as u64));
    }
    bytes
}
