//! The program's own ggml, once it has been checked.

use std::ffi::{CStr, OsStr, c_char};
use std::fmt;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LAZY};
use offramp_sys::ggml::*;

use crate::{Error, ErrorKind};

/// What ggml puts before each tensor in a context.
const OBJECT_HEADER_BYTES: usize = 32;
const TRIAL_CONTEXT_BYTES: usize = 64 << 10;

type CpuTraits = unsafe extern "C" fn(ggml_type) -> *const ggml_type_traits_cpu;

/// A `libggml-base` whose tensors are laid out as this crate expects.
pub struct Ggml {
    pub(crate) api: Functions,
    pub(crate) ops: Ops,
}

/// This version's numbers for the operations that are added to graphs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ops {
    pub(crate) none: ggml_op,
    pub(crate) copy: ggml_op,
    pub(crate) get_rows: ggml_op,
    pub(crate) set_rows: ggml_op,
}

impl Ggml {
    /// Loads the library at `path`, and refuses it if a tensor that it makes has an unknown layout.
    ///
    /// # Safety
    ///
    /// The file must be a build of `libggml-base`.
    pub unsafe fn load(path: &Path) -> Result<Self, Error> {
        let refusal = |what: &dyn fmt::Display| {
            let remedy = "use another version of llama.cpp, or update Offramp";
            Error::new(ErrorKind::Unsupported, format!("{} {what}: {remedy}", path.display()))
        };
        // SAFETY: the caller's promise.
        let api = unsafe { Functions::new(path) }.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            refusal(&format!("is not a ggml that Offramp knows ({cause})"))
        })?;
        let ops = try_out(&api).ok_or_else(|| refusal(&"has an unknown tensor layout"))?;
        Ok(Self { api, ops })
    }

    /// The library's own functions. A preloaded library with the same names does not replace these.
    pub fn functions(&self) -> &Functions {
        &self.api
    }

    /// Its version, such as `0.12.0`.
    pub fn version(&self) -> String {
        // SAFETY: it returns a constant string.
        unsafe { text(self.api.ggml_version()) }
    }

    /// The table in which the CPU back end says what it converts a product's input to. It is in
    /// that back end's own library, of which a program loads one variant of several.
    ///
    /// # Safety
    ///
    /// `cpu` must be a live CPU back end, and the function must not be called after it is unloaded.
    pub(crate) unsafe fn cpu_traits(&self, cpu: ggml_backend_t) -> Option<CpuTraits> {
        let (api, mut found) = (&self.api, MaybeUninit::<libc::Dl_info>::uninit());
        // SAFETY: a registry entry is a static of its back end's library. `dladdr` fills `found`
        // when it succeeds, and `RTLD_NOLOAD` runs no code. The type is the header's.
        unsafe {
            let entry = api.ggml_backend_dev_backend_reg(api.ggml_backend_get_device(cpu));
            let path = (libc::dladdr(entry.cast(), found.as_mut_ptr()) != 0)
                .then(|| CStr::from_ptr(found.assume_init().dli_fname))?;
            let path = OsStr::from_bytes(path.to_bytes());
            let library = Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            Some(*library.get(c"ggml_get_type_traits_cpu").ok()?)
        }
    }
}

/// Has ggml make a few tensors, and looks for every field that this crate uses in its place.
fn try_out(api: &Functions) -> Option<Ops> {
    let mut room = vec![0u128; TRIAL_CONTEXT_BYTES / size_of::<u128>()];
    // SAFETY: the context lives in `room`, which is zeroed and far larger than these tensors, so
    // whatever their layout, the fields that are read are initialised. No pointer in them is followed.
    unsafe {
        if api.ggml_tensor_overhead() != size_of::<ggml_tensor>() + OBJECT_HEADER_BYTES {
            return None;
        }
        let mem_buffer = room.as_mut_ptr().cast();
        let context = api.ggml_init(ggml_init_params {
            mem_size: TRIAL_CONTEXT_BYTES,
            mem_buffer,
            no_alloc: false,
        });
        let table = api.ggml_new_tensor_2d(context, GGML_TYPE_F32, 3, 5);
        let ids = api.ggml_new_tensor_2d(context, GGML_TYPE_I32, 2, 1);
        let places = api.ggml_new_tensor_2d(context, GGML_TYPE_I64, 2, 1);
        let rows = api.ggml_get_rows(context, table, ids);
        let stored = api.ggml_set_rows(context, table, rows, places);
        let view = api.ggml_view_1d(context, table, 2, 24);
        let copied = api.ggml_cpy(context, view, view);
        api.ggml_set_name(view, c"v".as_ptr());
        api.ggml_set_output(view);
        let is_known = ((*table).ne, (*table).nb) == ([3, 5, 1, 1], [4, 12, 60, 60])
            && (*ids).type_ == GGML_TYPE_I32
            && (*table).buffer.is_null()
            && (&(*rows).src)[..3] == [table, ids, std::ptr::null_mut()]
            && (&(*stored).src)[..2] == [rows, places]
            && ((*view).view_src, (*view).view_offs) == (table, 24)
            && (*view).data.addr() == (*table).data.addr() + 24
            && (*view).flags == GGML_TENSOR_FLAG_OUTPUT as i32
            && (*view).name[0] == b'v' as c_char;
        let [none, copy, get_rows, set_rows] = [table, copied, rows, stored].map(|made| (*made).op);
        api.ggml_free(context);
        let has_names = || {
            [none, copy, get_rows, set_rows].map(|op| text(api.ggml_op_name(op)))
                == ["NONE", "CPY", "GET_ROWS", "SET_ROWS"]
        };
        (is_known && has_names()).then_some(Ops { none, copy, get_rows, set_rows })
    }
}

/// # Safety
///
/// `string` must end with a zero byte.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

impl fmt::Debug for Ggml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ggml {}", self.version())
    }
}
