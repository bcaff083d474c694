//! Keys and values in a runtime against those on the heap.

use std::fs;

use offramp_candle::{Config, Context, Decoder, ErrorKind, Weights, write_synthetic};
use offramp_sched::Runtime;
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{Checkpoint, DiskEngine, DiskStore, HostStore, IoMode};
use serde_json::json;
use tempfile::NamedTempFile;

const VOCABULARY: u32 = 100;

struct Model {
    config: Config,
    file: NamedTempFile,
}

impl Model {
    fn new(heads: usize, kv_heads: usize, head_size: usize) -> Self {
        let json = json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": 48, "intermediate_size": 200,
            "num_hidden_layers": 2, "num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_size,
        });
        let config = Config::from_json(&json.to_string()).unwrap();
        let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        write_synthetic(&config, "BF16", 3, &file).unwrap();
        Self { config, file }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::open(&self.file, IoMode::default()).unwrap()
    }

    fn in_memory(&self) -> Decoder {
        let weights = Weights::in_memory(&self.checkpoint(), |path| fs::read(path)).unwrap();
        Decoder::new(&self.config, &weights).unwrap()
    }

    fn with_kv_in(&self, runtime: &Runtime) -> Decoder {
        self.in_memory().with_kv_in(runtime, runtime.budget_bytes()).unwrap()
    }
}

fn runtime(bytes: u64, disk_bytes: u64) -> (Runtime, FaultyEngine) {
    let disk =
        DiskStore::spill(env!("CARGO_TARGET_TMPDIR"), disk_bytes, IoMode::default()).unwrap();
    let engine = FaultyEngine::new(DiskEngine::new(&disk).unwrap(), 0).unwrap();
    let host = HostStore::new(bytes).unwrap().poisoning_with(0xFF);
    (Runtime::builder(host).tier(disk, engine.clone()).build(), engine)
}

fn tokens(count: usize, rng: &mut fastrand::Rng) -> Vec<u32> {
    (0..count).map(|_| rng.u32(..VOCABULARY)).collect()
}

fn bits(decoder: &Decoder, tokens: &[u32], context: &mut Context) -> Vec<u32> {
    decoder.forward(tokens, context).unwrap().into_iter().map(f32::to_bits).collect()
}

fn exported(decoder: &Decoder, context: &Context, from: usize) -> Vec<u8> {
    let mut bytes = vec![0; (context.tokens() - from) * decoder.kv_bytes_per_token()];
    decoder.export_kv(context, from..context.tokens(), &mut bytes).unwrap();
    bytes
}

#[test]
fn no_page_size_chunking_clone_import_or_failure_changes_a_bit() {
    let models = [Model::new(6, 2, 40), Model::new(3, 3, 64), Model::new(4, 1, 12)];
    let mut spilled = 0;
    for seed in 0..18 {
        let (model, rng) = (&models[seed % 3], &mut fastrand::Rng::with_seed(seed as u64));
        // From one page, which is far less than a layer's, to all of them.
        let pages = if seed < 3 { 1 } else { rng.u64(2..4 << (seed / 3)) };
        let (runtime, _) = runtime(4096 * pages, 1 << 30);
        let resident = model.in_memory();
        let paged = model.with_kv_in(&runtime).with_tokens_per_pass(rng.usize(1..40));
        let mut pairs = vec![(Context::default(), Context::default())];
        for _ in 0..12 {
            let (index, count) =
                (rng.usize(..pairs.len()), rng.usize(1..2 + pages.min(60) as usize));
            let (new, (theirs, ours)) = (tokens(count, rng), &mut pairs[index]);
            match rng.u8(..6) {
                0 => {
                    let clones = (theirs.clone(), ours.clone());
                    pairs.push(clones);
                }
                1 => {
                    let refusal = paged.forward(&[&new[..], &[VOCABULARY]].concat(), ours);
                    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidRequest);
                }
                2 => {
                    bits(&resident, &new, theirs);
                    paged.import_kv(ours, &exported(&resident, theirs, ours.tokens())).unwrap();
                }
                _ => assert_eq!(
                    bits(&paged, &new, ours),
                    bits(&resident, &new, theirs),
                    "seed {seed}"
                ),
            }
        }
        for (mut theirs, mut ours) in pairs {
            let from = rng.usize(..=theirs.tokens());
            assert!(
                exported(&paged, &ours, from) == exported(&resident, &theirs, from),
                "seed {seed}"
            );
            assert_eq!(
                bits(&paged, &[7], &mut ours),
                bits(&resident, &[7], &mut theirs),
                "seed {seed}"
            );
        }
        spilled += usize::from(runtime.stats().tiers[1].peak_bytes > 0);
    }
    assert!(spilled > 12, "{spilled}");
}

