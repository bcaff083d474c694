//! What a graph reads of the mapped weights, found before its first node runs.

use std::ffi::CStr;
use std::ops::Range;
use std::slice;

use offramp_sys::ggml::*;

use crate::files::Files;
use crate::operand::{Operand, Rows};
use crate::{Error, ErrorKind, Ggml};

/// A table of up to this size is cheaper to lease whole than by rows.
const SMALL_TABLE_BYTES: u64 = 16 << 10;

/// One source of one node that is a mapped weight.
#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) node: *mut ggml_tensor,
    /// The node's place in the graph.
    pub(crate) position: usize,
    pub(crate) slot: usize,
    pub(crate) backend: ggml_backend_t,
    pub(crate) operand: Operand,
    /// The weight that the operand is, or is a view of.
    pub(crate) tensor: Range<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// In the order of the nodes. Only whole operands share a node.
    pub(crate) reads: Vec<Read>,
    /// How many tokens the graph computes, going by its first lookup or product.
    pub(crate) tokens: u64,
    /// The addresses of the host's compute buffers.
    pub(crate) compute_buffers: Vec<Range<usize>>,
    /// About the most that a product takes beside its weights and ggml's compute buffers.
    pub(crate) scratch_bytes: u64,
}

impl Survey {
    /// Allocates `graph` first if that has not been done, since it moves some reads to other back ends.
    /// `None` if that finds no memory.
    ///
    /// # Safety
    ///
    /// Both must be live, and no other thread may be using them.
    pub(crate) unsafe fn of(
        ggml: &Ggml,
        files: &Files,
        sched: ggml_backend_sched_t,
        graph: *mut ggml_cgraph,
    ) -> Result<Option<Self>, Error> {
        let (api, mut survey) = (&ggml.api, Self::default());
        // SAFETY: the caller's promise covers the graph's nodes and all that they point to.
        unsafe {
            let nodes = || {
                let count = api.ggml_graph_n_nodes(graph) as usize;
                slice::from_raw_parts(api.ggml_graph_nodes(graph), count).iter().copied()
            };
            let is_unplaced =
                |node| api.ggml_backend_sched_get_tensor_backend(sched, node).is_null();
            if nodes().next().is_some_and(is_unplaced) {
                api.ggml_backend_sched_reset(sched);
                if !api.ggml_backend_sched_alloc_graph(sched, graph) {
                    return Ok(None);
                }
            }
            // Older versions lack the flag, and compute every node.
            let wanted = nodes().fold(0, |flags, node| flags | (*node).flags);
            let wanted = wanted & GGML_TENSOR_FLAG_COMPUTE as i32;
            let mut buffers = Vec::new();
            for (position, node) in nodes().enumerate() {
                if !(*node).buffer.is_null()
                    && (*node).view_src.is_null()
                    && !buffers.contains(&(*node).buffer)
                {
                    buffers.push((*node).buffer);
                }
                if (*node).flags & wanted == wanted {
                    survey.add(ggml, files, sched, (position, node))?;
                }
            }
            for buffer in
                buffers.into_iter().filter(|&buffer| api.ggml_backend_buffer_is_host(buffer))
            {
                if api.ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE {
                    let start = api.ggml_backend_buffer_get_base(buffer).addr();
                    survey
                        .compute_buffers
                        .push(start..start + api.ggml_backend_buffer_get_size(buffer));
                }
            }
        }
        Ok(Some(survey))
    }

