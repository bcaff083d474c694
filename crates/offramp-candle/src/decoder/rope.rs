//! Rotary position embeddings, in float32 like transformers, so that long contexts round alike.

use std::f32::consts::TAU;
use std::fmt::{self, Display};
use std::iter::zip;
use std::ops::Range;

use serde::Deserialize;

use crate::{Error, ErrorKind};

/// `rope_scaling` or `rope_parameters`.
#[derive(Default, Deserialize)]
pub(super) struct RopeOptions {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    pub(super) partial_rotary_factor: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rope {
    theta: f32,
    /// What slowed frequencies are divided by.
    factor: f32,
    /// Llama 3 slows only the frequencies that turn few times in its original context.
    ramp: Option<Ramp>,
}

#[derive(Clone, Copy, Debug)]
struct Ramp {
    context: f32,
    slowed_below_turns: f32,
    kept_above_turns: f32,
}

impl Display for Rope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { theta, factor, ramp } = self;
        write!(f, "{theta:e}/{factor:e}")?;
        let Some(Ramp { context, slowed_below_turns, kept_above_turns }) = ramp else {
            return Ok(());
        };
        write!(f, "/{context:e}/{slowed_below_turns:e}/{kept_above_turns:e}")
    }
}

impl Rope {
    pub(super) fn new(theta: Option<f32>, options: RopeOptions) -> Result<Self, Error> {
        let positive = |value: Option<f32>, name: &str| {
            let refusal = || {
                Error::new(
                    ErrorKind::InvalidData,
                    format!("the rotary embedding needs a positive {name}"),
                )
            };
            value.filter(|&value| value > 0.0).ok_or_else(refusal)
        };
        let theta = positive(options.rope_theta.or(theta).or(Some(10_000.0)), "rope_theta")?;
        let (factor, ramp) = match options.rope_type.or(options.r#type).as_deref() {
            None | Some("default") => (1.0, None),
            Some("linear") => (positive(options.factor, "factor")?, None),
            Some("llama3") => {
                let ramp = Ramp {
                    context: positive(
                        options.original_max_position_embeddings,
                        "original_max_position_embeddings",
                    )?,
                    slowed_below_turns: positive(options.low_freq_factor, "low_freq_factor")?,
                    kept_above_turns: positive(options.high_freq_factor, "high_freq_factor")?,
                };
                (positive(options.factor, "factor")?, Some(ramp))
            }
            Some(other) => {
                let message = format!(
                    "the rotary scaling {other:?} is not supported, only default, linear and llama3"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        Ok(Self { theta, factor, ramp })
    }

    /// The sine and cosine for each of a head's pairs, position by position.
    pub(super) fn turns(&self, head_size: usize, positions: Range<usize>) -> Vec<(f32, f32)> {
        let frequencies: Vec<_> =
            (0..head_size / 2).map(|pair| self.frequency(pair, head_size)).collect();
        positions
            .flat_map(|position| {
                frequencies.iter().map(move |frequency| (position as f32 * frequency).sin_cos())
            })
            .collect()
    }

    fn frequency(&self, pair: usize, head_size: usize) -> f32 {
        let plain = 1.0 / self.theta.powf((2 * pair) as f32 / head_size as f32);
        let kept =
            self.ramp.map_or(0.0, |Ramp { context, slowed_below_turns, kept_above_turns }| {
                ((context * plain / TAU - slowed_below_turns)
                    / (kept_above_turns - slowed_below_turns))
                    .clamp(0.0, 1.0)
            });
        (1.0 - kept) * plain / self.factor + kept * plain
    }
}

/// Turns every head of every token. A pair is an element of a head's first half and its twin in the second.
pub(super) fn rotate(heads: &mut [f32], head_size: usize, turns: &[(f32, f32)]) {
    let token_size = heads.len() / (turns.len() / (head_size / 2));
    for (token, turns) in zip(heads.chunks_mut(token_size), turns.chunks(head_size / 2)) {
        for head in token.chunks_mut(head_size) {
            let (first, second) = head.split_at_mut(head_size / 2);
            for ((a, b), (sin, cos)) in zip(zip(first, second), turns) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
}
