//! GGUF files with a real header, and holes in place of weights.

use std::fs::File;
use std::io::Write;
use std::path::Path;

/// A file's keys and tensors so far.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data_bytes: u64,
}

pub(crate) fn text(value: &str) -> Vec<u8> {
    [&(value.len() as u64).to_le_bytes(), value.as_bytes()].concat()
}

impl Gguf {
    /// Two layers of 4 experts, of which a token uses one. Its tensors take 58,112 bytes.
    pub fn mixture() -> Self {
        let mut file = Self::default()
            .text("general.architecture", "toy")
            .list("tokenizer.ggml.tokens", 8, &vec![text("a"); 2000])
            .tensor("token_embd.weight", &[64, 100], Self::Q8_0, 6800);
        for (key, value) in [
            ("block_count", 2),
            ("context_length", 512),
            ("embedding_length", 64),
            ("attention.head_count", 4),
            ("attention.head_count_kv", 2),
            ("expert_used_count", 1),
        ] {
            file = file.number(&format!("toy.{key}"), value);
        }
        // Not in the order of use, as in real files.
        for layer in [1, 0] {
            file = file
                .tensor(
                    &format!("blk.{layer}.ffn_up_exps.weight"),
                    &[64, 96, 4],
                    Self::Q4_0,
                    13_824,
                )
                .tensor(&format!("blk.{layer}.attn_output.weight"), &[64, 64], Self::F16, 8192);
        }
        file.tensor("output_norm.weight", &[120], 0, 480).tensor(
            "output.weight",
            &[64, 100],
            Self::Q8_0,
            6800,
        )
    }

    /// ggml's number for the type.
    pub const F16: u32 = 1;
    const Q4_0: u32 = 2;
    const Q8_0: u32 = 8;

    pub(crate) fn key(mut self, key: &str, kind: u32, value: &[u8]) -> Self {
        self.keys.push([&text(key)[..], &kind.to_le_bytes(), value].concat());
        self
    }

    /// Adds a key. A later one of the same name wins.
    pub fn number(self, key: &str, value: u32) -> Self {
        self.key(key, 4, &value.to_le_bytes())
    }

    /// Adds a key with a string.
    pub fn text(self, key: &str, value: &str) -> Self {
        self.key(key, 8, &text(value))
    }

    /// Adds a key with a list of encoded values of one `kind`.
    pub fn list(self, key: &str, kind: u32, items: &[Vec<u8>]) -> Self {
        let count = (items.len() as u64).to_le_bytes();
        self.key(key, 9, &[&kind.to_le_bytes()[..], &count, &items.concat()].concat())
    }

    /// Adds a tensor, whose dimensions are innermost first.
    pub fn tensor(mut self, name: &str, sizes: &[u64], kind: u32, bytes: u64) -> Self {
        let mut record = text(name);
        record.extend((sizes.len() as u32).to_le_bytes());
        record.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
        record.extend(kind.to_le_bytes());
        let offset = self.data_bytes.next_multiple_of(32);
        record.extend(offset.to_le_bytes());
        self.tensors.push(record);
        Self { data_bytes: offset + bytes, ..self }
    }

    /// Everything before the first tensor's bytes.
    pub(crate) fn header(&self) -> Vec<u8> {
        let counts =
            [self.tensors.len(), self.keys.len()].map(|count| (count as u64).to_le_bytes());
        let mut header =
            [b"GGUF\x03\0\0\0".into(), counts.concat(), self.keys.concat(), self.tensors.concat()]
                .concat();
        header.resize(header.len().next_multiple_of(32), 0);
        header
    }

    /// Writes the file.
    pub fn save(&self, path: impl AsRef<Path>) {
        let (header, mut file) = (self.header(), File::create(path).unwrap());
        file.write_all(&header).unwrap();
        file.set_len(header.len() as u64 + self.data_bytes).unwrap();
    }
}
