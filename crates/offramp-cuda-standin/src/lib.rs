//! A stand-in for `libcuda.so.1`, for tests only. It is never shipped, and its speed means nothing.
//!
//! Each stream is a thread that works through its queue with seeded delays, so only events order
//! one stream against another. Device addresses are inaccessible mappings, so the host faults on
//! them. It refuses what the driver's documentation refuses or leaves undefined, and says why on
//! standard error. It shares no code or declaration with the crates that it tests.
//!
//! `offramp_testing::cuda::StandIn` changes its settings, injects failures and reads its counts. A
//! whole process takes its settings from the environment:
//!
//! ```sh
//! OFFRAMP_CUDA_STANDIN="version=11080 devices=1" LD_LIBRARY_PATH=target/debug/cuda-standin offramp doctor
//! ```

/// Exports driver functions. Each body runs with the driver locked, under the name that it gives first.
macro_rules! entry_points {
    ($(fn $name:ident($driver:pat_param $(, $argument:ident: $kind:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, clippy::too_many_arguments)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> crate::status::Code {
            crate::driver::call(stringify!($name), |$driver| $body)
        }
    )*};
}

mod driver;
mod status;
