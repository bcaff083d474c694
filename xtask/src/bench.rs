use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use crate::cargo::{build_messages, cargo, executables};
use crate::cuda::toolkit::Toolkit;
use crate::needs::{
    BUILD, CXX, MICROMAMBA, NATIVE_LLAMA_CPP, Need, PERFTEST, PYTHON, PYTHON_HEADERS,
    VALKEY_WITH_ITS_BENCHMARK, missing,
};
use crate::python::{Wheel, interpreter};
use crate::{cuda, guest, valkey};

#[derive(Args)]
pub(crate) struct Options {
    /// The benchmark
    #[arg(value_parser = ["weights", "streaming", "kernel", "mr", "rdma", "optim", "kv", "gpu", "prediction", "planner", "experts", "llama", "torch"])]
    name: String,
    /// The benchmark's own options, after `--`
    #[arg(last = true)]
    options: Vec<String>,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    if let Some(missing) = missing(&needs_of(&options.name)) {
        bail!(missing);
    }
    let mut command = match options.name.as_str() {
        "gpu" => on_the_gpu()?,
        name => on_the_host(name)?,
    };
    let output = command.args(&options.options).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the {} benchmark failed", options.name);
    let Ok(results) = serde_json::from_slice::<Value>(&output.stdout) else {
        // Its `--help`.
        print!("{}", String::from_utf8_lossy(&output.stdout));
        return Ok(());
    };
    if json {
        println!("{results}");
        return Ok(());
    }
    for section in ["figures", "medians", "not_run"] {
        for (name, value) in results[section].as_object().into_iter().flatten() {
            match value.as_f64() {
                Some(number) => println!("{name:<40}{number:>8.2}"),
                None => println!("{name:<40}not run: {}", value.as_str().unwrap_or_default()),
            }
        }
    }
    Ok(())
}

/// What it cannot run without, or would leave a figure out for.
fn needs_of(name: &str) -> Vec<Need> {
    let own: &[Need] = match name {
        "weights" | "torch" => &[PYTHON],
        // DeepSpeed compiles its kernel.
        "optim" => &[PYTHON, CXX, PYTHON_HEADERS],
        "kernel" | "llama" => &[PYTHON, NATIVE_LLAMA_CPP],
        "kv" => &[VALKEY_WITH_ITS_BENCHMARK],
        "rdma" if std::env::var_os("OFFRAMP_RDMA_ADDRESSES").is_some() => &[PERFTEST],
        "gpu" => &[PYTHON, CXX, MICROMAMBA],
        _ => &[],
    };
    [&BUILD, own].concat()
}

fn on_the_host(name: &str) -> Result<Command> {
    let program =
        executables(&mut cargo("build --quiet --release --package offramp-benches"), false)?.pop();
    let program = program.context("cargo built no benchmark")?;
    if name == "llama" && std::env::var_os("OFFRAMP").is_none() {
        // It looks for the command and its library beside itself.
        build_messages(&mut cargo("build --quiet --release"))?;
    }
    let in_guest = name == "rdma" && std::env::var_os("OFFRAMP_RDMA_ADDRESSES").is_none();
    if let Some(obstacle) = guest::obstacle().filter(|_| in_guest) {
        bail!(obstacle);
    }
    let mut command = if in_guest { guest::command(program) } else { Command::new(program) };
    if name == "torch" {
        Wheel::install(interpreter()?, "release")?.lend(&mut command);
    }
    if name == "kv" {
        command.env(valkey::FOLDER_VARIABLE, valkey::server_folder()?);
    }
    command.arg(name);
    Ok(command)
}

fn on_the_gpu() -> Result<Command> {
    if let Some(obstacle) = cuda::obstacle() {
        bail!(obstacle);
    }
    let mut command = Command::new(cuda::benchmark()?);
    match Toolkit::install().and_then(|toolkit| Ok((toolkit.build_cli()?, toolkit.libraries()))) {
        Ok((cli, libraries)) => {
            _ = command.arg("--offramp").arg(cli).arg("--libraries").arg(libraries)
        }
        Err(cause) => eprintln!("Going on without candle's kernels: {cause:#}"),
    }
    match interpreter().and_then(|python| Wheel::install(python, "release")) {
        Ok(wheel) => _ = wheel.lend(&mut command),
        Err(cause) => eprintln!("Going on without the Python package: {cause:#}"),
    }
    Ok(command)
}
