//! rigspark's format and rules.

use offramp_catalog::{ErrorKind, MAX_DOCUMENT_BYTES, PerfDataset};
use serde_json::{Value, json};

const GOLDEN: &str = include_str!("classes-v1.json");

/// The golden file with one field set.
fn with(pointer: &str, value: Value) -> String {
    let mut document: Value = serde_json::from_str(GOLDEN).unwrap();
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    document.pointer_mut(parent).unwrap()[field] = value;
    document.to_string()
}

#[test]
fn a_catalog_is_written_back_the_same() {
    assert_eq!(PerfDataset::parse(GOLDEN).unwrap().to_json(), GOLDEN);
    let as_windows_saves_it = format!("\u{feff}{}", GOLDEN.replace('\n', "\r\n"));
    assert_eq!(PerfDataset::parse(&as_windows_saves_it).unwrap().to_json(), GOLDEN);
    let builtin = PerfDataset::builtin();
    assert_eq!(PerfDataset::parse(&builtin.to_json()).unwrap(), builtin);
}

#[test]
fn each_broken_rule_is_named() {
    let source = |field| format!("/classes/0/sources/efficiencyByBackend/mlx/{field}");
    for (pointer, value, cause) in [
        ("/schemaVersion", json!(2), "schemaVersion"),
        ("/generatedAt", json!("2026-01-01T00:00:00+00:00"), "generatedAt"),
        ("/generatedAt", json!("2026-02-30T00:00:00Z"), "generatedAt"),
        ("/classes", json!([]), "no classes"),
        ("/extra", json!(1), "unknown field"),
        ("/classes/0/sources/extra", json!(1), "unknown field"),
        ("/classes/1/efficiencyByBackend", Value::Null, "null"),
        ("/classes/1/id", json!("small"), "two classes"),
        ("/classes/1/id", json!("Large"), "lower-case"),
        ("/classes/1/label", json!(""), "empty"),
        ("/classes/1/sources/bandwidth", json!(""), "empty"),
        ("/classes/1/vendor", json!("arm"), "vendor"),
        ("/classes/1/kind", json!("npu"), "kind"),
        ("/classes/1/memBandwidthGBps", json!(0), "memBandwidthGBps"),
        ("/classes/1/efficiency", json!(1.01), "efficiency"),
        ("/classes/0/minBytes", json!(0.5), "whole"),
        ("/classes/0/minBytes", json!(-1), "whole"),
        ("/classes/1/maxBytes", json!(1u64 << 53), "whole"),
        ("/classes/1/minBytes", json!(999), "overlap"),
        ("/classes/1/efficiencyByBackend", json!({"mlx": 0.5}), "different back ends"),
        (&source("value"), json!(0.7), "differs"),
        (&source("trustTier"), json!("hearsay"), "trustTier"),
        (&source("basisBytesPerToken"), json!(0), "basisBytesPerToken"),
        (&source("url"), json!("example.org/page"), "not a URL"),
        (&source("url"), json!("https://"), "not a URL"),
        (&source("url"), json!("https://two words/"), "not a URL"),
        (&source("url"), json!("https://example.org:99999"), "not a URL"),
    ] {
        let error = PerfDataset::parse(&with(pointer, value)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause),
            "{error}"
        );
    }
    assert!(PerfDataset::parse(&GOLDEN.replace("mlx", "vllm")).is_err());
    let padded = GOLDEN.to_owned() + &" ".repeat(MAX_DOCUMENT_BYTES);
    assert!(PerfDataset::parse(&padded).unwrap_err().to_string().contains("16 MiB"));
    for url in ["urn:isbn:1", "HTTP://me@[::1]:80/a b", "https://bücher.example?q"] {
        PerfDataset::parse(&with(&source("url"), json!(url))).unwrap();
    }
}

#[test]
fn escapes_are_stripped_from_free_text() {
    let dataset = PerfDataset::parse(&with("/classes/0/label", json!("\u{1b}[31mred\u{7}\n")));
    assert_eq!(dataset.unwrap().classes()[0].label, "red");
}

#[test]
fn classes_match_without_fallback() {
    let dataset = PerfDataset::parse(GOLDEN).unwrap();
    let id = |kind, bytes| dataset.class_for("apple", kind, bytes).map(|class| class.id.as_str());
    assert_eq!([id("unified", 999), id("unified", 1000)], [Some("small"), Some("large")]);
    assert_eq!([id("unified", 1 << 40), id("discrete", 1)], [None, None]);
    let efficiencies =
        ["mlx", "ollama", "lmstudio"].map(|backend| dataset.classes()[0].efficiency_for(backend));
    assert_eq!(efficiencies, [Some(0.75), Some(0.5), None]);
}
