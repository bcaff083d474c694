//! Sizes from configurations, and forecasts against arithmetic done apart from the planner.

use std::fs::{self, File};

use offramp_candle::{Config, write_synthetic};
use offramp_catalog::{Basis, Catalog};
use offramp_forecast::{Description, ErrorKind, Forecast, Question, Setup, Shape};
use offramp_plan::{Budget, ExpertTrace};
use offramp_topo::Topology;
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

/// Llama 3.1 8B, with `changes`.
fn config(changes: Value) -> String {
    let mut config = json!({
        "model_type": "llama", "torch_dtype": "bfloat16", "vocab_size": 128_256, "hidden_size": 4096,
        "intermediate_size": 14_336, "num_hidden_layers": 32, "num_attention_heads": 32,
        "num_key_value_heads": 8,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config.to_string()
}

fn shape(changes: Value) -> Shape {
    Shape::from_json(&config(changes), None).unwrap()
}

fn mixtral() -> Shape {
    shape(
        json!({"model_type": "mixtral", "vocab_size": 32_000, "num_local_experts": 8, "num_experts_per_tok": 2}),
    )
}

fn setup(gpu_bytes: u64, host_bytes: u64) -> Setup {
    let machine = Description::default().gpu("RTX 4090").gpu_memory_bytes(gpu_bytes);
    let machine = machine.gpu_link("20GB/s").host_memory_bytes(host_bytes).disk("2 GB/s");
    machine.resolve(&Catalog::builtin()).unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
}

fn kept(forecast: &Forecast) -> Vec<u64> {
    forecast.tiers.iter().map(|tier| tier.kept_bytes).collect()
}

#[test]
fn parameters_equal_those_of_transformers() {
    let gpt2 = json!({"model_type": "gpt2", "vocab_size": 50_257, "n_embd": 768, "n_layer": 12, "n_positions": 1024});
    let opt = json!({
        "model_type": "opt", "vocab_size": 50_272, "hidden_size": 1024, "ffn_dim": 4096, "num_hidden_layers": 24,
        "max_position_embeddings": 2048, "word_embed_proj_dim": 512, "do_layer_norm_before": false,
    });
    let qwen3_moe = json!({
        "model_type": "qwen3_moe", "vocab_size": 151_936, "hidden_size": 2048, "head_dim": 128, "num_hidden_layers": 48,
        "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
    });
    for (shape, parameters, kv_bytes) in [
        (shape(json!({})), 8_030_261_248, 131_072),
        (mixtral(), 46_702_792_704, 131_072),
        (shape(gpt2), 124_439_808, 36_864),
        (shape(opt), 331_196_416, 98_304),
        (shape(qwen3_moe), 30_532_122_624, 98_304),
    ] {
        assert_eq!((shape.parameters(), shape.kv_bytes_per_token()), (parameters, kv_bytes));
        assert_eq!(shape.weight_bytes(), 2 * parameters);
    }
    assert_eq!(mixtral().active_parameters(), 12_879_925_248);
}

#[test]
fn a_folder_weighs_what_its_checkpoint_does() {
    for (kind, tied) in [("llama", false), ("qwen2", true), ("qwen3", false)] {
        let text = config(json!({
            "model_type": kind, "tie_word_embeddings": tied, "attention_bias": true, "vocab_size": 50,
            "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
        }));
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.json"), format!("\u{feff}{text}\r\n")).unwrap();
        let bare = Shape::open(folder.path(), None).unwrap();
        let weights = File::create(folder.path().join("model.safetensors")).unwrap();
        write_synthetic(&Config::from_json(&text).unwrap(), "F32", 0, weights).unwrap();
        assert_eq!(
            Shape::open(folder.path(), None).unwrap().weight_bytes(),
            2 * bare.weight_bytes()
        );
        assert_eq!(
            Shape::open(folder.path(), Some(8.0)).unwrap().weight_bytes(),
            bare.parameters()
        );
    }
}

#[test]
fn a_bad_configuration_names_its_cause() {
    let most = u32::MAX;
    for (changes, cause) in [
        (json!({"hidden_size": null}), "hidden_size is missing"),
        (json!({"num_attention_heads": 0}), "num_attention_heads must be"),
        (json!({"vocab_size": -1}), "vocab_size must be"),
        (json!({"num_hidden_layers": most}), "above the limit"),
        (json!({"hidden_size": most, "head_dim": most, "num_key_value_heads": most}), "overflow"),
        (json!({"quantization_config": {}}), "quantized"),
        (
            json!({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}),
            "only 2",
        ),
    ] {
        let error = Shape::from_json(&config(changes), None).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause),
            "{error}"
        );
    }
    let error = Shape::from_json(&config(json!({"model_type": "bert"})), None).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("\"bert\""));
    assert!(Shape::from_json(&config(json!({})), Some(f64::NAN)).is_err());
    let (shape, setup) = (shape(json!({})), setup(GIB, GIB));
    let error =
        Question::new(&shape, &setup).context_tokens(u64::MAX).batch(3).answer().unwrap_err();
    assert!(error.to_string().contains("overflows"));
    for budget in [Budget::Bytes(2 * GIB), Budget::Bytes(1000)] {
        let error = Question::new(&shape, &setup).budget(budget).answer().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BudgetTooSmall);
    }
}

