//! The crates as a user gets them: outside the checkout, and without its cargo configuration.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use offramp_testing::process::complete;
use regex::Regex;
use serde_json::{Value, json};

use crate::cargo::{cargo, metadata, published};
use crate::install::layout::{Built, COMMAND, LIBRARY};
use crate::needs;
use crate::python::pip;

const NOBODY: u32 = 65534;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Get the command from `cargo install --locked --git`, which takes the last commit
    #[arg(long)]
    install: bool,
    /// Build in the release profile, as users do
    #[arg(long)]
    release: bool,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    if let Some(missing) = needs::missing(&[&needs::BUILD[..], &[needs::PYTHON]].concat()) {
        bail!(missing);
    }
    let metadata = metadata()?;
    let scratch = tempfile::tempdir()?;
    let outside = Outside { folder: scratch.path(), metadata: &metadata, release: options.release };
    // `nobody` may not be able to reach the build's folders.
    let prefix = tempfile::tempdir()?;
    let source = if options.install {
        outside.install(prefix.path())?;
        "cargo install"
    } else {
        outside.build_from_packages()?.install(prefix.path())?;
        "the packages"
    };
    let report = run_the_main_job(prefix.path())?;
    try_exec(prefix.path(), (!options.install).then_some(LIBRARY))?;
    let wheel = try_the_wheel(options.release)?;
    match json {
        true => println!("{}", json!({"built_from": source, "run": report, "wheel": wheel})),
        false => println!(
            "`offramp`, from {source} and from {wheel}, passed with 8 MiB of memlock and no root"
        ),
    }
    Ok(())
}

struct Outside<'a> {
    folder: &'a Path,
    metadata: &'a Value,
    release: bool,
}

impl Outside<'_> {
    fn install(&self, prefix: &Path) -> Result<()> {
        let mut install = self.cargo("install --locked offramp-cli --git")?;
        install.arg(format!("file://{}", text(&self.metadata["workspace_root"])?));
        install.arg("--root").arg(prefix);
        ensure!(
            install.args((!self.release).then_some("--debug")).status()?.success(),
            "cargo install failed"
        );
        Ok(())
    }

    fn build_from_packages(&self) -> Result<Built> {
        // The build below verifies them, with the dependencies that are compiled already.
        let mut package = cargo("package --quiet --locked --allow-dirty --no-verify");
        for each in published(self.metadata) {
            package.args(["--package", text(&each["name"])?]);
        }
        ensure!(package.status()?.success(), "cargo package failed");

        let mut manifest =
            "[workspace]\nresolver = \"3\"\nmembers = [\"offramp*\"]\n[patch.crates-io]\n"
                .to_owned();
        for each in published(self.metadata) {
            let (name, folder) = (text(&each["name"])?, self.unpack(each)?);
            manifest += &format!("{name} = {{ path = \"{folder}\" }}\n");
        }
        // The command and its library use every crate but the optimizer's.
        let mut build = self.cargo("build --package offramp-optim")?;
        if self.release {
            build.arg("--release");
        } else {
            // As the workspace's tests are built, so that candle is not compiled again.
            let root = fs::read_to_string("Cargo.toml")?;
            manifest += &root[root.find("[profile.").context("Cargo.toml has no profiles")?..];
            let mut copy = Command::new("cp");
            copy.args(["-R", "xtask/unify"]).arg(self.folder.join("offramp-unify"));
            ensure!(copy.status()?.success(), "cannot copy xtask/unify");
            build.args(["--package", "offramp-unify", "--features", "below-candle"]);
        }
        fs::write(self.folder.join("Cargo.toml"), manifest)?;
        fs::copy("Cargo.lock", self.folder.join("Cargo.lock"))?;
        Built::by(&mut build)
    }

    /// Unpacks and inspects a package, and returns the name of its folder.
    fn unpack(&self, package: &Value) -> Result<String> {
        let name = format!("{}-{}", text(&package["name"])?, text(&package["version"])?);
        let archive = format!("{}/package/{name}.crate", text(&self.metadata["target_directory"])?);
        // With the archive's fixed dates, cargo would take an earlier build for a fresh one.
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--touch", "--file", &archive]).current_dir(self.folder);
        ensure!(tar.status()?.success(), "cannot unpack {archive}");

        for field in ["description", "keywords", "categories", "license", "rust_version"] {
            ensure!(
                !package[field].is_null() && package[field] != json!([]),
                "{name} has no {field}"
            );
        }
        let root = self.folder.join(&name).canonicalize()?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            ensure!(root.join(file).is_file(), "{name} has no {file}");
        }
        require_included_files(&root, &root)?;
        Ok(name)
    }

    fn cargo(&self, words: &str) -> Result<Command> {
        let mut command = cargo(words);
        command.current_dir(self.folder).env_remove("CUDARC_CUDA_VERSION");
        command.env("CARGO_TARGET_DIR", self.folder.join("target"));
        command.env("CARGO_BUILD_BUILD_DIR", text(&self.metadata["build_directory"])?);
        Ok(command)
    }
}

