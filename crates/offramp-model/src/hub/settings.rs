//! huggingface_hub's environment variables, with the meaning that it gives them.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use offramp_util::read_text;

use super::retry::{Failure, LONGEST_WAIT};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TOKEN_BYTES: u64 = 4096;

fn text(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub(super) fn flag(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// The variable that keeps Offramp off the network, if there is one.
pub(super) fn offline() -> Option<&'static str> {
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    names.into_iter().find(|name| text(name).is_some()).filter(|name| flag(name))
}

pub(super) fn endpoint() -> String {
    text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into()
}

pub(super) fn timeout(name: &str) -> Result<Duration, Failure> {
    let Some(value) = text(name) else { return Ok(DEFAULT_TIMEOUT) };
    match value.parse::<f64>() {
        Ok(0.0) => Ok(DEFAULT_TIMEOUT),
        Ok(seconds @ 0.0..) => {
            Ok(Duration::from_secs_f64(seconds.clamp(0.001, LONGEST_WAIT.as_secs_f64())))
        }
        _ => Err(Failure::fatal(format!("{name} is {value:?}, not a number of seconds"))),
    }
}

/// The path in a variable, after `~` and `$VARIABLE` are expanded.
fn path(name: &str) -> Result<Option<PathBuf>, Failure> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let Some(value) = value.to_str() else { return Ok(Some(value.into())) };
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let expanded = shellexpand::tilde_with_context(value, home);
    let expanded = shellexpand::env_with_context_no_errors(&expanded, |name| env::var(name).ok());
    if expanded.starts_with('~') {
        return Err(Failure::fatal(format!("{name} is {value:?}: write the home folder in full")));
    }
    Ok(Some(expanded.into_owned().into()))
}

fn home() -> Result<PathBuf, Failure> {
    if let Some(home) = path("HF_HOME")? {
        return Ok(home);
    }
    let caches = path("XDG_CACHE_HOME")?.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(caches.ok_or(Failure::fatal("there is no home folder: set HF_HOME"))?.join("huggingface"))
}

pub(super) fn cache() -> Result<PathBuf, Failure> {
    for name in ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"] {
        if let Some(folder) = path(name)? {
            return Ok(folder);
        }
    }
    Ok(home()?.join("hub"))
}

pub(super) fn token_file() -> Result<Option<PathBuf>, Failure> {
    Ok(path("HF_TOKEN_PATH")?.or_else(|| Some(home().ok()?.join("token"))))
}

/// A failure says where the token is, and never what it is.
pub(super) fn token() -> Result<Option<String>, Failure> {
    if flag("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    let names = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];
    if let Some((token, name)) = names.into_iter().find_map(|name| Some((text(name)?, name))) {
        return clean(&token, name);
    }
    let Some(file) = token_file()? else { return Ok(None) };
    match read_text(&file, MAX_TOKEN_BYTES) {
        Ok(token) => clean(&token, &file.display().to_string()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Failure::io(&file, &cause)),
    }
}

fn clean(token: &str, source: &str) -> Result<Option<String>, Failure> {
    let token = token.replace(['\r', '\n', '\u{feff}'], "").trim().to_owned();
    match token.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(Some(token).filter(|token| !token.is_empty())),
        false => Err(Failure::fatal(format!("{source} has a character that no token has"))),
    }
}
