use std::iter::zip;
use std::sync::Arc;

use candle_core::{DType, Device, Module, Tensor, bail};
use offramp_compute::kernel::Rows;
use offramp_compute::{Helpers, kernel};
use rayon::prelude::*;

use crate::matrix::Matrix;
use crate::pool::require_pool;
use crate::{Error, ErrorKind};

/// One thread's share at a time: it stays in the second-level cache, and is worth a hand-over.
const TASK_BYTES: usize = 96 << 10;
/// Whole tiles, on every instruction set.
const TASK_ROW_MULTIPLE: usize = 24;

/// `x W^T + b` with offloaded weights, for inference: no gradient flows through it.
///
/// On the CPU it runs on the calling thread, with help from the current rayon pool.
#[derive(Clone, Debug)]
pub struct Linear {
    pub(crate) weight: Arc<Matrix>,
    pub(crate) bias: Option<Arc<Matrix>>,
}

impl Linear {
    /// The outputs for `inputs`, token by token.
    pub(crate) fn apply(&self, inputs: &[f32]) -> Result<Vec<f32>, Error> {
        let tokens = inputs.len() / self.weight.columns();
        let mut outputs = vec![0.0; self.weight.layout.rows * tokens];
        if tokens > 0 {
            let mut scratch = vec![0.0; if tokens > 1 { outputs.len() } else { 0 }];
            self.apply_into(inputs, &mut scratch, &mut outputs)?;
        }
        Ok(outputs)
    }

    /// The same into `outputs`. Several tokens need a `scratch` that is at least as long.
    pub(crate) fn apply_into(
        &self,
        inputs: &[f32],
        scratch: &mut [f32],
        outputs: &mut [f32],
    ) -> Result<(), Error> {
        let tokens = inputs.len() / self.weight.columns();
        // Row by row, so that each block and each thread fills one contiguous part.
        let by_row = if tokens == 1 { &mut *outputs } else { &mut scratch[..outputs.len()] };
        let row_bytes = self.weight.layout.row_bytes;
        let task_rows = (TASK_BYTES / row_bytes).max(1).next_multiple_of(TASK_ROW_MULTIPLE);
        self.weight.for_each_block(|range, rows| {
            let outputs =
                by_row[range.start * tokens..range.end * tokens].chunks_mut(task_rows * tokens);
            let tasks = zip(rows.bytes.chunks(task_rows * row_bytes), outputs);
            Helpers::shared().share_out(tasks, |(bytes, output)| {
                kernel::product(Rows { bytes, ..rows }, inputs, output)
            });
        })?;
        if let Some(bias) = &self.bias {
            bias.for_each_block(|_, bias| {
                for (outputs, bias) in
                    zip(by_row.chunks_mut(tokens), bias.element.widen(bias.bytes))
                {
                    outputs.iter_mut().for_each(|output| *output += bias);
                }
            })?;
        }
        if tokens > 1 {
            transpose(&scratch[..outputs.len()], tokens, outputs);
        }
        Ok(())
    }

    /// The same with candle's kernels.
    pub(crate) fn on_device(&self, inputs: &Tensor) -> Result<Tensor, Error> {
        let outputs = self.weight.multiply(inputs)?;
        match &self.bias {
            Some(bias) => Ok(outputs.broadcast_add(&bias.vector()?.to_dtype(outputs.dtype())?)?),
            None => Ok(outputs),
        }
    }
}

fn transpose(by_row: &[f32], tokens: usize, by_token: &mut [f32]) {
    // A cache line of the source.
    const BAND: usize = 16;
    let width = by_row.len() / tokens;
    by_token.par_chunks_mut(BAND * width).enumerate().for_each(|(band, outputs)| {
        for (row, values) in by_row.chunks(tokens).enumerate() {
            for (output, &value) in zip(outputs.chunks_exact_mut(width), &values[band * BAND..]) {
                output[row] = value;
            }
        }
    });
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> candle_core::Result<Tensor> {
        let (mut shape, columns) = (input.dims().to_vec(), self.weight.columns());
        if shape.pop() != Some(columns) {
            bail!(
                "{} takes {columns} features, and its input has shape {:?}",
                self.weight.name,
                input.dims()
            );
        }
        if !input.dtype().is_float() {
            bail!("{} takes floating-point input, not {:?}", self.weight.name, input.dtype());
        }
        shape.push(self.weight.layout.rows);
        if self.weight.device().is_some() && input.elem_count() > 0 {
            return self.on_device(&input.reshape(((), columns))?)?.reshape(shape);
        }
        require_pool()?;
        let output = self.apply(&input.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)?;
        Tensor::from_vec(output, shape, input.device())?.to_dtype(input.dtype())
    }
}

/// A table of float32 rows, looked up by token id. Only the rows asked for are read.
#[derive(Clone, Debug)]
pub struct Embedding {
    pub(crate) table: Arc<Matrix>,
}

impl Embedding {
    pub(crate) fn lookup(&self, ids: &[u32]) -> Result<Vec<f32>, Error> {
        let (name, rows) = (&self.table.name, self.table.layout.rows);
        if let Some(id) = ids.iter().find(|&&id| id as usize >= rows) {
            let message =
                format!("token id {id} is out of range: {name:?} has ids 0 to {}", rows - 1);
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let mut output = vec![0.0; ids.len() * self.table.columns()];
        self.table.gather(ids.iter().map(|&id| id as usize), &mut output)?;
        Ok(output)
    }
}

impl Module for Embedding {
    fn forward(&self, ids: &Tensor) -> candle_core::Result<Tensor> {
        if !ids.dtype().is_int() {
            bail!("token ids must be integers, not {:?}", ids.dtype());
        }
        let mut narrow = Vec::with_capacity(ids.elem_count());
        for id in
            ids.to_device(&Device::Cpu)?.to_dtype(DType::I64)?.flatten_all()?.to_vec1::<i64>()?
        {
            let Ok(id) = u32::try_from(id) else { bail!("token id {id} is out of range") };
            narrow.push(id);
        }
        Tensor::from_vec(
            self.lookup(&narrow)?,
            [ids.dims(), &[self.table.columns()]].concat(),
            ids.device(),
        )
    }
}
