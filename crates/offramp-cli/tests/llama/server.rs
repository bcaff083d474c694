//! `llama-server` over its life: several models, adapters, sleep and signals.

use std::fs;

use offramp_testing::llama::{Model, Server};
use offramp_testing::servers::wait_until;
use serde_json::json;

use crate::memory::assert_flat;
use crate::rig::Way::{Alone, Exec};
use crate::rig::{LARGE_MIXTURE, LONG, Rig, SHORT, complete, own_lines, reply, request, stop};

const QUARTER: &str = "--strict --budget 25%";
const SLEEPY: &str = "--sleep-idle-seconds 1 --cache-ram 0";

fn wait_for_sleep(server: &Server) {
    wait_until(|| server.get("/props").unwrap()["is_sleeping"] == true);
}

#[test]
#[ignore = "needs llama.cpp"]
fn stats_appear_while_it_serves_and_sigterm_ends_it_with_the_table() {
    let rig = Rig::new(Model::DENSE);
    let wanted = complete(&rig.serve(Alone, ""), LONG);
    let server = rig.serve(Exec(QUARTER), "");
    wait_until(|| {
        assert_eq!(complete(&server, LONG), wanted);
        fs::metadata(rig.folder().join("stats.json")).is_ok_and(|file| file.len() > 0)
    });
    let (read_bytes, lines) = (rig.stat("read_bytes"), own_lines(server.log()).len());
    complete(&server, SHORT);
    assert!(own_lines(stop(server)).len() > lines);
    assert!(rig.stat("read_bytes") > read_bytes, "{}", rig.stats());
    rig.assert_offloaded();
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_draft_model_shares_the_budget() {
    let rig = Rig::new(Model::DENSE);
    // The same seed gives the same first layers, so some of its guesses are right.
    let draft = Model { layers: 7, ..rig.model };
    draft.save(rig.folder(), "draft");
    let arguments = "-md draft.gguf -devd none --spec-type draft-simple --spec-draft-n-max 4 --spec-draft-p-min 0";
    let mut greedy = request(LONG, 32);
    greedy["temperature"] = json!(0);
    let [alone, under] = [Alone, Exec("--strict --budget 2MiB")].map(|way| {
        let server = rig.serve(way, arguments);
        let reply = reply(&server, &greedy);
        stop(server);
        let counts = ["draft_n", "draft_n_accepted"].map(|name| reply["timings"][name].as_u64());
        (reply["content"].clone(), counts)
    });
    assert!(alone.1[1] > Some(0) && alone.1[0] > alone.1[1], "{alone:?}");
    assert_eq!(under, alone);
    rig.assert_offloaded();
    assert!(rig.stat("budget_bytes") <= 2 << 20, "{}", rig.stats());
    assert_eq!(rig.stat("weight_bytes"), rig.model.weight_bytes() + draft.weight_bytes());
}

#[test]
#[ignore = "needs llama.cpp"]
fn an_adapter_applies_at_the_scale_of_each_request() {
    for model in [Model::DENSE, Model::MIXTURE] {
        let rig = Rig::new(model);
        model.save_adapter(&rig.folder().join("adapter.gguf"));
        let [alone, under] = [Alone, Exec(QUARTER)].map(|way| {
            let server = rig.serve(way, "--lora adapter.gguf");
            let texts = [1.0, 0.0, 0.5].map(|scale| {
                let mut request = request(LONG, 12);
                request["lora"] = json!([{"id": 0, "scale": scale}]);
                reply(&server, &request)["content"].clone()
            });
            stop(server);
            texts
        });
        assert!(alone[0] != alone[1] && alone[1] != alone[2], "{alone:?}");
        assert_eq!(under, alone);
        rig.assert_offloaded();
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn each_waking_loads_the_file_that_is_there_and_keeps_nothing_of_the_last() {
    let rigs = [1, 2].map(|seed| Rig::new(Model { seed, ..Model::MIXTURE }));
    let wanted = rigs.each_ref().map(|rig| complete(&rig.serve(Alone, ""), SHORT));
    assert_ne!(wanted[0], wanted[1]);
    let rig = Rig::new(Model::MIXTURE);
    let server = rig.serve(Exec(QUARTER), SLEEPY);
    // The two files have one size, so the kernel is likely to map them at one address.
    assert_flat(&server, 3, |turn| {
        wait_for_sleep(&server);
        fs::remove_file(&rig.file).unwrap();
        fs::hard_link(&rigs[turn % 2].file, &rig.file).unwrap();
        assert_eq!(complete(&server, SHORT), wanted[turn % 2], "waking {turn}");
    });
    stop(server);
    rig.assert_offloaded();
    assert_eq!(rig.stat("weight_bytes"), rig.model.weight_bytes());
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_sleeping_server_gives_its_budget_back() {
    let rig = Rig::new(LARGE_MIXTURE);
    let server = rig.serve(Exec("--budget 128MiB"), SLEEPY);
    let text = complete(&server, LONG);
    let awake = server.resident_bytes("VmHWM:");
    wait_for_sleep(&server);
    wait_until(|| server.resident_bytes("VmRSS:") + (64 << 20) < awake);
    assert_eq!(complete(&server, LONG), text);
}
