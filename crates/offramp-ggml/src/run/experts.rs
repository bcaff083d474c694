//! Products with the experts that a router has chosen, computed in waves as those arrive.

use std::rc::Rc;
use std::time::Duration;

use offramp_sched::{ErrorKind, Lease, RouterId, Routing};
use offramp_sys::ggml::*;

use super::choice::Choice;
use super::product::Product;
use super::{Halt, Run, Stop, is_empty};
use crate::residence::{Block, Pieces};

/// The experts that are computed in one go may take this part of the room.
const WAVE_SHARE: u64 = 4;

/// A product that is being computed.
struct Open<'a> {
    product: Product<'a>,
    choice: Rc<Choice>,
    router: RouterId,
    routing: Routing,
    blocks: &'a [Block],
    each: usize,
    /// The blocks that are still to come.
    left: Vec<usize>,
}

/// The leases of the blocks whose nodes are in the batch.
#[derive(Default)]
struct Wave {
    leases: Vec<Lease<'static>>,
    bytes: u64,
}

impl<'a> Run<'a> {
    /// Computes `stop`, and the next node too if that is a product of the same inputs, as a layer's
    /// gate and up are. There is then twice as much to compute while the missing experts arrive.
    ///
    /// # Safety
    ///
    /// `stop` must be a product with experts whose other sources have been computed.
    pub(super) unsafe fn mix(&mut self, mut stop: Stop<'a>) -> Result<(), Halt> {
        // SAFETY: the caller's promise. A twin needs nothing more, and since ggml would compute it
        // next, its result's memory is free. A wave's leases and the products outlive its nodes.
        unsafe {
            let node = &*stop.node;
            if is_empty(node) {
                return Ok(());
            }
            let asked = stop.asked.take().map_or_else(|| self.choose(&stop), Ok)?;
            let (input, weights) = (&*node.src[1], (*node.src[0]).type_);
            let converted = self.converted(input, weights);
            let mut open = vec![self.open(&stop, converted, asked)];
            let is_a_twin = |next: &mut Stop<'_>| {
                next.position == stop.position + 1
                    && next.asked.is_some()
                    && (&(*next.node).src)[1..] == node.src[1..]
            };
            // An observer is owed a look at each node before the next is computed.
            if self.observer.is_none()
                && let Some(mut twin) = self.stops.pop_if(is_a_twin)
            {
                let is_alike =
                    self.input_type((*(*twin.node).src[0]).type_) == self.input_type(weights);
                let asked = twin.asked.take().expect("a twin's experts have been asked for");
                open.push(self.open(&twin, if is_alike { converted } else { *input }, asked));
                self.done_early = twin.node;
            }
            while let Some(first) = open.iter().position(|it| !it.left.is_empty()) {
                let mut wave = Wave::default();
                self.gather(&mut open, &mut wave)?;
                if wave.leases.is_empty() {
                    self.wait_for_one(&mut open[first], &mut wave)?;
                    self.gather(&mut open, &mut wave)?;
                }
                self.batch.compute(self.ggml, self.cpu)?;
            }
        }
        self.batch.discard();
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`prepare`](Self::prepare).
    unsafe fn open(
        &mut self,
        stop: &Stop<'a>,
        input: ggml_tensor,
        (choice, routing): (Rc<Choice>, Routing),
    ) -> Open<'a> {
        let Pieces::Experts { router, ref blocks, each } = *stop.operands[0].1 else {
            unreachable!("the stop is a product with experts")
        };
        // SAFETY: the caller's promise. The node is not written to while it is open.
        let product = unsafe { self.prepare(&*stop.node, input, &choice) };
        let left = choice.blocks(each).collect();
        Open { product, choice, router, routing, blocks, each, left }
    }

    /// Adds the experts that are at hand to `wave`, as far as it has room.
    ///
    /// # Safety
    ///
    /// As for [`add`](Self::add).
    unsafe fn gather(&mut self, open: &mut [Open<'_>], wave: &mut Wave) -> Result<(), Halt> {
        for open in open {
            while wave.bytes < self.residence.room_bytes / WAVE_SHARE
                && let Some(arrival) = open.routing.next_within(Duration::ZERO)
            {
                match arrival {
                    Err(error) if is_about_room(error.kind()) => break,
                    // SAFETY: the caller's promise.
                    arrival => unsafe { self.add(open, arrival?, wave) },
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`add`](Self::add).
    unsafe fn wait_for_one(&mut self, open: &mut Open<'_>, wave: &mut Wave) -> Result<(), Halt> {
        // The routing has given up on those that lacked room beside an earlier wave.
        if open.routing.len() == 0 {
            open.routing = self.residence.runtime.route(open.router, &open.left)?;
        }
        let arrival = self.waiting(|| open.routing.next()).expect("the routing has an expert")?;
        // SAFETY: the caller's promise.
        unsafe { self.add(open, arrival, wave) };
        Ok(())
    }

    /// # Safety
    ///
    /// The product and the wave must stay until the batch has been computed or discarded.
    unsafe fn add(
        &mut self,
        open: &mut Open<'_>,
        (block, lease): (usize, Lease<'static>),
        wave: &mut Wave,
    ) {
        let (expert, bytes) = (block / open.each, lease.bytes(0));
        // SAFETY: the caller's promise.
        unsafe {
            self.add_expert(
                &open.product,
                (expert, &open.choice.places[expert]),
                &open.blocks[block],
                bytes,
            )
        };
        open.left.retain(|&other| other != block);
        wave.bytes += bytes.len() as u64;
        wave.leases.push(lease);
    }
}

fn is_about_room(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::TimedOut | ErrorKind::Deadlock | ErrorKind::NoSpace)
}
