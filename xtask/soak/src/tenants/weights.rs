//! Decodes, and compares every logit with a resident model's.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use fastrand::Rng;
use offramp_candle::{Config, Context, Decoder, ErrorKind, Weights, write_synthetic};
use offramp_sched::Runtime;
use offramp_transfer::{Checkpoint, IoMode};
use serde_json::json;

use super::{Outcome, Tenant};
use crate::faults;
use crate::pattern::verify;
use crate::rig::Rig;
use crate::tally::Event;

const VOCABULARY: u32 = 600;
const TOKENS: usize = 24;

pub(super) struct Reference {
    config: Config,
    path: PathBuf,
    tokens: Vec<u32>,
    /// After each token.
    logits: Vec<Vec<f32>>,
}

impl Reference {
    /// The model has 1.3 MB of weights.
    pub(super) fn new(folder: &Path, seed: u64) -> Result<Self> {
        let config = json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": 96, "intermediate_size": 204,
            "num_hidden_layers": 6, "num_attention_heads": 6, "num_key_value_heads": 2,
            "max_position_embeddings": 64, "rms_norm_eps": 1e-5, "rope_theta": 500.0, "hidden_act": "silu",
            "tie_word_embeddings": false,
        });
        let (config, path) = (Config::from_json(&config.to_string())?, folder.join("weights"));
        write_synthetic(&config, "BF16", seed, File::create(&path)?)?;
        let checkpoint = Checkpoint::open(&path, IoMode::default())?;
        let decoder = Decoder::new(&config, &Weights::in_memory(&checkpoint, |it| fs::read(it))?)?;

        let (mut rng, mut context) = (Rng::with_seed(seed), Context::default());
        let tokens = Vec::from_iter((0..TOKENS).map(|_| rng.u32(..VOCABULARY)));
        let logits = tokens.iter().map(|&token| decoder.forward(&[token], &mut context));
        Ok(Self { logits: logits.collect::<Result<_, _>>()?, config, path, tokens })
    }
}

#[derive(Clone)]
pub(super) struct Decoding {
    reference: Arc<Reference>,
    runtime: Runtime,
    weights: Arc<Weights>,
    decoder: Arc<Decoder>,
    context: Context,
}

impl Decoding {
    pub(super) fn new(rig: &Rig, reference: &Arc<Reference>) -> Result<Self> {
        let checkpoint = Checkpoint::open(&reference.path, rig.shape.io_mode)?;
        let weights = Weights::new(&rig.runtime, checkpoint.intercepting(faults::intercept))?;
        let decoder = Decoder::new(&reference.config, &weights)?.into();
        let (reference, runtime) = (reference.clone(), rig.runtime.clone());
        Ok(Self {
            reference,
            runtime,
            weights: weights.into(),
            decoder,
            context: Context::default(),
        })
    }
}

impl Tenant for Decoding {
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome> {
        if rng.u8(..8) == 0 {
            // It gives its trace again, so a plan starts in the midst of whatever the others do.
            self.decoder = Decoder::new(&self.reference.config, &self.weights)?.into();
            if rng.bool() {
                self.runtime.preload();
            }
        }
        let start = self.context.tokens();
        let end = TOKENS.min(start + if rng.u8(..4) == 0 { rng.usize(2..8) } else { 1 });
        match self.decoder.forward(&self.reference.tokens[start..end], &mut self.context) {
            Ok(logits) => {
                let expected = &self.reference.logits[end - 1];
                verify("the logits", cast_slice(&logits), cast_slice(expected))?;
                Event::VerifiedTokens.add((end - start) as u64);
                if end == TOKENS {
                    self.context = Context::default();
                }
                Ok(Outcome::Done)
            }
            Err(cause) => Outcome::of_failure(
                cause.clone(),
                matches!(cause.kind(), ErrorKind::Io | ErrorKind::NoSpace),
            ),
        }
    }

    fn settle(&mut self) {
        // Its size would otherwise blur the measure of the heap.
        self.context = Context::default();
    }
}
