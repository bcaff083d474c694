//! The options that `run` and `exec` share: where weights come from, and where they are placed.

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use offramp::Pick;
use offramp::transfer::IoMode;

use crate::token::TokenSource;

#[derive(Args)]
pub(crate) struct TierOptions {
    /// Keep the streamed weights in the memory of an `offramp serve`, striped over several addresses, or of Valkey
    #[arg(long, value_name = "rdma://HOST:PORT[,HOST:PORT]|redis://HOST:PORT")]
    pub(crate) remote: Option<String>,
    #[command(flatten)]
    pub(crate) token: TokenSource,
    /// The NUMA node for host memory and threads: a number, auto or none
    #[arg(long, default_value = "auto", value_name = "NODE")]
    pub(crate) numa_node: Pick<u32>,
    /// The RDMA adapter for --remote: a verbs device, auto or none
    #[arg(long, default_value = "auto", value_name = "NAME")]
    pub(crate) nic: Pick<String>,
    /// The disk mode. If it is refused, the next one is used
    #[arg(long, value_enum, default_value_t = DiskMode::IoUring)]
    pub(crate) io: DiskMode,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum DiskMode {
    IoUring,
    Threads,
    Buffered,
}

impl From<DiskMode> for IoMode {
    fn from(io: DiskMode) -> Self {
        match io {
            DiskMode::IoUring => Self::IoUring,
            DiskMode::Threads => Self::Threads,
            DiskMode::Buffered => Self::Buffered,
        }
    }
}

pub(crate) fn parse_size(size: &str) -> Result<ByteSize, &'static str> {
    size.trim().parse().or(Err("give a size such as 8GiB"))
}
