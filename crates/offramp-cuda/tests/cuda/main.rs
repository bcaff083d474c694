//! Tests under `cuda::` run on a card and on the stand-in driver. Those under `cuda_standin::` need
//! the stand-in's controls. `cargo xtask matrix` runs both.

mod common;
mod engine;
#[path = "../../examples/own_kernel.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;
mod failures;
mod leases;
mod models;
mod standin_itself;

mod cuda {
    #[test]
    #[ignore = "needs a CUDA driver"]
    fn the_example_gets_its_sums() {
        crate::example::stream_layers().unwrap();
    }
}
