//! The server that the `valkey` cell and the `kv` benchmark start.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::Result;

use crate::conda;

/// The folder with the server's programs, if they are not on the path.
pub(crate) const FOLDER_VARIABLE: &str = "OFFRAMP_VALKEY_BIN";

/// Finds a server, or else installs conda-forge's under `target/`.
pub(crate) fn server_folder() -> Result<PathBuf> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return Ok(fs::canonicalize(folder)?);
    }
    let has_server = |folder: &PathBuf| {
        ["valkey-server", "redis-server"].iter().any(|it| folder.join(it).is_file())
    };
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(folder) = env::split_paths(&path).find(has_server) {
        return Ok(folder);
    }
    Ok(conda::environment("valkey", &["valkey-server"], "bin/valkey-server")?.join("bin"))
}
