//! Changes to a graph's nodes, which are undone when it ends.
//!
//! A weight's own tensor is never changed, since other threads build their graphs from it.

use offramp_sys::ggml::{ggml_op, ggml_tensor};

/// Every node that has been patched must outlive this, and be used by no other thread meanwhile.
#[derive(Default)]
pub(super) struct Patches {
    /// A node, a slot, the source that was there, and its stand-in, which is a leaked `Box`.
    pointed: Vec<(*mut ggml_tensor, usize, *mut ggml_tensor, *mut ggml_tensor)>,
    blanked: Vec<(*mut ggml_tensor, ggml_op)>,
}

impl Patches {
    /// Has `node` read its source in `slot` from `bytes`.
    ///
    /// # Safety
    ///
    /// The node must be as [`Patches`] says, and `bytes` must stay until it has been computed.
    pub(super) unsafe fn point(&mut self, node: *mut ggml_tensor, slot: usize, bytes: &[u8]) {
        // SAFETY: the caller's promise. ggml only reads a node's sources.
        unsafe {
            let source = (*node).src[slot];
            let data = bytes.as_ptr().cast_mut().cast();
            let stand_in = Box::into_raw(Box::new(ggml_tensor { data, ..*source }));
            (*node).src[slot] = stand_in;
            self.pointed.push((node, slot, source, stand_in));
        }
    }

    /// Has ggml skip `node`.
    ///
    /// # Safety
    ///
    /// The node must be as [`Patches`] says.
    pub(super) unsafe fn blank(&mut self, node: *mut ggml_tensor, none: ggml_op) {
        // SAFETY: the caller's promise.
        self.blanked.push((node, unsafe { (&raw mut (*node).op).replace(none) }));
    }

    pub(super) fn undo_last_pointing(&mut self) {
        if let Some((node, slot, source, stand_in)) = self.pointed.pop() {
            // SAFETY: the node outlives `self`, and nothing else refers to the stand-in.
            unsafe {
                (*node).src[slot] = source;
                drop(Box::from_raw(stand_in));
            }
        }
    }

    pub(super) fn undo_last_blanking(&mut self) {
        if let Some((node, op)) = self.blanked.pop() {
            // SAFETY: the node outlives `self`.
            unsafe { (*node).op = op };
        }
    }
}

impl Drop for Patches {
    fn drop(&mut self) {
        (0..self.pointed.len()).for_each(|_| self.undo_last_pointing());
        (0..self.blanked.len()).for_each(|_| self.undo_last_blanking());
    }
}
