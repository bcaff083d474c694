//! A user with a hub and a home folder. Each call is a process, so that it has its own environment.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::{env, fs};

use offramp_model::hub::Download;
use offramp_testing::hub::{Files, Hub, MODEL, Style, TOKEN, hash};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

pub(crate) const CALL: &str = "OFFRAMP_TEST_CALL";
pub(crate) const WEIGHTS: &str = "model.safetensors";

pub(crate) fn config() -> serde_json::Value {
    json!({
        "model_type": "llama", "vocab_size": 200, "hidden_size": 64, "intermediate_size": 128,
        "num_hidden_layers": 2, "num_attention_heads": 4,
    })
}

pub(crate) fn weights(seed: u64) -> Vec<u8> {
    let header = json!({"w": {"dtype": "F32", "shape": [5000], "data_offsets": [0, 20000]}});
    let (header, mut random) = (header.to_string(), fastrand::Rng::with_seed(seed));
    let start = (header.len() as u64).to_le_bytes().into_iter().chain(header.bytes());
    start.chain((0..20000).map(|_| random.u8(..))).collect()
}

pub(crate) fn model() -> Files {
    Files::from([
        ("config.json".into(), config().to_string().into()),
        ("generation_config.json".into(), br#"{"eos_token_id": 7}"#.into()),
        ("additional_chat_templates/tool_use.jinja".into(), b"<s>{{ tools }}".into()),
        (WEIGHTS.into(), weights(1)),
    ])
}

#[derive(Debug, Deserialize, Serialize)]
enum Event {
    Notice(String),
    Progress(String, u64, Option<u64>),
    End(Result<(PathBuf, Option<u64>), String>),
}

/// The child's part: `fetch NAME` or `describe NAME`.
pub(crate) fn make(call: &str) {
    // So that root cannot write to a read-only cache either.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    set_capabilities(None, sets).unwrap();
    let tell = |event| eprintln!("{}", serde_json::to_string(&event).unwrap());
    let (verb, name) = call.split_once(' ').unwrap();
    let download = Download::new(name)
        .on_notice(|notice| tell(Event::Notice(notice.into())))
        .on_progress(|file, bytes, size| tell(Event::Progress(file.into(), bytes, size)));
    let result = match verb {
        "fetch" => download.fetch().map(|folder| (folder, None)),
        _ => download.describe().map(|found| (found.folder().into(), found.weight_bytes())),
    };
    tell(Event::End(result.map_err(|error| error.to_string())));
}

pub(crate) struct User {
    pub(crate) hub: Hub,
    pub(crate) home: TempDir,
}

impl User {
    pub(crate) fn new(style: Style, files: Files) -> Self {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { hub: Hub::start(style, files), home }
    }

    /// A user who has downloaded [`model`].
    pub(crate) fn with_cache(style: Style) -> Self {
        let user = Self::new(style, model());
        user.fetch().assert_holds(&model());
        user.hub.requests();
        user
    }

    pub(crate) fn start(&self, call: &str, variables: &[(&str, &str)]) -> Running {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", "a_model_is_downloaded_once_into_huggingface_hubs_layout"])
            .arg("--nocapture")
            .current_dir(&self.home)
            .env_clear()
            .env("HOME", self.home.path())
            .envs([(CALL, call), ("HF_ENDPOINT", self.hub.endpoint()), ("HF_TOKEN", TOKEN)])
            .envs([("HF_HUB_ETAG_TIMEOUT", "60"), ("HF_HUB_DOWNLOAD_TIMEOUT", "60")])
            .envs(variables.iter().copied())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Running { lines: BufReader::new(child.stderr.take().unwrap()).lines(), child }
    }

    pub(crate) fn start_fetch(&self, variables: &[(&str, &str)]) -> Running {
        self.start(&format!("fetch {MODEL}"), variables)
    }

    pub(crate) fn fetch_with(&self, variables: &[(&str, &str)]) -> Outcome {
        self.start_fetch(variables).finish()
    }

    pub(crate) fn fetch(&self) -> Outcome {
        self.fetch_with(&[])
    }

    pub(crate) fn offline(&self) -> Outcome {
        self.fetch_with(&[("HF_HUB_OFFLINE", "1")])
    }

    pub(crate) fn describe(&self, variables: &[(&str, &str)]) -> Outcome {
        self.start(&format!("describe {MODEL}"), variables).finish()
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub")
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.cache().join("models--owner--tiny").join(path)
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.path("snapshots").join(self.hub.commit())
    }

    /// The blob of [`model`]'s weights.
    pub(crate) fn blob(&self) -> PathBuf {
        self.path("blobs").join(hash(WEIGHTS, &weights(1)))
    }

    /// The offsets from which `file` was downloaded since the hub was last asked.
    pub(crate) fn offsets(&self, file: &str) -> Vec<usize> {
        let downloads = self.hub.downloads().into_iter();
        downloads.filter_map(|(name, offset)| (name == file).then_some(offset)).collect()
    }

    pub(crate) fn downloaded(&self) -> Vec<String> {
        self.hub.downloads().into_iter().map(|(name, _)| name).collect()
    }
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub(crate) struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
}

impl Running {
    pub(crate) fn wait_for(&mut self, text: &str) {
        assert!(self.lines.any(|line| line.unwrap().contains(text)), "it never said {text}");
    }

    pub(crate) fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn finish(mut self) -> Outcome {
        let (mut notices, mut progress, mut result) = (Vec::new(), Vec::new(), None);
        for line in self.lines.map(Result::unwrap) {
            match serde_json::from_str(&line).unwrap_or(Event::Notice(line)) {
                Event::Notice(notice) => notices.push(notice),
                Event::Progress(file, bytes, size) => progress.push((file, bytes, size)),
                Event::End(end) => result = Some(end),
            }
        }
        assert!(self.child.wait().unwrap().success(), "{notices:?}");
        Outcome { result: result.unwrap(), notices, progress }
    }
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) result: Result<(PathBuf, Option<u64>), String>,
    pub(crate) notices: Vec<String>,
    pub(crate) progress: Vec<(String, u64, Option<u64>)>,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn folder(&self) -> &Path {
        &self.result.as_ref().unwrap().0
    }

    #[track_caller]
    pub(crate) fn assert_holds(&self, files: &Files) {
        for (name, bytes) in files {
            assert!(fs::read(self.folder().join(name)).ok().as_ref() == Some(bytes), "{name}");
        }
    }

    #[track_caller]
    pub(crate) fn assert_fails(&self, text: &str) {
        let message = self.result.as_ref().unwrap_err();
        assert!(message.contains(text) && !message.contains(char::is_control), "{message}");
    }

    #[track_caller]
    pub(crate) fn assert_notice(&self, text: &str) {
        assert!(self.notices.iter().any(|notice| notice.contains(text)), "{self:?}");
    }
}
