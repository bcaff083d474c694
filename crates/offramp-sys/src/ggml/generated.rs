// Written by `cargo xtask codegen` from ggml's headers. Do not edit.

pub type ggml_op = ::std::os::raw::c_uint;

pub const GGML_STATUS_ALLOC_FAILED: ggml_status = -2;
pub const GGML_STATUS_FAILED: ggml_status = -1;
pub const GGML_STATUS_SUCCESS: ggml_status = 0;
pub const GGML_STATUS_ABORTED: ggml_status = 1;
pub type ggml_status = ::std::os::raw::c_int;
#[repr(C)]
#[derive(Debug)]
pub struct ggml_context {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct ggml_cgraph {
    _unused: [u8; 0],
}
pub const GGML_TYPE_F32: ggml_type = 0;
pub const GGML_TYPE_F16: ggml_type = 1;
pub const GGML_TYPE_Q4_0: ggml_type = 2;
pub const GGML_TYPE_Q4_1: ggml_type = 3;
pub const GGML_TYPE_Q5_0: ggml_type = 6;
pub const GGML_TYPE_Q5_1: ggml_type = 7;
pub const GGML_TYPE_Q8_0: ggml_type = 8;
pub const GGML_TYPE_Q8_1: ggml_type = 9;
pub const GGML_TYPE_Q2_K: ggml_type = 10;
pub const GGML_TYPE_Q3_K: ggml_type = 11;
pub const GGML_TYPE_Q4_K: ggml_type = 12;
pub const GGML_TYPE_Q5_K: ggml_type = 13;
pub const GGML_TYPE_Q6_K: ggml_type = 14;
pub const GGML_TYPE_Q8_K: ggml_type = 15;
pub const GGML_TYPE_IQ2_XXS: ggml_type = 16;
pub const GGML_TYPE_IQ2_XS: ggml_type = 17;
pub const GGML_TYPE_IQ3_XXS: ggml_type = 18;
pub const GGML_TYPE_IQ1_S: ggml_type = 19;
pub const GGML_TYPE_IQ4_NL: ggml_type = 20;
pub const GGML_TYPE_IQ3_S: ggml_type = 21;
pub const GGML_TYPE_IQ2_S: ggml_type = 22;
pub const GGML_TYPE_IQ4_XS: ggml_type = 23;
pub const GGML_TYPE_I8: ggml_type = 24;
pub const GGML_TYPE_I16: ggml_type = 25;
pub const GGML_TYPE_I32: ggml_type = 26;
pub const GGML_TYPE_I64: ggml_type = 27;
pub const GGML_TYPE_F64: ggml_type = 28;
pub const GGML_TYPE_IQ1_M: ggml_type = 29;
pub const GGML_TYPE_BF16: ggml_type = 30;
pub const GGML_TYPE_TQ1_0: ggml_type = 34;
pub const GGML_TYPE_TQ2_0: ggml_type = 35;
pub const GGML_TYPE_MXFP4: ggml_type = 39;
pub const GGML_TYPE_NVFP4: ggml_type = 40;
pub const GGML_TYPE_Q1_0: ggml_type = 41;
pub const GGML_TYPE_COUNT: ggml_type = 42;
pub type ggml_type = ::std::os::raw::c_uint;
pub const GGML_TENSOR_FLAG_INPUT: ggml_tensor_flag = 1;
pub const GGML_TENSOR_FLAG_OUTPUT: ggml_tensor_flag = 2;
pub const GGML_TENSOR_FLAG_PARAM: ggml_tensor_flag = 4;
pub const GGML_TENSOR_FLAG_LOSS: ggml_tensor_flag = 8;
pub const GGML_TENSOR_FLAG_COMPUTE: ggml_tensor_flag = 16;
pub type ggml_tensor_flag = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ggml_init_params {
    pub mem_size: usize,
    pub mem_buffer: *mut ::std::os::raw::c_void,
    pub no_alloc: bool,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ggml_tensor {
    pub type_: ggml_type,
    pub buffer: *mut ggml_backend_buffer,
    pub ne: [i64; 4usize],
    pub nb: [usize; 4usize],
    pub op: ggml_op,
    pub op_params: [i32; 16usize],
    pub flags: i32,
    pub src: [*mut ggml_tensor; 10usize],
    pub view_src: *mut ggml_tensor,
    pub view_offs: usize,
    pub data: *mut ::std::os::raw::c_void,
    pub name: [::std::os::raw::c_char; 64usize],
    pub extra: *mut ::std::os::raw::c_void,
    pub padding: [::std::os::raw::c_char; 8usize],
}
pub type ggml_from_float_t = ::std::option::Option<
    unsafe extern "C-unwind" fn(x: *const f32, y: *mut ::std::os::raw::c_void, k: i64),
>;
#[repr(C)]
#[derive(Debug)]
pub struct ggml_backend_buffer_type {
    _unused: [u8; 0],
}
pub type ggml_backend_buffer_type_t = *mut ggml_backend_buffer_type;
pub type ggml_backend_buffer_t = *mut ggml_backend_buffer;
#[repr(C)]
#[derive(Debug)]
pub struct ggml_backend {
    _unused: [u8; 0],
}
pub type ggml_backend_t = *mut ggml_backend;
#[repr(C)]
#[derive(Debug)]
pub struct ggml_backend_reg {
    _unused: [u8; 0],
}
pub type ggml_backend_reg_t = *mut ggml_backend_reg;
#[repr(C)]
#[derive(Debug)]
pub struct ggml_backend_device {
    _unused: [u8; 0],
}
pub type ggml_backend_dev_t = *mut ggml_backend_device;
pub const GGML_BACKEND_BUFFER_USAGE_ANY: ggml_backend_buffer_usage = 0;
pub const GGML_BACKEND_BUFFER_USAGE_WEIGHTS: ggml_backend_buffer_usage = 1;
pub const GGML_BACKEND_BUFFER_USAGE_COMPUTE: ggml_backend_buffer_usage = 2;
pub type ggml_backend_buffer_usage = ::std::os::raw::c_uint;
pub const GGML_BACKEND_DEVICE_TYPE_CPU: ggml_backend_dev_type = 0;
pub const GGML_BACKEND_DEVICE_TYPE_GPU: ggml_backend_dev_type = 1;
pub const GGML_BACKEND_DEVICE_TYPE_IGPU: ggml_backend_dev_type = 2;
pub const GGML_BACKEND_DEVICE_TYPE_ACCEL: ggml_backend_dev_type = 3;
pub const GGML_BACKEND_DEVICE_TYPE_META: ggml_backend_dev_type = 4;
pub type ggml_backend_dev_type = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct ggml_backend_sched {
    _unused: [u8; 0],
}
pub type ggml_backend_sched_t = *mut ggml_backend_sched;
pub type ggml_backend_sched_eval_callback = ::std::option::Option<
    unsafe extern "C-unwind" fn(
        t: *mut ggml_tensor,
        ask: bool,
        user_data: *mut ::std::os::raw::c_void,
    ) -> bool,
>;
pub type ggml_vec_dot_t = ::std::option::Option<
    unsafe extern "C-unwind" fn(
        n: ::std::os::raw::c_int,
        s: *mut f32,
        bs: usize,
        x: *const ::std::os::raw::c_void,
        bx: usize,
        y: *const ::std::os::raw::c_void,
        by: usize,
        nrc: ::std::os::raw::c_int,
    ),
>;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ggml_type_traits_cpu {
    pub from_float: ggml_from_float_t,
    pub vec_dot: ggml_vec_dot_t,
    pub vec_dot_type: ggml_type,
    pub nrows: i64,
}
pub const GGUF_TYPE_UINT8: gguf_type = 0;
pub const GGUF_TYPE_INT8: gguf_type = 1;
pub const GGUF_TYPE_UINT16: gguf_type = 2;
pub const GGUF_TYPE_INT16: gguf_type = 3;
pub const GGUF_TYPE_UINT32: gguf_type = 4;
pub const GGUF_TYPE_INT32: gguf_type = 5;
pub const GGUF_TYPE_FLOAT32: gguf_type = 6;
pub const GGUF_TYPE_BOOL: gguf_type = 7;
pub const GGUF_TYPE_STRING: gguf_type = 8;
pub const GGUF_TYPE_ARRAY: gguf_type = 9;
pub const GGUF_TYPE_UINT64: gguf_type = 10;
pub const GGUF_TYPE_INT64: gguf_type = 11;
pub const GGUF_TYPE_FLOAT64: gguf_type = 12;
pub const GGUF_TYPE_COUNT: gguf_type = 13;
pub type gguf_type = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct gguf_context {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct gguf_init_params {
    pub no_alloc: bool,
    pub ctx: *mut *mut ggml_context,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ggml_backend_buffer {
    pub _address: u8,
}
pub struct Functions {
    __library: ::libloading::Library,
    pub ggml_version: unsafe extern "C-unwind" fn() -> *const ::std::os::raw::c_char,
    pub ggml_nbytes: unsafe extern "C-unwind" fn(tensor: *const ggml_tensor) -> usize,
    pub ggml_type_size: unsafe extern "C-unwind" fn(type_: ggml_type) -> usize,
    pub ggml_row_size: unsafe extern "C-unwind" fn(type_: ggml_type, ne: i64) -> usize,
    pub ggml_op_name: unsafe extern "C-unwind" fn(
        op: ggml_op,
    ) -> *const ::std::os::raw::c_char,
    pub ggml_is_quantized: unsafe extern "C-unwind" fn(type_: ggml_type) -> bool,
    pub ggml_is_contiguous: unsafe extern "C-unwind" fn(
        tensor: *const ggml_tensor,
    ) -> bool,
    pub ggml_tensor_overhead: unsafe extern "C-unwind" fn() -> usize,
    pub ggml_init: unsafe extern "C-unwind" fn(
        params: ggml_init_params,
    ) -> *mut ggml_context,
    pub ggml_free: unsafe extern "C-unwind" fn(ctx: *mut ggml_context),
    pub ggml_new_tensor_2d: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        type_: ggml_type,
        ne0: i64,
        ne1: i64,
    ) -> *mut ggml_tensor,
    pub ggml_get_first_tensor: unsafe extern "C-unwind" fn(
        ctx: *const ggml_context,
    ) -> *mut ggml_tensor,
    pub ggml_get_next_tensor: unsafe extern "C-unwind" fn(
        ctx: *const ggml_context,
        tensor: *mut ggml_tensor,
    ) -> *mut ggml_tensor,
    pub ggml_set_name: unsafe extern "C-unwind" fn(
        tensor: *mut ggml_tensor,
        name: *const ::std::os::raw::c_char,
    ) -> *mut ggml_tensor,
    pub ggml_set_output: unsafe extern "C-unwind" fn(tensor: *mut ggml_tensor),
    pub ggml_cpy: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        b: *mut ggml_tensor,
    ) -> *mut ggml_tensor,
    pub ggml_view_1d: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        ne0: i64,
        offset: usize,
    ) -> *mut ggml_tensor,
    pub ggml_get_rows: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        b: *mut ggml_tensor,
    ) -> *mut ggml_tensor,
    pub ggml_set_rows: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        b: *mut ggml_tensor,
        c: *mut ggml_tensor,
    ) -> *mut ggml_tensor,
    pub ggml_new_graph_custom: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        size: usize,
        grads: bool,
    ) -> *mut ggml_cgraph,
    pub ggml_graph_clear: unsafe extern "C-unwind" fn(cgraph: *mut ggml_cgraph),
    pub ggml_graph_nodes: unsafe extern "C-unwind" fn(
        cgraph: *mut ggml_cgraph,
    ) -> *mut *mut ggml_tensor,
    pub ggml_graph_n_nodes: unsafe extern "C-unwind" fn(
        cgraph: *mut ggml_cgraph,
    ) -> ::std::os::raw::c_int,
    pub ggml_graph_add_node: unsafe extern "C-unwind" fn(
        cgraph: *mut ggml_cgraph,
        tensor: *mut ggml_tensor,
    ),
    pub ggml_graph_overhead_custom: unsafe extern "C-unwind" fn(
        size: usize,
        grads: bool,
    ) -> usize,
    pub ggml_backend_alloc_ctx_tensors_from_buft: unsafe extern "C-unwind" fn(
        ctx: *mut ggml_context,
        buft: ggml_backend_buffer_type_t,
    ) -> *mut ggml_backend_buffer,
    pub ggml_backend_buft_is_host: unsafe extern "C-unwind" fn(
        buft: ggml_backend_buffer_type_t,
    ) -> bool,
    pub ggml_backend_buffer_get_base: unsafe extern "C-unwind" fn(
        buffer: ggml_backend_buffer_t,
    ) -> *mut ::std::os::raw::c_void,
    pub ggml_backend_buffer_get_size: unsafe extern "C-unwind" fn(
        buffer: ggml_backend_buffer_t,
    ) -> usize,
    pub ggml_backend_buffer_clear: unsafe extern "C-unwind" fn(
        buffer: ggml_backend_buffer_t,
        value: u8,
    ),
    pub ggml_backend_buffer_is_host: unsafe extern "C-unwind" fn(
        buffer: ggml_backend_buffer_t,
    ) -> bool,
    pub ggml_backend_buffer_get_usage: unsafe extern "C-unwind" fn(
        buffer: ggml_backend_buffer_t,
    ) -> ggml_backend_buffer_usage,
    pub ggml_backend_name: unsafe extern "C-unwind" fn(
        backend: ggml_backend_t,
    ) -> *const ::std::os::raw::c_char,
    pub ggml_backend_tensor_set_async: unsafe extern "C-unwind" fn(
        backend: ggml_backend_t,
        tensor: *mut ggml_tensor,
        data: *const ::std::os::raw::c_void,
        offset: usize,
        size: usize,
    ),
    pub ggml_backend_tensor_set: unsafe extern "C-unwind" fn(
        tensor: *mut ggml_tensor,
        data: *const ::std::os::raw::c_void,
        offset: usize,
        size: usize,
    ),
    pub ggml_backend_tensor_get: unsafe extern "C-unwind" fn(
        tensor: *const ggml_tensor,
        data: *mut ::std::os::raw::c_void,
        offset: usize,
        size: usize,
    ),
    pub ggml_backend_synchronize: unsafe extern "C-unwind" fn(backend: ggml_backend_t),
    pub ggml_backend_graph_compute: unsafe extern "C-unwind" fn(
        backend: ggml_backend_t,
        cgraph: *mut ggml_cgraph,
    ) -> ggml_status,
    pub ggml_backend_get_device: unsafe extern "C-unwind" fn(
        backend: ggml_backend_t,
    ) -> ggml_backend_dev_t,
    pub ggml_backend_dev_type: unsafe extern "C-unwind" fn(
        device: ggml_backend_dev_t,
    ) -> ggml_backend_dev_type,
    pub ggml_backend_dev_backend_reg: unsafe extern "C-unwind" fn(
        device: ggml_backend_dev_t,
    ) -> ggml_backend_reg_t,
    pub ggml_backend_reg_get_proc_address: unsafe extern "C-unwind" fn(
        reg: ggml_backend_reg_t,
        name: *const ::std::os::raw::c_char,
    ) -> *mut ::std::os::raw::c_void,
    pub ggml_backend_sched_free: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
    ),
    pub ggml_backend_sched_get_n_backends: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
    ) -> ::std::os::raw::c_int,
    pub ggml_backend_sched_get_backend: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
        i: ::std::os::raw::c_int,
    ) -> ggml_backend_t,
    pub ggml_backend_sched_get_tensor_backend: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
        node: *mut ggml_tensor,
    ) -> ggml_backend_t,
    pub ggml_backend_sched_alloc_graph: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
        graph: *mut ggml_cgraph,
    ) -> bool,
    pub ggml_backend_sched_graph_compute_async: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
        graph: *mut ggml_cgraph,
    ) -> ggml_status,
    pub ggml_backend_sched_synchronize: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
    ),
    pub ggml_backend_sched_reset: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
    ),
    pub ggml_backend_sched_set_eval_callback: unsafe extern "C-unwind" fn(
        sched: ggml_backend_sched_t,
        callback: ggml_backend_sched_eval_callback,
        user_data: *mut ::std::os::raw::c_void,
    ),
    pub gguf_init_from_file: unsafe extern "C-unwind" fn(
        fname: *const ::std::os::raw::c_char,
        params: gguf_init_params,
    ) -> *mut gguf_context,
    pub gguf_find_key: unsafe extern "C-unwind" fn(
        ctx: *const gguf_context,
        key: *const ::std::os::raw::c_char,
    ) -> i64,
    pub gguf_get_kv_type: unsafe extern "C-unwind" fn(
        ctx: *const gguf_context,
        key_id: i64,
    ) -> gguf_type,
    pub gguf_get_val_u16: unsafe extern "C-unwind" fn(
        ctx: *const gguf_context,
        key_id: i64,
    ) -> u16,
    pub gguf_get_val_str: unsafe extern "C-unwind" fn(
        ctx: *const gguf_context,
        key_id: i64,
    ) -> *const ::std::os::raw::c_char,
    pub gguf_get_n_tensors: unsafe extern "C-unwind" fn(ctx: *const gguf_context) -> i64,
    pub gguf_get_tensor_name: unsafe extern "C-unwind" fn(
        ctx: *const gguf_context,
        tensor_id: i64,
    ) -> *const ::std::os::raw::c_char,
    pub gguf_get_tensor_size: unsafe extern "C-unwind" fn(
        ctx: *const gguf_context,
        tensor_id: i64,
    ) -> usize,
}
impl Functions {
    pub unsafe fn new<P>(path: P) -> Result<Self, ::libloading::Error>
    where
        P: AsRef<::std::ffi::OsStr>,
    {
        let path = path.as_ref();
        let library = unsafe { ::libloading::Library::new(path) }?;
        unsafe { Self::from_library(library) }
    }
    pub unsafe fn from_library<L>(library: L) -> Result<Self, ::libloading::Error>
    where
        L: Into<::libloading::Library>,
    {
        let __library = library.into();
        let ggml_version = unsafe { __library.get(b"ggml_version\0") }.map(|sym| *sym)?;
        let ggml_nbytes = unsafe { __library.get(b"ggml_nbytes\0") }.map(|sym| *sym)?;
        let ggml_type_size = unsafe { __library.get(b"ggml_type_size\0") }
            .map(|sym| *sym)?;
        let ggml_row_size = unsafe { __library.get(b"ggml_row_size\0") }
            .map(|sym| *sym)?;
        let ggml_op_name = unsafe { __library.get(b"ggml_op_name\0") }.map(|sym| *sym)?;
        let ggml_is_quantized = unsafe { __library.get(b"ggml_is_quantized\0") }
            .map(|sym| *sym)?;
        let ggml_is_contiguous = unsafe { __library.get(b"ggml_is_contiguous\0") }
            .map(|sym| *sym)?;
        let ggml_tensor_overhead = unsafe { __library.get(b"ggml_tensor_overhead\0") }
            .map(|sym| *sym)?;
        let ggml_init = unsafe { __library.get(b"ggml_init\0") }.map(|sym| *sym)?;
        let ggml_free = unsafe { __library.get(b"ggml_free\0") }.map(|sym| *sym)?;
        let ggml_new_tensor_2d = unsafe { __library.get(b"ggml_new_tensor_2d\0") }
            .map(|sym| *sym)?;
        let ggml_get_first_tensor = unsafe { __library.get(b"ggml_get_first_tensor\0") }
            .map(|sym| *sym)?;
        let ggml_get_next_tensor = unsafe { __library.get(b"ggml_get_next_tensor\0") }
            .map(|sym| *sym)?;
        let ggml_set_name = unsafe { __library.get(b"ggml_set_name\0") }
            .map(|sym| *sym)?;
        let ggml_set_output = unsafe { __library.get(b"ggml_set_output\0") }
            .map(|sym| *sym)?;
        let ggml_cpy = unsafe { __library.get(b"ggml_cpy\0") }.map(|sym| *sym)?;
        let ggml_view_1d = unsafe { __library.get(b"ggml_view_1d\0") }.map(|sym| *sym)?;
        let ggml_get_rows = unsafe { __library.get(b"ggml_get_rows\0") }
            .map(|sym| *sym)?;
        let ggml_set_rows = unsafe { __library.get(b"ggml_set_rows\0") }
            .map(|sym| *sym)?;
        let ggml_new_graph_custom = unsafe { __library.get(b"ggml_new_graph_custom\0") }
            .map(|sym| *sym)?;
        let ggml_graph_clear = unsafe { __library.get(b"ggml_graph_clear\0") }
            .map(|sym| *sym)?;
        let ggml_graph_nodes = unsafe { __library.get(b"ggml_graph_nodes\0") }
            .map(|sym| *sym)?;
        let ggml_graph_n_nodes = unsafe { __library.get(b"ggml_graph_n_nodes\0") }
            .map(|sym| *sym)?;
        let ggml_graph_add_node = unsafe { __library.get(b"ggml_graph_add_node\0") }
            .map(|sym| *sym)?;
        let ggml_graph_overhead_custom = unsafe {
            __library.get(b"ggml_graph_overhead_custom\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_alloc_ctx_tensors_from_buft = unsafe {
            __library.get(b"ggml_backend_alloc_ctx_tensors_from_buft\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_buft_is_host = unsafe {
            __library.get(b"ggml_backend_buft_is_host\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_buffer_get_base = unsafe {
            __library.get(b"ggml_backend_buffer_get_base\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_buffer_get_size = unsafe {
            __library.get(b"ggml_backend_buffer_get_size\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_buffer_clear = unsafe {
            __library.get(b"ggml_backend_buffer_clear\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_buffer_is_host = unsafe {
            __library.get(b"ggml_backend_buffer_is_host\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_buffer_get_usage = unsafe {
            __library.get(b"ggml_backend_buffer_get_usage\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_name = unsafe { __library.get(b"ggml_backend_name\0") }
            .map(|sym| *sym)?;
        let ggml_backend_tensor_set_async = unsafe {
            __library.get(b"ggml_backend_tensor_set_async\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_tensor_set = unsafe {
            __library.get(b"ggml_backend_tensor_set\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_tensor_get = unsafe {
            __library.get(b"ggml_backend_tensor_get\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_synchronize = unsafe {
            __library.get(b"ggml_backend_synchronize\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_graph_compute = unsafe {
            __library.get(b"ggml_backend_graph_compute\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_get_device = unsafe {
            __library.get(b"ggml_backend_get_device\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_dev_type = unsafe { __library.get(b"ggml_backend_dev_type\0") }
            .map(|sym| *sym)?;
        let ggml_backend_dev_backend_reg = unsafe {
            __library.get(b"ggml_backend_dev_backend_reg\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_reg_get_proc_address = unsafe {
            __library.get(b"ggml_backend_reg_get_proc_address\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_free = unsafe {
            __library.get(b"ggml_backend_sched_free\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_get_n_backends = unsafe {
            __library.get(b"ggml_backend_sched_get_n_backends\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_get_backend = unsafe {
            __library.get(b"ggml_backend_sched_get_backend\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_get_tensor_backend = unsafe {
            __library.get(b"ggml_backend_sched_get_tensor_backend\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_alloc_graph = unsafe {
            __library.get(b"ggml_backend_sched_alloc_graph\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_graph_compute_async = unsafe {
            __library.get(b"ggml_backend_sched_graph_compute_async\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_synchronize = unsafe {
            __library.get(b"ggml_backend_sched_synchronize\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_reset = unsafe {
            __library.get(b"ggml_backend_sched_reset\0")
        }
            .map(|sym| *sym)?;
        let ggml_backend_sched_set_eval_callback = unsafe {
            __library.get(b"ggml_backend_sched_set_eval_callback\0")
        }
            .map(|sym| *sym)?;
        let gguf_init_from_file = unsafe { __library.get(b"gguf_init_from_file\0") }
            .map(|sym| *sym)?;
        let gguf_find_key = unsafe { __library.get(b"gguf_find_key\0") }
            .map(|sym| *sym)?;
        let gguf_get_kv_type = unsafe { __library.get(b"gguf_get_kv_type\0") }
            .map(|sym| *sym)?;
        let gguf_get_val_u16 = unsafe { __library.get(b"gguf_get_val_u16\0") }
            .map(|sym| *sym)?;
        let gguf_get_val_str = unsafe { __library.get(b"gguf_get_val_str\0") }
            .map(|sym| *sym)?;
        let gguf_get_n_tensors = unsafe { __library.get(b"gguf_get_n_tensors\0") }
            .map(|sym| *sym)?;
        let gguf_get_tensor_name = unsafe { __library.get(b"gguf_get_tensor_name\0") }
            .map(|sym| *sym)?;
        let gguf_get_tensor_size = unsafe { __library.get(b"gguf_get_tensor_size\0") }
            .map(|sym| *sym)?;
        Ok(Functions {
            __library,
            ggml_version,
            ggml_nbytes,
            ggml_type_size,
            ggml_row_size,
            ggml_op_name,
            ggml_is_quantized,
            ggml_is_contiguous,
            ggml_tensor_overhead,
            ggml_init,
            ggml_free,
            ggml_new_tensor_2d,
            ggml_get_first_tensor,
            ggml_get_next_tensor,
            ggml_set_name,
            ggml_set_output,
            ggml_cpy,
            ggml_view_1d,
            ggml_get_rows,
            ggml_set_rows,
            ggml_new_graph_custom,
            ggml_graph_clear,
            ggml_graph_nodes,
            ggml_graph_n_nodes,
            ggml_graph_add_node,
            ggml_graph_overhead_custom,
            ggml_backend_alloc_ctx_tensors_from_buft,
            ggml_backend_buft_is_host,
            ggml_backend_buffer_get_base,
            ggml_backend_buffer_get_size,
            ggml_backend_buffer_clear,
            ggml_backend_buffer_is_host,
            ggml_backend_buffer_get_usage,
            ggml_backend_name,
            ggml_backend_tensor_set_async,
            ggml_backend_tensor_set,
            ggml_backend_tensor_get,
            ggml_backend_synchronize,
            ggml_backend_graph_compute,
            ggml_backend_get_device,
            ggml_backend_dev_type,
            ggml_backend_dev_backend_reg,
            ggml_backend_reg_get_proc_address,
            ggml_backend_sched_free,
            ggml_backend_sched_get_n_backends,
            ggml_backend_sched_get_backend,
            ggml_backend_sched_get_tensor_backend,
            ggml_backend_sched_alloc_graph,
            ggml_backend_sched_graph_compute_async,
            ggml_backend_sched_synchronize,
            ggml_backend_sched_reset,
            ggml_backend_sched_set_eval_callback,
            gguf_init_from_file,
            gguf_find_key,
            gguf_get_kv_type,
            gguf_get_val_u16,
            gguf_get_val_str,
            gguf_get_n_tensors,
            gguf_get_tensor_name,
            gguf_get_tensor_size,
        })
    }
    pub unsafe fn ggml_version(&self) -> *const ::std::os::raw::c_char {
        unsafe { (self.ggml_version)() }
    }
    pub unsafe fn ggml_nbytes(&self, tensor: *const ggml_tensor) -> usize {
        unsafe { (self.ggml_nbytes)(tensor) }
    }
    pub unsafe fn ggml_type_size(&self, type_: ggml_type) -> usize {
        unsafe { (self.ggml_type_size)(type_) }
    }
    pub unsafe fn ggml_row_size(&self, type_: ggml_type, ne: i64) -> usize {
        unsafe { (self.ggml_row_size)(type_, ne) }
    }
    pub unsafe fn ggml_op_name(&self, op: ggml_op) -> *const ::std::os::raw::c_char {
        unsafe { (self.ggml_op_name)(op) }
    }
    pub unsafe fn ggml_is_quantized(&self, type_: ggml_type) -> bool {
        unsafe { (self.ggml_is_quantized)(type_) }
    }
    pub unsafe fn ggml_is_contiguous(&self, tensor: *const ggml_tensor) -> bool {
        unsafe { (self.ggml_is_contiguous)(tensor) }
    }
    pub unsafe fn ggml_tensor_overhead(&self) -> usize {
        unsafe { (self.ggml_tensor_overhead)() }
    }
    pub unsafe fn ggml_init(&self, params: ggml_init_params) -> *mut ggml_context {
        unsafe { (self.ggml_init)(params) }
    }
    pub unsafe fn ggml_free(&self, ctx: *mut ggml_context) {
        unsafe { (self.ggml_free)(ctx) }
    }
    pub unsafe fn ggml_new_tensor_2d(
        &self,
        ctx: *mut ggml_context,
        type_: ggml_type,
        ne0: i64,
        ne1: i64,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_new_tensor_2d)(ctx, type_, ne0, ne1) }
    }
    pub unsafe fn ggml_get_first_tensor(
        &self,
        ctx: *const ggml_context,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_get_first_tensor)(ctx) }
    }
    pub unsafe fn ggml_get_next_tensor(
        &self,
        ctx: *const ggml_context,
        tensor: *mut ggml_tensor,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_get_next_tensor)(ctx, tensor) }
    }
    pub unsafe fn ggml_set_name(
        &self,
        tensor: *mut ggml_tensor,
        name: *const ::std::os::raw::c_char,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_set_name)(tensor, name) }
    }
    pub unsafe fn ggml_set_output(&self, tensor: *mut ggml_tensor) {
        unsafe { (self.ggml_set_output)(tensor) }
    }
    pub unsafe fn ggml_cpy(
        &self,
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        b: *mut ggml_tensor,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_cpy)(ctx, a, b) }
    }
    pub unsafe fn ggml_view_1d(
        &self,
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        ne0: i64,
        offset: usize,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_view_1d)(ctx, a, ne0, offset) }
    }
    pub unsafe fn ggml_get_rows(
        &self,
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        b: *mut ggml_tensor,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_get_rows)(ctx, a, b) }
    }
    pub unsafe fn ggml_set_rows(
        &self,
        ctx: *mut ggml_context,
        a: *mut ggml_tensor,
        b: *mut ggml_tensor,
        c: *mut ggml_tensor,
    ) -> *mut ggml_tensor {
        unsafe { (self.ggml_set_rows)(ctx, a, b, c) }
    }
    pub unsafe fn ggml_new_graph_custom(
        &self,
        ctx: *mut ggml_context,
        size: usize,
        grads: bool,
    ) -> *mut ggml_cgraph {
        unsafe { (self.ggml_new_graph_custom)(ctx, size, grads) }
    }
    pub unsafe fn ggml_graph_clear(&self, cgraph: *mut ggml_cgraph) {
        unsafe { (self.ggml_graph_clear)(cgraph) }
    }
    pub unsafe fn ggml_graph_nodes(
        &self,
        cgraph: *mut ggml_cgraph,
    ) -> *mut *mut ggml_tensor {
        unsafe { (self.ggml_graph_nodes)(cgraph) }
    }
    pub unsafe fn ggml_graph_n_nodes(
        &self,
        cgraph: *mut ggml_cgraph,
    ) -> ::std::os::raw::c_int {
        unsafe { (self.ggml_graph_n_nodes)(cgraph) }
    }
    pub unsafe fn ggml_graph_add_node(
        &self,
        cgraph: *mut ggml_cgraph,
        tensor: *mut ggml_tensor,
    ) {
        unsafe { (self.ggml_graph_add_node)(cgraph, tensor) }
    }
    pub unsafe fn ggml_graph_overhead_custom(&self, size: usize, grads: bool) -> usize {
        unsafe { (self.ggml_graph_overhead_custom)(size, grads) }
    }
    pub unsafe fn ggml_backend_alloc_ctx_tensors_from_buft(
        &self,
        ctx: *mut ggml_context,
        buft: ggml_backend_buffer_type_t,
    ) -> *mut ggml_backend_buffer {
        unsafe { (self.ggml_backend_alloc_ctx_tensors_from_buft)(ctx, buft) }
    }
    pub unsafe fn ggml_backend_buft_is_host(
        &self,
        buft: ggml_backend_buffer_type_t,
    ) -> bool {
        unsafe { (self.ggml_backend_buft_is_host)(buft) }
    }
    pub unsafe fn ggml_backend_buffer_get_base(
        &self,
        buffer: ggml_backend_buffer_t,
    ) -> *mut ::std::os::raw::c_void {
        unsafe { (self.ggml_backend_buffer_get_base)(buffer) }
    }
    pub unsafe fn ggml_backend_buffer_get_size(
        &self,
        buffer: ggml_backend_buffer_t,
    ) -> usize {
        unsafe { (self.ggml_backend_buffer_get_size)(buffer) }
    }
    pub unsafe fn ggml_backend_buffer_clear(
        &self,
        buffer: ggml_backend_buffer_t,
        value: u8,
    ) {
        unsafe { (self.ggml_backend_buffer_clear)(buffer, value) }
    }
    pub unsafe fn ggml_backend_buffer_is_host(
        &self,
        buffer: ggml_backend_buffer_t,
    ) -> bool {
        unsafe { (self.ggml_backend_buffer_is_host)(buffer) }
    }
    pub unsafe fn ggml_backend_buffer_get_usage(
        &self,
        buffer: ggml_backend_buffer_t,
    ) -> ggml_backend_buffer_usage {
        unsafe { (self.ggml_backend_buffer_get_usage)(buffer) }
    }
    pub unsafe fn ggml_backend_name(
        &self,
        backend: ggml_backend_t,
    ) -> *const ::std::os::raw::c_char {
        unsafe { (self.ggml_backend_name)(backend) }
    }
    pub unsafe fn ggml_backend_tensor_set_async(
        &self,
        backend: ggml_backend_t,
        tensor: *mut ggml_tensor,
        data: *const ::std::os::raw::c_void,
        offset: usize,
        size: usize,
    ) {
        unsafe {
            (self.ggml_backend_tensor_set_async)(backend, tensor, data, offset, size)
        }
    }
    pub unsafe fn ggml_backend_tensor_set(
        &self,
        tensor: *mut ggml_tensor,
        data: *const ::std::os::raw::c_void,
        offset: usize,
        size: usize,
    ) {
        unsafe { (self.ggml_backend_tensor_set)(tensor, data, offset, size) }
    }
    pub unsafe fn ggml_backend_tensor_get(
        &self,
        tensor: *const ggml_tensor,
        data: *mut ::std::os::raw::c_void,
        offset: usize,
        size: usize,
    ) {
        unsafe { (self.ggml_backend_tensor_get)(tensor, data, offset, size) }
    }
    pub unsafe fn ggml_backend_synchronize(&self, backend: ggml_backend_t) {
        unsafe { (self.ggml_backend_synchronize)(backend) }
    }
    pub unsafe fn ggml_backend_graph_compute(
        &self,
        backend: ggml_backend_t,
        cgraph: *mut ggml_cgraph,
    ) -> ggml_status {
        unsafe { (self.ggml_backend_graph_compute)(backend, cgraph) }
    }
    pub unsafe fn ggml_backend_get_device(
        &self,
        backend: ggml_backend_t,
    ) -> ggml_backend_dev_t {
        unsafe { (self.ggml_backend_get_device)(backend) }
    }
    pub unsafe fn ggml_backend_dev_type(
        &self,
        device: ggml_backend_dev_t,
    ) -> ggml_backend_dev_type {
        unsafe { (self.ggml_backend_dev_type)(device) }
    }
    pub unsafe fn ggml_backend_dev_backend_reg(
        &self,
        device: ggml_backend_dev_t,
    ) -> ggml_backend_reg_t {
        unsafe { (self.ggml_backend_dev_backend_reg)(device) }
    }
    pub unsafe fn ggml_backend_reg_get_proc_address(
        &self,
        reg: ggml_backend_reg_t,
        name: *const ::std::os::raw::c_char,
    ) -> *mut ::std::os::raw::c_void {
        unsafe { (self.ggml_backend_reg_get_proc_address)(reg, name) }
    }
    pub unsafe fn ggml_backend_sched_free(&self, sched: ggml_backend_sched_t) {
        unsafe { (self.ggml_backend_sched_free)(sched) }
    }
    pub unsafe fn ggml_backend_sched_get_n_backends(
        &self,
        sched: ggml_backend_sched_t,
    ) -> ::std::os::raw::c_int {
        unsafe { (self.ggml_backend_sched_get_n_backends)(sched) }
    }
    pub unsafe fn ggml_backend_sched_get_backend(
        &self,
        sched: ggml_backend_sched_t,
        i: ::std::os::raw::c_int,
    ) -> ggml_backend_t {
        unsafe { (self.ggml_backend_sched_get_backend)(sched, i) }
    }
    pub unsafe fn ggml_backend_sched_get_tensor_backend(
        &self,
        sched: ggml_backend_sched_t,
        node: *mut ggml_tensor,
    ) -> ggml_backend_t {
        unsafe { (self.ggml_backend_sched_get_tensor_backend)(sched, node) }
    }
    pub unsafe fn ggml_backend_sched_alloc_graph(
        &self,
        sched: ggml_backend_sched_t,
        graph: *mut ggml_cgraph,
    ) -> bool {
        unsafe { (self.ggml_backend_sched_alloc_graph)(sched, graph) }
    }
    pub unsafe fn ggml_backend_sched_graph_compute_async(
        &self,
        sched: ggml_backend_sched_t,
        graph: *mut ggml_cgraph,
    ) -> ggml_status {
        unsafe { (self.ggml_backend_sched_graph_compute_async)(sched, graph) }
    }
    pub unsafe fn ggml_backend_sched_synchronize(&self, sched: ggml_backend_sched_t) {
        unsafe { (self.ggml_backend_sched_synchronize)(sched) }
    }
    pub unsafe fn ggml_backend_sched_reset(&self, sched: ggml_backend_sched_t) {
        unsafe { (self.ggml_backend_sched_reset)(sched) }
    }
    pub unsafe fn ggml_backend_sched_set_eval_callback(
        &self,
        sched: ggml_backend_sched_t,
        callback: ggml_backend_sched_eval_callback,
        user_data: *mut ::std::os::raw::c_void,
    ) {
        unsafe {
            (self.ggml_backend_sched_set_eval_callback)(sched, callback, user_data)
        }
    }
    pub unsafe fn gguf_init_from_file(
        &self,
        fname: *const ::std::os::raw::c_char,
        params: gguf_init_params,
    ) -> *mut gguf_context {
        unsafe { (self.gguf_init_from_file)(fname, params) }
    }
    pub unsafe fn gguf_find_key(
        &self,
        ctx: *const gguf_context,
        key: *const ::std::os::raw::c_char,
    ) -> i64 {
        unsafe { (self.gguf_find_key)(ctx, key) }
    }
    pub unsafe fn gguf_get_kv_type(
        &self,
        ctx: *const gguf_context,
        key_id: i64,
    ) -> gguf_type {
        unsafe { (self.gguf_get_kv_type)(ctx, key_id) }
    }
    pub unsafe fn gguf_get_val_u16(&self, ctx: *const gguf_context, key_id: i64) -> u16 {
        unsafe { (self.gguf_get_val_u16)(ctx, key_id) }
    }
    pub unsafe fn gguf_get_val_str(
        &self,
        ctx: *const gguf_context,
        key_id: i64,
    ) -> *const ::std::os::raw::c_char {
        unsafe { (self.gguf_get_val_str)(ctx, key_id) }
    }
    pub unsafe fn gguf_get_n_tensors(&self, ctx: *const gguf_context) -> i64 {
        unsafe { (self.gguf_get_n_tensors)(ctx) }
    }
    pub unsafe fn gguf_get_tensor_name(
        &self,
        ctx: *const gguf_context,
        tensor_id: i64,
    ) -> *const ::std::os::raw::c_char {
        unsafe { (self.gguf_get_tensor_name)(ctx, tensor_id) }
    }
    pub unsafe fn gguf_get_tensor_size(
        &self,
        ctx: *const gguf_context,
        tensor_id: i64,
    ) -> usize {
        unsafe { (self.gguf_get_tensor_size)(ctx, tensor_id) }
    }
}
