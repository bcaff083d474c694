//! What a router has chosen, and asking for those experts and for the next layer's likely ones.

use std::rc::Rc;

use offramp_sched::{RouterId, Routing};
use offramp_sys::ggml::*;

use super::{Halt, Run, Stop, out_of_range};
use crate::meter::MAX_GENERATED_TOKENS;
use crate::residence::Pieces;

/// How many stops apart two products of one layer are looked for.
const MAX_STOPS_AHEAD: usize = 8;
/// The same for two layers.
const MAX_STOPS_TO_NEXT_LAYER: usize = 64;

/// What a router chose for each token.
pub(super) struct Choice {
    /// For each expert, the rows of the result that are its own, in ascending order.
    pub(super) places: Vec<Vec<i64>>,
    /// The rows for which no expert was chosen.
    pub(super) unused: Vec<i64>,
}

impl Choice {
    /// The chosen experts' blocks, where an expert has `each`.
    pub(super) fn blocks(&self, each: usize) -> impl Iterator<Item = usize> {
        let chosen = (0..self.places.len()).filter(|&expert| !self.places[expert].is_empty());
        blocks_of(chosen, each)
    }
}

fn blocks_of(experts: impl Iterator<Item = usize>, each: usize) -> impl Iterator<Item = usize> {
    experts.flat_map(move |expert| expert * each..(expert + 1) * each)
}

/// Each token's ids.
///
/// # Safety
///
/// `ids` must be a computed matrix of 32-bit integers in host memory.
unsafe fn read(ids: &ggml_tensor) -> Vec<Vec<i32>> {
    // SAFETY: the caller's promise, and the place is within the tensor.
    let id = |token, slot| unsafe {
        ids.data.byte_add(slot * ids.nb[0] + token * ids.nb[1]).cast::<i32>().read()
    };
    let token = |token: usize| (0..ids.ne[0] as usize).map(|slot: usize| id(token, slot)).collect();
    (0..ids.ne[1] as usize).map(token).collect()
}

impl Stop<'_> {
    /// If it is a product with streamed experts: their router, how many there are, and the blocks of each.
    pub(super) fn router(&self) -> Option<(RouterId, usize, usize)> {
        let Pieces::Experts { router, ref blocks, each } = *self.operands[0].1 else { return None };
        Some((router, blocks.len() / each, each))
    }

    pub(super) fn ids(&self) -> *const ggml_tensor {
        // SAFETY: a stop exists only in a `Run`, whose nodes are live.
        self.router().map_or(std::ptr::null(), |_| unsafe { (*self.node).src[2] })
    }
}

impl Run<'_> {
    /// Reads the router's choice, and asks for its experts: this stop's first, then those of the
    /// layer's later products, which arrive while this one is computed.
    ///
    /// # Safety
    ///
    /// `stop` must be a product with experts whose ids have been computed.
    pub(super) unsafe fn choose(&mut self, stop: &Stop<'_>) -> Result<(Rc<Choice>, Routing), Halt> {
        let (router, experts, each) = stop.router().expect("the stop is a product with experts");
        // SAFETY: the caller's promise, and the survey has seen their type.
        let by_token = unsafe { read(&*stop.ids()) };
        let mut choice = Choice { places: vec![Vec::new(); experts], unused: Vec::new() };
        for (place, &id) in by_token.iter().flatten().enumerate() {
            match usize::try_from(id).ok().and_then(|expert| choice.places.get_mut(expert)) {
                Some(places) => places.push(place as i64),
                None if id == -1 => choice.unused.push(place as i64),
                None => return Err(out_of_range("expert", id, experts as u64)),
            }
        }
        let (choice, runtime) = (Rc::new(choice), &self.residence.runtime);
        let routing = runtime.route(router, choice.blocks(each))?;
        for later in
            self.stops.iter_mut().rev().take(MAX_STOPS_AHEAD).filter(|it| it.ids() == stop.ids())
        {
            if let Some((router, _, each)) =
                later.router().filter(|&(_, count, _)| count == experts)
            {
                later.asked = Some((choice.clone(), runtime.route(router, choice.blocks(each))?));
            }
        }
        let (chosen, hits) = (routing.len() / each, routing.hits() / each);
        self.tally.totals.expert_hits += hits as u64;
        self.tally.totals.expert_misses += (chosen - hits) as u64;
        if by_token.len() as u64 <= MAX_GENERATED_TOKENS {
            let without_gaps = |ids: Vec<i32>| ids.into_iter().filter(|&id| id >= 0).collect();
            self.tally.routing.push(by_token.into_iter().map(without_gaps).collect());
            self.guesser.note_choice(chosen, hits);
            if let Some((_, guessed)) = self.guess.take().filter(|(ids, _)| *ids == stop.ids()) {
                let is_chosen =
                    |&id: &i32| choice.places.get(id as usize).is_some_and(|it| !it.is_empty());
                guessed.iter().for_each(|ids| self.guesser.note_guess(ids.iter().map(is_chosen)));
            }
            // SAFETY: the caller's promise.
            unsafe { self.guess_next_layer(stop.ids())? };
        }
        Ok((choice, routing))
    }

    /// # Safety
    ///
    /// `ids` must be the computed choice of a product with experts, and the batch empty.
    unsafe fn guess_next_layer(&mut self, ids: *const ggml_tensor) -> Result<(), Halt> {
        let mut ahead = self.stops.iter().rev().take(MAX_STOPS_TO_NEXT_LAYER);
        let next = ahead.find_map(|stop| {
            Some((stop.ids(), stop.router()?.1)).filter(|&(other, _)| other != ids)
        });
        let Some((next, experts)) = next.filter(|_| self.guesser.wants_a_guess()) else {
            return Ok(());
        };
        // SAFETY: the caller's promise. The result is a copy of the next layer's ids.
        let by_token = unsafe {
            let Some(result) = self.add_guess(&*ids, &*next) else { return Ok(()) };
            self.batch.compute(self.ggml, self.cpu)?;
            read(&result)
        };
        // Every token's likeliest expert comes before any token's second.
        let ranks =
            (0..by_token.first().map_or(0, Vec::len)).filter(|&rank| self.guesser.trusts(rank));
        let mut likely = Vec::new();
        for id in ranks.flat_map(|rank| by_token.iter().map(move |ids| ids[rank] as usize)) {
            likely.extend(Some(id).filter(|id| *id < experts && !likely.contains(id)));
        }
        let layer = self.stops.iter().rev().take(MAX_STOPS_TO_NEXT_LAYER + MAX_STOPS_AHEAD);
        let routers = layer.filter(|stop| stop.ids() == next).filter_map(Stop::router);
        for (router, _, each) in routers.filter(|&(_, count, _)| count == experts) {
            self.residence.runtime.guess(router, blocks_of(likely.iter().copied(), each))?;
        }
        self.guess = Some((next, by_token));
        Ok(())
    }
}