    /// # Safety
    ///
    /// `node` must be in a graph that `sched` has allocated.
    unsafe fn add(
        &mut self,
        ggml: &Ggml,
        files: &Files,
        sched: ggml_backend_sched_t,
        (position, node): (usize, *mut ggml_tensor),
    ) -> Result<(), Error> {
        let (api, first) = (&ggml.api, self.reads.len());
        // SAFETY: the caller's promise.
        unsafe {
            let locate = |tensor: *mut ggml_tensor| {
                let address = tensor.as_ref()?.data.addr();
                files.locate(address, 1)?;
                files.locate(address, api.ggml_nbytes(tensor)).filter(|range| !range.is_empty())
            };
            for (slot, source) in (*node).src.into_iter().enumerate() {
                let Some(Range { start, end }) = locate(source) else { continue };
                let tensor = locate((*source).view_src).unwrap_or(start..end);
                let backend = api.ggml_backend_sched_get_tensor_backend(sched, node);
                self.reads.push(Read {
                    node,
                    position,
                    slot,
                    backend,
                    operand: Operand::Whole { start, end },
                    tensor,
                });
            }
            let Some(&Read { backend, slot, operand, .. }) = self.reads.get(first) else {
                return Ok(());
            };
            let op = CStr::from_ptr(api.ggml_op_name((*node).op)).to_bytes();
            if matches!(op, b"NONE" | b"VIEW" | b"RESHAPE" | b"PERMUTE" | b"TRANSPOSE") {
                self.reads.truncate(first);
                return Ok(());
            }
            let is_on_cpu = api.ggml_backend_dev_type(api.ggml_backend_get_device(backend))
                == GGML_BACKEND_DEVICE_TYPE_CPU;
            // Another might keep what it has made of the bytes at an address, or round in its own way.
            let name = CStr::from_ptr(api.ggml_backend_name(backend));
            if !is_on_cpu && name != c"BLAS" {
                let message = format!(
                    "the back end {} reads weights straight from the mapped file, which only the CPU and BLAS can do under a budget: leave it out with `--device none`, or use a build without it",
                    name.to_string_lossy()
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            if slot == 0 && self.reads.len() == first + 1 {
                let operand =
                    in_pieces(ggml, &*node, op, operand.extent(), is_on_cpu).unwrap_or(operand);
                self.reads[first].operand = operand;
                self.weigh(&*node, operand, is_on_cpu);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `node` must be live, and read `operand` as its first source.
    unsafe fn weigh(&mut self, node: &ggml_tensor, operand: Operand, is_on_cpu: bool) {
        // SAFETY: the caller's promise.
        let [columns, rows, ..] = unsafe { (*node.src[0]).ne.map(|count| count as u64) };
        let [_, results, groups, batches] = node.ne.map(|count| count as u64);
        let (tokens, scratch_bytes) = match operand {
            Operand::Whole { .. } => (0, 0),
            Operand::Table(_) => (results, 0),
            // BLAS works on a copy in floats. Its own buffer and ours may each have to hold one.
            Operand::Matrix(_) if !is_on_cpu => (results, 2 * 4 * rows * columns),
            Operand::Matrix(_) => (results, 2 * columns * results * groups * batches),
            Operand::Experts { .. } => {
                (groups, groups * (2 * columns * results + 4 * (rows + columns)))
            }
        };
        self.scratch_bytes = self.scratch_bytes.max(scratch_bytes);
        if self.tokens == 0 {
            self.tokens = tokens;
        }
    }
}

/// How `node` can be computed from pieces of its first source, which is at `extent`, if it can.
///
/// # Safety
///
/// `node` must be live, and `op` its operation.
unsafe fn in_pieces(
    ggml: &Ggml,
    node: &ggml_tensor,
    op: &[u8],
    extent: Range<u64>,
    is_on_cpu: bool,
) -> Option<Operand> {
    let api = &ggml.api;
    // SAFETY: the caller's promise.
    unsafe {
        let (weight, input) = (&*node.src[0], node.src[1].as_ref()?);
        let rows = Rows {
            start: extent.start,
            count: weight.ne[1] as u64,
            stride: weight.nb[1] as u64,
            row_bytes: api.ggml_row_size(weight.type_, weight.ne[0]) as u64,
        };
        let has_rows =
            weight.nb[0] == api.ggml_type_size(weight.type_) && rows.row_bytes <= rows.stride;
        if !has_rows || weight.ne[3] != 1 || !api.ggml_is_contiguous(node) {
            return None;
        }
        let is_flat = weight.ne[2] == 1;
        // A hint lets the CPU replace the whole product with a transform.
        let has_hint = node.op_params[1] != 0;
        match op {
            b"MUL_MAT" if is_flat && !has_hint => Some(Operand::Matrix(rows)),
            b"GET_ROWS" if is_flat && is_on_cpu && input.type_ == GGML_TYPE_I32 => {
                let is_a_list = input.ne[1..] == [1; 3];
                (is_a_list && extent.end - extent.start > SMALL_TABLE_BYTES)
                    .then_some(Operand::Table(rows))
            }
            b"MUL_MAT_ID" if is_on_cpu && input.type_ == GGML_TYPE_F32 && input.nb[0] == 4 => {
                let is_even =
                    input.ne[1] == 1 || input.nb[1] > 0 && input.nb[2].is_multiple_of(input.nb[1]);
                let is_known =
                    node.src[2].as_ref()?.type_ == GGML_TYPE_I32 && node.src[3].is_null();
                let (count, stride) = (weight.ne[2] as u64, weight.nb[2] as u64);
                (is_even && is_known).then_some(Operand::Experts { first: rows, count, stride })
            }
            _ => None,
        }
    }
}
