//! A product with the experts that a router has chosen, computed as they arrive.
//!
//! Each expert gets a product of its own with all the tokens that chose it, as ggml would compute
//! it. So no result depends on the order of arrival.

use std::rc::Rc;
use std::time::Duration;

use offramp_sched::{ErrorKind, Routing};
use offramp_sys::ggml::*;

use super::batch::{Scratch, floats, indices, some_rows};
use super::{Halt, Run, Stop, is_empty, out_of_range};
use crate::Error;
use crate::meter::MAX_GENERATED_TOKENS;
use crate::residence::{Block, Pieces};

/// How many stops ahead other products with the same choice are looked for.
const MAX_STOPS_AHEAD: usize = 8;
/// The experts that are computed in one go may take this part of the room.
const WAVE_SHARE: u64 = 4;

/// What a router chose for each token.
#[derive(Clone)]
pub(super) struct Choice {
    ids: *const ggml_tensor,
    /// For each expert, the rows of the result that are its own, in ascending order.
    places: Rc<[Vec<i64>]>,
    /// The rows for which no expert was chosen.
    unused: Rc<[i64]>,
}

/// One node's tensors, as each expert's nodes need them.
struct Product<'n> {
    node: &'n ggml_tensor,
    weight: &'n ggml_tensor,
    input: ggml_tensor,
    /// For each expert with several places, the rows of the input that they take, `unit_bytes` apart.
    sources: Vec<Vec<i32>>,
    unit_bytes: usize,
    row_bytes: usize,
    /// As the ids of a product with one expert.
    zeros: Vec<i32>,
}

