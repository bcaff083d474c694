//! Installs the command with the library that `offramp exec` loads, which `cargo install` cannot carry.

pub(crate) mod layout;

use std::env;
use std::path::{self, PathBuf};

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use layout::{Built, COMMAND, LIBRARY};
use serde_json::json;

use crate::cargo::cargo;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder to install under
    #[arg(long, value_name = "FOLDER", value_parser = absolute(), default_value_os_t = cargo_root())]
    prefix: PathBuf,
    /// Write an archive instead, which `tar -xf FILE -C FOLDER` installs
    #[arg(long, value_name = "FILE.tar.gz", value_parser = absolute(), conflicts_with = "prefix")]
    archive: Option<PathBuf>,
    /// Features of the command, such as candle-cuda
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    features: Vec<String>,
    /// Build without optimisation
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let mut build = cargo("build --locked");
    build.args((!options.debug).then_some("--release"));
    build.args(options.features.iter().map(|name| format!("--features=offramp-cli/{name}")));
    let built = Built::by(&mut build)?;
    let (report, sentence) = match &options.archive {
        Some(archive) => {
            built.pack(archive)?;
            let archive = archive.to_string_lossy();
            let sentence = format!("Wrote {archive}, which `tar -xf FILE -C FOLDER` installs.");
            (json!({"archive": archive}), sentence)
        }
        None => {
            built.install(&options.prefix)?;
            let [command, library] =
                [COMMAND, LIBRARY].map(|place| options.prefix.join(place).display().to_string());
            let sentence = format!("Installed {command} and {library}.");
            (json!({"command": command, "library": library}), sentence)
        }
    };
    println!("{}", if json { report.to_string() } else { sentence });
    Ok(())
}

/// Tasks run in the workspace's root, and the user means the folder that they typed in.
fn absolute() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(path::absolute::<PathBuf>)
}

/// Where `cargo install` puts programs, unless cargo's configuration says otherwise.
fn cargo_root() -> PathBuf {
    let mut given = ["CARGO_INSTALL_ROOT", "CARGO_HOME"].into_iter().filter_map(env::var_os);
    let home = || env::home_dir().unwrap_or_default().join(".cargo");
    given.find(|path| !path.is_empty()).map_or_else(home, PathBuf::from)
}
