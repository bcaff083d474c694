//! Looking rows up in a table, such as the embeddings.

use offramp_sys::ggml::*;

use super::batch::{indices, some_rows};
use super::transient::Transient;
use super::{Halt, Run, is_empty, out_of_range};
use crate::operand::{Operand, Rows};

/// About the room that plans leave for leases that are not steps.
const MAX_BYTES_AT_ONCE: u64 = 1 << 20;
static FIRST_ROW: [i32; 1] = [0];

impl Run<'_> {
    /// # Safety
    ///
    /// `node` must look up a computed list of indices in the table that has `rows`.
    pub(super) unsafe fn look_up(&mut self, node: &ggml_tensor, rows: &Rows) -> Result<(), Halt> {
        if is_empty(node) {
            return Ok(());
        }
        let (runtime, source) = (&self.residence.runtime, self.residence.source);
        // SAFETY: the caller's promise. Each added node copies one leased row to its place in the result.
        unsafe {
            let (table, list) = (&*node.src[0], &*node.src[1]);
            let index = |place: usize| list.data.byte_add(place * list.nb[0]).cast::<i32>().read();
            let mut wanted =
                Vec::from_iter((0..list.ne[0] as usize).map(|place| (index(place), place)));
            if let Some(&(row, _)) =
                wanted.iter().find(|(row, _)| !(0..rows.count as i64).contains(&(*row).into()))
            {
                return Err(out_of_range("row", row, rows.count));
            }
            wanted.sort_unstable();
            let by_row = Vec::from_iter(wanted.chunk_by(|a, b| a.0 == b.0));
            let room =
                runtime.spare_bytes().min(self.residence.room_bytes / 4).min(MAX_BYTES_AT_ONCE);
            for some in by_row.chunks((room / Operand::Table(*rows).least_bytes()).max(1) as usize)
            {
                let ranges = some
                    .iter()
                    .map(|places| places[0].0 as u64)
                    .map(|row| rows.bytes_of(&(row..row + 1)));
                let transient = Transient::new((runtime, source), "a row of a table", ranges)?;
                let reads = transient.tensors.iter().map(|tensor| tensor.read());
                let lease = self.waiting(|| runtime.acquire_aside(reads))?;
                for (position, places) in some.iter().enumerate() {
                    let sources = [
                        some_rows(table, 1, lease.bytes(position)),
                        indices(GGML_TYPE_I32, &FIRST_ROW),
                    ];
                    for &(_, place) in *places {
                        let data = node.data.byte_add(place * node.nb[1]);
                        self.batch.add(
                            node.op,
                            ggml_tensor { ne: [node.ne[0], 1, 1, 1], data, ..*node },
                            &sources,
                        );
                    }
                }
                self.batch.compute(self.ggml, self.cpu)?;
            }
        }
        Ok(())
    }
}
