use offramp_transfer::Key;
use sha2::{Digest, Sha256};

/// The first byte that is hashed, so that no two kinds of input can be alike.
#[repr(u8)]
enum Tag {
    Model = 0,
    Tenant = 1,
    Block = 2,
}

/// Everything besides its tokens that a block's bytes depend on. Two namespaces share no key.
///
/// A block's key is the SHA-256 of the key before it and its own tokens, so it stands for the whole
/// prefix. The chain starts from the namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    root: Key,
    block_tokens: usize,
}

impl Namespace {
    /// `model` must differ whenever the weights or an adapter do: use a revision or a digest.
    /// `layout` names the order of a block's elements, and the shard under tensor parallelism.
    ///
    /// # Panics
    ///
    /// If `block_tokens` is zero.
    pub fn new(model: impl AsRef<[u8]>, dtype: &str, layout: &str, block_tokens: usize) -> Self {
        assert!(block_tokens > 0, "a block has at least one token");
        let tokens = (block_tokens as u64).to_le_bytes();
        let fields = [model.as_ref(), dtype.as_bytes(), layout.as_bytes(), &tokens];
        Self { root: hash(Tag::Model, &fields), block_tokens }
    }

    /// The same for one tenant, who can then neither use nor detect another's blocks without the `salt`.
    #[must_use]
    pub fn for_tenant(&self, salt: impl AsRef<[u8]>) -> Self {
        Self { root: hash(Tag::Tenant, &[&self.root.0, salt.as_ref()]), ..*self }
    }

    /// The key of each whole block of `tokens`.
    pub fn keys(&self, tokens: &[u32]) -> Vec<Key> {
        let (mut key, mut bytes) = (self.root, Vec::new());
        let keys = tokens.chunks_exact(self.block_tokens).map(|block| {
            bytes.clear();
            bytes.extend(block.iter().flat_map(|token| token.to_le_bytes()));
            key = hash(Tag::Block, &[&key.0, &bytes]);
            key
        });
        keys.collect()
    }
}

fn hash(tag: Tag, fields: &[&[u8]]) -> Key {
    let mut hasher = Sha256::new_with_prefix([tag as u8]);
    for field in fields {
        hasher.update((field.len() as u64).to_le_bytes());
        hasher.update(field);
    }
    Key(hasher.finalize().into())
}
