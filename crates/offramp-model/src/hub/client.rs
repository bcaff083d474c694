//! The hub's three requests, each tried once: a listing, a file's description, and its bytes.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::config::Config;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout, time};
use ureq::{Agent, Body};

use super::retry::{Cause, Failure, LONGEST_WAIT, Notify};
use super::settings;
use super::verify::{Hash, Wanted};

const MAX_LISTING_BYTES: u64 = 10 << 20;
const MAX_REDIRECTS: usize = 10;
/// With a whole copy in the cache, a longer wait could only gain a newer revision.
const LONGEST_WAIT_FOR_NEWS: Duration = Duration::from_secs(30);
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const PATH: &AsciiSet = &SEGMENT.remove(b'/');

type Response = ureq::http::Response<Body>;

pub(super) struct Listing {
    pub(super) commit: String,
    pub(super) files: BTreeMap<String, Wanted>,
}

#[derive(Deserialize)]
struct Repository {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
    size: Option<u64>,
    #[serde(rename = "blobId")]
    blob_id: Option<String>,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    sha256: Option<String>,
    size: Option<u64>,
}

/// The bytes of a file from `start` on.
pub(super) struct Stream {
    pub(super) start: u64,
    pub(super) file_size: Option<u64>,
    pub(super) body: Box<dyn Read>,
}

/// The hub, for one model.
pub(super) struct Client {
    agent: Agent,
    endpoint: Uri,
    model: String,
    token: Option<String>,
    etag_timeout: Duration,
    pub(super) download_timeout: Duration,
}

impl Client {
    pub(super) fn new(model: &str, notify: &mut Notify) -> Result<Self, Failure> {
        let endpoint = settings::endpoint().parse::<Uri>().ok();
        let endpoint = endpoint.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds minutes sooner than AWS-LC"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("offramp/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(Self {
            agent: Agent::with_parts(config.build(), DefaultConnector::new(), OnThisThread),
            endpoint: endpoint.ok_or(Failure::fatal("HF_ENDPOINT is not an http or https URL"))?,
            model: model.into(),
            // Most models need none.
            token: settings::token().unwrap_or_else(|failure| {
                notify(&format!("no token is sent to the hub: {failure}"));
                None
            }),
            etag_timeout: settings::timeout("HF_HUB_ETAG_TIMEOUT")?,
            download_timeout: settings::timeout("HF_HUB_DOWNLOAD_TIMEOUT")?,
        })
    }

    pub(super) fn list(&self, revision: Option<&str>, is_cached: bool) -> Result<Listing, Failure> {
        let mut path = format!("api/models/{}", self.model);
        if let Some(revision) = revision {
            path += &format!("/revision/{}", utf8_percent_encode(revision, SEGMENT));
        }
        let longest = if is_cached { LONGEST_WAIT_FOR_NEWS } else { LONGEST_WAIT };
        let timeout = self.etag_timeout.min(longest);
        let ask = |path: &str| self.follow(&Method::GET, path, 0, timeout, Some(timeout));
        let (response, _) = match ask(&format!("{path}?blobs=true")) {
            // A mirror that only serves stored files knows no queries.
            Err(Failure { cause: Cause::Refusal(400 | 404), .. }) => ask(&path),
            answer => answer,
        }?;
        let text = response.into_body().into_with_config().limit(MAX_LISTING_BYTES).read_to_vec();
        let Repository { sha, siblings } = serde_json::from_slice(&text.map_err(broken)?)
            .map_err(|cause| damage(format!("the hub's answer is not a listing ({cause})")))?;
        if !is_commit(&sha) {
            return Err(Failure::fatal(format!("the hub gave {sha:?} as its revision")));
        }
        let files = siblings.into_iter().map(|Sibling { rfilename: name, size, blob_id, lfs }| {
            // The id of an LFS file is that of its pointer.
            let (hash, size) = lfs.map_or((blob_id, size), |lfs| (lfs.sha256, lfs.size.or(size)));
            (name.clone(), Wanted { name, hash: hash.as_deref().and_then(Hash::parse), size })
        });
        Ok(Listing { commit: sha, files: files.collect() })
    }

    /// `file`, with the hash and the size that its headers give and the listing did not.
    pub(super) fn describe(&self, commit: &str, file: &Wanted) -> Result<Wanted, Failure> {
        let path = self.path(commit, file);
        let ask = |method| self.follow(&method, &path, 0, self.etag_timeout, None);
        let (response, is_from_hub) = match ask(Method::HEAD) {
            Err(Failure { cause: Cause::Refusal(_), .. }) => ask(Method::GET),
            answer => answer,
        }?;
        let header = |name| header(&response, name);
        let is_file = response.status().is_success()
            && !header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
        // A storage server's ETag may look like a hash, but is one of another kind.
        let etag = header("x-linked-etag").or(header("etag").filter(|_| is_file && is_from_hub));
        let hash = etag.and_then(|tag| Hash::parse(tag.trim_start_matches("W/").trim_matches('"')));
        let size = header("x-linked-size").or(header("content-length").filter(|_| is_file));
        let size = size.and_then(|size| size.parse().ok()).filter(|&size| size > 0);
        Ok(Wanted { hash: file.hash.clone().or(hash), size: file.size.or(size), ..file.clone() })
    }

    /// The stream starts at `offset`, or at 0 if the server cannot resume there.
    pub(super) fn open(&self, commit: &str, file: &Wanted, offset: u64) -> Result<Stream, Failure> {
        let path = self.path(commit, file);
        let response = match self.follow(&Method::GET, &path, offset, self.download_timeout, None) {
            Err(Failure { cause: Cause::Refusal(416), .. }) if offset > 0 => {
                return self.open(commit, file, 0);
            }
            answer => answer?.0,
        };
        let (start, file_size) = match response.status().as_u16() {
            206 => match header(&response, "content-range").and_then(start_and_size) {
                Some((start, size)) if start == offset => (start, size),
                _ if offset > 0 => return self.open(commit, file, 0),
                _ => return Err(damage("the hub sent only a part of it")),
            },
            _ => (0, response.body().content_length()),
        };
        Ok(Stream { start, file_size, body: Box::new(response.into_body().into_reader()) })
    }

