use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, value_parser};
use offramp::{Budget, Device};

use crate::tiers::{TierOptions, parse_size};

#[derive(Args)]
pub(crate) struct Options {
    /// A folder or a Hugging Face name. Without one, a synthetic model is checked against a resident run
    pub(super) model: Option<PathBuf>,
    /// Memory for weights where they are computed with: a size such as 6GiB, or a share of the checkpoint such as 25% [default: from free memory]
    #[arg(long, value_name = "SIZE|N%")]
    pub(super) budget: Option<Budget>,
    /// The most that the whole process has resident, such as 8GiB. Keys and values that do not fit spill to disk
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(super) memory: Option<ByteSize>,
    /// RAM for weights behind a GPU, in the same form [default: from free memory]
    #[arg(long, value_name = "SIZE|N%")]
    pub(super) host_budget: Option<Budget>,
    /// Where to compute
    #[arg(long, default_value = "auto", value_name = "auto|cpu|cuda[:N]")]
    pub(super) device: Device,
    #[command(flatten)]
    pub(super) prompt: super::prompt::PromptOptions,
    /// The most tokens to generate
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) tokens: u32,
    /// Go on after an end-of-sequence token
    #[arg(long)]
    pub(super) ignore_eos: bool,
    #[command(flatten)]
    pub(super) sampling: super::sampling::SamplingOptions,
    /// Compute threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub(super) threads: Option<u16>,
    #[command(flatten)]
    pub(super) tiers: TierOptions,
    #[command(flatten)]
    pub(super) kv_cache: crate::kv::CacheOptions,
    #[command(flatten)]
    pub(super) files: super::record::Files,
}
