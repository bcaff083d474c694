//! The nodes that compute one expert's part of a product.
//!
//! Each expert gets a product of its own with all the tokens that chose it, as ggml would compute
//! it. So no result depends on the order in which experts arrive.

use offramp_sys::ggml::*;

use super::Run;
use super::batch::{Scratch, floats, indices, some_rows};
use super::choice::Choice;
use crate::residence::Block;

/// One node's tensors, as each expert's nodes need them.
pub(super) struct Product<'n> {
    node: &'n ggml_tensor,
    weight: &'n ggml_tensor,
    input: ggml_tensor,
    /// For each expert, the rows of the input that its places take, `unit_bytes` apart. Empty if none has several.
    sources: Vec<Vec<i32>>,
    unit_bytes: usize,
    row_bytes: usize,
    /// As the ids of a product with one expert.
    zeros: Vec<i32>,
}

impl Run<'_> {
    /// Starts on `node`, whose second source is to be read as `input`, and zeroes the results that no expert has.
    ///
    /// # Safety
    ///
    /// `node` must be a product with experts that is due, and `choice` its ids. No expert's nodes may be in the batch.
    pub(super) unsafe fn prepare<'n>(
        &mut self,
        node: &'n ggml_tensor,
        input: ggml_tensor,
        choice: &Choice,
    ) -> Product<'n> {
        // SAFETY: the caller's promise. Each place is a row of the result.
        let (weight, row_bytes) = unsafe {
            for &place in &choice.unused {
                node.data
                    .byte_add(place as usize * node.nb[1])
                    .cast::<u8>()
                    .write_bytes(0, node.nb[1]);
            }
            (&*node.src[0], self.ggml.api.ggml_row_size(input.type_, input.ne[0]))
        };
        let most = choice.places.iter().map(Vec::len).max().unwrap_or(0);
        self.batch.scratch(Scratch::Gathered, most * row_bytes);
        self.batch.scratch(Scratch::Results, most * node.nb[1]);
        let unit_bytes = input.nb[if input.ne[1] == 1 { 2 } else { 1 }].max(1);
        let mut product = Product {
            node,
            weight,
            input,
            sources: Vec::new(),
            unit_bytes,
            row_bytes,
            zeros: vec![0; most],
        };
        if most > 1 {
            let source = |&place: &i64| (product.input_offset(place) / unit_bytes) as i32;
            let sources = choice.places.iter().map(|places| places.iter().map(source).collect());
            product.sources = sources.collect();
        }
        product
    }

    /// Adds the nodes for one block of one expert.
    ///
    /// # Safety
    ///
    /// `places` must be the expert's in the product's choice, and `bytes` the block's. All three must
    /// stay until the batch has been computed.
    pub(super) unsafe fn add_expert(
        &mut self,
        product: &Product<'_>,
        (expert, places): (usize, &[i64]),
        block: &Block,
        bytes: &[u8],
    ) {
        let Product { node, weight, ref input, row_bytes, .. } = *product;
        let (ops, tokens, rows) = (self.ggml.ops, places.len(), block.rows.end - block.rows.start);
        let by_token = |tensor: ggml_tensor, columns, data, row_bytes| ggml_tensor {
            ne: [columns, 1, tokens as i64, 1],
            nb: [tensor.nb[0], row_bytes, row_bytes, row_bytes * tokens],
            data,
            ..tensor
        };
        let mut ids = indices(GGML_TYPE_I32, &product.zeros[..tokens]);
        (ids.ne[0], ids.ne[1], ids.nb[1]) = (1, tokens as i64, 4);
        let multiply = |run: &mut Self, from, to| {
            let sources = [
                some_rows(weight, rows, bytes),
                by_token(*input, input.ne[0], from, row_bytes),
                ids,
            ];
            run.batch.add(node.op, by_token(*node, rows as i64, to, 4 * rows as usize), &sources);
        };
        // SAFETY: the caller's promise. The block's rows and the places lie within the node's result.
        unsafe {
            let first_result = node.data.byte_add(4 * block.rows.start as usize);
            if let [place] = *places {
                let from = input.data.byte_add(product.input_offset(place));
                return multiply(self, from, first_result.byte_add(place as usize * node.nb[1]));
            }
            let [gathered, results] =
                [Scratch::Gathered, Scratch::Results].map(|it| self.batch.scratch(it, 0));
            let mut all_inputs = floats(input.data, row_bytes as i64 / 4, i32::MAX as usize);
            all_inputs.nb[1] = product.unit_bytes;
            let sources = [all_inputs, indices(GGML_TYPE_I32, &product.sources[expert])];
            self.batch.add(ops.get_rows, floats(gathered, row_bytes as i64 / 4, tokens), &sources);
            multiply(self, gathered, results);
            let mut all_results =
                floats(first_result, node.ne[0], (node.ne[1] * node.ne[2]) as usize);
            all_results.ne[0] = rows as i64;
            let sources =
                [floats(results, rows as i64, tokens), indices(GGML_TYPE_I64, places), all_results];
            self.batch.add(ops.set_rows, all_results, &sources);
        }
    }
}

impl Product<'_> {
    /// Where the input of a row of the result starts. A token has one input, or one for each expert.
    fn input_offset(&self, place: i64) -> usize {
        let (token, slot) = (place / self.node.ne[1], place % self.node.ne[1]);
        token as usize * self.input.nb[2] + (slot % self.input.ne[1]) as usize * self.input.nb[1]
    }
}
