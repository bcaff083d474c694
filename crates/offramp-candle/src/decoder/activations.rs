//! What a pass computes in on the CPU. Every layer uses the same few buffers again, so their size is
//! known and no layer waits for new pages.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};

use offramp_model::Hyperparameters;

/// The buffers that are not in use.
pub(super) struct Buffers(RefCell<Vec<Vec<f32>>>);

/// The first `len` numbers of a buffer, which goes back when this is dropped.
pub(super) struct Activations<'a> {
    buffer: Vec<f32>,
    len: usize,
    home: &'a Buffers,
}

/// The most that a product has for one token, in a model whose MLP is `inner` wide.
pub(super) fn widest(config: &Hyperparameters, inner: usize) -> usize {
    inner.max(config.hidden).max(config.heads * config.head_size)
}

/// For a block's input and then its output, two for its widest values, and for keys and for values.
fn widths(config: &Hyperparameters, inner: usize) -> [usize; 5] {
    let (widest, keys) = (widest(config, inner), config.kv_heads * config.head_size);
    [config.hidden, widest, widest, keys, keys]
}

/// How many numbers a pass holds for each token: its buffers, its scratch, its hidden state and its turns.
pub(super) fn elements_per_token(config: &Hyperparameters, inner: usize) -> usize {
    let buffers: usize = widths(config, inner).iter().sum();
    buffers + widest(config, inner) + config.hidden + config.head_size
}

impl Buffers {
    pub(super) fn new(config: &Hyperparameters, inner: usize, tokens: usize) -> Self {
        Self(Vec::from(widths(config, inner).map(|width| vec![0.0; tokens * width])).into())
    }

    /// The shortest buffer that is long enough, with whatever it held. Only the logits need a new one.
    pub(super) fn take(&self, len: usize) -> Activations<'_> {
        let mut idle = self.0.borrow_mut();
        let fitting = (0..idle.len()).filter(|&at| idle[at].len() >= len);
        let best = fitting.min_by_key(|&at| idle[at].len());
        let buffer = best.map_or_else(|| vec![0.0; len], |at| idle.swap_remove(at));
        Activations { buffer, len, home: self }
    }

    pub(super) fn adopt(&self, buffer: Vec<f32>) -> Activations<'_> {
        Activations { len: buffer.len(), buffer, home: self }
    }
}

impl Deref for Activations<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.buffer[..self.len]
    }
}

impl DerefMut for Activations<'_> {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[..self.len]
    }
}

impl Drop for Activations<'_> {
    fn drop(&mut self) {
        self.home.0.borrow_mut().push(mem::take(&mut self.buffer));
    }
}
