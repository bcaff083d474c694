//! A product's input, converted once for all of its pieces.

use offramp_sys::ggml::*;

use super::Run;
use super::batch::{Scratch, floats, plain};

impl Run<'_> {
    /// The CPU quantises the input of a product with quantised weights, and would do so again for
    /// each piece. This adds a node that does it once, by the same function, and returns its result.
    /// Where that does not apply, it returns `input`.
    ///
    /// # Safety
    ///
    /// `input` must be a computed tensor in host memory.
    pub(super) unsafe fn converted(
        &mut self,
        input: &ggml_tensor,
        weights: ggml_type,
    ) -> ggml_tensor {
        let api = &self.ggml.api;
        // SAFETY: the caller's promise, and the types are ggml's own.
        unsafe {
            let is_plain = input.type_ == GGML_TYPE_F32 && api.ggml_is_contiguous(input);
            let Some(type_) = self.input_type(weights).filter(|_| is_plain) else { return *input };
            let [columns, rows, groups, batches] = input.ne;
            let (row_bytes, all_rows) =
                (api.ggml_row_size(type_, columns), (rows * groups * batches) as usize);
            // Rows are gathered as if they were floats.
            if !row_bytes.is_multiple_of(4) {
                return *input;
            }
            let data = self.batch.scratch(Scratch::Converted, row_bytes * all_rows);
            let flat =
                plain((type_, api.ggml_type_size(type_)), data, (columns, row_bytes), all_rows);
            self.batch.add(
                self.ggml.ops.copy,
                flat,
                &[floats(input.data, columns, all_rows), flat],
            );
            let group_bytes = row_bytes * rows as usize;
            let nb = [flat.nb[0], row_bytes, group_bytes, group_bytes * groups as usize];
            ggml_tensor { ne: input.ne, nb, ..flat }
        }
    }

    /// What the CPU converts the input of a product with such `weights` to, if both are quantised.
    pub(super) fn input_type(&mut self, weights: ggml_type) -> Option<ggml_type> {
        if let Some(&(_, known)) = self.input_types.iter().find(|(of, _)| *of == weights) {
            return known;
        }
        // SAFETY: the back end is live for the run, and its table has an entry for each type.
        let found = unsafe {
            let input =
                self.ggml.cpu_traits(self.cpu).map(|traits| (*traits(weights)).vec_dot_type);
            input.filter(|&input| {
                [weights, input].iter().all(|&it| self.ggml.api.ggml_is_quantized(it))
            })
        };
        self.input_types.push((weights, found));
        found
    }
}
