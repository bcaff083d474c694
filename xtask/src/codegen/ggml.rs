//! The ggml bindings, from the headers of conda-forge's llama.cpp.

use anyhow::{Context, Result};

pub(super) const OUTPUT: &str = "crates/offramp-sys/src/ggml/generated.rs";
const HEADER: &str = "#include <ggml-backend.h>\n#include <ggml-cpu.h>\n#include <gguf.h>\n";

/// Every one is in `libggml-base`, also in that of llama.cpp's build 6191.
const FUNCTIONS: &str = "
    ggml_cpy ggml_free ggml_get_first_tensor ggml_get_next_tensor ggml_get_rows ggml_graph_add_node ggml_graph_clear
    ggml_graph_n_nodes ggml_graph_nodes ggml_graph_overhead_custom ggml_init ggml_is_contiguous ggml_is_quantized
    ggml_nbytes ggml_new_graph_custom ggml_new_tensor_2d ggml_op_name ggml_row_size ggml_set_name ggml_set_output
    ggml_set_rows ggml_tensor_overhead ggml_type_size ggml_version ggml_view_1d
    ggml_backend_alloc_ctx_tensors_from_buft ggml_backend_buffer_clear ggml_backend_buffer_get_base
    ggml_backend_buffer_get_size ggml_backend_buffer_get_usage ggml_backend_buffer_is_host ggml_backend_buft_is_host
    ggml_backend_dev_backend_reg ggml_backend_dev_type ggml_backend_get_device ggml_backend_graph_compute
    ggml_backend_name ggml_backend_reg_get_proc_address ggml_backend_synchronize ggml_backend_tensor_get
    ggml_backend_tensor_set ggml_backend_tensor_set_async
    ggml_backend_sched_alloc_graph ggml_backend_sched_free ggml_backend_sched_get_backend
    ggml_backend_sched_get_n_backends ggml_backend_sched_get_tensor_backend ggml_backend_sched_graph_compute_async
    ggml_backend_sched_reset ggml_backend_sched_set_eval_callback ggml_backend_sched_synchronize
    gguf_find_key gguf_get_kv_type gguf_get_n_tensors gguf_get_tensor_name gguf_get_tensor_size gguf_get_val_str
    gguf_get_val_u16 gguf_init_from_file";

pub(super) fn generate() -> Result<String> {
    let headers = crate::conda::llama_cpp()?.join("include");
    let bindings = bindgen::Builder::default()
        .header_contents("bindings.h", HEADER)
        .clang_arg(format!("-I{}", headers.display()))
        .allowlist_function(FUNCTIONS.split_whitespace().collect::<Vec<_>>().join("|"))
        .allowlist_type("ggml_tensor_flag|ggml_type_traits_cpu")
        .blocklist_type("ggml_op")
        .raw_line("pub type ggml_op = ::std::os::raw::c_uint;")
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .dynamic_library_name("Functions")
        .dynamic_link_require_all(true)
        .default_enum_style(bindgen::EnumVariation::Consts)
        .prepend_enum_name(false)
        .parse_callbacks(Box::new(super::BlockedTypesAreCopy))
        .layout_tests(false)
        .generate_comments(false)
        .disable_header_comment()
        .wrap_unsafe_ops(true)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()
        .context("it needs libclang")?;
    Ok(format!(
        "// Written by `cargo xtask codegen` from ggml's headers. Do not edit.\n\n{bindings}"
    ))
}
