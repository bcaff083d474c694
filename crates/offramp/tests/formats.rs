//! What the facade stores, against golden files.

/// The keys cover the model's digests and `Decoder::kv_layout`, so this holds both to what they were.
#[cfg(all(feature = "candle", feature = "kv"))]
#[test]
fn a_models_stored_kv_blocks_are_still_found_and_still_right() {
    use std::fs;
    use std::path::Path;

    use offramp::prefix_cache::PrefixCache;
    use offramp::{Device, Model, Runtime};

    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/kv-model");
    for file in fs::read_dir(golden).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let model = Model::open(&folder).unwrap();
    let prefill = |blocks: &Path| {
        let runtime = Runtime::builder().device(Device::Cpu).for_model(&model).build().unwrap();
        let cache = PrefixCache::load(&runtime, &model, |it| it.folder(blocks, 1 << 20)).unwrap();
        cache.prefill(&Vec::from_iter((0..33).map(|at| at * 7 % 16)), None).unwrap()
    };
    let (stored, fresh) = (prefill(folder.path()), prefill(&folder.path().join("empty")));
    assert_eq!((stored.restored_tokens, fresh.restored_tokens), (32, 0));
    // Processors round differently.
    assert!(stored.logits.iter().zip(&fresh.logits).all(|(a, b)| (a - b).abs() < 1e-4));
}
