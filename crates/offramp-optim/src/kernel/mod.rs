//! The fused update: it widens gradients, advances the state and narrows parameters in one pass.
//!
//! The loops are written once, and compiled for each instruction set.

mod formula;
mod loops;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
pub(crate) use formula::Formula;
use formula::Update;
use offramp_compute::InstructionSet;

use crate::DType;

/// The values whose squares are summed together. A parameter is only ever cut at a multiple of this.
pub(crate) const BLOCK: usize = 1024;

/// Values in host memory, aligned for their type.
#[derive(Clone, Copy)]
pub(crate) struct Slice<'a> {
    pub(crate) dtype: DType,
    pub(crate) bytes: &'a [u8],
}

impl Slice<'_> {
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        let width = self.dtype.bytes();
        Self { bytes: &self.bytes[range.start * width..range.end * width], ..self }
    }
}

/// The loops for one instruction set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel(InstructionSet);

/// Evaluates `$body` with `$name` as the element type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_element!($dtype, $name => $body; F32: f32, BF16: half::bf16, F16: half::f16)
    };
    ($dtype:expr, $name:ident => $body:expr; $($variant:ident: $element:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $name = $element;
                $body
            })*
        }
    };
}

/// Evaluates `$body`, compiled for the instruction set of `$kernel`.
macro_rules! on {
    ($kernel:expr, $body:expr) => {
        $kernel.0.run(
            #[inline(always)]
            || $body,
        )
    };
}

impl Kernel {
    pub(crate) fn best() -> Self {
        Self(InstructionSet::best())
    }

    pub(crate) fn name(self) -> &'static str {
        self.0.name()
    }

    /// Updates `values`, which are of `dtype`, and their `state`, by `scale` times `gradient`.
    pub(crate) fn update(
        self,
        formula: Formula,
        scale: f32,
        gradient: Slice,
        dtype: DType,
        values: &mut [u8],
        state: &mut [f32],
    ) {
        match formula {
            Formula::AdamW(rule) => self.update_by(rule, scale, gradient, dtype, values, state),
            Formula::Momentum(rule) => self.update_by(rule, scale, gradient, dtype, values, state),
            Formula::Descent(rule) => self.update_by(rule, scale, gradient, dtype, values, state),
        }
    }

    fn update_by(
        self,
        formula: impl Update,
        scale: f32,
        gradient: Slice,
        dtype: DType,
        values: &mut [u8],
        state: &mut [f32],
    ) {
        with_element!(gradient.dtype, G => with_element!(dtype, P => {
            let (gradient, values) = (cast_slice(gradient.bytes), cast_slice_mut(values));
            on!(self, loops::update::<_, G, P>(formula, scale, gradient, values, state))
        }))
    }

    pub(crate) fn widen(self, values: Slice, wide: &mut [f32]) {
        with_element!(values.dtype, E => on!(self, loops::widen::<E>(cast_slice(values.bytes), wide)))
    }

    pub(crate) fn take_writes(self, values: Slice, master: &mut [f32]) {
        with_element!(values.dtype, E => on!(self, loops::take_writes::<E>(cast_slice(values.bytes), master)))
    }

    pub(crate) fn add(self, values: Slice, sums: &mut [f32]) {
        with_element!(values.dtype, E => on!(self, loops::add::<E>(cast_slice(values.bytes), sums)))
    }

    /// Sets one of `sums` for each [`BLOCK`] of `values`.
    pub(crate) fn sum_squares(self, values: Slice, sums: &mut [f64]) {
        with_element!(values.dtype, E => {
            on!(self, loops::sum_squares::<E>(cast_slice(values.bytes), sums))
        })
    }
}

#[cfg(test)]
mod tests {
    use offramp_compute::Element;

    use super::*;
    use crate::{AdamW, Rule, Sgd};

    /// Not a whole number of blocks, or of vectors.
    const LEN: usize = 2 * BLOCK + 54;

    /// Values of `dtype`, in words so that they are aligned.
    fn noise(dtype: DType, seed: u64) -> Vec<u32> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut words = vec![0; LEN * dtype.bytes() / 4];
        with_element!(dtype, E => cast_slice_mut::<_, E>(&mut words).fill_with(|| {
            E::narrow((rng.f32() - 0.5) / (1 << rng.u8(..24)) as f32)
        }));
        words
    }

    /// The bits of everything that the kernel computes.
    fn outcome(kernel: Kernel, rule: Rule, gradient_type: DType, dtype: DType) -> [Vec<u32>; 3] {
        let (mut values, gradient) = (noise(dtype, 1), noise(gradient_type, 2));
        let gradient = Slice { dtype: gradient_type, bytes: cast_slice(&gradient) };
        let (mut state, mut squares) = (vec![0.0; 4 * LEN], [0.0; 3]);
        kernel.widen(gradient, &mut state[3 * LEN..]);
        kernel.add(gradient, &mut state[3 * LEN..]);
        kernel.sum_squares(gradient, &mut squares);
        for step in [1.0, 2.0, 3.0] {
            let (formula, values) = (Formula::new(&rule, step), cast_slice_mut(&mut values));
            kernel.update(formula, 0.7, gradient, dtype, values, &mut state);
        }
        [values, cast_slice(&state).to_vec(), cast_slice(&squares).to_vec()]
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        let types = [DType::F32, DType::BF16, DType::F16];
        let sgd = Sgd { weight_decay: 0.1, ..Sgd::default() };
        let momentum = Sgd { momentum: 0.9, nesterov: true, ..sgd };
        for rule in [AdamW::default().into(), sgd.into(), momentum.into()] {
            for (gradient, dtype) in types.iter().flat_map(|&one| types.map(|other| (one, other))) {
                let expected = outcome(Kernel(InstructionSet::PORTABLE), rule, gradient, dtype);
                assert!(expected[0] != noise(dtype, 1));
                for kernel in InstructionSet::available().map(Kernel) {
                    let is_same = outcome(kernel, rule, gradient, dtype) == expected;
                    assert!(is_same, "{kernel:?}, {rule:?}, {gradient:?} into {dtype:?}");
                }
            }
        }
    }
}
