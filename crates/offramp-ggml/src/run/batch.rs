//! Small graphs of our own, which a back end computes in one go.

use std::ffi::c_void;
use std::fmt;

use offramp_sys::ggml::*;

use super::Halt;
use crate::Ggml;

const MAX_NODES: usize = 256;
/// A node and its sources.
const MAX_TENSORS_PER_NODE: usize = 4;

/// Nodes that wait to be computed, and memory for what they pass to each other.
#[derive(Default)]
pub(crate) struct Batch {
    /// Each node, then its sources.
    nodes: Vec<[ggml_tensor; MAX_TENSORS_PER_NODE]>,
    /// Holds ggml's context for the graph.
    context: Vec<u128>,
    scratch: [Vec<u128>; 4],
}

// SAFETY: the pointers in `nodes` are followed only by `compute`, whose caller vouches for them.
unsafe impl Send for Batch {}

/// What a piece of scratch memory is for.
#[derive(Clone, Copy)]
pub(super) enum Scratch {
    Converted,
    Gathered,
    Results,
    Guess,
}

/// A contiguous tensor of `rows` rows at `data`, each of `columns` elements in `row_bytes`.
pub(super) fn plain(
    (type_, element_bytes): (ggml_type, usize),
    data: *const c_void,
    (columns, row_bytes): (i64, usize),
    rows: usize,
) -> ggml_tensor {
    // SAFETY: a tensor has only numbers and pointers, and ggml starts its own as zeros too.
    let zeros: ggml_tensor = unsafe { std::mem::zeroed() };
    ggml_tensor {
        type_,
        ne: [columns, rows as i64, 1, 1],
        nb: [element_bytes, row_bytes, row_bytes * rows, row_bytes * rows],
        data: data.cast_mut(),
        ..zeros
    }
}

/// `rows` rows of `columns` floats at `data`.
pub(super) fn floats(data: *const c_void, columns: i64, rows: usize) -> ggml_tensor {
    plain((GGML_TYPE_F32, 4), data, (columns, 4 * columns as usize), rows)
}

/// A list of indices of a type that is as large as `T`.
pub(super) fn indices<T>(type_: ggml_type, list: &[T]) -> ggml_tensor {
    plain((type_, size_of::<T>()), list.as_ptr().cast(), (list.len() as i64, size_of_val(list)), 1)
}

/// One matrix with the type and the rows of `weight`, but only `count` of them, which are in `bytes`.
pub(super) fn some_rows(weight: &ggml_tensor, count: u64, bytes: &[u8]) -> ggml_tensor {
    let size = weight.nb[1] * count as usize;
    ggml_tensor {
        ne: [weight.ne[0], count as i64, 1, 1],
        nb: [weight.nb[0], weight.nb[1], size, size],
        data: bytes.as_ptr().cast_mut().cast(),
        ..*weight
    }
}

impl Batch {
    /// Adds a node that does `op` on `sources`, and writes where `result` says.
    pub(super) fn add(&mut self, op: ggml_op, result: ggml_tensor, sources: &[ggml_tensor]) {
        let mut node =
            [ggml_tensor { op, src: Default::default(), ..result }; MAX_TENSORS_PER_NODE];
        node[0].flags |= GGML_TENSOR_FLAG_COMPUTE as i32;
        node[1..=sources.len()].copy_from_slice(sources);
        // Until `compute` links them, a pointer that is not null marks a slot that is in use.
        node[0].src[..sources.len()].fill(std::ptr::dangling_mut());
        self.nodes.push(node);
    }

    /// At least `bytes` of memory. It moves only when more is asked for, and no node may use it then.
    pub(super) fn scratch(&mut self, purpose: Scratch, bytes: usize) -> *mut c_void {
        let (memory, len) =
            (&mut self.scratch[purpose as usize], bytes.div_ceil(size_of::<u128>()));
        if memory.len() < len {
            *memory = Vec::new();
            *memory = vec![0; len];
        }
        memory.as_mut_ptr().cast()
    }

    pub(crate) fn scratch_bytes(&self) -> u64 {
        self.scratch.iter().map(|memory| size_of_val(&memory[..]) as u64).sum()
    }

    pub(super) fn discard(&mut self) {
        self.nodes.clear();
    }

    /// Computes the nodes in their order, and forgets them.
    ///
    /// # Safety
    ///
    /// `backend` must be live and support them, and their data must be as they describe it.
    pub(super) unsafe fn compute(
        &mut self,
        ggml: &Ggml,
        backend: ggml_backend_t,
    ) -> Result<(), Halt> {
        let (api, mut status) = (&ggml.api, GGML_STATUS_SUCCESS);
        // SAFETY: the caller's promise. The context has room for one graph of that size, and
        // `nodes` does not move or change while ggml points into it.
        unsafe {
            let mem_size = api.ggml_graph_overhead_custom(MAX_NODES, false);
            self.context.resize(mem_size.div_ceil(size_of::<u128>()), 0);
            let mem_buffer = self.context.as_mut_ptr().cast();
            for nodes in self.nodes.chunks_mut(MAX_NODES) {
                let context =
                    api.ggml_init(ggml_init_params { mem_size, mem_buffer, no_alloc: true });
                let graph = api.ggml_new_graph_custom(context, MAX_NODES, false);
                for node in nodes.iter_mut().map(|tensors| tensors.as_mut_ptr()) {
                    for (slot, source) in (*node).src.into_iter().enumerate() {
                        (*node).src[slot] =
                            if source.is_null() { source } else { node.add(1 + slot) };
                    }
                    api.ggml_graph_add_node(graph, node);
                }
                status = api.ggml_backend_graph_compute(backend, graph);
                api.ggml_free(context);
                if status != GGML_STATUS_SUCCESS {
                    break;
                }
            }
        }
        self.discard();
        if status == GGML_STATUS_SUCCESS { Ok(()) } else { Err(Halt::Ended(status)) }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes and {} bytes of scratch", self.nodes.len(), self.scratch_bytes())
    }
}
