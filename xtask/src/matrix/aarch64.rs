//! The `aarch64` cell: it builds the workspace for Arm, and runs the kernel's tests under emulation.

use std::path::PathBuf;

use anyhow::Result;
use offramp_testing::process::complete;

use super::{Outcome, count_passes};
use crate::cargo::{cargo, has_target};
use crate::conda;

const TARGET: &str = "aarch64-unknown-linux-gnu";

pub(super) fn run() -> Result<Outcome> {
    let compiler = (!has_target(TARGET)).then(compiler_with_sources).transpose()?;
    let for_arm = |words: &str| {
        let (mut command, prefix) = (cargo(words), "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU");
        command.args(["--locked", "--target", TARGET]);
        // Unoptimised, candle's matrix library has half-precision instructions that it does not ask for.
        command.env(format!("{prefix}_RUSTFLAGS"), "-Ctarget-feature=+fp16");
        if let Some(compiler) = &compiler {
            command.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1").env("RUSTC", compiler);
            // It would otherwise load the libraries of the toolchain that started xtask.
            command.env_remove("LD_LIBRARY_PATH");
        }
        // Apart, since another compiler would replace what the host's builds share with this one.
        command.env("CARGO_TARGET_DIR", "target/aarch64").env("CARGO_PROFILE_DEV_DEBUG", "false");
        command.env(format!("{prefix}_LINKER"), "aarch64-linux-gnu-gcc");
        command.env(format!("{prefix}_RUNNER"), "qemu-aarch64 -L /usr/aarch64-linux-gnu");
        command
    };
    complete(&mut for_arm("build --workspace --exclude xtask"))?;
    count_passes(&mut for_arm("test --package offramp-compute --lib"))
}

/// conda-forge's, which builds the standard library for Arm where rustup cannot fetch it.
fn compiler_with_sources() -> Result<PathBuf> {
    let version = env!("CARGO_PKG_RUST_VERSION");
    let packages = ["rust", "rust-src"].map(|name| format!("{name}={version}"));
    let prefix = conda::environment(
        "rust-with-sources",
        &packages.each_ref().map(String::as_str),
        "bin/rustc",
    )?;
    Ok(prefix.join("bin/rustc"))
}