#[test]
fn the_slowest_link_in_use_sets_the_pace() {
    let shape = shape(json!({"num_hidden_layers": 8}));
    let answer =
        |gpu, host| Question::new(&shape, &setup(gpu, host)).context_tokens(0).answer().unwrap();
    let read_bytes = (shape.weight_bytes() - 128_256 * 4096 * 2) as f64;

    let resident = answer(8 * GIB, 8 * GIB);
    assert!(resident.resident && resident.limited_by == "compute");
    assert_eq!(kept(&resident), [shape.weight_bytes(), 0, 0]);
    assert_near(
        resident.seconds_per_token,
        read_bytes / setup(GIB, GIB).compute.bytes_per_second,
        0.1,
    );

    // Each tier reserves 512 MiB.
    let room = (3 * GIB / 2) as f64;
    let from_host = answer(2 * GIB, 8 * GIB);
    assert_eq!((&*from_host.limited_by, kept(&from_host)[2]), ("host to gpu", 0));
    assert_near(from_host.seconds_per_token, (read_bytes - room) / 20e9, 0.03);

    let from_disk = answer(2 * GIB, 2 * GIB);
    assert_eq!(from_disk.limited_by, "disk to host");
    assert_near(from_disk.seconds_per_token, (read_bytes - 2.0 * room) / 2e9, 0.05);
    let question = Question::new(&shape, &setup(2 * GIB, 2 * GIB)).context_tokens(0);
    let curve = question.speed_against_budget(&from_disk).unwrap();
    assert!(curve.len() == 12 && curve.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1), "{curve:?}");
    let best = &question.improvements(&from_disk).unwrap()[0];
    assert!(
        (best.change.ends_with("memory") || best.change.ends_with("RAM"))
            && best.tokens_per_second > 3.0 * from_disk.tokens_per_second
    );
}

#[test]
fn a_prompt_streams_the_weights_once_a_pass_and_uses_every_expert() {
    let (shape, setup) = (mixtral(), setup(24 * GIB, 128 * GIB));
    for (tokens, passes) in [(0, 0.0), (512, 1.0), (1025, 3.0)] {
        let forecast = Question::new(&shape, &setup).context_tokens(tokens).answer().unwrap();
        let absent = (shape.weight_bytes() - forecast.budget_bytes) as f64;
        assert!(forecast.prompt_is_floor);
        assert_near(1.0 + forecast.prompt_seconds, 1.0 + passes * absent / 20e9, 0.02);
    }
}

#[test]
fn only_active_experts_move_and_a_batch_activates_more() {
    let (shape, setup) = (mixtral(), setup(24 * GIB, 128 * GIB));
    let all = (32 * 8 * 3 * 4096 * 14_336 * 2u64) as f64;
    // What each batch would use if every expert were equally likely.
    for (batch, even) in [(1, 0.25), (2, 0.4375), (1000, 1.0)] {
        let forecast =
            Question::new(&shape, &setup).context_tokens(1).batch(batch).answer().unwrap();
        let experts = forecast.experts.as_ref().unwrap();
        let (used, cached) = (experts.used_bytes as f64 / all, experts.cached as f64 / 256.0);
        assert!(used <= even && used > 0.85 * even, "{experts:?}");
        assert!(
            experts.hit_rate >= if batch < 1000 { 1.3 * cached } else { cached },
            "{experts:?}"
        );
        assert_eq!((experts.count, experts.disk_bytes, forecast.links.len()), (256, 0, 1));
        assert_near(forecast.links[0].bytes as f64, experts.missed_bytes as f64, 1e-6);
        assert_near(experts.missed_bytes as f64, used * all * (1.0 - experts.hit_rate), 1e-6);
    }
}

