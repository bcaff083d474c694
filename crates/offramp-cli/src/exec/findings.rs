//! What `offramp doctor` says of the library, and of the llama.cpp on PATH.

use std::time::Duration;

use offramp::doctor::{Finding, Status};

use super::binary::Binary;
use super::library::Library;
use super::obstacle::Obstacle;
use super::probe::{Answer, probe};
use super::program::Program;

const PROGRAMS: [&str; 4] = ["llama-server", "llama-cli", "llama-completion", "llama"];
/// A GPU build may load a gigabyte of libraries before the answer.
const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn findings() -> Vec<Finding> {
    let programs = Vec::from_iter(PROGRAMS.iter().flat_map(|name| Program::find(name.as_ref())));
    let library = Library::find();
    let mut findings = vec![match &library {
        Ok(library) => {
            let message = format!("`offramp exec` loads {}", library.path().display());
            Finding::new("exec", Status::Ok, message, None)
        }
        Err(Obstacle { cause, remedy }) => {
            let status = if programs.is_empty() { Status::Warning } else { Status::Error };
            let message = format!("`offramp exec` cannot work, since {cause}");
            Finding::new("exec", status, message, Some(remedy.clone()))
        }
    }];
    if programs.is_empty() {
        let message = "no llama.cpp is on PATH, and only GGUF models need one";
        findings.push(Finding::new("llama_cpp", Status::Ok, message, None));
    }
    findings.extend(programs.iter().map(|program| examine(program, library.as_ref().ok())));
    findings
}

fn examine(program: &Program, library: Option<&Library>) -> Finding {
    let trouble = |status, message, remedy: &str| {
        Finding::new("llama_cpp", status, message, Some(remedy.into()))
    };
    let name = program.path().display();
    let unknown = |why: &str| {
        let remedy = "run it under `offramp exec`, and look for a line that starts with `offramp:`";
        trouble(Status::Unknown, format!("{name} {why}"), remedy)
    };
    if let Some(Obstacle { cause, remedy }) = program.obstacle(library) {
        return trouble(Status::Error, cause, &remedy);
    }
    let Some(library) = library else {
        let message = format!("{name} cannot be tried without Offramp's library");
        return trouble(Status::Unknown, message, "install that, and ask again");
    };
    if Binary::open(program.path()).is_none() {
        return unknown("is a script or cannot be read, so what it starts is unknown");
    }
    match library.preloaded_into(program.path()).and_then(|command| probe(command, PATIENCE)) {
        Err(cause) => trouble(
            Status::Error,
            format!("{name} does not start with Offramp's library: {cause:#}"),
            "see that it starts by itself with `--version`, and that it uses this system's C library",
        ),
        Ok(Answer { problem: Some(problem), .. }) => {
            trouble(Status::Error, format!("{name} will not work under `offramp exec`"), &problem)
        }
        Ok(Answer { ggml: None, .. }) => unknown("has no shared ggml when it starts"),
        Ok(Answer { ggml: Some(path), version, .. }) => {
            let ggml = version.map_or("the ggml".into(), |version| format!("ggml {version}"));
            let message = format!("{name} works under `offramp exec`, with {ggml} in {path}");
            Finding::new("llama_cpp", Status::Ok, message, None)
        }
    }
}
