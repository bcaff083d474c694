//! A sequence's keys and values, and their form as bytes for a cache.

use std::hint::black_box;
use std::iter::zip;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use candle_core::{DType, Tensor};
use offramp_model::Hyperparameters;

use super::activations::elements_per_token;
use super::attention::HeadCache;
use super::device_attention::DeviceCache;
use super::pages::Pages;
use super::{Decoder, rope};
use crate::matrix::Matrix;
use crate::{Error, ErrorKind};

/// Raised only when a wrong formula is corrected, which turns every stored block into a miss.
const FORMULAS: u32 = 1;

/// One sequence's keys and values so far, for one [`Decoder`].
///
/// They are outside the budget, unless the decoder that first ran it [keeps them in one](Decoder::with_kv_in).
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub(super) tokens: usize,
    /// Once it has been used: the layers and heads, the size of a head, and candle's type if it computes.
    shape: Option<([usize; 3], Option<DType>)>,
    pub(super) heads: Vec<HeadCache>,
    /// In place of `heads`.
    pub(super) pages: Option<Pages>,
    pub(super) on_device: DeviceCache,
    /// Its leading tokens, as far as they are known to have been run with `author`'s weights.
    ids: Vec<u32>,
    author: Weak<Matrix>,
}

impl Context {
    /// How many tokens it has.
    pub fn tokens(&self) -> usize {
        self.tokens
    }
}

impl Decoder {
    /// The bytes of one token's keys and values, as [`export_kv`](Self::export_kv) writes them.
    pub fn kv_bytes_per_token(&self) -> usize {
        let Hyperparameters { layers, kv_heads, head_size, .. } = self.config;
        layers * 2 * kv_heads * head_size * self.candle_type().unwrap_or(DType::F32).size_in_bytes()
    }

    /// Names the type and order of those bytes, and all but the weights that their values depend on.
    ///
    /// It is part of stored keys, so it stays the same from release to release.
    pub fn kv_layout(&self) -> String {
        let Hyperparameters { layers, heads, kv_heads, head_size, norm_epsilon, rope, .. } =
            self.config;
        let Hyperparameters { tied, qkv_bias, output_bias, mlp_bias, head_norms, .. } = self.config;
        let rope = rope::name(rope);
        let element = self.candle_type().unwrap_or(DType::F32).as_str();
        let options = [tied, qkv_bias, output_bias, mlp_bias, head_norms].map(u8::from);
        format!(
            "{element}[token][{layers} layers][key, value][{kv_heads} heads][{head_size}], \
             formulas {FORMULAS}, {heads} query heads, epsilon {norm_epsilon:e}, rope {rope}, options {}",
            options.map(|bit| bit.to_string()).concat()
        )
    }

    /// Writes the keys and values of `tokens` of `context` into `bytes`, which must be of just their size.
    pub fn export_kv(
        &self,
        context: &Context,
        tokens: Range<usize>,
        mut bytes: &mut [u8],
    ) -> Result<(), Error> {
        self.require_ours(context)?;
        if tokens.end > context.tokens || bytes.len() != tokens.len() * self.kv_bytes_per_token() {
            return Err(invalid("the context or the buffer does not match those tokens"));
        }
        let Hyperparameters { kv_heads, head_size, .. } = self.config;
        if self.candle_type().is_some() && !tokens.is_empty() {
            let parts =
                context.on_device.lists().map(|all| all.narrow(1, tokens.start, tokens.len()));
            let by_head = Tensor::cat(&parts.collect::<Result<Vec<_>, _>>()?, 0)?;
            return Ok(by_head.transpose(0, 1)?.write_bytes(&mut bytes)?);
        }
        if let Some(pages) = &context.pages {
            return pages.export(tokens, bytes);
        }
        let mut runs = bytes.chunks_exact_mut(4 * head_size);
        for token in tokens {
            for layer in context.heads.chunks(kv_heads) {
                let past = layer
                    .iter()
                    .map(|head| &head.keys)
                    .chain(layer.iter().map(|head| &head.values));
                for (past, run) in zip(past, &mut runs) {
                    run.copy_from_slice(bytemuck::cast_slice(
                        &past[token * head_size..][..head_size],
                    ));
                }
            }
        }
        Ok(())
    }

