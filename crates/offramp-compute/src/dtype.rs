use half::{bf16, f16};

use crate::Element;

/// The type of stored values. Each widens to float32 exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    /// `f32`.
    F32,
    /// [`bf16`](struct@bf16).
    BF16,
    /// [`f16`](struct@f16).
    F16,
}

impl DType {
    /// The type with this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        [Self::F32, Self::BF16, Self::F16].into_iter().find(|dtype| dtype.name() == name)
    }

    /// Its name, as safetensors spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::BF16 => "BF16",
            Self::F16 => "F16",
        }
    }

    /// The size of one value.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The little-endian values in `bytes`, which need no alignment.
    #[inline(always)]
    pub fn widen(self, bytes: &[u8]) -> impl Iterator<Item = f32> {
        bytes.chunks_exact(self.bytes()).map(move |value| match self {
            Self::F32 => f32::from_le_bytes([value[0], value[1], value[2], value[3]]),
            Self::BF16 => bf16::from_le_bytes([value[0], value[1]]).widen(),
            Self::F16 => f16::from_le_bytes([value[0], value[1]]).widen(),
        })
    }

    /// Appends `value`, rounded to this type.
    #[inline]
    pub fn narrow(self, value: f32, bytes: &mut Vec<u8>) {
        match self {
            Self::F32 => bytes.extend(value.to_le_bytes()),
            Self::BF16 => bytes.extend(bf16::narrow(value).to_le_bytes()),
            Self::F16 => bytes.extend(f16::narrow(value).to_le_bytes()),
        }
    }
}
