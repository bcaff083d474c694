//! Downloads into the Hugging Face cache. The `hf-hub` crate lays the cache out, but its client
//! ignores the system's certificates and leaves partial files after an interrupt.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hf_hub::Cache;
use offramp_transfer::{Checkpoint, read_text};
use rustix::fs::{AtFlags, CWD, Mode, fchmod, linkat};
use serde::Deserialize;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{Error, ErrorKind};

const CONFIG: &str = "config.json";
const SINGLE_FILE: &str = Checkpoint::SINGLE_FILE;
const INDEX: &str = Checkpoint::INDEX_FILE;
const OPTIONAL: [&str; 4] =
    ["generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];
const MAX_LISTING_BYTES: u64 = 10 << 20;
const MAX_TOKEN_BYTES: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(300);

type Failure = Box<dyn std::error::Error>;

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    cache: Cache,
}

/// The folder that holds the hub model `name`, after downloading what the cache lacks.
///
/// `progress` hears a file's name, its bytes so far and its size. A file appears in the cache only
/// when it is whole. If the hub cannot be reached, a cached copy is used. It honours `HF_ENDPOINT`,
/// `HF_TOKEN`, `HF_HOME`, `HF_HUB_CACHE` and `HF_HUB_OFFLINE`.
pub fn download(
    name: &str,
    mut progress: impl FnMut(&str, u64, Option<u64>),
) -> Result<PathBuf, Error> {
    let failure = |cause: Failure| {
        Error::new(ErrorKind::Download, format!("cannot download {name:?}: {cause}"))
    };
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if name.split('/').count() > 2 || !name.split('/').all(is_word) {
        return Err(Error::new(
            ErrorKind::Download,
            format!("{name:?} is neither a folder nor a hub name such as OWNER/MODEL"),
        ));
    }
    let hub = Hub::from_environment().map_err(failure)?;
    match hub.list(name) {
        Ok(listing) => hub.fetch_all(name, &listing, &mut progress).map_err(failure),
        Err(cause) => {
            let cached = hub.cache.model(name.into()).get(CONFIG);
            cached
                .and_then(|config| Some(config.parent()?.to_owned()))
                .ok_or_else(|| failure(cause))
        }
    }
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Hub {
    fn from_environment() -> Result<Self, Failure> {
        let user_cache = || {
            setting("XDG_CACHE_HOME")
                .map(PathBuf::from)
                .or_else(|| Some(env::home_dir()?.join(".cache")))
        };
        let home = setting("HF_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(user_cache()?.join("huggingface")));
        let home = Cache::new(home.ok_or("there is no home folder: set HF_HOME")?.join("hub"));
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds minutes sooner than AWS-LC"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_recv_response(Some(PATIENCE));
        Ok(Self {
            agent: agent.build().into(),
            endpoint: setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            token: setting("HF_TOKEN").or_else(|| {
                Some(read_text(&home.token_path(), MAX_TOKEN_BYTES).ok()?.trim().into())
            }),
            cache: setting("HF_HUB_CACHE").map_or(home, |folder| Cache::new(folder.into())),
        })
    }

    fn list(&self, name: &str) -> Result<Listing, Failure> {
        if setting("HF_HUB_OFFLINE").is_some_and(|value| {
            ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())
        }) {
            return Err("it is not a folder or in the cache, and HF_HUB_OFFLINE is set".into());
        }
        let listing: Listing = serde_json::from_slice(
            &self
                .get(&format!("api/models/{name}"))?
                .with_config()
                .limit(MAX_LISTING_BYTES)
                .read_to_vec()?,
        )?;
        // It becomes part of a path.
        match !listing.sha.is_empty() && listing.sha.chars().all(|c| c.is_ascii_hexdigit()) {
            true => Ok(listing),
            false => Err(format!("the hub gave {:?} as its revision", listing.sha).into()),
        }
    }

    fn get(&self, path: &str) -> Result<Body, Failure> {
        let mut request = self.agent.get(format!("{}/{path}", self.endpoint.trim_end_matches('/')));
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        match request.call() {
            Ok(response) => Ok(response.into_body()),
            Err(ureq::Error::StatusCode(status @ (401 | 403 | 404))) => {
                Err(format!("it is not a folder, and the hub answers {status}: check the name, or set HF_TOKEN for a gated model").into())
            }
            Err(cause) => Err(format!("{}: {cause}", self.endpoint).into()),
        }
    }

    fn fetch_all(
        &self,
        name: &str,
        listing: &Listing,
        progress: &mut dyn FnMut(&str, u64, Option<u64>),
    ) -> Result<PathBuf, Failure> {
        let has = |file: &str| listing.siblings.iter().any(|sibling| sibling.rfilename == file);
        if !has(CONFIG) || !(has(SINGLE_FILE) || has(INDEX)) {
            return Err(format!("it needs {CONFIG}, and {SINGLE_FILE} or {INDEX}").into());
        }
        let repository = self.cache.model(name.into());
        let folder = repository.pointer_path(&listing.sha);
        let mut fetch = |file: &str| -> Result<(), Failure> {
            if !folder.join(file).exists() {
                let body = self.get(&format!("{name}/resolve/{}/{file}", listing.sha))?;
                let size = body.content_length();
                let limit =
                    if file.ends_with(".safetensors") { u64::MAX } else { 128 << 20 };
                let body = body.into_with_config().limit(limit).reader();
                let saved =
                    self.save(body, &folder.join(file), &mut |bytes| progress(file, bytes, size));
                saved.map_err(|cause| format!("{}: {cause}", folder.join(file).display()))?;
            }
            Ok(())
        };
        fetch(CONFIG)?;
        // An unsupported model is refused before its weights are fetched.
        crate::require_runnable(&folder)?;
        OPTIONAL.into_iter().filter(|file| has(file)).try_for_each(&mut fetch)?;
        if has(SINGLE_FILE) {
            fetch(SINGLE_FILE)?;
        } else {
            fetch(INDEX)?;
            Checkpoint::shard_names(folder.join(INDEX))?
                .iter()
                .try_for_each(|shard| fetch(shard))?;
        }
        // A read-only cache is still good for this run.
        let _ = repository.create_ref(&listing.sha);
        Ok(folder)
    }

    /// Fills a nameless file, and names it `path` once it is whole.
    fn save(
        &self,
        mut body: impl Read,
        path: &Path,
        progress: &mut dyn FnMut(u64),
    ) -> io::Result<()> {
        fs::create_dir_all(self.cache.path())?;
        let (mut file, mut buffer, mut done) =
            (tempfile::tempfile_in(self.cache.path())?, vec![0; 1 << 20], 0);
        while let count @ 1.. = body.read(&mut buffer)? {
            file.write_all(&buffer[..count])?;
            done += count as u64;
            progress(done);
        }
        fchmod(&file, Mode::from_raw_mode(0o644))?;
        file.sync_data()?;
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        linkat(CWD, format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)), CWD, path, AtFlags::SYMLINK_FOLLOW)
            .or_else(|_| copy_into_place(file, folder, path))
    }
}

/// For file systems such as NFS, which cannot name a nameless file.
fn copy_into_place(mut file: File, folder: &Path, path: &Path) -> io::Result<()> {
    let mut named =
        tempfile::Builder::new().permissions(file.metadata()?.permissions()).tempfile_in(folder)?;
    file.rewind()?;
    io::copy(&mut file, named.as_file_mut())?;
    named.as_file().sync_data()?;
    Ok(named.persist(path).map(drop)?)
}
