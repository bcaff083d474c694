//! Guessing the next layer's experts, by running its router on this layer's input.
//!
//! A layer changes the hidden state only a little, so the guess is mostly right. The router's own
//! nodes are copied for it, which keeps each architecture's biases and groups.

use std::ffi::{CStr, c_void};

use offramp_sys::ggml::*;

use super::Run;
use super::batch::Scratch;

/// A router that takes more nodes, or more memory, is not guessed.
const MAX_NODES: usize = 32;
const SCRATCH_BYTES: usize = 1 << 20;
/// How many nodes lie at most between a router's choice and the normalisation before it.
const MAX_DEPTH: usize = 16;

const VIEWS: [&CStr; 4] = [c"VIEW", c"RESHAPE", c"PERMUTE", c"TRANSPOSE"];
const NORMS: [&CStr; 2] = [c"RMS_NORM", c"NORM"];
/// These write nothing but their result.
const HARMLESS: [&CStr; 15] = [
    c"ADD",
    c"ARGSORT",
    c"CLAMP",
    c"CONT",
    c"DIV",
    c"FILL",
    c"GET_ROWS",
    c"MUL",
    c"MUL_MAT",
    c"SCALE",
    c"SET_ROWS",
    c"SOFT_MAX",
    c"SQRT",
    c"SUM_ROWS",
    c"UNARY",
];

/// Copies of a router's nodes, with their results in scratch memory.
struct Replica {
    /// The tensor that the later router normalises, and what stands in for it.
    input: (*const ggml_tensor, ggml_tensor),
    copies: Vec<(*const ggml_tensor, ggml_tensor)>,
    nodes: Vec<(ggml_tensor, Vec<ggml_tensor>)>,
    scratch: *mut c_void,
    used_bytes: usize,
}

impl Run<'_> {
    /// Adds nodes to the batch that make the choice `later` from the input of the choice `now`, and
    /// returns their result. `None` if either router is of a kind that is not known, or is not on the host.
    ///
    /// # Safety
    ///
    /// Both must be ids of the graph's products with experts, and `now` computed.
    pub(super) unsafe fn add_guess(
        &mut self,
        now: &ggml_tensor,
        later: &ggml_tensor,
    ) -> Option<ggml_tensor> {
        // SAFETY: the caller's promise. The earlier input is allocated in host memory, and is checked
        // since ggml may have used its memory again. The copies read only that, weights and each other.
        unsafe {
            let (present, future) = (self.input_of(now)?, self.input_of(later)?);
            let is_alike =
                (present.type_, present.ne, present.nb) == (GGML_TYPE_F32, future.ne, future.nb);
            if !is_alike || !self.is_on_host(present) || !self.ggml.api.ggml_is_contiguous(present)
            {
                return None;
            }
            let numbers = std::slice::from_raw_parts(
                present.data.cast::<f32>(),
                present.ne.iter().product::<i64>() as usize,
            );
            if !numbers.iter().fold(true, |all, number| all & (number.abs() < 1e15)) {
                return None;
            }
            let scratch = self.batch.scratch(Scratch::Guess, SCRATCH_BYTES);
            let mut replica = Replica {
                input: (future, *present),
                copies: Vec::new(),
                nodes: Vec::new(),
                scratch,
                used_bytes: 0,
            };
            let ids = self.copy(later, &mut replica, MAX_NODES)?;
            replica
                .nodes
                .into_iter()
                .for_each(|(node, sources)| self.batch.add(node.op, node, &sources));
            Some(ids)
        }
    }

    /// The hidden state from which `ids` are computed, before it is normalised.
    ///
    /// # Safety
    ///
    /// `ids` must be a tensor of the graph.
    unsafe fn input_of<'t>(&self, ids: &'t ggml_tensor) -> Option<&'t ggml_tensor> {
        let mut tensor = ids;
        for _ in 0..MAX_DEPTH {
            // SAFETY: the caller's promise covers its sources.
            unsafe {
                let op = self.op_name(tensor);
                tensor = tensor.src[usize::from(op == c"MUL_MAT")].as_ref()?;
                if NORMS.contains(&op) {
                    return Some(tensor);
                }
            }
        }
        None
    }

    /// # Safety
    ///
    /// `tensor` must be one of the graph's.
    unsafe fn copy(
        &self,
        tensor: &ggml_tensor,
        replica: &mut Replica,
        depth: usize,
    ) -> Option<ggml_tensor> {
        let mut known = replica.copies.iter().chain(std::iter::once(&replica.input));
        if let Some((_, copy)) = known.find(|(original, _)| std::ptr::eq(*original, tensor)) {
            return Some(*copy);
        }
        let (api, depth) =
            (&self.ggml.api, depth.checked_sub(1).filter(|_| replica.copies.len() < MAX_NODES)?);
        // SAFETY: the caller's promise covers its sources. A view lies within the tensor that it is of.
        unsafe {
            if !self.is_on_host(tensor) {
                return None;
            }
            if api.ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS
            {
                // One that is held has been replaced by its stand-in, and any other is still in the mapping.
                return self.files.locate(tensor.data.addr(), 1).is_none().then_some(*tensor);
            }
            let (op, mut copy) = (self.op_name(tensor), *tensor);
            let sources = tensor.src.iter().map_while(|source| source.as_ref());
            let sources = sources
                .map(|source| self.copy(source, replica, depth))
                .collect::<Option<Vec<_>>>()?;
            if let Some(whole) = tensor.view_src.as_ref() {
                copy.data = self.copy(whole, replica, depth)?.data.byte_add(tensor.view_offs);
            } else {
                copy.data = replica.scratch.wrapping_byte_add(replica.used_bytes);
                replica.used_bytes += api.ggml_nbytes(tensor).next_multiple_of(64);
            }
            if !VIEWS.contains(&op) {
                let is_ours = copy.data.addr().wrapping_sub(replica.scratch.addr()) < SCRATCH_BYTES;
                let is_known = HARMLESS.contains(&op) || NORMS.contains(&op);
                if !is_ours || replica.used_bytes > SCRATCH_BYTES || !is_known || sources.len() > 3
                {
                    return None;
                }
                replica.nodes.push((copy, sources));
            }
            replica.copies.push((tensor, copy));
            Some(copy)
        }
    }

    /// # Safety
    ///
    /// `tensor` must be one of the graph's.
    unsafe fn is_on_host(&self, tensor: &ggml_tensor) -> bool {
        // SAFETY: the caller's promise covers its buffer.
        !tensor.data.is_null()
            && !tensor.buffer.is_null()
            && unsafe { self.ggml.api.ggml_backend_buffer_is_host(tensor.buffer) }
    }

    fn op_name(&self, tensor: &ggml_tensor) -> &'static CStr {
        // SAFETY: ggml has made the tensor, and its names are constants of a library that stays loaded.
        unsafe { CStr::from_ptr(self.ggml.api.ggml_op_name(tensor.op)) }
    }
}
