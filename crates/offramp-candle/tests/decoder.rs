//! The decoder against candle's own models, against itself at every budget, and on bad input.

use std::fs::{self, File};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{llama, qwen2, qwen3};
use offramp_candle::{Config, Context, Decoder, Error, ErrorKind, Weights, write_synthetic};
use offramp_sched::Runtime;
use offramp_transfer::{Checkpoint, HostStore, IoMode};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const PROMPT: [u32; 11] = [5, 299, 0, 17, 17, 120, 64, 250, 3, 98, 201];

struct Model {
    json: Value,
    config: Config,
    file: NamedTempFile,
}

fn config_json(changes: &Value) -> Value {
    let mut json = json!({
        "model_type": "llama", "vocab_size": 300, "hidden_size": 60, "intermediate_size": 132, "num_hidden_layers": 3,
        "num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 1024, "rms_norm_eps": 1e-5,
        "rope_theta": 500.0, "hidden_act": "silu", "tie_word_embeddings": false, "attention_bias": false,
        "use_sliding_window": false, "sliding_window": 1024, "max_window_layers": 3,
    });
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json
}

fn models() -> [Model; 3] {
    let scaling = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32});
    [
        Model::new(&json!({"rope_scaling": scaling}), "F16"),
        Model::new(&json!({"model_type": "qwen2", "tie_word_embeddings": true}), "F32"),
        Model::new(&json!({"model_type": "qwen3", "head_dim": 16}), "BF16"),
    ]
}

impl Model {
    fn new(changes: &Value, dtype: &str) -> Self {
        let json = config_json(changes);
        let config = Config::from_json(&json.to_string()).unwrap();
        let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        write_synthetic(&config, dtype, 7, &file).unwrap();
        Self { json, config, file }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::open(&self.file, IoMode::default()).unwrap()
    }

    fn in_memory(&self) -> Decoder {
        Decoder::new(
            &self.config,
            &Weights::in_memory(&self.checkpoint(), |path| fs::read(path)).unwrap(),
        )
        .unwrap()
    }

    fn offloaded(&self, budget: u64) -> Result<(Decoder, Runtime), Error> {
        let runtime =
            Runtime::builder(HostStore::new(budget).unwrap().poisoning_with(0xFF)).build();
        Ok((Decoder::new(&self.config, &Weights::new(&runtime, self.checkpoint())?)?, runtime))
    }

    fn tensors(&self) -> std::collections::HashMap<String, Tensor> {
        candle_core::safetensors::load(&self.file, &Device::Cpu).unwrap()
    }

    fn candle_logits(&self) -> candle_core::Result<Vec<f32>> {
        let weights = VarBuilder::from_tensors(self.tensors(), DType::F32, &Device::Cpu);
        let (ids, json) = (Tensor::new(&[PROMPT], &Device::Cpu)?, self.json.clone());
        let logits = match self.json["model_type"].as_str() {
            Some("qwen2") => {
                qwen2::ModelForCausalLM::new(&serde_json::from_value(json).unwrap(), weights)?
                    .forward(&ids, 0)
            }
            Some("qwen3") => {
                qwen3::ModelForCausalLM::new(&serde_json::from_value(json).unwrap(), weights)?
                    .forward(&ids, 0)
            }
            _ => {
                let config =
                    serde_json::from_value::<llama::LlamaConfig>(json).unwrap().into_config(false);
                let mut cache = llama::Cache::new(false, DType::F32, &config, &Device::Cpu)?;
                llama::Llama::load(weights, &config)?.forward(&ids, 0, &mut cache)
            }
        };
        logits?.flatten_all()?.to_vec1()
    }
}

/// The bits of the last logits, with the prompt given `chunk` tokens at a time.
fn logit_bits(decoder: &Decoder, prompt: &[u32], chunk: usize) -> Vec<u32> {
    let mut context = Context::default();
    let logits = prompt
        .chunks(chunk)
        .fold(Vec::new(), |_, tokens| decoder.forward(tokens, &mut context).unwrap());
    logits.into_iter().map(f32::to_bits).collect()
}

#[test]
fn logits_match_candles_own_models() {
    for model in models() {
        let (ours, theirs) = (
            model.in_memory().forward(&PROMPT, &mut Context::default()).unwrap(),
            model.candle_logits().unwrap(),
        );
        assert!(ours.len() == 300 && ours.iter().any(|logit| logit.abs() > 1.0));
        assert!(
            ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 1e-4),
            "{}",
            model.json["model_type"]
        );
    }
}

