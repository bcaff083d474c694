//! Logits, tokens, keys and values are llama.cpp's own, bit for bit.

use std::fs;

use offramp_testing::llama::{Kind, Model};

use crate::rig::Way::{Alone, Exec};
use crate::rig::{LONG, Rig, SHORT, own_lines, succeed};

/// Compares a long prompt and a generation at each budget, with the mapped weights unreadable.
#[track_caller]
fn assert_same(model: Model, percents: &[u64]) {
    let rig = Rig::new(model);
    let (logits, generation) = (rig.logits(Alone, LONG), rig.generation(Alone));
    for percent in percents {
        let options = format!("--strict --budget {percent}%");
        let within_budget = || {
            let (peak, budget) = (rig.stat("peak_bytes"), rig.stat("budget_bytes"));
            assert!(0 < peak && peak <= budget, "{}", rig.stats());
            if *percent < 100 {
                rig.assert_offloaded();
                assert!(budget <= model.weight_bytes() * percent / 100, "{}", rig.stats());
            }
        };
        assert!(rig.logits(Exec(&options), LONG) == logits, "logits at {percent}% of {model:?}");
        within_budget();
        assert!(rig.generation(Exec(&options)) == generation, "tokens at {percent}% of {model:?}");
        within_budget();
    }
}

/// Without this, equal results might only mean that both were NaN, or ignored the weights.
#[test]
#[ignore = "needs llama.cpp"]
fn generated_models_give_finite_logits_that_follow_their_weights() {
    use Kind::{BF16, F16, F32, Q4_0, Q4_K, Q8_0};
    let dense =
        [F32, F16, BF16, Q8_0, Q4_0, Q4_K].map(|kind| Model { kind, layers: 2, ..Model::DENSE });
    for model in dense.into_iter().chain([Model::MIXTURE]) {
        let file = Rig::new(model).logits(Alone, SHORT);
        let last = file.rchunks(4).take(model.vocabulary as usize);
        let squares: f32 = last.map(|it| f32::from_le_bytes(it.try_into().unwrap()).powi(2)).sum();
        let deviation = (squares / model.vocabulary as f32).sqrt();
        assert!((0.5..2.0).contains(&deviation), "{deviation} for {model:?}");
    }

    let rig = Rig::new(Model { tied: true, ..Model::DENSE });
    let (logits, bytes) = (rig.logits(Alone, SHORT), fs::read(&rig.file).unwrap());
    for sixth in 1..=6 {
        let mut changed = bytes.clone();
        changed[bytes.len() * sixth / 6 - 512..][..512].fill(0);
        fs::write(&rig.file, changed).unwrap();
        assert!(rig.logits(Alone, SHORT) != logits, "nothing uses the end of sixth {sixth}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_dense_model_is_the_same_at_any_budget() {
    assert_same(Model::DENSE, &[15, 50, 100]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_mixture_is_the_same_at_any_budget() {
    assert_same(Model::MIXTURE, &[15, 50, 100]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn float_weights_are_the_same() {
    assert_same(Model { kind: Kind::F32, layers: 3, ..Model::DENSE }, &[15]);
    assert_same(Model { kind: Kind::BF16, layers: 3, tied: true, ..Model::DENSE }, &[25]);
    assert_same(Model { kind: Kind::F16, layers: 2, ..Model::MIXTURE }, &[25]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn rows_and_experts_that_are_no_multiple_of_a_disk_block_are_the_same() {
    assert_same(Model { kind: Kind::Q8_0, hidden: 288, feed_forward: 736, ..Model::DENSE }, &[25]);
    assert_same(
        Model { kind: Kind::Q4_0, hidden: 288, feed_forward: 224, ..Model::MIXTURE },
        &[25],
    );
}

#[test]
#[ignore = "needs llama.cpp"]
fn embeddings_and_an_output_matrix_larger_than_the_budget_are_the_same() {
    for tied in [false, true] {
        assert_same(Model { tied, layers: 2, vocabulary: 24_001, ..Model::DENSE }, &[20]);
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_model_in_several_files_is_the_same() {
    assert_same(Model { parts: 3, ..Model::DENSE }, &[25]);
    assert_same(Model { parts: 5, tied: true, ..Model::MIXTURE }, &[25]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn every_way_of_reading_gives_the_same() {
    let rig = Rig::new(Model::MIXTURE);
    let generation = rig.generation(Alone);
    for io in ["threads", "buffered"] {
        let options = format!("--strict --budget 25% --io {io}");
        assert!(rig.generation(Exec(&options)) == generation, "{io}");
        rig.assert_offloaded();
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn with_no_flag_a_model_that_fits_is_left_to_llama_cpp() {
    let rig = Rig::new(Model::DENSE);
    let results = |way| {
        // One token at a time, since some builds' AMX kernels crash on a batch, even alone.
        let mut command = rig.llama(way, "llama-results", "-o logits -ub 1");
        let log = succeed(command.args(["-p", SHORT]).env_remove("LLAMA_ARG_REPACK")).stderr;
        (rig.take("logits"), own_lines(log))
    };
    let ((repacked, _), (logits, lines)) = (results(Alone), results(Exec("")));
    assert!(logits == repacked, "repacking must stay on");
    assert!(lines.first().is_some_and(|line| line.contains("llama.cpp")), "{lines:?}");
}

/// It has an evaluation callback of its own, which sees the input of every matrix.
#[test]
#[ignore = "needs llama.cpp"]
fn imatrix_collects_the_same_statistics() {
    for model in [Model::DENSE, Model::MIXTURE] {
        let rig = Rig::new(model);
        fs::write(rig.folder().join("text"), LONG.repeat(3)).unwrap();
        let collect = |way| {
            succeed(&mut rig.llama(
                way,
                "llama-imatrix",
                "-f text -o out.gguf -c 64 --process-output",
            ));
            rig.take("out.gguf")
        };
        assert!(collect(Alone) == collect(Exec("--strict --budget 25%")), "{model:?}");
        rig.assert_offloaded();
    }
}
