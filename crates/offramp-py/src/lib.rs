//! `offramp._native`: the scheduler and the optimizers, for the Python package above it.
//!
//! It knows nothing of torch. Memory crosses as DLPack capsules, and a capsule owns its lease, so no
//! tensor can show bytes that the scheduler has given to another.

mod arrays;
mod capsule;
mod error;
mod files;
mod optimizer;
mod piece;
mod process;
mod report;
mod routing;
mod runtime;
mod sizes;
mod temporary;
mod waiting;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::files::{File, disk_folder, open_safetensors};
    #[pymodule_export]
    use crate::optimizer::Optimizer;
    #[pymodule_export]
    use crate::piece::{Piece, Source};
    #[pymodule_export]
    use crate::report::report;
    #[pymodule_export]
    use crate::routing::{Router, Routing};
    #[pymodule_export]
    use crate::runtime::Runtime;
    #[pymodule_export]
    use crate::sizes::{
        default_gpu_memory_bytes, default_memory_bytes, free_memory_bytes, parse_budget,
    };
    #[pymodule_export]
    use crate::temporary::temporary_bytes;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