#[test]
fn logits_are_bit_identical_across_budgets_threads_and_chunks() {
    for model in models() {
        let wanted = logit_bits(&model.in_memory(), &PROMPT, PROMPT.len());
        let footprint = model.config.footprint(&model.checkpoint());
        let shares = [10, 25, 50, 90].map(|percent| footprint.weight_bytes * percent / 100);
        let budgets = [footprint.smallest_budget_bytes, footprint.resident_budget_bytes]
            .into_iter()
            .chain(shares);
        for (budget, (threads, chunk)) in budgets.zip([(1, 1), (3, 4), (2, 9)].into_iter().cycle())
        {
            let (decoder, runtime) = model.offloaded(budget).unwrap();
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert_eq!(
                pool.install(|| logit_bits(&decoder, &PROMPT, chunk)),
                wanted,
                "budget {budget}"
            );
            assert!(runtime.stats().tiers[0].peak_bytes <= budget);
        }
    }
}

#[test]
fn threads_on_one_model_or_two_give_up_no_plan_and_dropped_models_leave_nothing() {
    let models = models();
    let wanted =
        models.each_ref().map(|model| logit_bits(&model.in_memory(), &PROMPT.repeat(2), 1));
    for pair in [[0, 0], [0, 2]] {
        let (first, runtime) = models[0].offloaded(160 << 10).unwrap();
        let second = (pair[1] > 0).then(|| {
            let weights = Weights::new(&runtime, models[2].checkpoint()).unwrap();
            Decoder::new(&models[2].config, &weights).unwrap()
        });
        std::thread::scope(|scope| {
            for (decoder, model) in
                [&first, second.as_ref().unwrap_or(&first)].into_iter().zip(pair)
            {
                let wanted = &wanted[model];
                scope.spawn(move || assert!(logit_bits(decoder, &PROMPT.repeat(2), 1) == *wanted));
            }
        });
        let least = if second.is_some() { 44 } else { 1 };
        drop((first, second));
        let stats = runtime.stats();
        assert!(stats.planned_passes >= least && stats.departures == 0, "{stats:?}");
        assert!(stats.tiers[1..].iter().all(|source| source.capacity_bytes == 0));
        assert_eq!(stats.tiers[0].used_bytes, 0);
    }
}

#[test]
fn a_prompt_longer_than_one_pass_gives_the_same_bits() {
    let (decoder, prompt) = (Model::new(&json!({}), "BF16").in_memory(), PROMPT.repeat(50));
    assert_eq!(logit_bits(&decoder, &prompt, prompt.len()), logit_bits(&decoder, &prompt, 100));
}

#[test]
fn every_pass_follows_the_plan_and_a_resident_model_loads_once() {
    for model in models() {
        let footprint = model.config.footprint(&model.checkpoint());
        let (decoder, runtime) = model.offloaded(footprint.weight_bytes / 4).unwrap();
        logit_bits(&decoder, &PROMPT, 3);
        assert_eq!((runtime.stats().planned_passes, runtime.stats().departures), (4, 0));

        let (decoder, runtime) = model.offloaded(footprint.resident_budget_bytes).unwrap();
        runtime.preload();
        logit_bits(&decoder, &PROMPT, 3);
        assert_eq!(runtime.stats().links[0].bytes, footprint.resident_budget_bytes);
        drop(decoder);
        assert_eq!(runtime.stats().tiers[0].used_bytes, 0);
    }
}

#[test]
fn tied_weights_count_once_however_they_are_stored() {
    let model = Model::new(&json!({"tie_word_embeddings": true}), "BF16");
    let (wanted, bytes) = (
        logit_bits(&model.in_memory(), &PROMPT, 11),
        model.config.footprint(&model.checkpoint()).weight_bytes,
    );
    let mut tensors = model.tensors();
    tensors.insert("lm_head.weight".into(), tensors["model.embed_tokens.weight"].clone());
    for _ in ["both", "only the head"] {
        candle_core::safetensors::save(&tensors, &model.file).unwrap();
        let footprint = model.config.footprint(&model.checkpoint());
        assert_eq!(footprint.weight_bytes, bytes);
        let (decoder, runtime) = model.offloaded(footprint.resident_budget_bytes).unwrap();
        runtime.preload();
        assert_eq!(
            (logit_bits(&decoder, &PROMPT, 11), runtime.stats().stall_seconds),
            (wanted.clone(), 0.0)
        );
        tensors.remove("model.embed_tokens.weight");
    }
}

