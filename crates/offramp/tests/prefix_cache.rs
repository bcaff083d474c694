//! A decoder and its KV cache in one budget.
#![cfg(all(feature = "candle", feature = "kv"))]

use std::fs::{self, File};
use std::time::SystemTime;

use offramp::candle::{Config, Context, write_synthetic};
use offramp::prefix_cache::PrefixCache;
use offramp::{Device, ErrorKind, Model, Runtime};

const CONFIG: &str = r#"{"model_type": "llama", "vocab_size": 200, "hidden_size": 64,
    "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}"#;

#[test]
fn blocks_share_a_budget_with_streamed_weights_and_change_no_logit() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("config.json"), CONFIG).unwrap();
    let weights = File::create(folder.path().join("model.safetensors")).unwrap();
    write_synthetic(&Config::from_json(CONFIG).unwrap(), "BF16", 1, &weights).unwrap();
    let model = Model::open(&folder).unwrap();
    let builder = Runtime::builder().device(Device::Cpu).budget("256KiB".parse().unwrap());
    let runtime = builder.spill_folder(folder.path()).for_model(&model).build().unwrap();
    let cache =
        PrefixCache::load_sharing_budget(&runtime, &model, |it| it.capacity_blocks(30)).unwrap();

    let prompt: Vec<_> = (0..100).collect();
    let logits = cache.decoder().forward(&prompt, &mut Context::default()).unwrap();
    for (tenant, restored) in [(None, 0), (None, 96), (Some(&b"salt"[..]), 0), (None, 96)] {
        let prefill = cache.prefill(&prompt, tenant).unwrap();
        assert_eq!((prefill.restored_tokens, prefill.context.tokens()), (restored, 100));
        assert_eq!(prefill.logits, logits);
    }
    assert!(cache.prefill(&[], None).is_err());

    weights.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(cache.prefill(&[7; 40], None).unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(cache.blocks().stats().runtime_blocks, 12);
}
