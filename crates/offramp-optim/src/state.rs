//! One parameter's state, copied out and in, for exchange with another optimizer.

use std::iter::zip;

use offramp_plan::Access;

use crate::pipeline::Sweep;
use crate::{Error, Optimizer};

impl Optimizer {
    /// The float32 arrays that it keeps for a parameter: `exp_avg` and `exp_avg_sq`, or
    /// `momentum_buffer`, as torch names them, and then `master` for a 16-bit parameter.
    pub fn state_names(&self, parameter: usize) -> Result<&[&'static str], Error> {
        Ok(&self.entry(parameter)?.arrays)
    }

    /// Copies a parameter's state into `arrays`, which are in the order of
    /// [`state_names`](Self::state_names). Accumulated gradients are not part of it.
    pub fn read_state(&self, parameter: usize, arrays: &mut [&mut [f32]]) -> Result<(), Error> {
        self.check_state(parameter, arrays.iter().map(|array| array.len()))?;
        let state = Some(Access::Read);
        self.sweep(Sweep { parameters: &[parameter], state, ..Sweep::default() }, &mut |pieces| {
            for piece in pieces {
                for (array, kept) in zip(&mut *arrays, piece.state.get().chunks(piece.range.len()))
                {
                    array[piece.range.clone()].copy_from_slice(kept);
                }
            }
            Ok(())
        })
    }

    /// Sets a parameter's state, and the count of steps that led to it.
    ///
    /// A master copy may be zeros: the next step takes the parameter wherever the two disagree.
    pub fn write_state(
        &mut self,
        parameter: usize,
        steps: u64,
        arrays: &[&[f32]],
    ) -> Result<(), Error> {
        self.check_state(parameter, arrays.iter().map(|array| array.len()))?;
        let state = Some(Access::Update);
        self.change(Sweep { parameters: &[parameter], state, ..Sweep::default() }, |_, pieces| {
            for mut piece in pieces {
                let range = piece.range.clone();
                for (array, kept) in zip(arrays, piece.state.get_mut().chunks_mut(range.len())) {
                    kept.copy_from_slice(&array[range.clone()]);
                }
            }
            Ok(())
        })?;
        self.entries[parameter].progress.steps = steps;
        Ok(())
    }

    fn check_state(
        &self,
        parameter: usize,
        lengths: impl Iterator<Item = usize>,
    ) -> Result<(), Error> {
        self.require_whole()?;
        let (entry, lengths) = (self.entry(parameter)?, Vec::from_iter(lengths));
        if lengths == vec![entry.len; entry.arrays.len()] {
            return Ok(());
        }
        let (name, arrays, len) = (&entry.parameter.name, &entry.arrays, entry.len);
        Err(Error::invalid(format_args!(
            "the state of {name:?} is {arrays:?} with {len} values each, but the arrays have {lengths:?}"
        )))
    }
}
