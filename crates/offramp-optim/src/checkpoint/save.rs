use std::fmt::Display;
use std::iter::zip;
use std::path::Path;

use bytemuck::cast_slice;
use crc32fast::Hasher;
use offramp_plan::Access;

use super::header;
use super::replacement::Replacement;
use crate::pipeline::{Piece, Sweep};
use crate::{DType, Error, Optimizer, Values};

impl Optimizer {
    /// Writes the parameters, the state, any accumulated gradients and the rules to one safetensors
    /// file, a chunk at a time.
    ///
    /// It is written as `path` plus `.partial`, and replaces `path` only once it is on the disk.
    pub fn save<'p>(
        &self,
        path: impl AsRef<Path>,
        parameters: impl IntoIterator<Item = impl Into<Values<'p>>>,
    ) -> Result<(), Error> {
        self.write(path.as_ref(), &Vec::from_iter(parameters.into_iter().map(Into::into)))
    }

    fn write(&self, path: &Path, inputs: &[Values]) -> Result<(), Error> {
        self.require_whole()?;
        self.check_count("arrays", inputs.len())?;
        zip(&self.entries, inputs)
            .try_for_each(|(entry, values)| entry.check_values(values.dtype, values.len))?;
        let failed =
            |cause: &dyn Display| Error::io(format_args!("cannot save {}", path.display()), cause);
        let (header, offsets) = header::write(self).map_err(|cause| failed(&cause))?;
        let mut file = Replacement::new(path).map_err(|cause| failed(&cause))?;

        // Each tensor is written in order, but the tensors of a parameter take turns.
        let mut checksums = Vec::from_iter(offsets.iter().map(|of| vec![Hasher::new(); of.len()]));
        let (parameters, read) = (&Vec::from_iter(0..inputs.len()), Some(Access::Read));
        let (data_start, mut data_bytes) = (header.len() as u64, 0);
        let sweep = Sweep { parameters, state: read, sums: read, inputs, ..Sweep::default() };
        self.sweep(sweep, &mut |pieces| {
            for piece in pieces {
                let (index, len) = (piece.parameter, piece.range.len());
                let sum = self.entries[index].progress.has_sum.then(|| piece.sum.get());
                let (state, master) = (piece.state.get(), self.current_master(&piece));
                let others = &state[..state.len() - master.as_ref().map_or(0, Vec::len)];
                let arrays = others.chunks(len).chain(master.as_deref()).chain(sum).map(cast_slice);
                let arrays = arrays.chain(piece.input.map(|values| values.bytes));
                for (bytes, (start, checksum)) in
                    zip(arrays, zip(&offsets[index], &mut checksums[index]))
                {
                    let offset =
                        data_start + start + (bytes.len() / len * piece.range.start) as u64;
                    file.write_at(bytes, offset).map_err(|cause| failed(&cause))?;
                    checksum.update(bytes);
                    data_bytes += bytes.len() as u64;
                }
            }
            Ok(())
        })?;

        let mut checksum = Hasher::new();
        checksum.update(&header);
        let mut tensors = Vec::from_iter(zip(offsets.concat(), checksums.concat()));
        tensors.sort_by_key(|&(start, _)| start);
        tensors.iter().for_each(|(_, tensor)| checksum.combine(tensor));
        file.write_at(&header, 0)
            .and_then(|()| {
                file.write_at(&checksum.finalize().to_le_bytes(), data_start + data_bytes)
            })
            .and_then(|()| file.commit())
            .map_err(|cause| failed(&cause))
    }

    /// The piece's master copy, if it has one yet, with what the caller has written since the last step.
    fn current_master(&self, piece: &Piece) -> Option<Vec<f32>> {
        let has_stepped = self.entries[piece.parameter].progress.steps > 0;
        let values = piece.input.filter(|values| has_stepped && values.dtype != DType::F32)?;
        let mut master = piece.state.get().rchunks(piece.range.len()).next()?.to_vec();
        self.kernel.take_writes(values, &mut master);
        Some(master)
    }
}
