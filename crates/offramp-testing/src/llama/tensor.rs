//! Tensors of random blocks. Any bytes are a valid block once its scale is set, so nothing is quantised.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use fastrand::Rng;
use half::{bf16, f16};

use crate::gguf::Gguf;

const BLOCKS_AT_ONCE: u64 = 1 << 14;

/// How a tensor is stored. The values are ggml's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, non_camel_case_types, reason = "these are ggml's names")]
pub enum Kind {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q8_0 = 8,
    Q4_K = 12,
    Q6_K = 14,
    BF16 = 30,
}

impl Kind {
    /// The weights and the bytes in one block.
    fn block(self) -> (u64, u64) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::BF16 => (1, 2),
            Self::Q4_0 => (32, 18),
            Self::Q8_0 => (32, 34),
            Self::Q4_K => (256, 144),
            Self::Q6_K => (256, 210),
        }
    }

    /// Makes random bytes a block whose weights have about this deviation, and a mean of zero.
    fn scale(self, block: &mut [u8], deviation: f32, random: &mut Rng) {
        let value = deviation * (random.f32() - 0.5) * 12f32.sqrt();
        let half = |value| f16::from_f32(value).to_le_bytes();
        // Each divisor is the deviation of the block's random integers.
        match self {
            Self::F32 => block.copy_from_slice(&value.to_le_bytes()),
            Self::F16 => block.copy_from_slice(&half(value)),
            Self::BF16 => block.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            Self::Q4_0 => block[..2].copy_from_slice(&half(value / 4.6)),
            Self::Q8_0 => block[..2].copy_from_slice(&half(value / 74.0)),
            Self::Q4_K => {
                block[..2].copy_from_slice(&half(value / 258.0));
                // The offset's scale centres integers that run from 0 to 15.
                block[2..4].copy_from_slice(&half(value / 258.0 * 7.5));
            }
            Self::Q6_K => block[208..].copy_from_slice(&half(value / 1368.0)),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tensor {
    pub(super) name: String,
    /// Innermost first.
    pub(super) sizes: Vec<u64>,
    pub(super) kind: Kind,
}

impl Tensor {
    pub(super) fn bytes(&self) -> u64 {
        let (weights, bytes) = self.kind.block();
        assert!(self.sizes[0].is_multiple_of(weights), "{self:?} has rows of partial blocks");
        self.sizes.iter().product::<u64>() / weights * bytes
    }

    /// A norm's weights are near 1, and a matrix keeps the size of its input.
    fn write(&self, random: &mut Rng, file: &mut File) -> io::Result<()> {
        if let [length] = self.sizes[..] {
            let weights = (0..length).flat_map(|_| (0.75 + random.f32() / 2.0).to_le_bytes());
            return file.write_all(&Vec::from_iter(weights));
        }
        let (block_bytes, deviation) = (self.kind.block().1, (self.sizes[0] as f32).sqrt().recip());
        let (mut left, mut buffer) = (self.bytes(), Vec::new());
        while left > 0 {
            buffer.resize(left.min(BLOCKS_AT_ONCE * block_bytes) as usize, 0);
            random.fill(&mut buffer);
            for block in buffer.chunks_exact_mut(block_bytes as usize) {
                self.kind.scale(block, deviation, random);
            }
            file.write_all(&buffer)?;
            left -= buffer.len() as u64;
        }
        Ok(())
    }
}

/// Writes a file with these keys and tensors, a few megabytes at a time.
pub(super) fn save(keys: Gguf, tensors: &[Tensor], random: &mut Rng, path: &Path) {
    let described = tensors.iter().fold(keys, |file, tensor| {
        file.tensor(&tensor.name, &tensor.sizes, tensor.kind as u32, tensor.bytes())
    });
    let mut write = || {
        let mut file = File::create(path)?;
        file.write_all(&described.header())?;
        for tensor in tensors {
            tensor.write(random, &mut file)?;
            file.write_all(&vec![0; (tensor.bytes().wrapping_neg() % 32) as usize])?;
        }
        file.sync_all()
    };
    write().unwrap_or_else(|cause| panic!("cannot write {}: {cause}", path.display()));
}