    /// Appends whole tokens to `context`, from what [`export_kv`](Self::export_kv) wrote at the same positions.
    pub fn import_kv(&self, context: &mut Context, bytes: &[u8]) -> Result<(), Error> {
        self.adopt(context)?;
        if !bytes.len().is_multiple_of(self.kv_bytes_per_token()) {
            return Err(invalid("the bytes are not those of whole tokens"));
        }
        let Hyperparameters { layers, kv_heads, head_size, .. } = self.config;
        let tokens = bytes.len() / self.kv_bytes_per_token();
        match self.model.embedding.device().zip(self.candle_type()).filter(|_| tokens > 0) {
            Some((device, element)) => {
                let shape = [tokens, 2 * layers, kv_heads, head_size];
                let all = Tensor::from_raw_buffer(bytes, element, &shape, device)?
                    .permute((1, 2, 0, 3))?;
                for list in 0..2 * layers {
                    context.on_device.append(list, context.tokens, &all.get(list)?)?;
                }
                // The context may go on on another thread, and so on another stream.
                device.synchronize()?;
            }
            None if let Some(pages) = &mut context.pages => {
                let (lists, row, before) = (2 * layers * kv_heads, 4 * head_size, context.tokens);
                let added = pages.append(0..lists, before..before + tokens, |list, token| {
                    &bytes[(token * lists + list) * row..][..row]
                });
                added.inspect_err(|_| pages.truncate(before))?;
            }
            None => {
                for (index, run) in bytes.chunks_exact(4 * head_size).enumerate() {
                    let (half, head) = (index / kv_heads % (2 * layers), index % kv_heads);
                    let head = &mut context.heads[half / 2 * kv_heads + head];
                    let past = if half % 2 == 0 { &mut head.keys } else { &mut head.values };
                    past.extend(run.as_chunks().0.iter().map(|&value| f32::from_ne_bytes(value)));
                }
            }
        }
        context.tokens += tokens;
        Ok(())
    }

    /// As [`import_kv`](Self::import_kv), for bytes that these weights computed from `tokens`. The
    /// context then remembers the tokens, for [`has_run`](Self::has_run). Any further bytes are ignored.
    pub fn import_tokens(
        &self,
        context: &mut Context,
        tokens: &[u32],
        bytes: &[u8],
    ) -> Result<(), Error> {
        let before = context.tokens;
        let bytes = bytes.get(..tokens.len() * self.kv_bytes_per_token());
        self.import_kv(
            context,
            bytes.ok_or_else(|| invalid("the bytes are too few for the tokens"))?,
        )?;
        context.tokens = before;
        self.append(context, tokens);
        Ok(())
    }

    /// Whether `context` is just what these weights make of `tokens`.
    pub fn has_run(&self, context: &Context, tokens: &[u32]) -> bool {
        context.tokens == tokens.len() && context.ids == tokens && self.is_author_of(context)
    }

    /// Counts `tokens`, whose keys and values have been added.
    pub(super) fn append(&self, context: &mut Context, tokens: &[u32]) {
        if context.ids.len() == context.tokens && self.is_author_of(context) {
            context.author = Arc::downgrade(&self.model.embedding);
            context.ids.extend(tokens);
        }
        context.tokens += tokens.len();
    }

    fn is_author_of(&self, context: &Context) -> bool {
        context.tokens == 0 || ptr::eq(context.author.as_ptr(), &*self.model.embedding)
    }

    /// Makes a new context this decoder's, and refuses another's.
    pub(super) fn adopt(&self, context: &mut Context) -> Result<(), Error> {
        self.require_ours(context)?;
        context.shape = Some(self.context_shape());
        if context.tokens == 0 {
            let heads = self.config.layers * self.config.kv_heads;
            context.pages = self.kv_room.clone().map(|room| Pages::new(room, 2 * heads));
            context
                .heads
                .resize_with(if context.pages.is_some() { 0 } else { heads }, HeadCache::default);
        }
        Ok(())
    }

    /// Takes the CPU's memory for `more` tokens now, so that a limit on memory is an error and not an abort half way.
    pub(super) fn reserve(&self, context: &mut Context, more: usize) -> Result<(), Error> {
        let elements = more * self.config.head_size;
        let mut lists =
            context.heads.iter_mut().flat_map(|head| [&mut head.keys, &mut head.values]);
        let activations =
            more.min(self.tokens_per_pass) * elements_per_token(&self.config, self.model.inner());
        let reserved = lists.try_for_each(|list| match list.capacity() - list.len() < elements {
            // Doubling would ask for as much again as a long prompt took.
            true => list.try_reserve_exact(elements.max(list.len() / 8)),
            false => Ok(()),
        });
        let room = || black_box(&mut Vec::<f32>::new()).try_reserve_exact(activations);
        reserved.and_then(|()| room()).map_err(|_| {
            let (tokens, each) = (context.tokens + more, self.kv_bytes_per_token());
            Error::new(ErrorKind::NoSpace, format_args!(
                "there is no memory for {tokens} tokens, whose keys and values take {each} bytes each outside the budget: lower the budget, or use fewer tokens"
            ))
        })
    }

    /// Takes the context back to its first `tokens`.
    pub(super) fn truncate(&self, context: &mut Context, tokens: usize) {
        context.tokens = tokens;
        context.ids.truncate(tokens);
        context.heads.iter_mut().for_each(|head| head.truncate(tokens * self.config.head_size));
        context.pages.iter_mut().for_each(|pages| pages.truncate(tokens));
    }

    fn require_ours(&self, context: &Context) -> Result<(), Error> {
        let ours = context.shape.is_none_or(|shape| shape == self.context_shape());
        ours.then_some(()).ok_or_else(|| invalid("the context belongs to another model"))
    }

    fn context_shape(&self) -> ([usize; 3], Option<DType>) {
        ([self.config.layers, self.config.kv_heads, self.config.head_size], self.candle_type())
    }

    fn candle_type(&self) -> Option<DType> {
        self.model.embedding.device().map(|_| self.model.embedding.working_type())
    }
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}
