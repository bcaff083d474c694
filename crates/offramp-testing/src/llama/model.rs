//! Seeded models of two architectures, `llama` and `qwen3moe`, and adapters for them.

use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::tensor::{self, Kind, Tensor};
use super::vocabulary;
use crate::gguf::Gguf;

const ADAPTER_RANK: u64 = 8;

/// The experts of each layer of a mixture.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    /// How many there are.
    pub count: u64,
    /// How many a token uses.
    pub used: u64,
}

/// A model's description. The same description always gives the same bytes.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Chooses the weights.
    pub seed: u64,
    /// The matrices' type. `Q4_K` gives the Q4_K_M mix, in which some are `Q6_K`.
    pub kind: Kind,
    /// The number of layers.
    pub layers: u64,
    /// The size of an embedding.
    pub hidden: u64,
    /// The inner size of a feed-forward network or of one expert.
    pub feed_forward: u64,
    /// The number of query heads.
    pub heads: u64,
    /// The number of key and value heads.
    pub kv_heads: u64,
    /// The size of one head.
    pub head_size: u64,
    /// The number of tokens.
    pub vocabulary: u64,
    /// Whether the embeddings serve as the output matrix too.
    pub tied: bool,
    /// `None` for a dense model.
    pub experts: Option<Experts>,
    /// The number of files.
    pub parts: usize,
}

impl Model {
    /// Eight million weights. The vocabulary is odd, so its rows divide into no equal pieces.
    pub const DENSE: Self = Self {
        seed: 1,
        kind: Kind::Q4_K,
        layers: 8,
        hidden: 256,
        feed_forward: 768,
        heads: 4,
        kv_heads: 2,
        head_size: 64,
        vocabulary: 4099,
        tied: false,
        experts: None,
        parts: 1,
    };

    /// Fifteen million weights, in 4 layers of 16 experts.
    pub const MIXTURE: Self = Self {
        layers: 4,
        feed_forward: 256,
        experts: Some(Experts { count: 16, used: 2 }),
        ..Self::DENSE
    };

    /// Qwen3-30B-A3B's shapes in Q4_K_M, which take 18.6 GB.
    pub const QWEN3_30B_A3B: Self = Self {
        layers: 48,
        hidden: 2048,
        feed_forward: 768,
        heads: 32,
        kv_heads: 4,
        head_size: 128,
        vocabulary: 151_936,
        experts: Some(Experts { count: 128, used: 8 }),
        ..Self::DENSE
    };

    /// The size of all its tensors.
    pub fn weight_bytes(&self) -> u64 {
        self.tensors().iter().map(Tensor::bytes).sum()
    }

    /// Writes `NAME.gguf` or its numbered parts in `folder`, and returns the file to load.
    pub fn save(&self, folder: &Path, name: &str) -> PathBuf {
        let (tensors, mut random) = (self.tensors(), Rng::with_seed(self.seed));
        let path = |part: usize| match self.parts {
            1 => folder.join(format!("{name}.gguf")),
            parts => folder.join(format!("{name}-{:05}-of-{parts:05}.gguf", part + 1)),
        };
        let start = |part| part * tensors.len() / self.parts;
        for part in 0..self.parts {
            let mut keys = if part == 0 { self.keys() } else { Gguf::default() };
            if self.parts > 1 {
                keys = keys
                    .key("split.no", 2, &(part as u16).to_le_bytes())
                    .key("split.count", 2, &(self.parts as u16).to_le_bytes())
                    .key("split.tensors.count", 5, &(tensors.len() as i32).to_le_bytes());
            }
            tensor::save(keys, &tensors[start(part)..start(part + 1)], &mut random, &path(part));
        }
        path(0)
    }

    /// Writes a LoRA adapter for every matrix in the layers, the experts included.
    pub fn save_adapter(&self, path: &Path) {
        let keys = Gguf::default()
            .text("general.architecture", self.architecture())
            .text("general.type", "adapter")
            .text("adapter.type", "lora")
            .key("adapter.lora.alpha", 6, &(ADAPTER_RANK as f32 / 2.0).to_le_bytes());
        let matrices = (0..self.layers).flat_map(|layer| self.layer(layer));
        let factors = matrices.filter(|tensor| tensor.sizes.len() > 1).flat_map(|matrix| {
            [("lora_a", 1), ("lora_b", 0)].map(|(suffix, narrow)| {
                let mut sizes = matrix.sizes.clone();
                sizes[narrow] = ADAPTER_RANK;
                Tensor { name: format!("{}.{suffix}", matrix.name), sizes, kind: Kind::F32 }
            })
        });
        tensor::save(keys, &Vec::from_iter(factors), &mut Rng::with_seed(!self.seed), path);
    }