    fn path(&self, commit: &str, file: &Wanted) -> String {
        format!("{}/resolve/{commit}/{}", self.model, utf8_percent_encode(&file.name, PATH))
    }

    /// The answer at the end of the redirects, and whether the hub itself gave it. ureq would
    /// follow them too, but hides their headers and sends the token to any port of a host.
    fn follow(
        &self,
        method: &Method,
        path: &str,
        offset: u64,
        timeout: Duration,
        body_timeout: Option<Duration>,
    ) -> Result<(Response, bool), Failure> {
        let mut url = format!("{}/{path}", self.endpoint.to_string().trim_end_matches('/'));
        for _ in 0..=MAX_REDIRECTS {
            let uri: Uri = url.parse().map_err(|_| Failure::fatal("the hub gave a bad URL"))?;
            let is_hub = uri.authority() == self.endpoint.authority()
                && (uri.scheme() == self.endpoint.scheme() || uri.scheme_str() == Some("https"));
            let mut request = Request::builder().method(method).uri(&uri);
            if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let request = (self.agent.configure_request(request.body(()).map_err(Failure::fatal)?))
                .timeout_connect(Some(timeout))
                .timeout_recv_response(Some(timeout))
                .timeout_recv_body(body_timeout)
                .timeout_per_read(Some(timeout))
                .timeout_per_write(Some(timeout));
            let host = uri.host().unwrap_or_default();
            let response =
                self.agent.run(request.build()).map_err(|cause| broken(cause).about(host))?;
            let is_described = method == Method::HEAD
                && ["x-linked-etag", "x-linked-size"]
                    .iter()
                    .all(|h| header(&response, h).is_some());
            match (response.status().as_u16(), header(&response, "location")) {
                (200 | 203 | 206, _) => return Ok((response, is_hub)),
                (300..400, _) if is_described => return Ok((response, is_hub)),
                (300..400, Some(location)) => url = join(&uri, location),
                (status, _) => return Err(self.refusal(status, &response)),
            }
        }
        Err(Failure::fatal(format!("the hub redirects more than {MAX_REDIRECTS} times")))
    }

    fn refusal(&self, status: u16, response: &Response) -> Failure {
        let cause = match status {
            408 | 429 | 500 | 502..=504 | 520..=524 => Cause::Busy(pause_asked_by(response)),
            _ => Cause::Refusal(status),
        };
        let remedy = match (status, &self.token) {
            (401 | 403 | 404, None) => ": check the name, or set HF_TOKEN for a gated model",
            (401 | 403 | 404, Some(_)) => ": check the name, and that HF_TOKEN may read the model",
            _ => "",
        };
        let said = header(response, "x-error-message")
            .map(|text| format!(" (it says {:?})", text.chars().take(300).collect::<String>()));
        let said = said.unwrap_or_default();
        let said = self.token.iter().fold(said, |said, token| said.replace(token, "…"));
        Failure::new(cause, format!("the hub answers {status}{remedy}{said}"))
    }
}

/// Whether `text` can be a commit, and so a snapshot's folder.
pub(super) fn is_commit(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_hexdigit())
}

pub(super) fn damage(message: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Damage, message)
}

pub(super) fn broken(error: impl Into<ureq::Error>) -> Failure {
    use ureq::Error::{BodyExceedsLimit, ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
    match error.into() {
        Timeout(_) => Failure::new(Cause::Silence, "the hub did not answer in time"),
        BodyExceedsLimit(_) => Failure::fatal("the listing is larger than the limit of 10 MiB"),
        // This is how rustls refuses a certificate.
        Io(error) if error.kind() == io::ErrorKind::InvalidData => Failure::fatal(error),
        Io(error) => Failure::new(Cause::Connection, error),
        error @ (ConnectionFailed | HostNotFound | Protocol(_)) => {
            Failure::new(Cause::Connection, error)
        }
        error => Failure::fatal(error),
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// From `bytes 5-9/10`.
fn start_and_size(range: &str) -> Option<(u64, Option<u64>)> {
    let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

/// From `RateLimit: "api";r=0;t=55`, or from `Retry-After` in seconds or as a date.
fn pause_asked_by(response: &Response) -> Option<Duration> {
    let limit = |key| {
        let mut fields = header(response, "ratelimit")?.split([';', ',']);
        fields.find_map(|field| field.trim().strip_prefix(key)?.parse::<u64>().ok())
    };
    if let (Some(0), Some(seconds)) = (limit("r="), limit("t=")) {
        return Some(Duration::from_secs(seconds));
    }
    let after = header(response, "retry-after")?;
    let until = || httpdate::parse_http_date(after).ok()?.duration_since(SystemTime::now()).ok();
    after.parse().ok().map(Duration::from_secs).or_else(until)
}

/// Where a `Location` header points.
fn join(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    match location {
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ if location.split('/').next().is_some_and(|first| first.ends_with(':')) => {
            location.into()
        }
        _ => format!("{scheme}://{authority}{folder}/{location}"),
    }
}

/// Leaves a name's time-out to the system. For its own, ureq starts a thread or panics.
#[derive(Debug)]
struct OnThisThread;

impl Resolver for OnThisThread {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        mut timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        timeout.after = time::Duration::NotHappening;
        DefaultResolver::default().resolve(uri, config, timeout)
    }
}