#[test]
fn a_stored_head_that_differs_wins_over_the_flag_and_keeps_the_kv_identity() {
    let mut model = Model::new(&json!({}), "BF16");
    let (wanted, footprint) =
        (logit_bits(&model.in_memory(), &PROMPT, 11), model.config.footprint(&model.checkpoint()));
    let tied = Model::new(&json!({"tie_word_embeddings": true}), "BF16");
    model.config = tied.config.clone();
    assert_eq!(logit_bits(&model.in_memory(), &PROMPT, 11), wanted);
    assert_eq!(model.config.footprint(&model.checkpoint()), footprint);
    assert_eq!(model.in_memory().kv_layout(), tied.in_memory().kv_layout());
}

/// So blocks from a misreading of these fields, which are under the other name, are not found.
#[test]
fn the_kv_identity_names_the_rotation_that_transformers_would_use() {
    let llama3 = json!({"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32});
    for (changes, rope) in [
        (json!({"rope_scaling": {}, "rope_parameters": {"rope_theta": 20}}), "rope 2e1/1e0,"),
        (json!({"rope_scaling": llama3}), "rope 5e2/8e0/3.2e1/1e0/4e0,"),
        (json!({"rope_scaling": llama3, "original_max_position_embeddings": 64}), "/6.4e1/"),
    ] {
        let layout = Model::new(&changes, "BF16").in_memory().kv_layout();
        assert!(layout.contains(rope), "{layout}");
    }
}

#[test]
fn progress_rises_with_each_layer_of_each_pass() {
    let (decoder, mut shares) = (Model::new(&json!({}), "BF16").in_memory(), Vec::new());
    decoder
        .forward_with_progress(&[1; 768], &mut Context::default(), |share| shares.push(share))
        .unwrap();
    assert_eq!(shares, [2.0, 4.0, 6.0, 7.0, 8.0, 9.0].map(|ninths| ninths / 9.0));
}

#[test]
fn a_failure_leaves_the_context_as_it_was() {
    let model = Model::new(&json!({}), "BF16");
    let (decoder, _) = model.offloaded(64 << 10).unwrap();
    let mut context = Context::default();
    decoder.forward(&PROMPT[..5], &mut context).unwrap();
    let error =
        decoder.forward(&[PROMPT.repeat(50), vec![300]].concat(), &mut context).unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidRequest && error.to_string().contains("token id 300"),
        "{error}"
    );
    let logits = decoder.forward(&PROMPT[5..], &mut context).unwrap();
    assert!(logits.into_iter().map(f32::to_bits).eq(logit_bits(&decoder, &PROMPT, 11)));

    let in_memory = model.in_memory();
    let mut bytes = fs::read(&model.file).unwrap();
    bytes.last_chunk_mut::<2>().unwrap().fill(0xFF);
    fs::write(&model.file, bytes).unwrap();
    let error = model.in_memory().forward(&PROMPT, &mut context).unwrap_err();
    assert!(error.to_string().contains("not finite"), "{error}");

    // The first decoder names the change that it saw first, and it may have been reading ahead.
    let (unused, _) = model.offloaded(64 << 10).unwrap();
    File::create(&model.file).unwrap();
    assert_eq!(decoder.forward(&PROMPT, &mut context).unwrap_err().kind(), ErrorKind::InvalidData);
    for error in [unused, in_memory].map(|it| it.forward(&PROMPT, &mut context).unwrap_err()) {
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert!(error.to_string().contains("truncated"), "{error}");
    }
}

#[test]
fn a_model_that_cannot_run_is_refused_with_its_cause() {
    let mut model = Model::new(&json!({}), "F32");
    let smallest = model.config.footprint(&model.checkpoint()).smallest_budget_bytes;
    assert!(
        model
            .offloaded(smallest - 1)
            .unwrap_err()
            .to_string()
            .contains(&format!("is {smallest} bytes"))
    );
    for (changes, kind, cause) in [
        (json!({"model_type": "mistral"}), ErrorKind::Unsupported, "\"mistral\""),
        (json!({"model_type": "bert"}), ErrorKind::Unsupported, "\"bert\""),
        (json!({"hidden_act": "gelu"}), ErrorKind::Unsupported, "\"gelu\""),
        (json!({"rope_scaling": {"type": "yarn"}}), ErrorKind::Unsupported, "\"yarn\""),
        (json!({"is_causal": false}), ErrorKind::Unsupported, "is_causal"),
        (json!({"quantization_config": {}}), ErrorKind::Unsupported, "quantized"),
        (json!({"partial_rotary_factor": 0.5}), ErrorKind::Unsupported, "partial_rotary_factor"),
        (json!({"rms_norm_eps": -1}), ErrorKind::InvalidData, "negative"),
        (json!({"num_hidden_layers": 2}), ErrorKind::InvalidData, "only 2 layers"),
        (json!({"num_attention_heads": 0}), ErrorKind::InvalidData, "from 1 to"),
        (json!({"num_key_value_heads": 4}), ErrorKind::InvalidData, "must divide"),
        (
            json!({"intermediate_size": 4_000_000_000u32}),
            ErrorKind::InvalidData,
            "has shape [132, 60]",
        ),
        (json!({"num_hidden_layers": 1000}), ErrorKind::InvalidData, "model.layers.3."),
        (json!({"num_hidden_layers": 4_000_000_000u32}), ErrorKind::InvalidData, "limit of 1024"),
    ] {
        let opened = Config::from_json(&config_json(&changes).to_string()).and_then(|config| {
            model.config = config;
            model.offloaded(1 << 20)
        });
        let error = opened.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}

/// The pass that a GPU runs, on candle's CPU kernels.
fn with_candles_kernels(model: &Model) -> (Decoder, Runtime) {
    let runtime = Runtime::builder(HostStore::new(64 << 10).unwrap().poisoning_with(0xFF)).build();
    let weights = Weights::on_device(&runtime, model.checkpoint(), &Device::Cpu).unwrap();
    (Decoder::new(&model.config, &weights).unwrap(), runtime)
}

fn assert_close(ours: &[f32], theirs: &[f32]) {
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.iter().zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-3));
}

