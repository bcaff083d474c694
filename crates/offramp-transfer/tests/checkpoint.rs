//! Reading safetensors headers and shard indexes.

use std::fs;

use offramp_transfer::{Checkpoint, ErrorKind, IoMode};

const INDEX: &str = "model.safetensors.index.json";

fn file(tensors: &[(&str, u64, u64)], data_bytes: usize) -> Vec<u8> {
    let record = |&(name, start, end): &(&str, u64, u64)| {
        let shape = [end.saturating_sub(start) / 4];
        (
            name.to_owned(),
            serde_json::json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]}),
        )
    };
    with_header(
        &serde_json::Value::Object(tensors.iter().map(record).collect()).to_string(),
        data_bytes,
    )
}

fn with_header(header: &str, data_bytes: usize) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data_bytes]].concat()
}

fn open(files: &[(&str, &[u8])]) -> Result<Checkpoint, offramp_transfer::Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    Checkpoint::open(folder.path(), IoMode::default())
}

#[track_caller]
fn assert_refused(files: &[(&str, &[u8])], file: &str, cause: &str) {
    let error = open(files).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains(file) && error.to_string().contains(cause), "{error}");
}

#[test]
fn shards_follow_each_other_in_the_store() {
    let index = "\u{feff}{\r\n\"weight_map\": {\"a\": \"one\", \"b\": \"two\"}\r\n}\r\n";
    let (one, two) = (file(&[("a", 0, 8)], 8), file(&[("b", 0, 16)], 16));
    let checkpoint = open(&[(INDEX, index.as_bytes()), ("one", &one), ("two", &two)]).unwrap();
    let (b, end) = (&checkpoint.tensors()["b"], two.len() as u64);
    assert_eq!((b.dtype.as_str(), &b.shape[..]), ("F32", &[4][..]));
    assert_eq!(
        (b.file_range.clone(), b.store_range.clone()),
        (end - 16..end, 4096 + end - 16..4096 + end)
    );
}

#[test]
fn a_damaged_file_is_named_with_its_cause() {
    let good = file(&[("a", 0, 8)], 8);
    let unknown_type = r#"{"a": {"dtype": "Q4", "shape": [1], "data_offsets": [0, 4]}}"#;
    let huge =
        r#"{"a": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}}"#;
    for (bytes, cause) in [
        (&[][..], "truncated"),
        (&good[..20], "truncated"),
        (&good[..good.len() - 1], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (&u64::MAX.to_le_bytes(), "above the safetensors limit"),
        (&file(&[("a", 0, 8), ("b", 4, 12)], 12), "\"a\" and \"b\" overlap"),
        (&file(&[("a", 8, 0)], 8), "do not fit"),
        (&with_header(huge, 0), "do not fit"),
        (&with_header(unknown_type, 4), "Q4"),
        (&with_header(&format!("{{\"a\":{}", "[".repeat(9999)), 0), "recursion limit"),
    ] {
        assert_refused(&[("model.safetensors", bytes)], "model.safetensors", cause);
    }
}

#[test]
fn a_bad_set_of_shards_is_named_with_its_cause() {
    let (index, one) = (br#"{"weight_map": {"a": "one", "b": "two"}}"#, file(&[("a", 0, 8)], 8));
    assert_refused(&[(INDEX, index), ("one", &one)], "two", "No such file");
    assert_refused(&[(INDEX, index), ("one", &one), ("two", &one)], "two", "\"a\" is also in");
    assert_refused(&[(INDEX, br#"{"weight_map": {"a": "../one"}}"#)], INDEX, "outside");
    assert_refused(&[("pytorch_model.bin", b"")], INDEX, "has neither");
}

#[test]
fn a_mutated_header_is_refused_or_stays_inside_its_file() {
    let (good, mut rng) = (file(&[("a", 0, 8), ("b", 8, 24)], 24), fastrand::Rng::with_seed(0));
    for _ in 0..500 {
        let mut bytes = good.clone();
        bytes[rng.usize(..good.len())] = rng.choice(*b"0123456789-,[]{}\"\0\xff").unwrap();
        if let Ok(checkpoint) = open(&[("model.safetensors", &bytes)]) {
            assert!(
                checkpoint
                    .tensors()
                    .values()
                    .all(|tensor| tensor.file_range.end <= good.len() as u64)
            );
        }
    }
}
