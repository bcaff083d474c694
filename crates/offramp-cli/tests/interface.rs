//! What scripts rely on: the subcommands, their flags, and the fields of each `--json` output.
//!
//! A line may be added to a golden listing. One that the manual shows is promised: see docs/formats.md.

#[allow(dead_code, reason = "these tests have a command of their own")]
mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use common::{document, tiny_model};
use offramp_testing::gguf::Gguf;
use serde_json::Value;

const FIELDS: &str = include_str!("golden/json-fields.txt");
/// Objects whose keys are data.
const MAPS: [&str; 5] =
    ["topo .links", ".reported_links", ".distances", ".backends", ".efficiencyByBackend"];
/// The golden files of other crates, which between them have a value in every field.
const INPUTS: [(&str, &str); 5] = [
    ("topology.json", include_str!("../../offramp-topo/tests/every-field-v1.json")),
    ("hardware.json", include_str!("../../offramp-catalog/tests/hardware-v1.json")),
    ("classes.json", include_str!("../../offramp-catalog/tests/classes-v1.json")),
    ("trace.json", include_str!("../../offramp-plan/tests/golden/trace.json")),
    ("machine.json", include_str!("../../offramp-plan/tests/golden/machine.json")),
];

fn offramp(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(arguments.split_whitespace()).current_dir(folder);
    command.env_clear().env("CUDA_VISIBLE_DEVICES", "").env("HF_HUB_OFFLINE", "1");
    command
}

/// A line for `command`, for each of its arguments and their choices, and the same for its subcommands.
fn list_arguments(command: &str, lines: &mut BTreeSet<String>) {
    let help = offramp(".".as_ref(), &format!("{command} -h")).output().unwrap().stdout;
    let (name, mut section, mut argument) = (format!("offramp{command}"), "", "");
    lines.insert(name.clone());
    for line in str::from_utf8(&help).unwrap().lines().filter(|line| !line.is_empty()) {
        let entry = line.trim_start().split("  ").next().unwrap();
        // A description on a line of its own is indented further.
        let is_entry = !line.starts_with(&" ".repeat(8));
        match section {
            _ if !line.starts_with(' ') => section = line,
            "Commands:" if entry != "help" => list_arguments(&format!("{command} {entry}"), lines),
            "Commands:" | "Examples:" => continue,
            "Arguments:" if is_entry => {
                argument = if entry.starts_with('<') { "<required>" } else { "<optional>" };
                lines.insert(format!("{name} {argument}"));
            }
            _ if is_entry && entry != "-h, --help" => {
                let values = " <value>".repeat(entry.matches(" <").count());
                for flag in entry.split([' ', ',']).filter(|word| word.starts_with('-')) {
                    lines.insert(format!("{name} {flag}{values}"));
                    argument = flag;
                }
            }
            _ => {}
        }
        if let Some((_, choices)) = line.split_once("[possible values: ") {
            let choices = choices.split(']').next().unwrap().split(", ");
            lines.extend(choices.map(|choice| format!("{name} {argument} = {choice}")));
        }
    }
}

#[track_caller]
fn assert_no_difference(file: &str, gone: &[&str], new: &[String]) {
    assert!(
        gone.is_empty() && new.is_empty(),
        "\nListed in tests/golden/{file}, and gone:\n{}\n\nNew, so add it there:\n{}\n",
        gone.join("\n"),
        new.join("\n"),
    );
}

#[test]
fn the_subcommands_and_flags_are_those_listed() {
    let (listed, mut found) = (include_str!("golden/flags.txt"), BTreeSet::new());
    list_arguments("", &mut found);
    let gone = Vec::from_iter(listed.lines().filter(|line| !found.remove(*line)));
    assert_no_difference("flags.txt", &gone, &Vec::from_iter(found));
}

/// The types that were seen at each path.
type Fields = BTreeMap<String, BTreeSet<&'static str>>;

