//! What the GPU's cells, benchmark and bundle share.

pub(crate) mod bundle;
pub(crate) mod toolkit;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cargo::{cargo, executables};

/// The tests that run on any CUDA driver have this in their path.
pub(crate) const ON_ANY_DRIVER: &str = "cuda::";

/// Why this machine cannot run GPU code, if it cannot.
pub(crate) fn obstacle() -> Option<&'static str> {
    let listing = Command::new("nvidia-smi").arg("-L").output();
    let has_gpu = listing.is_ok_and(|listing| listing.stdout.starts_with(b"GPU"));
    (!has_gpu)
        .then_some("`nvidia-smi -L` lists no GPU. `cargo xtask bundle` packs this for a GPU host")
}

/// Every crate's test target called `cuda`, from the same build as the `host` cell's.
pub(crate) fn test_programs() -> Result<Vec<PathBuf>> {
    executables(&mut cargo("test --workspace --test cuda --no-run"), true)
}

pub(crate) fn benchmark() -> Result<PathBuf> {
    let mut build = cargo("build --quiet --release --package offramp-gpu-bench");
    executables(&mut build, false)?.pop().context("cargo built no benchmark")
}

/// Builds the stand-in driver, and returns a folder for `LD_LIBRARY_PATH`.
pub(crate) fn standin_folder() -> Result<PathBuf> {
    // cudarc tries the first name and offramp-sys the second. Both must be one library.
    library_folder("cuda-standin", &["libcuda.so", "libcuda.so.1"])
}

/// The same for the stand-in NVML.
pub(crate) fn nvml_standin_folder() -> Result<PathBuf> {
    library_folder("nvml-standin", &["libnvidia-ml.so.1"])
}

fn library_folder(standin: &str, names: &[&str]) -> Result<PathBuf> {
    executables(&mut cargo(&format!("build --package offramp-{standin}")), false)?;
    let folder = cargo_folder("target_directory")?.join("debug").join(standin);
    fs::create_dir_all(&folder)?;
    for link in names.iter().map(|name| folder.join(name)).filter(|link| !link.is_symlink()) {
        std::os::unix::fs::symlink(
            format!("../libofframp_{}.so", standin.replace('-', "_")),
            link,
        )?;
    }
    Ok(folder)
}

/// `target_directory` or `build_directory`.
fn cargo_folder(name: &str) -> Result<PathBuf> {
    let output = cargo("metadata --no-deps --format-version 1").output()?;
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    Ok(metadata[name].as_str().with_context(|| format!("cargo reports no {name}"))?.into())
}
