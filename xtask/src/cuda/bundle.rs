//! Everything that needs a GPU in one archive, for a GPU host with no Rust and no network.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use offramp_testing::process::complete;
use serde_json::{Value, json};

use super::toolkit::Toolkit;
use super::{
    ON_ANY_DRIVER, benchmark, cargo_folder, nvml_standin_folder, standin_folder, test_programs,
};
use crate::cargo::{cargo, executables};
use crate::python::{self, Wheel};

const NAME: &str = "offramp-gpu";
const MAX_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub(crate) struct Options {
    /// Leave out the build with candle's kernels, and so the decoding figures
    #[arg(long)]
    without_candle: bool,
    /// Then unpack the archive, and run it against the stand-in driver
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let output = cargo_folder("target_directory")?.join("bundle");
    let (folder, archive) = (output.join(NAME), output.join(format!("{NAME}.tar.gz")));
    if output.exists() {
        fs::remove_dir_all(&output)?;
    }
    fs::create_dir_all(folder.join("tests"))?;
    add_python(&folder)?;
    for (program, name) in programs(options)? {
        complete(Command::new("strip").arg(program).arg("-o").arg(folder.join(name)))?;
    }
    let tar = |mode| {
        let mut tar = Command::new("tar");
        complete(tar.arg(mode).arg(&archive).arg("--directory").arg(&output).arg(NAME))
    };
    tar("-czf")?;
    fs::remove_dir_all(&folder)?;
    let bytes = fs::metadata(&archive)?.len();
    ensure!(bytes < MAX_BYTES, "{} has {bytes} bytes, and the limit is 64 MiB", archive.display());

    let mut report = json!({"archive": archive, "bytes": bytes});
    if options.check {
        tar("-xzf")?;
        report["standin"] = run_on_the_standin(&folder)?;
    }
    match json {
        true => println!("{report}"),
        false => println!("{} ({:.1} MiB)", archive.display(), bytes as f64 / f64::from(1 << 20)),
    }
    Ok(())
}

/// Each program, and its path in the bundle.
fn programs(options: &Options) -> Result<Vec<(PathBuf, PathBuf)>> {
    let runner = executables(&mut cargo("build --release --package offramp-bundle"), false)?.pop();
    let runner = runner.context("cargo built no program")?;
    let mut programs = vec![(runner, "run".into()), (benchmark()?, "bench".into())];
    for tests in test_programs()? {
        let list = ["--ignored", "--list", "--format=terse", ON_ANY_DRIVER];
        if !Command::new(&tests).args(list).output()?.stdout.is_empty() {
            let name = Path::new("tests").join(tests.file_name().unwrap_or_default());
            programs.push((tests, name));
        }
    }
    if !options.without_candle {
        programs.push((Toolkit::install()?.build_cli()?, "offramp".into()));
    }
    Ok(programs)
}

/// The wheel as it is installed, its tests, and pytest.
fn add_python(folder: &Path) -> Result<()> {
    let python = python::interpreter()?;
    let copy =
        |from: &Path, to| complete(Command::new("cp").arg("-r").arg(from).arg(folder.join(to)));
    copy(Wheel::install(python.clone(), "release")?.folder(), "python")?;
    copy(python::TESTS.as_ref(), "python-tests")?;
    python::install_pytest(&python, &folder.join("pytest"))?;
    let mut find = Command::new("find");
    complete(find.arg(folder).args([
        "-name",
        "__pycache__",
        "-prune",
        "-exec",
        "rm",
        "-r",
        "{}",
        "+",
    ]))
}

/// With nothing of this machine's environment but the stand-ins and a Python with torch.
fn run_on_the_standin(folder: &Path) -> Result<Value> {
    let (mut run, nvml) = (Command::new(folder.join("run")), nvml_standin_folder()?);
    let path = format!("{}:/usr/bin:/bin", path::absolute("xtask/bundle/standin")?.display());
    run.arg("--standin").env_clear().env("PATH", path).env("OFFRAMP_NVML_STANDIN", "bridged_pair");
    run.env("LD_LIBRARY_PATH", env::join_paths([standin_folder()?, nvml])?);
    run.env("OFFRAMP_PEER_PYTHON", python::interpreter()?)
        .env("PYTHONPYCACHEPREFIX", python::bytecode_folder()?);
    complete(run.current_dir(folder))?;
    Ok(serde_json::from_slice(&fs::read(folder.join("offramp-gpu.json"))?)?)
}
