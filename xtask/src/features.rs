//! Each published crate alone, since a workspace build lends it the features of the others.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cargo::{cargo, metadata, published};

/// With any features, these compile no C and no candle.
const LIGHT_CRATES: [&str; 3] = ["offramp-catalog", "offramp-plan", "offramp-topo"];
const HEAVY_DEPENDENCIES: [&str; 4] = ["bindgen", "candle-core", "cc", "cmake"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Check only these crates
    #[arg(value_name = "CRATE")]
    crates: Vec<String>,
}

enum Outcome {
    Passed,
    NotRun(&'static str),
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let metadata = metadata()?;
    for name in &options.crates {
        let known = published(&metadata).any(|package| package["name"] == *name);
        ensure!(known, "{name} is not a published crate");
    }
    let mut rows = Vec::new();
    for package in published(&metadata) {
        let name = package["name"].as_str().context("a package has no name")?;
        if !options.crates.is_empty() && !options.crates.iter().any(|wanted| wanted == name) {
            continue;
        }
        let features = package["features"].as_object().into_iter().flat_map(|all| all.keys());
        let each = features.filter(|feature| *feature != "default").map(|name| Some(&name[..]));
        for feature in [None].into_iter().chain(each) {
            let (status, reason) = match check(name, feature) {
                Ok(Outcome::Passed) => ("passed", String::new()),
                Ok(Outcome::NotRun(reason)) => ("not-run", reason.into()),
                Err(cause) => ("failed", format!("{cause:#}")),
            };
            if !json {
                let line = format!("{name:<18}{:<13}{status:<9}{reason}", feature.unwrap_or("-"));
                println!("{}", line.trim_end());
            }
            rows.push(
                json!({"crate": name, "feature": feature, "status": status, "reason": reason}),
            );
        }
    }
    if json {
        println!("{}", json!({"checks": rows}));
    }
    ensure!(rows.iter().all(|row| row["status"] != "failed"), "not every crate builds alone");
    Ok(())
}

fn check(name: &str, feature: Option<&str>) -> Result<Outcome> {
    let feature = feature.map(|feature| format!("--features {feature}")).unwrap_or_default();
    let selection = format!("--locked --package {name} --no-default-features {feature}");
    let tree = cargo(&format!("tree --edges no-dev --prefix none {selection}")).output()?;
    ensure!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let tree = String::from_utf8(tree.stdout)?;
    let uses = |wanted: &str| tree.lines().any(|line| line.split(' ').next() == Some(wanted));

    if LIGHT_CRATES.contains(&name) {
        HEAVY_DEPENDENCIES.iter().try_for_each(|heavy| {
            ensure!(!uses(heavy), "it must stay light, and depends on {heavy}");
            Ok(())
        })?;
    }
    let mut clippy = cargo("");
    if uses("candle-kernels") {
        if env::var_os("OFFRAMP_CUDA_TOOLKIT").is_some() {
            clippy.args(["xtask", "cuda", "--"]);
        } else if Command::new("nvcc").arg("--version").output().is_err() {
            return Ok(Outcome::NotRun("it needs `nvcc`, or OFFRAMP_CUDA_TOOLKIT"));
        }
    }
    if uses("rdma-sys") && env::var_os("LIBCLANG_PATH").is_none() {
        let folders = ["/usr/lib/llvm-15/lib", "/usr/lib/llvm-14/lib"].map(Path::new);
        match folders.iter().find(|folder| folder.join("libclang.so").exists()) {
            Some(folder) => clippy.env("LIBCLANG_PATH", folder),
            None => return Ok(Outcome::NotRun("it needs libclang 15 or older, in LIBCLANG_PATH")),
        };
    }
    let mut words = format!("clippy --quiet {selection} --package offramp-unify");
    for (slow, feature) in
        [("candle-core", "below-candle"), ("tikv-jemalloc-sys", "below-jemalloc")]
    {
        if uses(slow) {
            words += &format!(" --features {feature}");
        }
    }
    words += " -- -D warnings";
    ensure!(clippy.args(words.split_whitespace()).status()?.success(), "`cargo {words}` failed");
    Ok(Outcome::Passed)
}
