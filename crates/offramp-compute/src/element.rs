//! Conversions to and from float32. They have no branches that a vector cannot take, unlike `half`'s.

use bytemuck::Pod;
use half::{bf16, f16};

/// The Rust type of a [`DType`](crate::DType)'s values.
pub trait Element: Pod {
    /// Whether a parameter of this type needs a float32 master copy.
    const IS_NARROW: bool = size_of::<Self>() < size_of::<f32>();

    /// The same value as a float32.
    fn widen(self) -> f32;

    /// Rounds to the nearest, and a tie to even.
    fn narrow(value: f32) -> Self;

    /// Its bits, in the low part of a word.
    fn bits(self) -> u32;

    /// A quick test that this is the rounding of `master`. It may deny that wrongly, as for a tie.
    fn surely_rounds(self, master: f32) -> bool;

    /// A parameter's weight: `master` if this is its rounding, or else what has been written here since.
    #[inline(always)]
    fn refined_by(self, master: f32) -> f32 {
        if Self::narrow(master).bits() == self.bits() { master } else { self.widen() }
    }
}

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
/// The difference between the exponent biases of float32 and float16, in float32's exponent field.
const F16_REBIAS: u32 = (127 - 15) << 23;
const F16_SMALLEST_NORMAL: u32 = F16_REBIAS + (1 << 23);
const F16_INFINITY: u32 = 0x7c00;
/// The bits of float32's fraction that float16 lacks.
const F16_DROPPED: u32 = 13;

impl Element for f32 {
    #[inline(always)]
    fn bits(self) -> u32 {
        self.to_bits()
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn surely_rounds(self, master: f32) -> bool {
        self.to_bits() == master.to_bits()
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn bits(self) -> u32 {
        self.to_bits().into()
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let rounded = round_off(value.to_bits(), 16);
        Self::from_bits(if value.is_nan() { Self::NAN.to_bits().into() } else { rounded } as u16)
    }

    #[inline(always)]
    fn surely_rounds(self, master: f32) -> bool {
        is_near(self.widen().to_bits(), master.to_bits(), 16) & !master.is_nan()
    }
}

impl Element for f16 {
    #[inline(always)]
    fn bits(self) -> u32 {
        self.to_bits().into()
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = bits & 0x7fff;
        let normal = (magnitude << F16_DROPPED).wrapping_add(F16_REBIAS);
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let finite = if normal < F16_SMALLEST_NORMAL { subnormal } else { normal };
        let special = if magnitude >= F16_INFINITY { INFINITY } else { 0 };
        f32::from_bits(bits << 16 & SIGN | finite | special)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let magnitude = value.to_bits() & !SIGN;
        let normal = round_off(magnitude.wrapping_sub(F16_REBIAS), F16_DROPPED).min(F16_INFINITY);
        // From 0.5 up, float32 has the spacing of float16's subnormals, so the addition rounds.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let number = if magnitude < F16_SMALLEST_NORMAL { subnormal } else { normal };
        let signed = number | (value.to_bits() & SIGN) >> 16;
        Self::from_bits(if value.is_nan() { Self::NAN.to_bits().into() } else { signed } as u16)
    }

    #[inline(always)]
    fn surely_rounds(self, master: f32) -> bool {
        let shifted = (i32::from(self.to_bits() as i16) << F16_DROPPED) as u32;
        let exponent = shifted & F16_INFINITY << F16_DROPPED;
        let is_normal = (exponent != 0) & (exponent != F16_INFINITY << F16_DROPPED);
        let wide = (shifted & (SIGN | 0x7fff << F16_DROPPED)).wrapping_add(F16_REBIAS);
        is_normal & is_near(wide, master.to_bits(), F16_DROPPED)
    }
}

/// Whether two numbers' bits differ by less than half of the lowest bit that is not `dropped`.
#[inline(always)]
fn is_near(one: u32, other: u32, dropped: u32) -> bool {
    let under_half = (1 << (dropped - 1)) - 1;
    other.wrapping_sub(one).wrapping_add(under_half) <= 2 * under_half
}

/// Drops the lowest bits, rounding to the nearest and a tie to even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    let under_half = (1 << (dropped - 1)) - 1;
    bits.wrapping_add(under_half).wrapping_add(bits >> dropped & 1) >> dropped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(ours: f32, theirs: f32) -> bool {
        ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan()
    }

    #[test]
    fn the_quick_test_accepts_no_other_value_and_most_roundings() {
        fn check<E: Element>(of_bits: fn(u16) -> E) {
            let (rng, mut accepted) = (&mut fastrand::Rng::with_seed(0), 0);
            for value in (0..=u16::MAX).map(of_bits) {
                let steps =
                    [0, 1, 0xfff, 0x1000, 0x1001, 0x7fff, 0x8000, 0x8001, rng.i32(0..1 << 24)];
                for step in steps.into_iter().flat_map(|step| [step, -step]) {
                    let master = f32::from_bits(value.widen().to_bits().wrapping_add_signed(step));
                    assert!(
                        !value.surely_rounds(master) || E::narrow(master).bits() == value.bits()
                    );
                }
                accepted += u32::from(value.surely_rounds(value.widen()));
            }
            assert!(accepted > 60_000);
        }
        check(bf16::from_bits);
        check(f16::from_bits);
    }

    #[test]
    fn conversions_agree_with_the_half_crate() {
        for bits in 0..=u16::MAX {
            let (brain, half) = (bf16::from_bits(bits), f16::from_bits(bits));
            assert!(same(brain.widen(), brain.to_f32()) && same(half.widen(), half.to_f32()));
        }
        // Every place where either type rounds, and the values beside it.
        for high in 0..1u32 << 20 {
            for value in [u32::MAX, 0, 1].map(|low| f32::from_bits((high << 12).wrapping_add(low)))
            {
                assert!(
                    same(bf16::narrow(value).to_f32(), bf16::from_f32(value).to_f32()),
                    "{value}"
                );
                assert!(
                    same(f16::narrow(value).to_f32(), f16::from_f32(value).to_f32()),
                    "{value}"
                );
            }
        }
    }
}
