//! Skipping the prefill of a prompt's prefix that was seen before.

mod identity;

use std::thread::available_parallelism;

use identity::Identity;
use offramp_candle::{Context, Decoder};
use offramp_kv::{Builder, KvCache, Namespace, Sequence};
use offramp_transfer::{HostStore, aligned_window};

use crate::{Error, ErrorKind, Model, Runtime};

const BLOCK_TOKENS: usize = 16;
/// What hashing a checkpoint takes for each of its threads, and how many of those there can be.
const HASHING: (u64, usize) = (4 << 20, 8);
/// What a folder's index takes for each block while it is read.
const RECORD_BYTES: u64 = 512;
/// For the cache's threads, its connections, and merging a folder's files.
const OTHER_BYTES: u64 = 6 << 20;

/// A model's [`Decoder`] with its [`KvCache`]. Any number of threads may share it.
///
/// Its keys cover every byte of the weights. So loading reads the checkpoint once more, and notes
/// the digests under `$XDG_CACHE_HOME/offramp` or `~/.cache/offramp` for later processes.
///
/// ```no_run
/// use offramp::prefix_cache::PrefixCache;
/// use offramp::{Model, Runtime};
///
/// let model = Model::open("llama-3.1-8b")?;
/// let runtime = Runtime::builder().for_model(&model).build()?;
/// let cache = PrefixCache::load(&runtime, &model, |cache| cache.folder("kv", 10 << 30))?;
/// let prefill = cache.prefill(&[1, 2, 3], None)?;
/// println!("{} tokens were skipped", prefill.restored_tokens);
/// # Ok::<(), offramp::Error>(())
/// ```
#[derive(Debug)]
pub struct PrefixCache {
    cache: KvCache,
    // Loaded here, so that it has just the weights that the keys stand for.
    decoder: Decoder,
    identity: Identity,
    namespace: Namespace,
}

/// A prompt that has been run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Prefill {
    /// The prompt's keys and values, to go on decoding from.
    pub context: Context,
    /// The logits for the token after the prompt.
    pub logits: Vec<f32>,
    /// How many of its tokens came from the cache.
    pub restored_tokens: usize,
}

