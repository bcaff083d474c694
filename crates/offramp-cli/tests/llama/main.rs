//! `offramp exec` on an unmodified llama.cpp, against the same llama.cpp alone.
//! `cargo xtask matrix --require llama` runs these tests.

mod failures;
mod memory;
mod outputs;
mod python;
mod results;
mod rig;
mod second_back_end;
mod server;
