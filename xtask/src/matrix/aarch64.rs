//! The `aarch64` cell: it builds the workspace for Arm, and runs the kernel's tests under emulation.

use std::process::Command;

use anyhow::{Context, Result};
use offramp_testing::process::complete;

use super::{Outcome, count_passes};
use crate::cargo::{cargo, has_target};
use crate::conda;

const TARGET: &str = "aarch64-unknown-linux-gnu";

pub(super) fn run() -> Result<Outcome> {
    // candle's matrix library uses half-precision instructions without asking for them.
    let mut flags = "-Ctarget-feature=+fp16".to_owned();
    if !has_target(TARGET) {
        flags += &format!(" --sysroot={}", standard_library()?);
    }
    let for_arm = |words: &str| {
        let (mut command, prefix) = (cargo(words), "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU");
        command.args(["--locked", "--target", TARGET]).env(format!("{prefix}_RUSTFLAGS"), &flags);
        command.env(format!("{prefix}_LINKER"), "aarch64-linux-gnu-gcc");
        command.env(format!("{prefix}_RUNNER"), "qemu-aarch64 -L /usr/aarch64-linux-gnu");
        command
    };
    complete(&mut for_arm("build --workspace --exclude xtask"))?;
    count_passes(&mut for_arm("test --package offramp-compute --lib"))
}

/// conda-forge's copy, for this very compiler.
fn standard_library() -> Result<String> {
    let version = String::from_utf8(Command::new("rustc").arg("--version").output()?.stdout)?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let package = format!("rust-std-{TARGET}={version}");
    let prefix = conda::environment(&format!("rust-std-{version}"), &[&package], "lib/rustlib")?;
    Ok(prefix.display().to_string())
}