/// A build would not notice a file that only a test, a doctest or another feature includes.
fn require_included_files(package: &Path, folder: &Path) -> Result<()> {
    let inclusion = Regex::new(r#"(?:include(?:_str|_bytes)?!\(|#\[path =)\s*"([^"]+)""#)?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            require_included_files(package, &path)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for found in inclusion.captures_iter(&fs::read_to_string(&path)?) {
                let file = folder.join(&found[1]).canonicalize();
                let inside = file.is_ok_and(|file| file.starts_with(package));
                ensure!(inside, "{} needs {}, which is not packaged", path.display(), &found[1]);
            }
        }
    }
    Ok(())
}

/// The installed command, with no home, no privileges and the usual locked-memory limit.
fn as_a_plain_user(prefix: &Path, words: &str) -> Result<Command> {
    let mut job = Command::new("/bin/sh");
    job.args(["-c", &format!(r#"ulimit -l 8192 && exec "$0" {words}"#)]).arg(prefix.join(COMMAND));
    if prefix.metadata()?.uid() == 0 {
        job.uid(NOBODY).gid(NOBODY);
    }
    job.current_dir(prefix).env_clear().env("HOME", "/nonexistent");
    Ok(job)
}

/// `offramp exec` has to load the library from its place in the prefix, or to say how that is installed.
fn try_exec(prefix: &Path, library: Option<&str>) -> Result<()> {
    let output = as_a_plain_user(prefix, "exec -- cat /proc/self/maps")?.output()?;
    let [maps, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let passed = match library {
        Some(path) => output.status.success() && maps.contains(path) && log.is_empty(),
        None => output.status.code() == Some(1) && log.contains("cargo xtask install"),
    };
    ensure!(passed, "`offramp exec` ended with {}, and said: {log}", output.status);
    Ok(())
}

/// Builds the wheel, installs it in a new environment that has no torch, and returns its name.
fn try_the_wheel(release: bool) -> Result<String> {
    let (wheels, prefix) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (python, profile) =
        (prefix.path().join("bin/python"), if release { "release" } else { "dev" });
    complete(Command::new("python3").args(["-m", "venv"]).arg(prefix.path()))?;
    let build = format!("wheel --no-deps . --config-settings profile={profile} --wheel-dir");
    complete(pip(&python, &build).arg(wheels.path()))?;
    let wheel = fs::read_dir(&wheels)?.next().context("pip made no wheel")??;
    complete(pip(&python, "install --no-index").arg(wheel.path()))?;
    complete(Command::new(&python).args(["-c", "import offramp"]).current_dir(&prefix))?;
    run_the_main_job(prefix.path())?;
    try_exec(prefix.path(), Some("bin/libofframp_preload.so"))?;
    Ok(wheel.file_name().to_string_lossy().into())
}

fn run_the_main_job(prefix: &Path) -> Result<Value> {
    complete(Command::new("chmod").args(["-R", "a+rX"]).arg(prefix))?;
    let output = as_a_plain_user(prefix, "run --json")?.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`offramp run` failed");

    let report: Value = serde_json::from_slice(&output.stdout)?;
    let bytes = |name| report[name].as_u64().with_context(|| format!("the report has no {name}"));
    let budget = bytes("budget_bytes")?;
    ensure!(bytes("peak_bytes")? <= budget, "the run went over its budget");
    ensure!(budget < bytes("weight_bytes")?, "the run offloaded nothing");
    ensure!(report["equals_resident_run"] == true, "the tokens are not a resident run's");
    Ok(report)
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().context("cargo's metadata lacks a field")
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn a_file_that_is_missing_or_outside_the_package_is_named() {
        let scratch = tempfile::tempdir().unwrap();
        let package = scratch.path().canonicalize().unwrap().join("package");
        fs::create_dir_all(package.join("src")).unwrap();
        fs::write(package.join("README.md"), "").unwrap();
        fs::write(scratch.path().join("guide.md"), "").unwrap();
        let check = |source: &str| {
            fs::write(package.join("src/lib.rs"), source).unwrap();
            super::require_included_files(&package, &package).map_err(|error| error.to_string())
        };
        assert_eq!(check(r#"#![doc = include_str!("../README.md")]"#), Ok(()));
        assert!(check(r#"include_str!("../../guide.md")"#).unwrap_err().contains("guide.md"));
        assert!(check(r#"#[path = "gone.rs"] mod gone;"#).unwrap_err().contains("gone.rs"));
    }
}
