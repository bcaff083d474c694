//! `offramp run` on a hub name, against a hub of its own on loopback. `offramp-model` tests the rest.

mod common;

use std::process::Command;

use common::{document, failure, run, scratch, tiny_model};
use offramp_testing::hub::{Fault, Hub, LISTING, MODEL, Style, TOKEN, files_in};

#[test]
fn a_model_is_downloaded_once_and_then_runs_without_the_hub() {
    let (model, home) = (tiny_model(), scratch());
    let hub = Hub::start(Style::Real, files_in(model.path()));
    let options = ["--prompt", "w1", "--tokens", "3", "--budget", "50%"];
    let from_hub = |name: &str| -> Command {
        let mut command = run();
        command.arg(name).args(options).env_remove("HF_HUB_OFFLINE");
        command.env("HF_ENDPOINT", hub.endpoint()).env("HF_HOME", home.path());
        command.env("HF_TOKEN", TOKEN);
        command
    };
    let wanted = document(run().arg(model.path()).args(options))["tokens"].clone();
    assert_eq!(document(&mut from_hub(MODEL))["tokens"], wanted);
    assert_eq!(hub.downloads().len(), 4);
    assert_eq!(document(&mut from_hub(MODEL))["tokens"], wanted);
    assert_eq!(document(from_hub(MODEL).env("HF_HUB_OFFLINE", "1"))["tokens"], wanted);
    assert!(hub.downloads().is_empty());

    hub.fail(LISTING, &[Fault::Status(503, "Retry-After: 60")]);
    let output = from_hub(MODEL).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains(&hub.commit()), "{log}");
    assert!(failure(&mut from_hub("owner/other")).contains("404: check the name"));
}

#[test]
fn a_model_is_planned_by_name_without_its_weights() {
    let (model, home) = (tiny_model(), scratch());
    let hub = Hub::start(Style::Real, files_in(model.path()));
    let weight_bytes = |name: &str| {
        let mut plan = Command::new(env!("CARGO_BIN_EXE_offramp"));
        plan.args(["plan", name]).current_dir(&model).env_clear().env("CUDA_VISIBLE_DEVICES", "");
        plan.env("HF_ENDPOINT", hub.endpoint()).env("HF_HOME", home.path()).env("HF_TOKEN", TOKEN);
        document(&mut plan)["weight_bytes"].as_u64().unwrap()
    };
    // Its config names no type, so the size is the listing's, with the header.
    assert!((1..4096).contains(&(weight_bytes(MODEL) - weight_bytes("."))));
    assert_eq!(hub.downloads(), [("config.json".into(), 0)]);
}
