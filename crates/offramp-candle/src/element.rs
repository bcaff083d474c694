use half::{bf16, f16};

/// A stored type. Each widens to float32 exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F32,
    F16,
    Bf16,
}

impl Element {
    pub(crate) fn named(dtype: &str) -> Option<Self> {
        [Self::F32, Self::F16, Self::Bf16].into_iter().find(|element| element.name() == dtype)
    }

    /// As safetensors spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
        }
    }

    pub(crate) fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The values in `bytes`, which need no alignment.
    #[inline(always)]
    pub(crate) fn widen(self, bytes: &[u8]) -> impl Iterator<Item = f32> {
        bytes.chunks_exact(self.bytes()).map(move |value| match self {
            Self::F32 => f32::from_le_bytes([value[0], value[1], value[2], value[3]]),
            Self::F16 => f16::from_le_bytes([value[0], value[1]]).to_f32(),
            Self::Bf16 => f32::from_le_bytes([0, 0, value[0], value[1]]),
        })
    }

    /// Appends `value`, rounded to this type.
    pub(crate) fn narrow(self, value: f32, bytes: &mut Vec<u8>) {
        match self {
            Self::F32 => bytes.extend(value.to_le_bytes()),
            Self::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
            Self::Bf16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
        }
    }
}