#[test]
fn the_pass_for_a_device_agrees_with_ours_and_keeps_to_its_plan() {
    for model in models() {
        let (ours, (theirs, runtime)) = (model.in_memory(), with_candles_kernels(&model));
        let (mut our_context, mut their_context) = (Context::default(), Context::default());
        for tokens in [&PROMPT[..5], &PROMPT[5..6], &PROMPT[6..], &PROMPT[..1]] {
            let refusal = theirs.forward(&[&[1; 512][..], &[300]].concat(), &mut their_context);
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidRequest);
            assert_close(
                &ours.forward(tokens, &mut our_context).unwrap(),
                &theirs.forward(tokens, &mut their_context).unwrap(),
            );
        }
        assert_eq!((runtime.stats().planned_passes, runtime.stats().departures), (8, 0));
        assert!(ours.forward(&[1], &mut their_context).is_err());
    }
}

#[test]
fn exported_keys_and_values_stand_in_for_their_prefill() {
    let [model, ..] = models();
    let decoders = [model.in_memory(), with_candles_kernels(&model).0];
    for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(a, b)| (&decoders[a], &decoders[b])) {
        let (mut whole, mut restored) = (Context::default(), Context::default());
        let wanted = from.forward(&PROMPT, &mut whole).unwrap();
        for tokens in [0..4, 4..4, 4..9] {
            let mut bytes = vec![0; tokens.len() * from.kv_bytes_per_token()];
            from.export_kv(&whole, tokens, &mut bytes).unwrap();
            to.import_kv(&mut restored, &bytes).unwrap();
        }
        assert!(from.export_kv(&whole, 11..12, &mut vec![0; from.kv_bytes_per_token()]).is_err());
        assert!(to.import_kv(&mut restored, &[0; 4]).is_err() && restored.tokens() == 9);
        assert_close(&wanted, &to.forward(&PROMPT[9..], &mut restored).unwrap());
    }
}

#[test]
fn clones_of_a_context_on_a_device_go_their_own_ways() {
    let [model, ..] = models();
    let (ours, (theirs, _)) = (model.in_memory(), with_candles_kernels(&model));
    let mut first = Context::default();
    theirs.forward(&PROMPT[..5], &mut first).unwrap();
    let mut second = first.clone();
    theirs.forward(&PROMPT[5..7], &mut first).unwrap();
    theirs.forward(&[9, 9, 9], &mut second).unwrap();
    let wanted = ours.forward(&PROMPT, &mut Context::default()).unwrap();
    assert_close(&theirs.forward(&PROMPT[7..], &mut first).unwrap(), &wanted);
}

#[test]
fn on_a_device_a_resident_model_has_one_step_for_each_matrix_and_equal_blocks_give_equal_bits() {
    let [_, _, model] = models();
    let run = |budget, block_bytes| {
        let runtime = Runtime::builder(HostStore::new(budget).unwrap()).build();
        let weights = Weights::on_device(&runtime, model.checkpoint(), &Device::Cpu).unwrap();
        let decoder = Decoder::new(&model.config, &weights.with_block_bytes(block_bytes)).unwrap();
        decoder.preload();
        runtime.record(1);
        let bits = logit_bits(&decoder, &PROMPT, PROMPT.len());
        (runtime.recording().unwrap().trace.steps().len(), bits)
    };
    assert_eq!(run(1 << 20, u64::MAX).0, 3 * 7 + 1);
    assert_eq!(run(1 << 20, 16 << 10), run(64 << 10, u64::MAX));
}
