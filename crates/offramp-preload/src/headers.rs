//! What a GGUF file's header says, as ggml has read it.

use std::collections::HashSet;
use std::ffi::{CStr, CString};

use offramp_sys::ggml::*;

use crate::library::api;

/// One file of a model.
#[derive(Debug)]
pub(crate) struct Header {
    pub(crate) tensor_bytes: u64,
    pub(crate) tensor_names: HashSet<CString>,
    /// Whether it goes on from the file that was read before it.
    pub(crate) is_a_later_part: bool,
}

impl Header {
    /// `None` for a file that llama.cpp never maps, such as an adapter or a projector.
    ///
    /// # Safety
    ///
    /// `gguf` must be live.
    pub(crate) unsafe fn of_a_model(gguf: *const gguf_context) -> Option<Self> {
        let api = api();
        // SAFETY: the caller's promise. Each value is read as the type that it has.
        unsafe {
            let find = |key: &CStr, type_| {
                Some(api.gguf_find_key(gguf, key.as_ptr()))
                    .filter(|&id| id >= 0 && api.gguf_get_kv_type(gguf, id) == type_)
            };
            let text = |key| {
                find(key, GGUF_TYPE_STRING)
                    .map(|id| CStr::from_ptr(api.gguf_get_val_str(gguf, id)).to_bytes())
            };
            let is_a_later_part = find(c"split.no", GGUF_TYPE_UINT16)
                .is_some_and(|id| api.gguf_get_val_u16(gguf, id) > 0);
            let is_a_model =
                !matches!(text(c"general.architecture"), None | Some(b"clip" | b"controlvector"))
                    && !matches!(text(c"general.type"), Some(b"adapter" | b"imatrix" | b"mmproj"));
            let tensors = 0..api.gguf_get_n_tensors(gguf);
            (is_a_model || is_a_later_part).then(|| Self {
                tensor_bytes: tensors
                    .clone()
                    .map(|id| api.gguf_get_tensor_size(gguf, id) as u64)
                    .sum(),
                tensor_names: tensors
                    .map(|id| CStr::from_ptr(api.gguf_get_tensor_name(gguf, id)).into())
                    .collect(),
                is_a_later_part,
            })
        }
    }
}