#[test]
fn dense_weights_get_memory_before_experts() {
    let (shape, setup) = (mixtral(), setup(80 * GIB, 128 * GIB));
    let at = |bytes| {
        Question::new(&shape, &setup)
            .budget(Budget::Bytes(bytes))
            .answer()
            .unwrap()
            .experts
            .unwrap()
    };
    // The dense weights take 2.7 GiB, and an expert 336 MiB.
    let all = [2, 4, 16, 64].map(|gib| at(gib * GIB));
    assert_eq!(all.each_ref().map(|experts| experts.cached), [0, 3, 40, 186]);
    assert!(all[0].hit_rate == 0.0 && all.is_sorted_by(|a, b| a.hit_rate <= b.hit_rate));
    assert!(all[2].hit_rate > 0.2 && all[3].hit_rate > 0.9, "{all:?}");
    assert!(Question::new(&self::shape(json!({})), &setup).answer().unwrap().experts.is_none());
}

#[test]
fn a_trace_of_the_model_gives_the_hit_rate() {
    let trace = |layers, tokens, pick: &dyn Fn(usize) -> [usize; 2]| {
        let line = |token| json!({"experts": vec![pick(token); layers]}).to_string() + "\n";
        ExpertTrace::from_json_lines(&String::from_iter((0..tokens).map(line))).unwrap()
    };
    let (shape, setup) = (mixtral(), setup(32 * GIB, 64 * GIB));
    let ask = |trace: &ExpertTrace, batch| {
        Question::new(&shape, &setup).batch(batch).expert_trace(trace).answer()
    };
    let steady = ask(&trace(32, 64, &|_| [2, 5]), 4).unwrap();
    let experts = steady.experts.unwrap();
    assert!(steady.links.is_empty() && experts.from_trace && experts.hit_rate == 1.0);

    // Each expert takes its turn, so that a cache can only keep its share, and RAM has the GPU's too.
    let even = ask(&trace(32, 200, &|token| [token % 4, 4 + token % 4]), 1).unwrap();
    let experts = even.experts.unwrap();
    assert_near(experts.hit_rate, experts.cached as f64 / 256.0, 0.1);
    assert_near(experts.disk_bytes as f64 / experts.used_bytes as f64, 1.0 - 60.0 / 84.0, 0.15);

    for (trace, batch, cause) in [
        (trace(31, 64, &|_| [0, 1]), 1, "in 31 layers, and the model in 32"),
        (trace(32, 64, &|token| [0, token % 9]), 1, "9 experts in one layer"),
        (trace(32, 64, &|_| [3, 3]), 1, "up to 1 experts in a layer, and the model 2"),
        (trace(32, 64, &|_| [0, 1]), 5, "needs at least 80"),
    ] {
        let error = ask(&trace, batch).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidRequest && error.to_string().contains(cause));
    }
}

