//! A model hub on loopback, with one repository. Like the real one, it redirects small files to
//! another of its paths, and weights to a storage server whose ETags are not their hashes.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::{fs, thread};

use parking_lot::{Condvar, Mutex};
use percent_encoding::percent_decode_str;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

/// The repository's name.
pub const MODEL: &str = "owner/tiny";
/// The only token that may read it.
pub const TOKEN: &str = "hf_secret";
/// Stands for the listing where a file's name is expected.
pub const LISTING: &str = "the listing";

/// A commit's files, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// How much the server says about files.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Style {
    /// Hashes and sizes are in the listing and in the headers of redirects.
    #[default]
    Real,
    /// As `Real`, but the listing has only names.
    Terse,
    /// The listing has only names. There are no redirects, and each ETag is a hash.
    Mirror,
    /// No hashes, queries, ranges or HEAD requests.
    Bare,
}

/// What goes wrong with one GET request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// This status and this header line, in place of the file.
    Status(u16, &'static str),
    /// No answer.
    Silence,
    /// As many zeros as the file has bytes.
    Zeros,
    /// Half of the file, which the headers call whole.
    Short,
    /// A web page with the status 200.
    Page,
    /// The connection closes after this many bytes.
    Cut(usize),
    /// Nothing follows this many bytes until [`Hub::release`].
    Stall(usize),
    /// The whole file, whatever range was asked for.
    NoRange,
}

/// A request that a server received.
#[derive(Clone, Debug)]
pub struct Request {
    /// Whether it went to the storage server.
    pub to_storage: bool,
    /// Its bearer token.
    pub token: Option<String>,
    /// The file that it downloaded, and the offset that it asked for.
    pub download: Option<(String, usize)>,
}

#[derive(Debug, Default)]
struct State {
    style: Style,
    commits: Vec<(String, Files)>,
    faults: BTreeMap<String, VecDeque<Fault>>,
    requests: Vec<Request>,
    is_released: bool,
}

/// The hub and its storage server. They serve until the process ends.
#[derive(Clone, Debug)]
pub struct Hub {
    endpoint: String,
    storage: String,
    state: Arc<(Mutex<State>, Condvar)>,
}

/// The name of the blob for a file.
pub fn hash(name: &str, bytes: &[u8]) -> String {
    if is_lfs(name) { hex(&SHA256, bytes) } else { git_hash(bytes) }
}

/// The files at the top of `folder`.
pub fn files_in(folder: &Path) -> Files {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|at| (at.file_name().into_string().unwrap(), fs::read(at.path()).unwrap()))
        .collect()
}

