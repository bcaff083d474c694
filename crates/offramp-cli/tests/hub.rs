//! `offramp run` on a hub name, against a hub of its own on loopback.

mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use common::{document, failure, run, scratch, tiny_model};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

const SNAPSHOT: &str = "hub/models--owner--tiny/snapshots/abc123";

#[derive(Clone, Copy, PartialEq)]
enum Weights {
    Whole,
    CutOff,
    Stalled,
}

struct Hub {
    endpoint: String,
    home: TempDir,
    downloads: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    /// Serves the tiny model as one shard with an index, to the token `secret`.
    fn start(weights: Weights) -> Self {
        let (listener, model) = (TcpListener::bind("127.0.0.1:0").unwrap(), tiny_model());
        fs::rename(model.path().join("model.safetensors"), model.path().join("shard.safetensors"))
            .unwrap();
        let index = json!({"weight_map": {"model.norm.weight": "shard.safetensors"}});
        fs::write(model.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            home: scratch(),
            downloads: Arc::default(),
        };
        let (downloads, model) = (
            hub.downloads.clone(),
            names(model.path())
                .into_iter()
                .map(|name| (fs::read(model.path().join(&name)).unwrap(), name))
                .collect::<Vec<_>>(),
        );
        thread::spawn(move || {
            listener
                .incoming()
                .for_each(|stream| answer(stream.unwrap(), &model, weights, &downloads))
        });
        hub
    }

    fn run(&self, name: &str) -> Command {
        let mut command = run();
        command
            .args([name, "--prompt", "w1", "--tokens", "3", "--budget", "50%"])
            .env_remove("HF_HUB_OFFLINE");
        command
            .env("HF_ENDPOINT", &self.endpoint)
            .env("HF_HOME", self.home.path())
            .env("HF_TOKEN", "secret");
        command
    }

    #[track_caller]
    fn assert_no_weights_are_cached(&self) {
        assert_eq!(names(&self.home.path().join("hub")), ["models--owner--tiny"]);
        assert!(names(&self.home.path().join(SNAPSHOT)).iter().all(|name| name.ends_with(".json")));
    }
}

fn names(folder: &Path) -> Vec<String> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn answer(
    mut stream: TcpStream,
    files: &[(Vec<u8>, String)],
    weights: Weights,
    downloads: &Mutex<Vec<String>>,
) {
    let request: Vec<_> = BufReader::new(&stream)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let path = request[0].split(' ').nth(1).unwrap();
    let siblings: Vec<_> = files.iter().map(|(_, name)| json!({"rfilename": name})).collect();
    let (status, body) =
        match files.iter().find(|(_, name)| path == format!("/owner/tiny/resolve/abc123/{name}")) {
            _ if !request.iter().any(|line| line.ends_with("Bearer secret")) => (401, Vec::new()),
            Some((bytes, name)) => {
                downloads.lock().unwrap().push(name.clone());
                (200, bytes.clone())
            }
            None if path == "/api/models/owner/tiny" => {
                (200, json!({"sha": "abc123", "siblings": siblings}).to_string().into())
            }
            None => (404, Vec::new()),
        };
    let fate = if path.ends_with(".safetensors") { weights } else { Weights::Whole };
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )
    .unwrap();
    stream.write_all(&body[..if fate == Weights::Whole { body.len() } else { 1000 }]).unwrap();
    if fate == Weights::Stalled {
        let _ = stream.read(&mut [0]);
    }
}

#[test]
fn a_model_is_downloaded_once_and_then_runs_offline() {
    let hub = Hub::start(Weights::Whole);
    let wanted = document(run().arg(tiny_model().path()).args(["--prompt", "w1", "--tokens", "3"]))
        ["tokens"]
        .clone();
    assert_eq!(document(&mut hub.run("owner/tiny"))["tokens"], wanted);
    assert_eq!(document(&mut hub.run("owner/tiny"))["tokens"], wanted);
    assert_eq!(document(hub.run("owner/tiny").env("HF_HUB_OFFLINE", "1"))["tokens"], wanted);
    assert_eq!(hub.downloads.lock().unwrap().len(), 5);
}

#[test]
fn an_unknown_or_gated_model_names_the_remedy() {
    let hub = Hub::start(Weights::Whole);
    assert!(failure(&mut hub.run("owner/other")).contains("404: check the name"));
    let message = failure(hub.run("owner/tiny").env("HF_TOKEN", "hunter2"));
    assert!(message.contains("HF_TOKEN") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_download_that_is_cut_off_is_an_error_and_is_not_cached() {
    let hub = Hub::start(Weights::CutOff);
    assert!(failure(&mut hub.run("owner/tiny")).contains("shard.safetensors"));
    hub.assert_no_weights_are_cached();
}

#[test]
fn an_interrupted_download_leaves_no_partial_file() {
    let hub = Hub::start(Weights::Stalled);
    let mut child = hub.run("owner/tiny").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap() == "Downloading shard.safetensors"));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    child.wait().unwrap();
    hub.assert_no_weights_are_cached();
}
