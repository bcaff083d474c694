//! Which tensors a model has, by name and shape, and in which order a pass uses them.

use super::{Config, EMBEDDING, HEAD};

#[derive(Debug)]
pub(super) struct Model<T> {
    pub(super) embedding: T,
    pub(super) layers: Vec<Layer<T>>,
    pub(super) norm: T,
    /// `None` if it is tied to the embedding.
    pub(super) head: Option<T>,
}

#[derive(Debug)]
pub(super) struct Layer<T> {
    pub(super) attention_norm: T,
    pub(super) query: Projection<T>,
    pub(super) key: Projection<T>,
    pub(super) value: Projection<T>,
    /// For queries, then for keys.
    pub(super) head_norms: Option<[T; 2]>,
    pub(super) output: Projection<T>,
    pub(super) mlp_norm: T,
    pub(super) gate: Projection<T>,
    pub(super) up: Projection<T>,
    pub(super) down: Projection<T>,
}

#[derive(Debug)]
pub(super) struct Projection<T> {
    pub(super) weight: T,
    pub(super) bias: Option<T>,
}

impl<T> Model<T> {
    /// Calls `get` with each tensor's name and shape, in the order of use.
    pub(super) fn build<E>(
        config: &Config,
        mut get: impl FnMut(&str, &[usize]) -> Result<T, E>,
    ) -> Result<Self, E> {
        let table = [config.vocabulary, config.hidden];
        Ok(Self {
            embedding: get(EMBEDDING, &table)?,
            layers: (0..config.layers)
                .map(|index| {
                    Layer::build(config, &mut |name, shape| {
                        get(&format!("model.layers.{index}.{name}"), shape)
                    })
                })
                .collect::<Result<_, _>>()?,
            norm: get("model.norm.weight", &[config.hidden])?,
            head: (!config.tied).then(|| get(HEAD, &table)).transpose()?,
        })
    }
}

impl<T> Layer<T> {
    fn build<E>(
        config: &Config,
        get: &mut impl FnMut(&str, &[usize]) -> Result<T, E>,
    ) -> Result<Self, E> {
        let &Config { hidden, intermediate, head_size, qkv_bias, output_bias, mlp_bias, .. } =
            config;
        let (queries, keys) = (config.heads * head_size, config.kv_heads * head_size);
        Ok(Self {
            attention_norm: get("input_layernorm.weight", &[hidden])?,
            query: Projection::build(get, "self_attn.q_proj", [queries, hidden], qkv_bias)?,
            key: Projection::build(get, "self_attn.k_proj", [keys, hidden], qkv_bias)?,
            value: Projection::build(get, "self_attn.v_proj", [keys, hidden], qkv_bias)?,
            head_norms: match config.head_norms {
                true => Some([
                    get("self_attn.q_norm.weight", &[head_size])?,
                    get("self_attn.k_norm.weight", &[head_size])?,
                ]),
                false => None,
            },
            output: Projection::build(get, "self_attn.o_proj", [hidden, queries], output_bias)?,
            mlp_norm: get("post_attention_layernorm.weight", &[hidden])?,
            gate: Projection::build(get, "mlp.gate_proj", [intermediate, hidden], mlp_bias)?,
            up: Projection::build(get, "mlp.up_proj", [intermediate, hidden], mlp_bias)?,
            down: Projection::build(get, "mlp.down_proj", [hidden, intermediate], mlp_bias)?,
        })
    }
}

impl<T> Projection<T> {
    fn build<E>(
        get: &mut impl FnMut(&str, &[usize]) -> Result<T, E>,
        prefix: &str,
        shape: [usize; 2],
        has_bias: bool,
    ) -> Result<Self, E> {
        let weight = get(&format!("{prefix}.weight"), &shape)?;
        Ok(Self {
            weight,
            bias: has_bias.then(|| get(&format!("{prefix}.bias"), &shape[..1])).transpose()?,
        })
    }
}
