//! The `gpu` cell and benchmark in one archive, for a GPU host with no Rust and no network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::toolkit::Toolkit;
use super::{ON_ANY_DRIVER, benchmark, cargo_folder, standin_folder, test_programs};
use crate::process::complete;

const NAME: &str = "offramp-gpu";
const MAX_BYTES: u64 = 60 << 20;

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
    fs::copy("xtask/bundle/run", folder.join("run"))?;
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
    ensure!(bytes < MAX_BYTES, "{} has {bytes} bytes, and the limit is 60 MiB", archive.display());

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
    let mut programs = vec![(benchmark()?, "bench".into())];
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

/// With nothing of this machine's environment but the driver.
fn run_on_the_standin(folder: &Path) -> Result<Value> {
    let mut script = Command::new(folder.join("run"));
    script.env_clear().env("PATH", "/usr/bin:/bin").env("LD_LIBRARY_PATH", standin_folder()?);
    complete(script.current_dir(folder))?;
    Ok(serde_json::from_slice(&fs::read(folder.join("offramp-gpu.json"))?)?)
}
