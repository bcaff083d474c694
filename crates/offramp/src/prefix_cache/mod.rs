//! Skipping the prefill of a prompt's prefix that was seen before.

mod identity;

use identity::Identity;
use offramp_candle::{Context, Decoder};
use offramp_kv::{Builder, KvCache, Namespace};
use offramp_transfer::{HostStore, aligned_window};

use crate::{Error, Model, Runtime};

const BLOCK_TOKENS: usize = 16;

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

    /// The same with the cache inside `runtime`'s budget, so `configure` may also give it a capacity there.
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
        let (identity, decoder) = Identity::around(model, || runtime.load(model))?;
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
        let decoder = &self.decoder;
        let salted = tenant.map(|salt| self.namespace.for_tenant(salt));
        let mut sequence = self.cache.open(salted.as_ref().unwrap_or(&self.namespace).keys(prompt));
        let (mut context, token_bytes) = (Context::default(), decoder.kv_bytes_per_token());
        sequence.restore(|batch| {
            for block in batch.blocks() {
                // The last token is always run, for its logits.
                let tokens = BLOCK_TOKENS.min(prompt.len() - 1 - context.tokens());
                decoder.import_kv(&mut context, &batch.bytes(block)[..tokens * token_bytes])?;
            }
            Ok(())
        })?;
        let restored_tokens = context.tokens();
        let logits = decoder.forward(&prompt[restored_tokens..], &mut context)?;
        self.identity.require_current()?;
        sequence.insert(|batch| {
            for block in batch.blocks() {
                let tokens = block * BLOCK_TOKENS..(block + 1) * BLOCK_TOKENS;
                decoder.export_kv(&context, tokens, batch.bytes_mut(block))?;
            }
            Ok(())
        })?;
        Ok(Prefill { context, logits, restored_tokens })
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