impl Run<'_> {
    /// # Safety
    ///
    /// `node` must be `stop`'s, a product with the experts that `blocks` are of, and its other sources computed.
    pub(super) unsafe fn mix(
        &mut self,
        node: &ggml_tensor,
        mut stop: Stop<'_>,
        (blocks, each): (&[Block], usize),
    ) -> Result<(), Halt> {
        if is_empty(node) {
            return Ok(());
        }
        // SAFETY: the caller's promise. A wave's leases and the product's lists outlive its nodes.
        unsafe {
            let known = self.choice.clone().filter(|choice| choice.ids == node.src[2]);
            let (Choice { places, unused, .. }, mut routing) = match known.zip(stop.routing.take())
            {
                Some(asked_for) => asked_for,
                None => self.choose(node, &stop)?,
            };
            for &place in &*unused {
                node.data
                    .byte_add(place as usize * node.nb[1])
                    .cast::<u8>()
                    .write_bytes(0, node.nb[1]);
            }
            let product = self.prepare(node, &places);
            let mut left = Vec::from_iter(chosen_blocks(&places, each));
            while !left.is_empty() {
                if routing.len() == 0 {
                    routing = self.route(stop.operands[0].1, left.iter().copied())?;
                }
                let (mut wave, mut wave_bytes) = (Vec::new(), 0);
                let mut arrival = self.waiting(|| routing.next());
                while let Some(arrived) = arrival {
                    let (number, lease) = match arrived {
                        // One that lacked room beside the wave is asked for again.
                        Err(error) if !wave.is_empty() && is_about_room(error.kind()) => break,
                        arrived => arrived?,
                    };
                    let expert = number / each;
                    self.add_expert(
                        &product,
                        (expert, &places[expert]),
                        &blocks[number],
                        lease.bytes(0),
                    );
                    left.retain(|&other| other != number);
                    wave_bytes += lease.bytes(0).len() as u64;
                    wave.push(lease);
                    let has_room = wave_bytes < self.residence.room_bytes / WAVE_SHARE;
                    arrival = has_room.then(|| routing.next_within(Duration::ZERO)).flatten();
                }
                self.batch.compute(self.ggml, self.cpu)?;
            }
        }
        self.batch.discard();
        Ok(())
    }

    /// Reads the router's choice, and asks for its experts: this node's first, then those of the
    /// layer's later products, which arrive while this one is computed.
    ///
    /// # Safety
    ///
    /// As for [`mix`](Self::mix).
    unsafe fn choose(
        &mut self,
        node: &ggml_tensor,
        stop: &Stop<'_>,
    ) -> Result<(Choice, Routing), Halt> {
        // SAFETY: the caller's promise.
        let (experts, ids) = unsafe { ((*node.src[0]).ne[2] as usize, &*node.src[2]) };
        let (mut places, mut unused, mut by_token) =
            (vec![Vec::new(); experts], Vec::new(), Vec::new());
        for token in 0..ids.ne[1] as usize {
            let mut chosen = Vec::new();
            for slot in 0..ids.ne[0] as usize {
                // SAFETY: it is within the tensor, which has been computed.
                let id = unsafe {
                    ids.data.byte_add(slot * ids.nb[0] + token * ids.nb[1]).cast::<i32>().read()
                };
                let list = match usize::try_from(id).ok().and_then(|expert| places.get_mut(expert))
                {
                    Some(list) => list,
                    None if id == -1 => &mut unused,
                    None => return Err(out_of_range("expert", id, experts as u64)),
                };
                list.push(token as i64 * ids.ne[0] + slot as i64);
                chosen.extend(Some(id).filter(|&id| id >= 0));
            }
            by_token.push(chosen);
        }
        if by_token.len() as u64 <= MAX_GENERATED_TOKENS {
            self.tally.routing.push(by_token);
        }
        let choice = Choice { ids, places: places.into(), unused: unused.into() };
        let ask = |run: &Self, pieces: &Pieces| match *pieces {
            Pieces::Experts { ref blocks, each, .. } if blocks.len() == each * experts => Some(
                run.route(pieces, chosen_blocks(&choice.places, each))
                    .map(|routing| (routing, each)),
            ),
            _ => None,
        };
        let (routing, each) =
            ask(self, stop.operands[0].1).expect("the stop is of these experts")?;
        let (chosen, hits) = (routing.len() / each, routing.hits() / each);
        self.tally.totals.expert_hits += hits as u64;
        self.tally.totals.expert_misses += (chosen - hits) as u64;
        for later in (0..self.stops.len()).rev().take(MAX_STOPS_AHEAD) {
            // SAFETY: see `Run`.
            if unsafe { (*self.stops[later].node).src[2] } == node.src[2]
                && self.stops[later].routing.is_none()
            {
                let routing = ask(self, self.stops[later].operands[0].1).transpose()?;
                self.stops[later].routing = routing.map(|(routing, _)| routing);
            }
        }
        self.choice = Some(choice.clone());
        Ok((choice, routing))
    }

    fn route(
        &self,
        pieces: &Pieces,
        chosen: impl Iterator<Item = usize>,
    ) -> Result<Routing, Error> {
        let Pieces::Experts { router, .. } = pieces else {
            unreachable!("only experts are routed")
        };
        Ok(self.residence.runtime.route(*router, chosen)?)
    }

    /// # Safety
    ///
    /// As for [`mix`](Self::mix).
    unsafe fn prepare<'n>(&mut self, node: &'n ggml_tensor, places: &[Vec<i64>]) -> Product<'n> {
        // SAFETY: the caller's promise.
        let (weight, input, row_bytes) = unsafe {
            let weight = &*node.src[0];
            let input = self.converted(&*node.src[1], weight.type_);
            (weight, input, self.ggml.api.ggml_row_size(input.type_, input.ne[0]))
        };
        let most = places.iter().map(Vec::len).max().unwrap_or(0);
        self.batch.scratch(Scratch::Gathered, most * row_bytes);
        self.batch.scratch(Scratch::Results, most * node.nb[1]);
        let unit_bytes = input.nb[if input.ne[1] == 1 { 2 } else { 1 }].max(1);
        let mut product = Product {
            node,
            weight,
            input,
            sources: Vec::new(),
            unit_bytes,
            row_bytes,
            zeros: vec![0; most],
        };
        let source = |&place: &i64| (product.input_offset(place) / unit_bytes) as i32;
        let sources = places
            .iter()
            .map(|places| places.iter().filter(|_| places.len() > 1).map(source).collect());
        product.sources = sources.collect();
        product
    }

    /// Adds the nodes for one block of one expert.
    ///
    /// # Safety
    ///
    /// As for [`mix`](Self::mix). `bytes` must be the block's.
    unsafe fn add_expert(
        &mut self,
        product: &Product<'_>,
        (expert, places): (usize, &[i64]),
        block: &Block,
        bytes: &[u8],
    ) {
        let Product { node, weight, ref input, row_bytes, .. } = *product;
        let (ops, tokens, rows) = (self.ggml.ops, places.len(), block.rows.end - block.rows.start);
        let by_token = |tensor: ggml_tensor, columns, data, row_bytes| ggml_tensor {
            ne: [columns, 1, tokens as i64, 1],
            nb: [tensor.nb[0], row_bytes, row_bytes, row_bytes * tokens],
            data,
            ..tensor
        };
        let mut ids = indices(GGML_TYPE_I32, &product.zeros[..tokens]);
        (ids.ne[0], ids.ne[1], ids.nb[1]) = (1, tokens as i64, 4);
        let multiply = |run: &mut Self, from, to| {
            let sources = [
                some_rows(weight, rows, bytes),
                by_token(*input, input.ne[0], from, row_bytes),
                ids,
            ];
            run.batch.add(node.op, by_token(*node, rows as i64, to, 4 * rows as usize), &sources);
        };
        // SAFETY: the caller's promise. The block's rows and the places lie within the node's result.
        unsafe {
            let first_result = node.data.byte_add(4 * block.rows.start as usize);
            if let [place] = *places {
                let from = input.data.byte_add(product.input_offset(place));
                return multiply(self, from, first_result.byte_add(place as usize * node.nb[1]));
            }
            let [gathered, results] =
                [Scratch::Gathered, Scratch::Results].map(|it| self.batch.scratch(it, 0));
            let mut all_inputs = floats(input.data, row_bytes as i64 / 4, i32::MAX as usize);
            all_inputs.nb[1] = product.unit_bytes;
            let sources = [all_inputs, indices(GGML_TYPE_I32, &product.sources[expert])];
            self.batch.add(ops.get_rows, floats(gathered, row_bytes as i64 / 4, tokens), &sources);
            multiply(self, gathered, results);
            let mut all_results =
                floats(first_result, node.ne[0], (node.ne[1] * node.ne[2]) as usize);
            all_results.ne[0] = rows as i64;
            let sources =
                [floats(results, rows as i64, tokens), indices(GGML_TYPE_I64, places), all_results];
            self.batch.add(ops.set_rows, all_results, &sources);
        }
    }
}

impl Product<'_> {
    /// Where the input of a row of the result starts. A token has one input, or one for each expert.
    fn input_offset(&self, place: i64) -> usize {
        let (token, slot) = (place / self.node.ne[1], place % self.node.ne[1]);
        token as usize * self.input.nb[2] + (slot % self.input.ne[1]) as usize * self.input.nb[1]
    }
}

/// The blocks of the experts that have a place, where an expert has `each`.
fn chosen_blocks(places: &[Vec<i64>], each: usize) -> impl Iterator<Item = usize> {
    let chosen = places.iter().enumerate().filter(|(_, places)| !places.is_empty());
    chosen.flat_map(move |(expert, _)| expert * each..(expert + 1) * each)
}

fn is_about_room(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::TimedOut | ErrorKind::Deadlock | ErrorKind::NoSpace)
}
