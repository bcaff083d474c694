//! A decoder and its KV cache in one budget.
#![cfg(all(feature = "candle", feature = "kv"))]

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::FileExt;
use std::path::Path;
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

fn write_weights(path: &Path, seed: u64) {
    let config = Config::from_json(CONFIG).unwrap();
    write_synthetic(&config, "BF16", seed, File::create(path).unwrap()).unwrap();
}

fn model_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("config.json"), CONFIG).unwrap();
    write_weights(&folder.path().join("model.safetensors"), 1);
    folder
}

fn load(model: &Model, budget: &str, blocks: &Path) -> Result<PrefixCache, offramp::Error> {
    let builder = Runtime::builder().device(Device::Cpu).budget(budget.parse()?);
    PrefixCache::load(&builder.for_model(model).build()?, model, |it| it.folder(blocks, 1 << 22))
}

#[test]
fn a_second_turn_skips_the_stored_reply() {
    let folder = model_folder();
    let model = Model::open(&folder).unwrap();
    let [cache, other] =
        ["a", "b"].map(|name| load(&model, "50%", &folder.path().join(name)).unwrap());
    let tokens = Vec::from_iter(0..80);
    let mut context = cache.prefill(&tokens[..20], None).unwrap().context;
    for token in 20..50 {
        cache.decoder().forward(&[token], &mut context).unwrap();
    }
    let refused = [
        cache.store(&tokens[..49], &context, None),
        cache.store(&tokens[1..51], &context, None),
        other.store(&tokens[..50], &context, None),
    ];
    assert_eq!(refused.map(|it| it.unwrap_err().kind()), [ErrorKind::InvalidRequest; 3]);
    cache.store(&tokens[..50], &context, None).unwrap();
    cache.blocks().flush();

    let restored = |len: usize, tenant| cache.restore(&tokens[..len], tenant).unwrap().tokens();
    assert_eq!([restored(0, None), restored(48, None), restored(80, Some(b"salt"))], [0, 47, 0]);
    let mut context = cache.restore(&tokens, None).unwrap();
    let logits = cache.decoder().forward(&tokens[48..], &mut context).unwrap();
    assert_eq!(logits, cache.decoder().forward(&tokens, &mut Context::default()).unwrap());
    cache.store(&tokens, &context, None).unwrap();
    cache.blocks().flush();
    assert_eq!(restored(80, None), 79);
}

#[test]
fn weights_that_are_written_store_nothing_even_with_their_times_restored() {
    for budget in ["25%", "64MiB"] {
        let folder = model_folder();
        let (model, blocks) = (Model::open(&folder).unwrap(), folder.path().join("kv"));
        let (cache, prompt) = (load(&model, budget, &blocks).unwrap(), [7; 40]);
        let mut context = Context::default();
        cache.decoder().forward(&prompt, &mut context).unwrap();

        let file =
            File::options().write(true).open(folder.path().join("model.safetensors")).unwrap();
        let before = file.metadata().unwrap();
        file.write_all_at(&[0; 8192], before.len() / 2).unwrap();
        let times = FileTimes::new().set_accessed(before.accessed().unwrap());
        file.set_times(times.set_modified(before.modified().unwrap())).unwrap();
        for error in [
            cache.decoder().forward(&[1], &mut context).unwrap_err().into(),
            cache.store(&prompt, &context, None).unwrap_err(),
            cache.prefill(&prompt, None).unwrap_err(),
            load(&model, budget, &blocks).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
            assert!(error.to_string().contains("model.safetensors changed"), "{error}");
        }
        cache.blocks().flush();
        assert_eq!(cache.restore(&prompt, None).unwrap().tokens(), 0);
    }
}

#[test]
fn a_model_keeps_its_weights_and_its_keys_when_another_file_takes_their_name() {
    let folder = model_folder();
    let [path, new, blocks] = ["model.safetensors", "new", "kv"].map(|it| folder.path().join(it));
    let (model, prompt) = (Model::open(&folder).unwrap(), [7; 40]);
    let cache = load(&model, "25%", &blocks).unwrap();
    let logits = cache.decoder().forward(&prompt, &mut Context::default()).unwrap();
    write_weights(&new, 2);
    fs::rename(new, path).unwrap();
    assert_eq!(cache.prefill(&prompt, None).unwrap().logits, logits);
    cache.blocks().flush();
    drop(cache);

    let prefill = |model| load(model, "25%", &blocks).unwrap().prefill(&prompt, None).unwrap();
    let replaced = Model::open(&folder).unwrap();
    let (old, new) = (prefill(&model), prefill(&replaced));
    assert_eq!((old.restored_tokens, new.restored_tokens), (32, 0));
    assert!(old.logits == logits && new.logits != logits);
}

#[test]
fn a_file_of_weights_takes_one_descriptor() {
    let folder = model_folder();
    let model = Model::open(&folder).unwrap();
    let _cache = load(&model, "25%", &folder.path().join("kv")).unwrap();
    let weights = folder.path().join("model.safetensors").canonicalize().unwrap();
    let open =
        fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
    assert_eq!(open.filter(|path| *path == weights).count(), 1);
}
