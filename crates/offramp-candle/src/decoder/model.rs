//! A model's tensors, by the part that each has in a pass.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Linear;
use crate::matrix::Matrix;

#[derive(Debug)]
pub(super) struct Model {
    pub(super) embedding: Arc<Matrix>,
    pub(super) layers: Vec<Layer>,
    pub(super) norm: Arc<Matrix>,
    pub(super) head: Linear,
}

#[derive(Debug)]
pub(super) struct Layer {
    pub(super) attention_norm: Arc<Matrix>,
    pub(super) query: Linear,
    pub(super) key: Linear,
    pub(super) value: Linear,
    /// For queries, then for keys.
    pub(super) head_norms: Option<(Arc<Matrix>, Arc<Matrix>)>,
    pub(super) output: Linear,
    pub(super) mlp_norm: Arc<Matrix>,
    pub(super) gate: Linear,
    pub(super) up: Linear,
    pub(super) down: Linear,
}

/// The tensors that the description lists, and no others: transformers ignores a bias that it does not expect.
pub(super) type Listed<'a> = HashMap<&'a str, Arc<Matrix>>;

impl Model {
    pub(super) fn new(listed: &Listed, layers: usize, [embedding, head]: [Arc<Matrix>; 2]) -> Self {
        Self {
            embedding,
            layers: (0..layers).map(|index| Layer::new(listed, index)).collect(),
            norm: listed["model.norm.weight"].clone(),
            head: Linear { weight: head, bias: None },
        }
    }

    /// The width of the MLP.
    pub(super) fn inner(&self) -> usize {
        self.layers[0].gate.weight.layout.rows
    }
}

impl Layer {
    fn new(listed: &Listed, index: usize) -> Self {
        let get = |name: &str, part: &str| {
            listed.get(format!("model.layers.{index}.{name}.{part}").as_str()).cloned()
        };
        let weight = |name| get(name, "weight").expect("every layer of these architectures has it");
        let linear = |name| Linear { weight: weight(name), bias: get(name, "bias") };
        Self {
            attention_norm: weight("input_layernorm"),
            query: linear("self_attn.q_proj"),
            key: linear("self_attn.k_proj"),
            value: linear("self_attn.v_proj"),
            head_norms: get("self_attn.q_norm", "weight").zip(get("self_attn.k_norm", "weight")),
            output: linear("self_attn.o_proj"),
            mlp_norm: weight("post_attention_layernorm"),
            gate: linear("mlp.gate_proj"),
            up: linear("mlp.up_proj"),
            down: linear("mlp.down_proj"),
        }
    }
}