#[test]
fn pages_that_fit_are_never_moved_and_go_with_their_last_context() {
    let (model, prompt) = (Model::new(4, 2, 16), tokens(700, &mut fastrand::Rng::with_seed(0)));
    let (runtime, _) = runtime(model.config.sequence_footprint(700).kv_bytes, 1 << 30);
    let (decoder, mut context) = (model.with_kv_in(&runtime), Context::default());
    let wanted = bits(&model.in_memory(), &prompt, &mut Context::default());
    assert_eq!(bits(&decoder, &prompt, &mut context), wanted);
    let clone = context.clone();
    drop((context, decoder));
    assert!(runtime.stats().links.iter().all(|link| link.bytes == 0));
    assert_eq!(runtime.stats().tiers[0].used_bytes, runtime.budget_bytes());
    drop(clone);
    assert_eq!(runtime.stats().tiers[0].used_bytes, 0);
}

#[test]
fn a_failed_or_full_disk_is_an_error_that_leaves_the_context_as_it_was() {
    let (model, prompt) = (Model::new(4, 2, 64), tokens(300, &mut fastrand::Rng::with_seed(0)));
    let (resident, mut whole) = (model.in_memory(), Context::default());
    let wanted = bits(&resident, &prompt[..70], &mut Context::default());
    bits(&resident, &prompt, &mut whole);
    for is_full in [false, true] {
        let (runtime, engine) = runtime(64 << 10, if is_full { 256 << 10 } else { 1 << 30 });
        let (decoder, mut context) = (model.with_kv_in(&runtime), Context::default());
        bits(&decoder, &prompt[..60], &mut context);
        engine.adjust(|faults| faults.failed_share = if is_full { 0.0 } else { 1.0 });
        let ran = decoder.forward(&prompt[60..], &mut context).unwrap_err();
        let imported =
            decoder.import_kv(&mut context, &exported(&resident, &whole, 60)).unwrap_err();
        if is_full {
            assert_eq!([ran.kind(), imported.kind()], [ErrorKind::NoSpace; 2], "{ran}");
        }
        engine.adjust(|faults| faults.failed_share = 0.0);
        assert_eq!(bits(&decoder, &prompt[60..70], &mut context), wanted);
    }
}

#[test]
fn pages_share_the_weights_runtime_and_leave_its_plan_alone() {
    let (model, prompt) = (Model::new(4, 2, 64), tokens(200, &mut fastrand::Rng::with_seed(0)));
    let (runtime, _) = runtime(192 << 10, 1 << 30);
    let weights = Weights::new(&runtime, model.checkpoint()).unwrap();
    let decoder = Decoder::new(&model.config, &weights).unwrap().with_tokens_per_pass(20);
    let decoder = decoder.with_kv_in(&runtime, 96 << 10).unwrap();
    let wanted = bits(&model.in_memory(), &prompt, &mut Context::default());
    assert_eq!(bits(&decoder, &prompt, &mut Context::default()), wanted);
    let stats = runtime.stats();
    assert_eq!((stats.planned_passes, stats.departures), (10, 0));
    assert!(stats.tiers[1].peak_bytes > 0);
}

#[test]
fn threads_go_on_from_one_context_in_a_room_of_two_pages() {
    let (model, prompt) = (Model::new(4, 2, 64), tokens(24, &mut fastrand::Rng::with_seed(0)));
    let (decoder, mut start) = (model.with_kv_in(&runtime(8192, 1 << 30).0), Context::default());
    bits(&decoder, &prompt[..11], &mut start);
    std::thread::scope(|scope| {
        for first in 11..15 {
            let (model, prompt, decoder, mut context) = (&model, &prompt, &decoder, start.clone());
            scope.spawn(move || {
                let all = [&prompt[..11], &prompt[first..]].concat();
                let wanted = bits(&model.in_memory(), &all, &mut Context::default());
                assert_eq!(bits(decoder, &prompt[first..], &mut context), wanted);
            });
        }
    });
}

#[test]
fn a_room_below_one_page_is_refused_with_the_smallest_that_works() {
    let error =
        Model::new(4, 2, 64).in_memory().with_kv_in(&runtime(8192, 8192).0, 4095).unwrap_err();
    assert!(
        error.kind() == ErrorKind::BudgetTooSmall && error.to_string().ends_with("is 4096 bytes")
    );
}
