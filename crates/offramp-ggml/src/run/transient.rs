use std::ops::Range;

use offramp_sched::{Runtime, SourceId, TensorId};

use crate::Error;

/// Tensors that exist only for a moment.
pub(super) struct Transient<'a> {
    runtime: &'a Runtime,
    pub(super) tensors: Vec<TensorId>,
}

impl<'a> Transient<'a> {
    pub(super) fn new(
        (runtime, source): (&'a Runtime, SourceId),
        name: &str,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<Self, Error> {
        let mut transient = Self { runtime, tensors: Vec::new() };
        for range in ranges {
            transient.tensors.push(runtime.register(name, source, range)?);
        }
        Ok(transient)
    }
}

impl Drop for Transient<'_> {
    fn drop(&mut self) {
        // Only a leased tensor cannot be removed, and these outlive their leases.
        self.tensors.iter().for_each(|&tensor| _ = self.runtime.remove(tensor));
    }
}