#[test]
fn every_byte_has_one_place_and_every_plan_is_safe() {
    let rng = &mut fastrand::Rng::with_seed(0);
    for _ in 0..80 {
        let kind = ["llama", "mixtral"][rng.usize(..2)];
        let text = config(json!({
            "model_type": kind, "vocab_size": rng.u32(1..9000), "hidden_size": 512,
            "intermediate_size": rng.u32(1..3000), "num_hidden_layers": rng.u32(1..6),
            "tie_word_embeddings": rng.bool(), "num_local_experts": 8, "num_experts_per_tok": rng.u32(1..=8),
        }));
        let shape = Shape::from_json(&text, Some(2.0 + 14.0 * rng.f64())).unwrap();
        let mut size = || (16 << 20) + rng.u64(..shape.weight_bytes());
        let setup = setup(size(), size());
        let question = Question::new(&shape, &setup).batch(rng.u64(1..5));
        let forecast = question.context_tokens(rng.u64(..8000)).answer().unwrap();
        offramp_plan::check(&forecast.plan, &forecast.trace, &forecast.machine).unwrap();
        assert_eq!(kept(&forecast).iter().sum::<u64>(), shape.weight_bytes() + forecast.kv_bytes);
        for tier in &forecast.tiers {
            let sizes = [tier.kept_bytes, tier.peak_bytes, tier.capacity_bytes.unwrap_or(u64::MAX)];
            assert!(sizes.is_sorted(), "{tier:?}");
        }
        assert!(forecast.low_tokens_per_second < forecast.tokens_per_second);
        assert!(forecast.tokens_per_second < forecast.high_tokens_per_second);
        // Experts stay in the GPU only if all dense weights do, and then only misses move.
        if let Some(experts) = forecast.experts.filter(|experts| experts.cached > 0) {
            let moved = |link: usize| forecast.links.get(link).map_or(0, |link| link.bytes);
            assert_eq!([moved(0), moved(1)], [experts.missed_bytes, experts.disk_bytes]);
        }
    }
}

#[test]
fn more_memory_is_never_refused_and_never_slower() {
    let small = json!({"num_hidden_layers": 2, "vocab_size": 8000, "intermediate_size": 2048});
    let mut experts = small.clone();
    (experts["model_type"], experts["num_local_experts"], experts["num_experts_per_tok"]) =
        (json!("mixtral"), json!(8), json!(2));
    for (shape, context) in
        [(shape(small.clone()), 0), (shape(experts), 100), (shape(small), 30_000)]
    {
        let step = shape.weight_bytes() / 4;
        let speed = |gpu, host| {
            let question = Question::new(&shape, &setup(gpu * step, host * step));
            question.context_tokens(context).answer().unwrap().tokens_per_second
        };
        for fixed in [1, 3] {
            for speeds in [
                Vec::from_iter((1..9).map(|gpu| speed(gpu, fixed))),
                Vec::from_iter((1..9).map(|host| speed(fixed, host))),
            ] {
                assert!(speeds.is_sorted_by(|less, more| *more > 0.97 * less), "{speeds:?}");
            }
        }
    }
}

#[test]
fn a_large_batch_is_only_a_ceiling() {
    let (shape, setup) = (shape(json!({})), setup(80 * GIB, GIB));
    let answer =
        |batch| Question::new(&shape, &setup).context_tokens(16).batch(batch).answer().unwrap();
    let (few, many) = (answer(2), answer(4096));
    assert!(!few.is_ceiling && many.is_ceiling);
    assert!(many.low_tokens_per_second < 2.0 * few.tokens_per_second);
}

#[test]
fn a_topology_gives_the_gpu_and_its_slot() {
    let catalog = Catalog::builtin();
    let nccl = r#"<system version="1"><cpu numaid="0">
        <pci busid="0000:01:00.0" class="0x030000" vendor="0x10de" device="0x2684" link_speed="8.0 GT/s PCIe" link_width="4"/>
    </cpu></system>"#;
    let machine = Description::from_topology(&Topology::parse(nccl).unwrap());
    assert!(machine.resolve(&catalog).unwrap_err().to_string().contains("host memory"));
    let setup = machine.host_memory_bytes(GIB).resolve(&catalog).unwrap();
    assert_eq!((&*setup.compute.name, setup.compute.basis), ("RTX 4090", Basis::Fitted));
    let slot = catalog.link("PCIe 3.0 x4").unwrap().bytes_per_second.value;
    assert_near(setup.gpu_link.as_ref().unwrap().bytes_per_second, slot, 0.01);
    assert!(setup.notes()[0].contains("drive"));

    let matrix = Topology::parse("     GPU0 GPU1\nGPU0  X   NV4\nGPU1 NV4   X").unwrap();
    let machine = Description::from_topology(&matrix).host_memory_bytes(GIB);
    assert!(machine.resolve(&catalog).unwrap_err().to_string().contains("which GPU"));
    assert!(machine.clone().gpu("A30").resolve(&catalog).unwrap().gpu_link.is_some());
    assert!(machine.gpu("M2 Max").resolve(&catalog).unwrap().gpu_link.is_none());
}
