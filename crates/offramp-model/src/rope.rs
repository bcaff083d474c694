//! `rope_scaling`, `rope_parameters`, and the fields beside them.

use crate::Error;
use crate::fields::Fields;

/// A rotary position embedding.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// The base of the frequencies.
    pub theta: f32,
    /// What slowed frequencies are divided by.
    pub factor: f32,
    /// Without one, every frequency is slowed.
    pub ramp: Option<Ramp>,
}

/// Llama 3 slows only the frequencies that turn few times in its original context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ramp {
    /// The tokens of that context.
    pub context: f32,
    /// A frequency with fewer turns is slowed in full.
    pub slowed_below_turns: f32,
    /// One with more is not slowed.
    pub kept_above_turns: f32,
}

impl Rope {
    pub(crate) fn read(outer: &Fields, longest_context: u64) -> Result<Self, Error> {
        let inner = outer.object("rope_scaling")?.or(outer.object("rope_parameters")?);
        let inner = inner.unwrap_or_default();
        if let Some((kind, _)) = inner.0.iter().find(|(_, value)| value.is_object()) {
            let message = format!("rope_parameters for {kind:?} layers alone are not supported");
            return Err(Error::unsupported(message));
        }
        let either = |field| Ok::<_, Error>(inner.number(field)?.or(outer.number(field)?));
        if either("partial_rotary_factor")?.is_some_and(|share| share != 1.0) {
            return Err(Error::unsupported(
                "a partial_rotary_factor other than 1 is not supported",
            ));
        }
        let positive = |field: &str, value: Option<f32>| {
            let refusal =
                || Error::invalid(format!("the rotary embedding needs a positive {field}"));
            value.filter(|value| value.is_normal() && *value > 0.0).ok_or_else(refusal)
        };
        let own = |field| positive(field, inner.number(field)?);
        let theta = positive("rope_theta", either("rope_theta")?.or(Some(10_000.0)))?;
        let (factor, ramp) = match inner.text("rope_type")?.or(inner.text("type")?) {
            None | Some("default") => (1.0, None),
            Some("linear") => (own("factor")?, None),
            Some("llama3") => {
                // For this field alone, the outer one wins.
                let field = "original_max_position_embeddings";
                let context = outer.number(field)?.or(inner.number(field)?);
                let ramp = Ramp {
                    context: positive(field, context.or(Some(longest_context as f32)))?,
                    slowed_below_turns: own("low_freq_factor")?,
                    kept_above_turns: own("high_freq_factor")?,
                };
                if ramp.kept_above_turns < ramp.slowed_below_turns {
                    return Err(Error::invalid("high_freq_factor is below low_freq_factor"));
                }
                (own("factor")?, Some(ramp))
            }
            Some(other) => {
                return Err(Error::unsupported(format_args!(
                    "the rope_type {other:?} is not supported, only default, linear and llama3"
                )));
            }
        };
        Ok(Self { theta, factor, ramp })
    }
}
