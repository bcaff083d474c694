//! Borrowing another machine's memory.
// With no back end, `Remote` has no variants, and nothing that takes one is reached.
#![cfg_attr(not(feature = "rdma"), allow(unused))]

use offramp_transfer::{Engine, Space};

use crate::remote::{Loan, Remote};
use crate::{Builder, Error};

impl Builder {
    /// Keeps streamed weights in a server's memory, in place of the disk. It borrows room for the
    /// model, if there is one, and `extra_bytes` for spilled tensors. If the budgets hold the whole
    /// model and that is zero, it does not connect.
    ///
    /// Over RDMA the host's budget is pinned, so it has to fit the locked-memory limit. A GPU is fed
    /// directly if a probe shows that this works, and otherwise [the notes](crate::Runtime::notes) say why not.
    pub fn remote(mut self, server: impl Into<Remote>, extra_bytes: u64) -> Self {
        self.remote = Some((server.into(), extra_bytes));
        self
    }

    /// Connects, if it should, for budgets of `local_bytes` in all and `min_bytes` at the least.
    #[cfg_attr(not(feature = "candle"), allow(unused_variables))]
    pub(crate) fn borrow(
        &self,
        local_bytes: u64,
        min_bytes: u64,
        gpu: Option<(&Space, &dyn Engine)>,
        notes: &mut Vec<String>,
    ) -> Result<Option<Loan>, Error> {
        let Some((server, bytes)) = self.remote.clone() else { return Ok(None) };
        if bytes == 0 && self.needs.is_some_and(|needs| local_bytes >= needs.resident_bytes) {
            notes.push("The whole model fits the budget, so no memory is borrowed.".into());
            return Ok(None);
        }
        #[cfg(feature = "candle")]
        let bytes = bytes.saturating_add(self.checkpoint.as_ref().map_or(0, |checkpoint| {
            offramp_candle::Footprint::padded_bytes(checkpoint, min_bytes)
        }));
        match server {
            #[cfg(feature = "valkey")]
            Remote::Valkey(client) => {
                let (store, engine) = client.store(bytes)?;
                Ok(Some(Loan::Valkey(store, engine)))
            }
            #[cfg(feature = "rdma")]
            Remote::Rdma(client) => {
                let connected = match gpu {
                    Some((memory, copier)) => client.connect_to_device(bytes, memory, copier),
                    None => client.connect(bytes),
                };
                let (store, engine) = connected?;
                let reason = engine.staging_reason();
                notes.extend(
                    reason.map(|reason| {
                        format!("Remote memory goes through the host, since {reason}.")
                    }),
                );
                let reaches_gpu = gpu.is_some() && reason.is_none();
                Ok(Some(Loan::Rdma { store, engine, reaches_gpu }))
            }
        }
    }
}