impl Hub {
    /// Serves `files` as the first commit.
    pub fn start(style: Style, files: Files) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, storage] =
            listeners.each_ref().map(|at| format!("http://{}", at.local_addr().unwrap()));
        let state = Arc::new((Mutex::new(State { style, ..State::default() }), Condvar::new()));
        let hub = Self { endpoint, storage, state };
        hub.publish(files);
        for (listener, to_storage) in listeners.into_iter().zip([false, true]) {
            let hub = hub.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let hub = hub.clone();
                    thread::spawn(move || hub.answer(stream, to_storage));
                }
            });
        }
        hub
    }

    /// The value for `HF_ENDPOINT`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Makes `files` the newest commit.
    pub fn publish(&self, files: Files) {
        let commits = &mut self.state.0.lock().commits;
        commits.push((git_hash(&commits.len().to_le_bytes()), files));
    }

    /// The newest commit.
    pub fn commit(&self) -> String {
        self.state.0.lock().commits.last().unwrap().0.clone()
    }

    /// The next requests for `file` meet `faults`, one each.
    pub fn fail(&self, file: &str, faults: &[Fault]) {
        self.state.0.lock().faults.insert(file.into(), faults.iter().copied().collect());
    }

    /// Lets stalled bodies go on.
    pub fn release(&self) {
        self.state.0.lock().is_released = true;
        self.state.1.notify_all();
    }

    /// The requests since the last call of this or of [`Self::downloads`].
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.0.lock().requests)
    }

    /// The downloads among [`Self::requests`].
    pub fn downloads(&self) -> Vec<(String, usize)> {
        self.requests().into_iter().filter_map(|request| request.download).collect()
    }

    fn answer(&self, mut stream: TcpStream, to_storage: bool) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |start| lines.iter().find_map(|line| line.strip_prefix(start));
        let mut words = lines.first().into_iter().flat_map(|line| line.split(' '));
        let (is_head, path) = (words.next() == Some("HEAD"), words.next().unwrap_or_default());
        let offset = header("range: bytes=").map_or(0, |at| at.replace('-', "").parse().unwrap());
        let token = header("authorization: Bearer ").map(String::from);

        let mut state = self.state.0.lock();
        let path = percent_decode_str(path).decode_utf8_lossy();
        let mut reply = match to_storage || token.as_deref() == Some(TOKEN) {
            true => self.route(&state, &path, is_head),
            false => Reply::status(401, "X-Error-Message: Invalid credentials\r\n"),
        };
        let subject = reply.subject.take().filter(|_| !is_head);
        let fault = subject.as_ref().and_then(|name| state.faults.get_mut(name)?.pop_front());
        let download = subject.filter(|name| name != LISTING).map(|name| (name, offset));
        state.requests.push(Request { to_storage, token, download });
        let has_ranges = state.style != Style::Bare;
        drop(state);

        match fault {
            Some(Fault::Status(status, line)) => {
                reply = Reply::status(status, &format!("{line}\r\n"))
            }
            Some(Fault::Silence) => return stream.read(&mut [0]).map(drop),
            Some(Fault::Zeros) => reply.body.fill(0),
            Some(Fault::Short) => reply.body.truncate(reply.body.len() / 2),
            Some(Fault::Page) => reply.body = b"<!DOCTYPE html><p>Please sign in".into(),
            _ => {}
        }
        let size = reply.body.len();
        let takes_range = has_ranges && !matches!(fault, Some(Fault::NoRange | Fault::Page));
        if reply.status == 200 && offset > 0 && takes_range {
            reply = match reply.body.get(offset..).filter(|rest| !rest.is_empty()) {
                Some(rest) => {
                    let range = format!("Content-Range: bytes {offset}-{}/{size}\r\n", size - 1);
                    Reply { body: rest.into(), ..Reply::status(206, &range) }
                }
                None => Reply::status(416, ""),
            };
        }
        let Reply { status, headers, body, .. } = reply;
        let length = body.len();
        let head = format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\n");
        stream.write_all(format!("{head}Connection: close\r\n\r\n").as_bytes())?;
        match fault {
            _ if is_head => Ok(()),
            Some(Fault::Cut(bytes)) => stream.write_all(&body[..bytes.min(length)]),
            Some(Fault::Stall(bytes)) => {
                stream.write_all(&body[..bytes])?;
                self.state.1.wait_while(&mut self.state.0.lock(), |state| !state.is_released);
                stream.write_all(&body[bytes..])
            }
            _ => stream.write_all(&body),
        }
    }

    fn route(&self, state: &State, path: &str, is_head: bool) -> Reply {
        let (style, missing) = (state.style, Reply::status(404, ""));
        if style == Style::Bare && (is_head || path.contains('?')) {
            return Reply::status(if is_head { 501 } else { 404 }, "");
        }
        let find = |revision: &str| {
            state.commits.iter().rfind(|(commit, _)| revision == "main" || commit == revision)
        };
        if let Some(rest) = path.strip_prefix(&format!("/api/models/{MODEL}")) {
            let has_blobs = rest.ends_with("?blobs=true") && style == Style::Real;
            let revision = rest.trim_end_matches("?blobs=true").strip_prefix("/revision/");
            return find(revision.unwrap_or("main"))
                .map_or(missing, |(commit, files)| listing(commit, files, has_blobs));
        }
        let found = path.split_once(&format!("/{MODEL}/resolve/")).and_then(|(before, rest)| {
            let (revision, name) = rest.split_once('/')?;
            Some((before, name, find(revision)?.1.get(name)?))
        });
        let Some((before, name, bytes)) = found else { return missing };
        let (hash, size) = (hash(name, bytes), bytes.len());
        let etag = match style {
            Style::Real | Style::Terse if before.is_empty() => {
                let linked = format!("X-Linked-Etag: \"{hash}\"\r\n");
                return match is_lfs(name) {
                    true => {
                        let to = format!("Location: {}/stored{path}\r\n", self.storage);
                        Reply::status(302, &format!("{linked}X-Linked-Size: {size}\r\n{to}"))
                    }
                    false => Reply::status(307, &format!("{linked}Location: /api/cache{path}\r\n")),
                };
            }
            Style::Bare => "5f3a-1".into(),
            _ if before == "/stored" => hex(&SHA256, hash.as_bytes()),
            _ => hash,
        };
        let headers = format!("ETag: W/\"{etag}\"\r\n");
        Reply { status: 200, headers, body: bytes.clone(), subject: Some(name.into()) }
    }
}

struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// The file whose faults apply.
    subject: Option<String>,
}

impl Reply {
    fn status(status: u16, headers: &str) -> Self {
        Self { status, headers: headers.into(), body: Vec::new(), subject: None }
    }
}

fn listing(commit: &str, files: &Files, has_blobs: bool) -> Reply {
    let siblings = files.iter().map(|(name, bytes)| {
        let (hash, size) = (hash(name, bytes), bytes.len());
        match (has_blobs, is_lfs(name)) {
            (false, _) => json!({"rfilename": name}),
            (true, false) => json!({"rfilename": name, "size": size, "blobId": hash}),
            (true, true) => json!({
                "rfilename": name, "size": size, "blobId": git_hash(hash.as_bytes()),
                "lfs": {"sha256": hash, "size": size, "pointerSize": 130},
            }),
        }
    });
    let body = json!({"sha": commit, "siblings": siblings.collect::<Vec<_>>()}).to_string().into();
    Reply { body, subject: Some(LISTING.into()), ..Reply::status(200, "") }
}

fn is_lfs(name: &str) -> bool {
    name.ends_with(".safetensors")
}

fn git_hash(bytes: &[u8]) -> String {
    hex(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat())
}

fn hex(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
