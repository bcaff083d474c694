//! The verbs bindings, from the installed headers.

use std::fmt::Write;

use anyhow::{Context, Result};

pub(super) const OUTPUT: &str = "crates/offramp-sys/src/verbs/generated.rs";
const HEADER: &str = "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n";

/// Every one is in rdma-core 28, the oldest that the table should load from.
const FUNCTIONS: &str = "
    ibv_ack_cq_events ibv_alloc_pd ibv_close_device ibv_create_comp_channel ibv_create_cq ibv_dealloc_pd ibv_dereg_mr
    ibv_destroy_comp_channel ibv_destroy_cq ibv_destroy_qp ibv_free_device_list ibv_get_cq_event ibv_get_device_list
    ibv_get_device_name ibv_open_device ibv_query_device ibv_reg_mr ibv_wc_status_str
    rdma_accept rdma_ack_cm_event rdma_bind_addr rdma_connect rdma_create_event_channel rdma_create_id rdma_create_qp
    rdma_destroy_event_channel rdma_destroy_id rdma_disconnect rdma_event_str rdma_get_cm_event rdma_get_src_port
    rdma_listen rdma_reject rdma_resolve_addr rdma_resolve_route rdma_set_option";
const FLAGS: &str = "ibv_access_flags|ibv_send_flags";
/// Their layouts differ between architectures, so they come from the libc crate.
const FROM_LIBC: &str =
    "pthread_cond_t pthread_mutex_t sockaddr sockaddr_in sockaddr_in6 sockaddr_storage";

pub(super) fn generate() -> Result<String> {
    let either = |names: &str| names.split_whitespace().collect::<Vec<_>>().join("|");
    let bindings = bindgen::Builder::default()
        .header_contents("verbs.h", HEADER)
        .allowlist_function(either(FUNCTIONS))
        .allowlist_type(FLAGS)
        .allowlist_var("RDMA_OPTION_ID.*")
        .blocklist_type(format!(
            "{}|__pthread.*|__atomic.*|in6?_addr.*|in_port_t|sa_family_t",
            either(FROM_LIBC)
        ))
        .parse_callbacks(Box::new(super::BlockedTypesAreCopy))
        .dynamic_library_name("Functions")
        .dynamic_link_require_all(true)
        .default_enum_style(bindgen::EnumVariation::Consts)
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate_comments(false)
        .disable_header_comment()
        .wrap_unsafe_ops(true)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()
        .context("it needs libclang, libibverbs-dev and librdmacm-dev")?;

    let mut text = String::from(
        "// Written by `cargo xtask codegen` from rdma-core's headers. Do not edit.\n\n",
    );
    writeln!(text, "use libc::{{{}}};\n\n{bindings}", FROM_LIBC.replace(' ', ", "))?;
    text += "#[cfg(feature = \"rdma-sys\")]\nimpl Functions {\n    pub(super) unsafe fn linked() -> Self {\n";
    text +=
        "        Self {\n            __library: libloading::os::unix::Library::this().into(),\n";
    for name in FUNCTIONS.split_whitespace() {
        writeln!(
            text,
            "            {name}: unsafe {{ ::std::mem::transmute(rdma_sys::{name} as *const ()) }},"
        )?;
    }
    Ok(text + "        }\n    }\n}\n")
}
