//! Asks the library, inside a program, whether it can work with that program's ggml.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

#[derive(Debug, Deserialize)]
pub(super) struct Answer {
    /// The path of `libggml-base`. It may be null, but a line without it is not the library's.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) ggml: Option<String>,
    pub(super) version: Option<String>,
    pub(super) problem: Option<String>,
}

/// The library answers and exits before the program's `main`.
pub(super) fn probe(mut command: Command, patience: Duration) -> Result<Answer> {
    let (reader, writer) = io::pipe()?;
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut output = Vec::new();
        _ = reader.take(MAX_OUTPUT_BYTES).read_to_end(&mut output);
        _ = sender.send(output);
    })?;
    // With `--version`, a program that the library did not reach ends too.
    command.arg("--version").env("OFFRAMP_EXEC_PROBE", "1");
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // It holds the pipe open.
    drop(command);
    let output = receiver.recv_timeout(patience);
    _ = child.kill();
    let status = child.wait()?;

    let output = output.ok().with_context(|| format!("it did not answer within {patience:?}"))?;
    let output = String::from_utf8_lossy(&output);
    output.lines().find_map(|line| serde_json::from_str(line).ok()).with_context(|| {
        match output.lines().next() {
            Some(line) => format!("it printed \"{line:.300}\""),
            None => format!("it printed nothing ({status})"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_never_answers_is_ended() {
        let mut command = Command::new("sh");
        command.args(["-c", "exec sleep 1000000"]);
        let failure = probe(command, Duration::from_millis(10)).unwrap_err();
        assert_eq!(failure.to_string(), "it did not answer within 10ms");
    }
}
