//! A `llama-server` on loopback.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::NamedTempFile;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::servers::{free_port, signal, wait_until, wait_within};

/// Long enough for a model that is paged through `mmap`, or for a driver to compile its shaders.
const PATIENCE: Duration = Duration::from_secs(300);

/// A server that is killed when this is dropped.
#[derive(Debug)]
pub struct Server {
    process: Child,
    url: String,
    log: NamedTempFile,
    client: Agent,
}

impl Server {
    /// Runs `command`, which ends with the server's options, and waits until the model is loaded.
    pub fn start(command: &mut Command) -> Self {
        let (port, log) = (free_port(), NamedTempFile::new().expect("a temporary file"));
        let output = || log.as_file().try_clone().expect("a descriptor");
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        let process = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let process = process.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
        let client = Agent::config_builder().proxy(None).http_status_as_error(false);
        let client = client.max_idle_connections(0).timeout_global(Some(PATIENCE));
        let url = format!("http://127.0.0.1:{port}");
        let mut server = Self { process, url, log, client: client.build().into() };
        wait_within(PATIENCE, || {
            let ended = server.process.try_wait().expect("its status");
            assert!(ended.is_none(), "the server has ended with {ended:?}: {}", server.log());
            // Its own log shows that the port is this server's.
            server.log().contains(&format!("listening on {}", server.url))
                && server.get("/health").is_ok()
        });
        server
    }

    /// Where it listens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("its log")).into_owned()
    }

    /// The reply to a `GET`, or the error with the end of the log.
    pub fn get(&self, path: &str) -> Result<Value, String> {
        self.reply(self.client.get(format!("{}{path}", self.url)).call())
    }

    /// The reply to a `POST`, or the error with the end of the log.
    pub fn post(&self, path: &str, body: &Value) -> Result<Value, String> {
        let request = self.client.post(format!("{}{path}", self.url));
        self.reply(request.content_type("application/json").send(body.to_string()))
    }

    /// Its folder in `/proc`.
    pub fn accounts(&self) -> PathBuf {
        format!("/proc/{}", self.process.id()).into()
    }

    /// A size in the kernel's accounts: `VmRSS:` for now, or `VmHWM:` for the peak.
    pub fn resident_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(self.accounts().join("status"));
        let kib = status.expect("its status").lines().find_map(|line| {
            line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok()
        });
        kib.unwrap_or_else(|| panic!("its status has no {field}")) << 10
    }

    /// Sends `SIGTERM`, and waits for it to end.
    pub fn terminate(&mut self) -> ExitStatus {
        signal(&self.process, "TERM");
        wait_until(|| self.process.try_wait().expect("its status").is_some());
        self.process.wait().expect("its status")
    }

    fn reply(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Value, String> {
        let read = response.and_then(|mut it| Ok((it.status(), it.body_mut().read_to_string()?)));
        let cause = match read {
            Ok((status, text)) if status.is_success() => {
                return serde_json::from_str(&text).map_err(|cause| format!("{cause}: {text}"));
            }
            Ok((status, text)) => format!("{status}: {text}"),
            Err(cause) => cause.to_string(),
        };
        let log = self.log();
        Err(format!("{cause}\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(2000))..]))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