fn list_fields(path: String, value: &Value, fields: &mut Fields) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| list_fields(format!("{path}[]"), item, fields));
            "array"
        }
        Value::Object(members) => {
            let is_map = MAPS.iter().any(|name| path.ends_with(name));
            for (key, member) in members {
                list_fields(format!("{path}.{}", if is_map { "*" } else { key }), member, fields);
            }
            "object"
        }
    };
    fields.entry(path).or_default().insert(kind);
}

/// Between them, the outputs of one name have all its listed fields and no others.
#[track_caller]
fn check_fields(outputs: &[(&str, Value)]) {
    let (mut found, mut gone) = (Fields::new(), Vec::new());
    outputs.iter().for_each(|(name, value)| list_fields(format!("{name} "), value, &mut found));
    found.retain(|path, _| !path.ends_with(' '));
    let is_here =
        |line: &&str| outputs.iter().any(|(name, _)| line.starts_with(&format!("{name} .")));
    for line in FIELDS.lines().filter(is_here) {
        let (path, types) = line.split_once(": ").unwrap();
        match found.get(path).is_some_and(|seen| seen.iter().all(|kind| types.contains(kind))) {
            true => _ = found.remove(path),
            false => gone.push(line),
        }
    }
    let line = |(path, types)| format!("{path}: {}", Vec::from_iter(types).join(" or "));
    assert_no_difference("json-fields.txt", &gone, &Vec::from_iter(found.into_iter().map(line)));
}

#[test]
fn each_json_output_has_the_listed_fields_and_types() {
    let model = tiny_model();
    let requests = ("requests.jsonl", r#"{"hash_ids": [1, 2]}"#);
    let routing = ("routing.jsonl", r#"{"experts": [[1, 2]]}"#);
    Gguf::mixture().save(model.path().join("mixture.gguf"));
    for (name, text) in INPUTS.into_iter().chain([requests, routing]) {
        fs::write(model.path().join(name), text).unwrap();
    }
    let plan = "plan . --topology topology.json --host-memory 1GiB --disk sata";
    let outputs = [
        ("calibrate", "calibrate --folder . --seconds 0.2 --output profile.json"),
        ("catalog", "catalog --catalog hardware.json --catalog classes.json"),
        ("catalog --rigspark", "catalog --rigspark"),
        ("completions", "completions bash"),
        ("doctor", "doctor --from topology.json"),
        ("estimate", "estimate --device 4090 --weight-bytes 500GB --layers 32"),
        ("experts replay", "experts replay routing.jsonl --capacity 2"),
        ("kv replay", "kv replay requests.jsonl --capacity 1"),
        ("plan MODEL", &format!("{plan} --gpu 4090 --budget 50% --gpu-link 10MB/s")),
        ("plan MODEL", &format!("{plan} --gpu 4090 --batch 512")),
        ("plan MODEL", "plan mixture.gguf --gpu 4090 --host-memory 1GiB --disk sata"),
        ("plan TRACE", "plan trace.json --machine machine.json"),
        ("run", "run . --budget 50% --prompt w1 --tokens 4 --ignore-eos --temperature 1"),
        ("run", "run --tokens 1"),
        ("run", "run . --memory 1GiB --prompt w1 --tokens 4 --ignore-eos"),
        ("topo", "topo --from topology.json"),
        ("topo --path", "topo --from topology.json --path NIC0 NUMA0"),
    ];
    check_fields(&outputs.map(|(name, words)| (name, document(&mut offramp(model.path(), words)))));
}

mod verbs {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    use super::*;

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn a_server_announces_itself_with_the_listed_fields() {
        let addresses = std::env::var("OFFRAMP_RDMA_ADDRESSES").unwrap();
        let own = addresses.split(',').next().unwrap();
        let mut serve =
            offramp(".".as_ref(), &format!("serve --json --bytes 1MiB --listen {own}:0"));
        let mut server =
            serve.env("OFFRAMP_TOKEN", "secret").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(server.stdout.take().unwrap()).lines().next();
        server.kill().unwrap();
        server.wait().unwrap();
        check_fields(&[("serve", serde_json::from_str(&line.unwrap().unwrap()).unwrap())]);
    }
}
