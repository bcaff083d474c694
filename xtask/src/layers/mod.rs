//! Dependencies point down between crates, and form no circle inside one.

mod circles;

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::cargo::{metadata, published};

/// Each published crate, and the workspace's crates that it may depend on, without their prefix.
/// Any may also use `util`.
const LAYERS: [(&str, &str); 21] = [
    ("offramp-util", ""),
    ("offramp-compute", ""),
    ("offramp-sys", ""),
    ("offramp-mr", "sys"),
    ("offramp-topo", "sys"),
    ("offramp-catalog", ""),
    ("offramp-plan", ""),
    ("offramp-transfer", "mr"),
    ("offramp-cuda", BACK_END),
    ("offramp-rdma", BACK_END),
    ("offramp-valkey", BACK_END),
    ("offramp-model", "transfer"),
    ("offramp-sched", "plan transfer mr"),
    ("offramp-candle", "model sched plan transfer mr cuda compute"),
    ("offramp-ggml", "sched plan transfer sys"),
    ("offramp-optim", WORKLOAD),
    ("offramp-kv", WORKLOAD),
    ("offramp-forecast", "mr topo catalog plan transfer cuda model sched candle"),
    (
        "offramp",
        "sys mr topo catalog plan transfer cuda rdma valkey model sched candle optim kv forecast",
    ),
    ("offramp-cli", "offramp"),
    ("offramp-preload", "offramp ggml sys"),
];
const BACK_END: &str = "transfer mr sys";
const WORKLOAD: &str = "sched plan transfer mr cuda compute";

pub(crate) fn run() -> Result<()> {
    let mut violations = violations(&metadata()?);
    for folder in fs::read_dir("crates")? {
        let source = folder?.path().join("src");
        let circles = circles::find(&source)?.into_iter();
        violations.extend(
            circles.map(|names| format!("in {}, these need each other: {names}", source.display())),
        );
    }
    ensure!(violations.is_empty(), "{}", violations.join("\n"));
    eprintln!("every crate keeps to its layer, and its modules form no circle");
    Ok(())
}

/// Tests may use any crate, and unpublished crates are in no layer.
fn violations(metadata: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut found = Vec::new();
    for package in published(metadata) {
        let name = package["name"].as_str().unwrap_or_default();
        let Some((_, allowed)) = LAYERS.iter().find(|(layer, _)| *layer == name) else {
            found.push(format!("{name} is in no layer: add it to xtask/src/layers/mod.rs"));
            continue;
        };
        for dependency in list(&package["dependencies"])
            .iter()
            .filter(|used| used["kind"] != "dev" && used["path"].is_string())
        {
            let used = dependency["name"].as_str().unwrap_or_default();
            if !allowed
                .split(' ')
                .chain(["util"])
                .any(|layer| layer == used.trim_start_matches("offramp-"))
            {
                found.push(format!("{name} may not depend on {used}"));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_upward_dependency_and_an_unknown_crate_are_named() {
        let on =
            |name, kind: Option<&str>| serde_json::json!({"name": name, "kind": kind, "path": "."});
        let metadata = serde_json::json!({"packages": [
            {"name": "offramp-mr", "dependencies": [on("offramp-sys", None), on("offramp-sched", None), on("offramp-plan", Some("dev"))]},
            {"name": "offramp-new"},
            {"name": "xtask", "publish": [], "dependencies": [on("offramp", None)]},
        ]});
        let found = super::violations(&metadata);
        assert_eq!(found[0], "offramp-mr may not depend on offramp-sched");
        assert!(found.len() == 2 && found[1].starts_with("offramp-new is in no layer"));
    }
}
