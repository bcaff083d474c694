//! `generation_config.json`, or the same fields of `config.json` where there is none.

use serde_json::Value;

use crate::Error;
use crate::fields::Fields;

const DEFAULT_TOP_K: f32 = 50.0;
/// Other fields that change the tokens, each with the number at which it does not.
const ALWAYS: [(&str, f64); 19] = [
    ("num_beams", 1.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("encoder_no_repeat_ngram_size", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("guidance_scale", 1.0),
    ("penalty_alpha", 0.0),
    ("bad_words_ids", 0.0),
    ("force_words_ids", 0.0),
    ("sequence_bias", 0.0),
    ("suppress_tokens", 0.0),
    ("begin_suppress_tokens", 0.0),
    ("forced_bos_token_id", -1.0),
    ("forced_eos_token_id", -1.0),
    ("exponential_decay_length_penalty", 0.0),
    ("stop_strings", 0.0),
    ("token_healing", 0.0),
    ("watermarking_config", 0.0),
];
const WHEN_SAMPLING: [(&str, f64); 4] =
    [("typical_p", 1.0), ("top_h", 0.0), ("epsilon_cutoff", 0.0), ("eta_cutoff", 0.0)];

/// How a model asks for its tokens to be chosen.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Generation {
    /// The tokens that end a reply.
    pub stop_ids: Vec<u32>,
    /// What it asks for beyond taking the likeliest token.
    pub sampling: Sampling,
    /// The names of the fields that would change the tokens too, and that `sampling` has no place for.
    pub other_fields: Vec<&'static str>,
}

/// Settings for choosing a token, as transformers defines them. With none, the likeliest is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// What logits are divided by before a draw.
    pub temperature: Option<f32>,
    /// Only this many of the likeliest tokens are drawn from.
    pub top_k: Option<u32>,
    /// Only the fewest likeliest tokens that have this probability together are.
    pub top_p: Option<f32>,
    /// Only tokens with this share of the likeliest one's probability are.
    pub min_p: Option<f32>,
    /// How much less likely a token is made once it is in the sequence. It applies without a draw too.
    pub repetition_penalty: Option<f32>,
}

impl Generation {
    pub(crate) fn read(fields: &Fields) -> Result<Self, Error> {
        let samples = fields.is_set("do_sample");
        let mut sampling = Sampling {
            repetition_penalty: fields.number("repetition_penalty")?.filter(|&by| by != 1.0),
            ..Sampling::default()
        };
        if samples {
            // Files that were written for other engines turn it off with -1.
            let top_k = fields.number("top_k")?.unwrap_or(DEFAULT_TOP_K);
            sampling.temperature = fields.number("temperature")?.or(Some(1.0));
            sampling.top_k = Some(top_k as u32).filter(|&count| count > 0);
            sampling.top_p = fields.number("top_p")?.filter(|&share| share < 1.0);
            sampling.min_p = fields.number("min_p")?.filter(|&share| share > 0.0);
        }
        let changes_tokens = |&(field, neutral): &(&str, f64)| {
            let number = fields.get(field).and_then(Value::as_f64);
            number.map_or_else(|| fields.is_set(field), |number| number != neutral)
        };
        let others = ALWAYS.into_iter().chain(WHEN_SAMPLING.into_iter().filter(|_| samples));
        let other_fields = others.filter(changes_tokens).map(|(field, _)| field).collect();
        Ok(Self { stop_ids: stop_ids(fields)?, sampling, other_fields })
    }
}

fn stop_ids(fields: &Fields) -> Result<Vec<u32>, Error> {
    let listed = match fields.get("eos_token_id") {
        Some(Value::Array(ids)) => &ids[..],
        one => one.map(std::slice::from_ref).unwrap_or_default(),
    };
    let ids: Option<Vec<_>> = listed.iter().map(Value::as_i64).collect();
    let ids =
        ids.ok_or_else(|| Error::invalid("eos_token_id must be a token id or a list of them"));
    // No token has a negative id.
    Ok(ids?.into_iter().filter_map(|id| id.try_into().ok()).collect())
}
