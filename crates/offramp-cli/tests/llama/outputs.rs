//! What a run prints and writes, and what it leaves alone.

use std::fs;

use offramp_testing::llama::Model;
use serde_json::Value;

use crate::rig::Way::{Alone, Exec};
use crate::rig::{Rig, SHORT, llama_program, offramp, own_lines, succeed};

const TOKENS: usize = 24;

fn generate(rig: &Rig, options: &str) -> Vec<String> {
    let arguments = format!("-p {SHORT} -n {TOKENS} --seed 1 -no-cnv --ignore-eos --no-warmup");
    let output = succeed(&mut rig.llama(Exec(options), "llama-completion", &arguments));
    assert!(own_lines(&output.stdout).is_empty(), "standard output is the program's");
    own_lines(output.stderr)
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_run_begins_with_its_budget_and_ends_with_a_table_unless_it_is_quiet() {
    let rig = Rig::new(Model::MIXTURE);
    let lines = generate(&rig, "--budget 40%");
    assert!(lines.len() > 1 && lines[0].contains("budget"), "{lines:?}");
    assert_eq!(generate(&rig, "--budget 40% --quiet"), [""; 0]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_stats_count_what_was_read() {
    let rig = Rig::new(Model::MIXTURE);
    let [tight, roomy] = ["--budget 25%", "--budget 75%"].map(|options| {
        generate(&rig, options);
        rig.assert_offloaded();
        let stats = rig.stats();
        assert_eq!(rig.stat("weight_bytes"), rig.model.weight_bytes());
        assert!(stats["stall_seconds"].as_f64().is_some_and(|it| it >= 0.0), "{stats}");
        assert_eq!(stats["stats"].as_object().map(|fields| fields.len()), Some(5), "{stats}");
        ["read_bytes", "expert_misses", "expert_hits"].map(|name| rig.stat(name))
    });
    assert!(
        tight[0] > roomy[0] && tight[1] > roomy[1] && tight[2] < roomy[2],
        "{tight:?} {roomy:?}"
    );
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_report_and_the_trace_show_the_models_tensors() {
    for model in [Model::DENSE, Model::MIXTURE] {
        let rig = Rig::new(model);
        generate(&rig, "--budget 25% --report page.html --chrome-trace trace.json");
        let page = String::from_utf8(rig.take("page.html")).unwrap();
        assert!(page.contains("</html>") && page.contains("blk."), "{page:.300}");
        let trace: Value = serde_json::from_slice(&rig.take("trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let transfers = events.iter().filter(|event| event.to_string().contains("blk."));
        assert!(transfers.count() > TOKENS, "{} events", events.len());
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn saved_routing_has_each_tokens_experts_and_replays() {
    let rig = Rig::new(Model::MIXTURE);
    let [trace, at_another_budget] = ["25%", "60%"].map(|budget| {
        generate(&rig, &format!("--budget {budget} --save-routing routing"));
        fs::read_to_string(rig.folder().join("routing")).unwrap()
    });
    assert_eq!(trace, at_another_budget);
    // The last token is sampled and never run.
    assert!(trace.lines().count() >= TOKENS - 1, "{trace}");
    for line in trace.lines() {
        let token: Value = serde_json::from_str(line).unwrap();
        let layers: [[u64; 2]; 4] = serde_json::from_value(token["experts"].clone()).expect(line);
        assert!(layers.iter().all(|[one, other]| one != other && *one.max(other) < 16), "{line}");
    }

    let mut replay = offramp();
    replay.args("experts replay routing --capacity 32 --json".split(' ')).current_dir(rig.folder());
    let replayed: Value = serde_json::from_slice(&succeed(&mut replay).stdout).unwrap();
    assert_eq!(replayed["hits_by_token"].as_array().unwrap().len(), trace.lines().count());
    assert!(replayed["hit_rate"].as_f64().unwrap() > 0.0, "{replayed}");
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_script_offloads_its_llama_cpp_and_its_other_programs_run_untouched() {
    let rig = Rig::new(Model::DENSE);
    let logits = rig.logits(Alone, SHORT);
    // `cksum` has the library too, and ends last, but must not replace the stats.
    let script = format!(
        r#"echo lamp | tr a-z A-Z; "$0" -m "$1" -t 2 -c 512 -p {SHORT} -o logits >log 2>&1; cksum "$1"; exit 7"#
    );
    let [alone, under] = [Alone, Exec("--strict --budget 25%")].map(|way| {
        let mut shell = rig.launch(way, "sh");
        shell.args(["-c", &script]).arg(llama_program("llama-results")).arg(&rig.file);
        let output = shell.output().unwrap();
        assert!(rig.take("logits") == logits, "{way:?}");
        output
    });
    assert!(alone.status.code() == Some(7) && alone.stdout.starts_with(b"LAMP\n"), "{alone:?}");
    assert_eq!(under, alone);
    rig.assert_offloaded();
}
