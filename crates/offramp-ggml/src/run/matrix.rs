//! A product with a dense matrix, block by block.

use offramp_sys::ggml::*;

use super::batch::{Scratch, floats, indices, some_rows};
use super::{Halt, Run, is_empty};
use crate::residence::Block;

impl Run<'_> {
    /// # Safety
    ///
    /// `node` must be a product on `backend` with the matrix that `blocks` are of, and its input computed.
    pub(super) unsafe fn multiply(
        &mut self,
        node: &ggml_tensor,
        backend: ggml_backend_t,
        blocks: &[Block],
    ) -> Result<(), Halt> {
        if is_empty(node) {
            // A part of a prompt that needs no logits takes the same steps, and so stays on the plan.
            return blocks.iter().try_for_each(|block| Ok(self.step(&[block.tensor]).map(drop)?));
        }
        // SAFETY: the caller's promise. Each block gives the results of its own rows, which lie
        // within the node's, and is leased until it has been computed.
        unsafe {
            let (weight, mut input) = (&*node.src[0], *node.src[1]);
            if blocks.len() > 1 {
                if backend != self.cpu {
                    return self.multiply_in_floats(node, backend, blocks);
                }
                if input.ne[1] > 1 {
                    input = self.converted(&input, weight.type_);
                }
            }
            for Block { rows, tensor } in blocks {
                let (lease, count) = (self.step(&[*tensor])?, rows.end - rows.start);
                let mut results = *node;
                results.ne[0] = count as i64;
                results.data = node.data.byte_add(rows.start as usize * node.nb[0]);
                self.batch.add(
                    node.op,
                    results,
                    &[some_rows(weight, count, lease.bytes(0)), input],
                );
                self.batch.compute(self.ggml, backend)?;
            }
        }
        Ok(())
    }

    /// BLAS rounds by the shape of a matrix, and first converts all of it to floats. So the blocks
    /// are converted here in its stead, and it gets the whole.
    ///
    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply).
    unsafe fn multiply_in_floats(
        &mut self,
        node: &ggml_tensor,
        backend: ggml_backend_t,
        blocks: &[Block],
    ) -> Result<(), Halt> {
        // SAFETY: the caller's promise. The scratch has room for every row.
        unsafe {
            let (weight, input) = (&*node.src[0], *node.src[1]);
            let (columns, all_rows) = (weight.ne[0], weight.ne[1] as usize);
            let data = self.batch.scratch(Scratch::Gathered, 4 * columns as usize * all_rows);
            let whole = floats(data, columns, all_rows);
            for Block { rows, tensor } in blocks {
                let (lease, count) = (self.step(&[*tensor])?, rows.end - rows.start);
                let every_row = Vec::from_iter(0..count as i32);
                let part = floats(
                    data.byte_add(rows.start as usize * whole.nb[1]),
                    columns,
                    count as usize,
                );
                let sources =
                    [some_rows(weight, count, lease.bytes(0)), indices(GGML_TYPE_I32, &every_row)];
                self.batch.add(self.ggml.ops.get_rows, part, &sources);
                self.batch.compute(self.ggml, self.cpu)?;
            }
            self.batch.add(node.op, *node, &[whole, input]);
            self.batch.compute(self.ggml, backend)
        }
    }
}
