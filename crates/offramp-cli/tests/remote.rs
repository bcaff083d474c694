//! `offramp serve` and `offramp run --remote`, on this machine's own RDMA addresses.

mod common;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use common::{document, failure, run, scratch, tiny_model};
use serde_json::Value;
use tempfile::TempDir;

fn serve(address: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(["serve", "--bytes", "1MiB", "--listen", address]).env_clear();
    command
}

fn on(model: &TempDir, tokens: u32) -> Command {
    let mut command = run();
    command.arg(model.path()).args([
        "--prompt-ids",
        "3,4",
        "--budget",
        "25%",
        "--tokens",
        &tokens.to_string(),
    ]);
    command
}

#[test]
fn a_missing_token_device_or_address_is_named() {
    let (model, folder) = (tiny_model(), scratch());
    assert!(failure(&mut serve("203.0.113.1:0")).contains("OFFRAMP_TOKEN"));
    assert!(failure(serve("203.0.113.1:0").env("OFFRAMP_TOKEN", "secret")).contains("RDMA"));
    assert!(
        failure(on(&model, 1).args(["--remote", "127.0.0.1"]).env("OFFRAMP_TOKEN", "secret"))
            .contains("rdma://HOST:PORT")
    );
    let mut too_much = Command::new(env!("CARGO_BIN_EXE_offramp"));
    too_much.args(["serve", "--bytes", "9PiB", "--listen", "203.0.113.1:0"]);
    assert!(failure(too_much.env("OFFRAMP_TOKEN", "secret")).contains("to spare"));
    std::fs::write(folder.path().join("token"), "\r\n").unwrap();
    assert!(
        failure(serve("203.0.113.1:0").arg("--token-file").arg(folder.path().join("token")))
            .ends_with("token: the token is empty")
    );
}

mod verbs {
    use super::*;

    struct Server(Child, String);

    impl Server {
        fn start() -> Self {
            let addresses =
                std::env::var("OFFRAMP_RDMA_ADDRESSES").unwrap().replace(',', ":0,") + ":0";
            let mut child = serve(&addresses)
                .arg("--json")
                .env("OFFRAMP_TOKEN", "secret")
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let line =
                BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            Self(
                child,
                serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().into(),
            )
        }

        fn client(&self, model: &TempDir, tokens: u32) -> Command {
            let mut command = on(model, tokens);
            command.args(["--remote", &self.1]).env("OFFRAMP_TOKEN", "secret");
            command
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn a_model_generates_the_right_tokens_from_another_processes_memory() {
        let (server, model) = (Server::start(), tiny_model());
        assert!(
            failure(server.client(&model, 1).env("OFFRAMP_TOKEN", "guess"))
                .contains("token is not the server's")
        );
        let report = document(&mut server.client(&model, 8));
        assert_eq!(report["tokens"], document(&mut on(&model, 8))["tokens"]);
        let (runtime, weights) = (&report["runtime"], report["weight_bytes"].as_u64().unwrap());
        let [from_remote, _, from_disk] =
            [0, 1, 2].map(|link| runtime["links"][link]["bytes"].as_u64().unwrap());
        assert!(
            runtime["planned_passes"] == 8 && from_remote > 5 * weights && from_disk < 3 * weights,
            "{runtime}"
        );
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn the_run_goes_on_from_the_checkpoint_when_the_server_is_killed() {
        let (server, model) = (Server::start(), tiny_model());
        let mut child = server
            .client(&model, 30)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut first = [0];
        child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
        drop(server);
        let output = child.wait_with_output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && log.contains("the remote memory is lost"), "{log}");
        assert_eq!([&first[..], &output.stdout].concat(), on(&model, 30).output().unwrap().stdout);
    }
}