    fn architecture(&self) -> &'static str {
        if self.experts.is_some() { "qwen3moe" } else { "llama" }
    }

    fn keys(&self) -> Gguf {
        let mut numbers = vec![
            ("block_count", self.layers),
            ("context_length", 40_960),
            ("embedding_length", self.hidden),
            ("feed_forward_length", self.feed_forward),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
        ];
        if let Some(Experts { count, used }) = self.experts {
            numbers.extend([("expert_count", count), ("expert_used_count", used)]);
            numbers.push(("expert_feed_forward_length", self.feed_forward));
        }
        let name = |key| format!("{}.{key}", self.architecture());
        let file = Gguf::default().text("general.architecture", self.architecture());
        let file = file.key(&name("attention.layer_norm_rms_epsilon"), 6, &1e-6f32.to_le_bytes());
        let file = numbers.iter().fold(file, |file, &(key, n)| file.number(&name(key), n as u32));
        vocabulary::add(file, self.vocabulary)
    }

    fn tensors(&self) -> Vec<Tensor> {
        let table = [self.hidden, self.vocabulary];
        let mut tensors = vec![weight("output_norm", &[self.hidden], Kind::F32)];
        if self.tied {
            tensors.push(weight("token_embd", &table, self.finer_kind()));
        } else {
            tensors.push(weight("output", &table, self.finer_kind()));
            tensors.push(weight("token_embd", &table, self.kind));
        }
        tensors.extend((0..self.layers).flat_map(|layer| self.layer(layer)));
        tensors
    }

    /// In the order of their names, as in real files, which is not the order of use.
    fn layer(&self, layer: u64) -> Vec<Tensor> {
        let Self { kind, hidden, feed_forward, head_size, .. } = *self;
        let (queries, keys) = (self.heads * head_size, self.kv_heads * head_size);
        let mixed = if layer.is_multiple_of(2) { self.finer_kind() } else { kind };
        let own =
            |name: &str, sizes: &[u64], kind| weight(&format!("blk.{layer}.{name}"), sizes, kind);
        let mut tensors = vec![
            own("attn_norm", &[hidden], Kind::F32),
            own("attn_q", &[hidden, queries], kind),
            own("attn_k", &[hidden, keys], kind),
            own("attn_v", &[hidden, keys], mixed),
            own("attn_output", &[queries, hidden], kind),
            own("ffn_norm", &[hidden], Kind::F32),
        ];
        match self.experts {
            None => tensors.extend([
                own("ffn_gate", &[hidden, feed_forward], kind),
                own("ffn_up", &[hidden, feed_forward], kind),
                own("ffn_down", &[feed_forward, hidden], mixed),
            ]),
            Some(Experts { count, .. }) => tensors.extend([
                own("attn_q_norm", &[head_size], Kind::F32),
                own("attn_k_norm", &[head_size], Kind::F32),
                own("ffn_gate_inp", &[hidden, count], Kind::F32),
                own("ffn_gate_exps", &[hidden, feed_forward, count], kind),
                own("ffn_up_exps", &[hidden, feed_forward, count], kind),
                own("ffn_down_exps", &[feed_forward, hidden, count], mixed),
            ]),
        }
        tensors.sort_by(|one, other| one.name.cmp(&other.name));
        tensors
    }

    fn finer_kind(&self) -> Kind {
        if self.kind == Kind::Q4_K { Kind::Q6_K } else { self.kind }
    }
}

fn weight(name: &str, sizes: &[u64], kind: Kind) -> Tensor {
    Tensor { name: format!("{name}.weight"), sizes: sizes.into(), kind }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_large_model_has_the_real_ones_weights_and_size() {
        let tensors = Model::QWEN3_30B_A3B.tensors();
        let weights: u64 = tensors.iter().map(|it| it.sizes.iter().product::<u64>()).sum();
        assert_eq!((tensors.len(), weights), (579, 30_532_122_624));
        assert_eq!(Model::QWEN3_30B_A3B.weight_bytes() / 10_000_000, 1855);
    }

    #[test]
    fn the_seed_alone_chooses_the_weights() {
        let folder = tempfile::tempdir().unwrap();
        let [first, again, other] = [1, 1, 2].map(|seed| {
            fs::read(Model { seed, layers: 1, ..Model::DENSE }.save(folder.path(), "m")).unwrap()
        });
        assert!(first == again && first != other && first.len() == other.len());
    }
}
