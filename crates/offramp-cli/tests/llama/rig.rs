//! A folder with a generated model, and llama.cpp's programs on it, alone or under `offramp exec`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use offramp_testing::llama::{Experts, Kind, Model, Server, program};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Four tokens: a start, a space and the characters. `llama-results` aborts unless the count is a multiple of 4.
pub(crate) const SHORT: &str = "Hi";
/// 64 tokens. A BLAS back end or a GPU takes batches of 32 tokens and more.
pub(crate) const LONG: &str = "The keeper climbs 112 steps at dusk, and winds the lens clock.";

/// About 220 MB, so that weights outside the budget show in the process's size.
pub(crate) const LARGE_MIXTURE: Model = Model {
    kind: Kind::Q8_0,
    hidden: 512,
    feed_forward: 512,
    experts: Some(Experts { count: 64, used: 2 }),
    ..Model::MIXTURE
};

/// How a program is started.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Way<'a> {
    /// With nothing of Offramp's. Repacked weights round differently, so repacking is off.
    Alone,
    /// Under `offramp exec` with these options.
    Exec(&'a str),
}

pub(crate) struct Rig {
    folder: TempDir,
    pub(crate) model: Model,
    pub(crate) file: PathBuf,
}

impl Rig {
    pub(crate) fn new(model: Model) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { file: model.save(folder.path(), "model"), model, folder }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Any program, in this folder. Under `exec` it leaves what [`Self::stat`] reads.
    pub(crate) fn launch(&self, way: Way, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&program);
        match way {
            Way::Alone => _ = command.env("LLAMA_ARG_REPACK", "0"),
            Way::Exec(options) => {
                let _ = fs::remove_file(self.folder().join("stats.json"));
                command = offramp();
                command.args(["exec", "--stats", "stats.json"]).args(options.split_whitespace());
                command.arg("--").arg(program);
            }
        }
        // This machine's GPU takes no layers, and spinning threads do not slow a busy machine.
        command.env("LLAMA_ARG_DEVICE", "none").env("OMP_WAIT_POLICY", "passive");
        command.current_dir(self.folder());
        command
    }

    /// One of llama.cpp's programs on the model.
    pub(crate) fn llama(&self, way: Way, name: &str, arguments: &str) -> Command {
        let mut command = self.launch(way, llama_program(name));
        command.arg("-m").arg(&self.file).args(["-t", "2"]);
        if !arguments.contains("-c ") {
            command.args(["-c", "512"]);
        }
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn serve(&self, way: Way, arguments: &str) -> Server {
        Server::start(&mut self.llama(way, "llama-server", arguments))
    }

    /// A file that ends with the logits of every token of `prompt`.
    #[track_caller]
    pub(crate) fn logits(&self, way: Way, prompt: &str) -> Vec<u8> {
        succeed(self.llama(way, "llama-results", "-o logits").args(["-p", prompt]));
        self.take("logits")
    }

    /// A file with 24 sampled tokens, and all their keys and values. The printed text would not
    /// do, since `llama-completion` sometimes exits before it has printed the last token.
    #[track_caller]
    pub(crate) fn generation(&self, way: Way) -> Vec<u8> {
        let arguments =
            "-n 24 --seed 1 -no-cnv --ignore-eos --prompt-cache state --prompt-cache-all";
        succeed(self.llama(way, "llama-completion", arguments).args(["-p", SHORT]));
        self.take("state")
    }

    /// Reads and removes a file, so that a later run cannot pass on it.
    #[track_caller]
    pub(crate) fn take(&self, name: &str) -> Vec<u8> {
        let path = self.folder().join(name);
        let bytes = fs::read(&path).unwrap_or_else(|cause| panic!("{name}: {cause}"));
        fs::remove_file(path).unwrap();
        bytes
    }

    #[track_caller]
    pub(crate) fn stats(&self) -> Value {
        let text = fs::read(self.folder().join("stats.json")).expect("the stats file");
        serde_json::from_slice(&text).unwrap()
    }

    #[track_caller]
    pub(crate) fn stat(&self, name: &str) -> u64 {
        let stats = self.stats();
        stats[name].as_u64().unwrap_or_else(|| panic!("no {name} in {stats}"))
    }

    /// The last run under `exec` read its weights through a budget that was too small for them all.
    #[track_caller]
    pub(crate) fn assert_offloaded(&self) {
        let [peak, budget, weights, read] =
            ["peak_bytes", "budget_bytes", "weight_bytes", "read_bytes"].map(|it| self.stat(it));
        assert!(0 < peak && peak <= budget && budget < weights && read > 0, "{}", self.stats());
    }
}

/// `$OFFRAMP`, or this build's.
pub(crate) fn offramp() -> Command {
    let chosen = env::var_os("OFFRAMP").map(|path| std::path::absolute(path).unwrap());
    Command::new(chosen.unwrap_or(env!("CARGO_BIN_EXE_offramp").into()))
}

pub(crate) fn llama_program(name: &str) -> PathBuf {
    program(name).unwrap_or_else(|| panic!("$OFFRAMP_LLAMA_BIN has no {name}"))
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{log}", output.status);
    output
}

/// Offramp's own lines among llama.cpp's.
pub(crate) fn own_lines(log: impl AsRef<[u8]>) -> Vec<String> {
    let log = String::from_utf8_lossy(log.as_ref());
    // llama.cpp's thread may be in the middle of a line of its own.
    log.lines().filter_map(|line| Some(line.split_once("offramp: ")?.1.to_owned())).collect()
}

/// A request for seeded samples, which any change in the logits soon alters.
pub(crate) fn request(prompt: &str, tokens: u32) -> Value {
    json!({"prompt": prompt, "n_predict": tokens, "seed": 1, "ignore_eos": true, "cache_prompt": false})
}

#[track_caller]
pub(crate) fn reply(server: &Server, request: &Value) -> Value {
    let reply = server.post("/completion", request).unwrap_or_else(|cause| panic!("{cause}"));
    assert_eq!(reply["tokens_predicted"], request["n_predict"], "{reply}");
    reply
}

#[track_caller]
pub(crate) fn complete(server: &Server, prompt: &str) -> String {
    reply(server, &request(prompt, 12))["content"].as_str().unwrap().to_owned()
}

/// Ends a server as its operator would, so that it writes its last stats.
#[track_caller]
pub(crate) fn stop(mut server: Server) -> String {
    let status = server.terminate();
    assert!(status.success(), "{status}\n{}", server.log());
    server.log()
}
