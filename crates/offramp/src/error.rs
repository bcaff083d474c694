use std::fmt::Display;

/// Why a runtime could not be built or a model opened. Every layer's error converts into it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call can never succeed, such as one with a malformed budget or a NIC that is not there.
    InvalidRequest,
    /// A model's file, a trace, a topology or a profile is missing or malformed.
    InvalidData,
    /// The input is valid, but uses an architecture or a format that is not implemented.
    Unsupported,
    /// The budget is too small. The message names the smallest that works.
    BudgetTooSmall,
    /// A tier or a disk is full, or the machine has less memory free than was asked for.
    NoSpace,
    /// Every thread that holds a lease is waiting for another.
    Deadlock,
    /// A tensor was never written, or its only copy is gone.
    NoContents,
    /// An optimizer is half updated, and refuses all work until it is restored.
    NeedsRestore,
    /// The hub could not provide the model.
    Download,
    /// The other machine could not lend its memory.
    Remote,
    /// The GPU or its driver is missing or too old, or refused a call.
    Device,
    /// The GPU has failed. Every later call fails too.
    DeviceLost,
    /// The operating system refused a file, a thread or a transfer.
    Io,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }
}

offramp_util::convert_errors! {
    offramp_catalog: InvalidData, else InvalidRequest;
    offramp_forecast: InvalidRequest InvalidData Unsupported BudgetTooSmall NoSpace Device, else Io;
    offramp_model: InvalidRequest InvalidData Unsupported Download, else Io;
    offramp_mr: InvalidRequest NoSpace, else Io;
    offramp_plan: InvalidRequest BudgetTooSmall, else InvalidData;
    offramp_sched: InvalidRequest InvalidData BudgetTooSmall NoSpace Deadlock NoContents DeviceLost, else Io;
    offramp_topo: Unsupported Io, else InvalidData;
    offramp_transfer: InvalidRequest InvalidData NoSpace, else Io;
    #[cfg(feature = "candle")]
    offramp_candle: InvalidRequest InvalidData Unsupported BudgetTooSmall NoSpace Deadlock DeviceLost, else Io;
    #[cfg(feature = "cuda")]
    offramp_cuda: InvalidRequest NoSpace DeviceLost, else Device;
    #[cfg(feature = "kv")]
    offramp_kv: InvalidRequest InvalidData BudgetTooSmall NoSpace Deadlock DeviceLost, else Io;
    #[cfg(feature = "optim")]
    offramp_optim: InvalidRequest InvalidData BudgetTooSmall NoSpace Deadlock DeviceLost NeedsRestore, else Io;
    #[cfg(feature = "rdma")]
    offramp_rdma: InvalidRequest, else Remote;
    #[cfg(feature = "valkey")]
    offramp_valkey: InvalidRequest, else Remote;
}
