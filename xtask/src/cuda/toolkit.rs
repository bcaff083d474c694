//! The build with candle's kernels, which needs CUDA's compiler and links CUDA's libraries.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use offramp_testing::process::complete;
use serde_json::json;

use super::{cargo_folder, obstacle};
use crate::cargo::{cargo, executables};

/// A driver cannot load the PTX of a newer compiler, so this is the oldest that the build runs on.
const PACKAGES: &str = "cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev \
                        cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev";
const CUDARC_CUDA_VERSION: &str = "13000";
/// The H100's and the H200's, for a machine with no GPU to ask.
const DEFAULT_COMPUTE_CAPABILITY: &str = "90";

#[derive(Args)]
pub(crate) struct Options {
    /// After `--`, a cargo command to run with the toolkit in place of the build
    #[arg(last = true, value_name = "CARGO_ARGUMENTS")]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let toolkit = Toolkit::install()?;
    if !options.arguments.is_empty() {
        return complete(toolkit.cargo("")?.args(&options.arguments));
    }
    let (program, libraries) = (toolkit.build_cli()?, toolkit.libraries());
    match json {
        true => println!("{}", json!({"program": program, "libraries": libraries})),
        false => println!("LD_LIBRARY_PATH={} {}", libraries.display(), program.display()),
    }
    Ok(())
}

/// A conda environment with `PACKAGES` in it.
pub(crate) struct Toolkit(PathBuf);

impl Toolkit {
    /// In `OFFRAMP_CUDA_TOOLKIT`, or else under `target/`. It is downloaded on first use.
    pub(crate) fn install() -> Result<Self> {
        ensure!(env::consts::ARCH == "x86_64", "this task builds for x86-64 only");
        let toolkit = Self(match env::var_os("OFFRAMP_CUDA_TOOLKIT") {
            Some(folder) => std::path::absolute(folder)?,
            None => cargo_folder("target_directory")?.join("cuda-toolkit"),
        });
        if !toolkit.compiler().exists() {
            // `create` would replace an environment that is there.
            let verb = if toolkit.0.join("conda-meta").exists() { "install" } else { "create" };
            let mut install = Command::new("micromamba");
            install.args([
                verb,
                "--yes",
                "--override-channels",
                "--channel=conda-forge",
                "--prefix",
            ]);
            complete(install.arg(&toolkit.0).args(PACKAGES.split_whitespace())).context(
                "cannot install CUDA from conda-forge, which needs micromamba on the PATH",
            )?;
        }
        Ok(toolkit)
    }

    /// `offramp` with candle's kernels.
    pub(crate) fn build_cli(&self) -> Result<PathBuf> {
        let mut build =
            self.cargo("build --release --package offramp-cli --features candle-cuda")?;
        executables(&mut build, false)?.pop().context("cargo built no program")
    }

    /// The folder of the libraries that it needs at run time.
    pub(crate) fn libraries(&self) -> PathBuf {
        self.home().join("lib")
    }

    /// Not the environment's root, whose `lib` has conda's own C++ runtime too.
    fn home(&self) -> PathBuf {
        self.0.join("targets/x86_64-linux")
    }

    fn compiler(&self) -> PathBuf {
        self.0.join("bin/nvcc")
    }

    fn cargo(&self, words: &str) -> Result<Command> {
        let mut command = cargo(words);
        // Compiled crates are shared, but `target/release/offramp` stays one that starts anywhere.
        command.env("CARGO_TARGET_DIR", cargo_folder("target_directory")?.join("cuda"));
        command.env("CARGO_BUILD_BUILD_DIR", cargo_folder("build_directory")?);
        command.env("CUDA_HOME", self.home()).env("CUDARC_CUDA_VERSION", CUDARC_CUDA_VERSION);
        command.env("NVCC", env::var_os("NVCC").map_or(self.compiler(), PathBuf::from));
        if env::var_os("CUDA_COMPUTE_CAP").is_none() && obstacle().is_some() {
            command.env("CUDA_COMPUTE_CAP", DEFAULT_COMPUTE_CAPABILITY);
        }
        Ok(command)
    }
}
