//! Layers on Vulkan, with experts left in the host's memory. Mesa's driver needs no GPU.

use std::fs;

use offramp_testing::llama::{Kind, Model, Server};

use crate::rig::Way::{Alone, Exec};
use crate::rig::{LONG, Rig, reply, request, stop};

/// How much of the model's mapping is resident.
fn mapped_bytes(server: &Server) -> u64 {
    let (mut is_model, mut kib) = (false, 0);
    for line in fs::read_to_string(server.accounts().join("smaps")).unwrap().lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["Rss:", size, _] if is_model => kib += size.parse::<u64>().unwrap(),
            [first, ..] if !first.ends_with(':') => is_model = line.ends_with("model.gguf"),
            _ => {}
        }
    }
    kib << 10
}

/// For a long prompt, ggml copies the host's experts to the device, straight from the mapping.
#[test]
#[ignore = "needs llama.cpp with Vulkan"]
fn experts_on_the_host_stay_within_the_budget_through_a_long_prompt() {
    // Each type and shape is another shader to compile, which is most of this test's time.
    let rig = Rig::new(Model { kind: Kind::Q8_0, layers: 2, vocabulary: 515, ..Model::MIXTURE });
    let [(wanted, resident), (text, mapped)] = [Alone, Exec("--budget 2MiB")].map(|way| {
        let mut command =
            rig.llama(way, "llama-server", "-ngl 99 --n-cpu-moe 2 -fa off -np 1 --no-warmup");
        command.env("GGML_VK_VISIBLE_DEVICES", "0").env("LLAMA_ARG_DEVICE", "Vulkan0");
        let server = Server::start(command.env("LLAMA_ARG_LOAD_MODE", "mmap"));
        let found = (reply(&server, &request(LONG, 4))["content"].clone(), mapped_bytes(&server));
        stop(server);
        found
    });
    assert_eq!(text, wanted);
    rig.assert_offloaded();
    assert!(rig.stat("expert_misses") > 0, "{}", rig.stats());
    assert!(mapped < resident / 10, "{mapped} bytes of the mapping are resident, of {resident}");
}
