//! Drops the tickets of reads in flight, and checks that no late byte lands in a reused buffer.
//!
//! A runtime hands out no tickets, so this has buffers and a file of its own on the runtime's engine.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{ALIGNMENT, Engine, Error, ErrorKind, Extent, Job, Space, Ticket};

use super::{Outcome, Tenant};
use crate::pattern::{fill, pattern, verify};
use crate::rig::{Rig, host, spill};
use crate::tally::Event;
use crate::watchdog::wait_until;

const MAX_PAGES: u64 = 4;
/// Three at a time, and room for more that dropped tickets have not yet given back.
const BUFFERS: u64 = 8;

pub(super) struct Copying {
    engine: FaultyEngine,
    host: Space,
    disk: Space,
}

impl Copying {
    pub(super) fn new(rig: &Rig) -> Result<Self> {
        Ok(Self {
            engine: rig.disk.clone(),
            host: Space::new(host(BUFFERS * MAX_PAGES * ALIGNMENT)?),
            disk: Space::new(spill(rig.folder.path(), rig.shape.io_mode)?),
        })
    }

    fn buffer(&self, bytes: u64, number: u64) -> Result<Extent> {
        let mut buffer = loop {
            match self.host.allocate(bytes) {
                Ok(buffer) => break buffer,
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        };
        fill(buffer.bytes_mut().context("not on the host")?, number);
        Ok(buffer)
    }

    fn copy(&self, source: &Arc<Extent>, target: Extent) -> Result<Ticket> {
        let (job, ticket) = Job::new(source.clone(), target)?;
        self.engine.submit(vec![job]);
        Ok(ticket)
    }
}

fn refusal(cause: Error) -> Result<Outcome> {
    let is_explicable =
        matches!(cause.kind(), ErrorKind::Io | ErrorKind::Short | ErrorKind::NoSpace);
    Outcome::of_failure(cause, is_explicable)
}

impl Tenant for Copying {
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome> {
        let (bytes, number) = (rng.u64(1..=MAX_PAGES) * ALIGNMENT, rng.u64(..));
        let written = self.copy(&self.buffer(bytes, number)?.into(), self.disk.allocate(bytes)?)?;
        let stored = match written.wait().into_result() {
            Ok(stored) => Arc::new(stored),
            Err(cause) => return refusal(cause),
        };
        let unwanted = self.copy(&stored, self.buffer(bytes, 0)?)?;
        if unwanted.wait_for(Duration::from_micros(rng.u64(..100))).is_err() {
            Event::CancelledTickets.add(1);
        }
        let bystander = self.buffer(bytes, !number)?;
        let read = pollster::block_on(self.copy(&stored, self.buffer(bytes, 0)?)?).into_result();
        wait_until("a job whose ticket was dropped", || Arc::strong_count(&stored) == 1);

        let check = |what, extent: &Extent, number| {
            verify(what, extent.bytes().unwrap_or_default(), pattern(number, bytes as usize))
        };
        check("a buffer beside a dropped ticket", &bystander, !number)?;
        match read {
            Ok(read) => check("a copy", &read, number)?,
            Err(cause) => return refusal(cause),
        }
        Event::VerifiedTickets.add(1);
        Ok(Outcome::Done)
    }

    fn settle(&mut self) {
        wait_until("the buffers of dropped tickets", || self.host.used_bytes() == 0);
    }
}