impl PrefixCache {
    /// Loads `model` as [`Runtime::load`] does, with a cache in the folder or the pool that
    /// `configure` adds. Blocks pass through room outside the budget, for 8 blocks of 16 tokens.
    pub fn load(
        runtime: &Runtime,
        model: &Model,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self, Error> {
        Self::new(runtime, model, |block_bytes| {
            let room = KvCache::BATCHES_IN_TRANSIT as u64 * aligned_window(0..block_bytes).end;
            let store = HostStore::new(room.next_multiple_of(offramp_mr::page_bytes()))?;
            Ok(configure(KvCache::builder(
                &offramp_sched::Runtime::builder(store).build(),
                block_bytes,
            )))
        })
    }

    /// The most memory that [`load`](Self::load) adds to a decoder's, with a folder that holds
    /// `stored_bytes`. It is what to [leave](crate::Builder::leaving) of a limit.
    pub fn memory_bytes(model: &Model, stored_bytes: u64) -> Result<u64, Error> {
        let shape = model.config().description().decoder()?;
        let block = (BLOCK_TOKENS * 8 * shape.layers * shape.kv_heads * shape.head_size) as u64;
        let transit = KvCache::BATCHES_IN_TRANSIT as u64 * aligned_window(0..block).end;
        let threads = available_parallelism().map_or(1, usize::from).min(HASHING.1) as u64;
        // The hashing is over before the cache is opened.
        Ok((threads * HASHING.0).max(transit + stored_bytes / block * RECORD_BYTES + OTHER_BYTES))
    }

    /// The same as [`load`](Self::load), with the cache inside `runtime`'s budget, so `configure` may also give it a capacity there.
    pub fn load_sharing_budget(
        runtime: &Runtime,
        model: &Model,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self, Error> {
        Self::new(runtime, model, |block_bytes| {
            Ok(configure(KvCache::builder(runtime, block_bytes)))
        })
    }

    fn new(
        runtime: &Runtime,
        model: &Model,
        builder: impl FnOnce(u64) -> Result<Builder, Error>,
    ) -> Result<Self, Error> {
        let (identity, decoder) = (Identity::of(&model.checkpoint)?, runtime.load(model)?);
        let cache =
            builder((BLOCK_TOKENS * decoder.kv_bytes_per_token()) as u64)?.in_host().build()?;
        // The layout names the type too.
        let namespace = Namespace::new(&identity.name, "", &decoder.kv_layout(), BLOCK_TOKENS);
        Ok(Self { cache, decoder, identity, namespace })
    }

    /// Runs `prompt` from an empty context, less its longest cached prefix, and caches the rest.
    /// Only prompts with the same `tenant` salt share blocks.
    ///
    /// It fails once the checkpoint's files have been written to.
    pub fn prefill(&self, prompt: &[u32], tenant: Option<&[u8]>) -> Result<Prefill, Error> {
        // One sequence, so that the cache's policy sees one request.
        let mut sequence = self.open(prompt, tenant);
        let mut context = self.restore_from(&mut sequence, prompt)?;
        let restored_tokens = context.tokens();
        let logits = self.decoder.forward(&prompt[restored_tokens..], &mut context)?;
        self.store_in(&mut sequence, &context)?;
        Ok(Prefill { context, logits, restored_tokens })
    }

    /// The longest cached prefix of `prompt`, for the [decoder](Self::decoder) to go on from. It
    /// never has the last token, which has to be run for its logits.
    pub fn restore(&self, prompt: &[u32], tenant: Option<&[u8]>) -> Result<Context, Error> {
        self.restore_from(&mut self.open(prompt, tenant), prompt)
    }

    /// Caches the whole blocks of `tokens`, such as a prompt and the reply that was generated for it.
    ///
    /// They must be exactly those that this cache's [decoder](Self::decoder) has run in `context`,
    /// or it is refused. It also fails once the checkpoint's files have been written to.
    pub fn store(
        &self,
        tokens: &[u32],
        context: &Context,
        tenant: Option<&[u8]>,
    ) -> Result<(), Error> {
        if !self.decoder.has_run(context, tokens) {
            let (given, run) = (tokens.len(), context.tokens());
            let message = format!(
                "these {given} tokens are not what this cache's decoder has run in the context, which has {run}"
            );
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        self.store_in(&mut self.open(tokens, tenant), context)
    }

    fn open(&self, tokens: &[u32], tenant: Option<&[u8]>) -> Sequence {
        let salted = tenant.map(|salt| self.namespace.for_tenant(salt));
        self.cache.open(salted.as_ref().unwrap_or(&self.namespace).keys(tokens))
    }

    fn restore_from(&self, sequence: &mut Sequence, prompt: &[u32]) -> Result<Context, Error> {
        let mut context = Context::default();
        sequence.restore(|batch| {
            for block in batch.blocks() {
                let tokens = &prompt
                    [block * BLOCK_TOKENS..(prompt.len() - 1).min((block + 1) * BLOCK_TOKENS)];
                self.decoder.import_tokens(&mut context, tokens, batch.bytes(block))?;
            }
            Ok(())
        })?;
        Ok(context)
    }

    fn store_in(&self, sequence: &mut Sequence, context: &Context) -> Result<(), Error> {
        self.identity.confirm()?;
        Ok(sequence.insert(|batch| {
            for block in batch.blocks() {
                let tokens = block * BLOCK_TOKENS..(block + 1) * BLOCK_TOKENS;
                self.decoder.export_kv(context, tokens, batch.bytes_mut(block))?;
            }
            Ok(())
        })?)
    }

    /// The decoder, to go on from a [`Prefill`] with.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// The cache itself, for its statistics and to flush it.
    pub fn blocks(&self) -> &KvCache {
        &self.cache
    }
}
