use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use offramp_sys::ggml::*;
use offramp_transfer::SourceFile;

use crate::division::Catalog;
use crate::files::Files;
use crate::library::text;
use crate::operand::Operand;
use crate::residence::Residence;
use crate::run::{Kept, run};
use crate::survey::{Read, Survey};
use crate::{Demand, Error, ErrorKind, Ggml, Meter, Observer, Supplier};

/// The weights of every model that a program has mapped, under one budget.
///
/// Tell it of each [mapping](Self::map), and give it the program's graphs to [compute](Self::compute).
/// It learns from each graph which weights are read and how, and never touches the mappings.
#[derive(Debug)]
pub struct Weights {
    ggml: Arc<Ggml>,
    files: Files,
    catalog: Catalog,
    names: HashMap<Operand, String>,
    residence: Option<Residence>,
    /// By the address of their scheduler.
    compute_buffers: HashMap<usize, Vec<Range<usize>>>,
    kept: Kept,
    meter: Meter,
}

impl Weights {
    /// Starts with no files. What happens is counted in `meter`.
    pub fn new(ggml: Arc<Ggml>, meter: Meter) -> Self {
        let (files, catalog, names, compute_buffers, kept) = Default::default();
        Self { ggml, files, catalog, names, residence: None, compute_buffers, kept, meter }
    }

    /// Says that the program has mapped all of `file` at `address`. This empties memory.
    pub fn map(&mut self, address: usize, file: SourceFile) {
        self.forget_weights();
        self.files.add(address, file);
    }

    /// Says that the mapping at `address` has ended. This empties memory.
    pub fn unmap(&mut self, address: usize) {
        self.forget_weights();
        self.files.remove(address);
    }

    /// Says that `sched` is about to be freed.
    pub fn forget_scheduler(&mut self, sched: ggml_backend_sched_t) {
        self.compute_buffers.remove(&sched.addr());
    }

    /// Gives the budget's memory back to the system, until the next graph.
    pub fn release(&mut self) {
        if let Some(residence) = self.residence.take() {
            self.meter.leave();
            drop(residence);
        }
        self.kept = Kept::default();
    }

    /// For the child of a `fork`, which has the runtimes but not their threads: leaks them.
    pub fn abandon_runtimes(&mut self) {
        std::mem::forget(self.residence.take());
        self.meter.abandon();
    }

    /// The store numbers its bytes anew whenever its files change.
    fn forget_weights(&mut self) {
        self.release();
        (self.catalog, self.names) = Default::default();
    }

    /// Does what `ggml_backend_sched_graph_compute_async` does, with the mapped weights taken from
    /// the budget. It replaces the scheduler's evaluation callback, and calls `observer` in its stead.
    /// `starting` is given the address of each mapping that the graph reads, before any node runs.
    ///
    /// After an error the graph's results are not valid, and it may be computed again.
    ///
    /// # Safety
    ///
    /// `sched` and `graph` must be live objects of this ggml that no other thread is using, and
    /// `observer` must be fit to be their callback.
    pub unsafe fn compute(
        &mut self,
        (sched, graph): (ggml_backend_sched_t, *mut ggml_cgraph),
        observer: Option<Observer>,
        supplier: &mut dyn Supplier,
        mut starting: impl FnMut(usize),
    ) -> Result<ggml_status, Error> {
        // SAFETY: the caller's promise.
        let survey = unsafe { Survey::of(&self.ggml, &self.files, sched, graph)? };
        let Some(mut survey) = survey else { return Ok(GGML_STATUS_ALLOC_FAILED) };
        self.files.sources().try_for_each(SourceFile::check)?;
        self.compute_buffers.insert(sched.addr(), std::mem::take(&mut survey.compute_buffers));
        let is_first = self.settle(&survey, supplier)?;
        let residence = self.residence.as_mut().expect("it has just been settled");
        let nodes = survey.reads.chunk_by(|a, b| a.node == b.node);
        residence.announce(nodes.map(|reads| reads.iter().map(|read| &read.operand)));
        let mut mappings = Vec::from_iter(
            survey.reads.iter().map(|read| self.files.mapping_of(read.tensor.start)),
        );
        mappings.sort_unstable();
        mappings.dedup();
        mappings.into_iter().for_each(&mut starting);

        let (began, loaded_before) = (Instant::now(), residence.runtime.loaded_bytes());
        let setting = (&*self.ggml, &self.files, &*residence);
        // SAFETY: the caller's promise, and the survey is of this graph.
        let (status, mut tally) =
            unsafe { run(setting, &mut self.kept, (sched, graph), &survey.reads, observer) };
        let has_succeeded = matches!(status, Ok(GGML_STATUS_SUCCESS));
        tally.totals.tokens = if has_succeeded { survey.tokens } else { 0 };
        tally.totals.seconds = began.elapsed().as_secs_f64();
        tally.totals.read_bytes = residence.runtime.loaded_bytes() - loaded_before;
        self.meter.count(tally, has_succeeded && !is_first);
        status
    }

    /// Makes sure that the residence has the graph's operands and today's budget. Says if it is new.
    fn settle(&mut self, survey: &Survey, supplier: &mut dyn Supplier) -> Result<bool, Error> {
        let is_served = |residence: &Residence| {
            survey.reads.iter().all(|Read { operand, .. }| {
                residence.held(&operand.extent()).is_some() || residence.pieces(operand).is_some()
            })
        };
        if !self.residence.as_ref().is_some_and(is_served) {
            self.release();
            self.learn(survey);
        }
        let least_bytes = self.catalog.least_bytes();
        let compute_buffers = Vec::from_iter(self.compute_buffers.values().flatten().cloned());
        let residence = self.residence.as_ref();
        let demand = Demand {
            least_bytes,
            budget_bytes: residence.map(|residence| residence.budget_bytes),
            mapped_bytes: residence.map_or(0, |it| it.held_bytes() + it.room_bytes),
            scratch_bytes: survey.scratch_bytes.saturating_sub(self.kept.batch.scratch_bytes()),
            compute_buffers: &compute_buffers,
        };
        let budget = supplier
            .budget_bytes(&demand)
            .map_err(|cause| Error::new(ErrorKind::Refused, cause))?;
        if demand.budget_bytes == Some(budget) {
            return Ok(false);
        }
        self.release();
        self.learn(survey);
        let least_bytes = self.catalog.least_bytes();
        if budget < least_bytes {
            let message = format!(
                "a budget of {budget} bytes is too small for this model: the smallest that works is {least_bytes} bytes"
            );
            return Err(Error::new(ErrorKind::BudgetTooSmall, message));
        }
        let division = self.catalog.divide(budget, !self.meter.saves_routing());
        let residence = Residence::new(budget, division, (&self.files, &self.names), supplier)?;
        self.meter.enter(self.residence.insert(residence));
        Ok(true)
    }

    fn learn(&mut self, survey: &Survey) {
        for reads in survey.reads.chunk_by(|a, b| a.node == b.node) {
            let step_bytes = reads.iter().map(|read| read.operand.least_bytes()).sum();
            for read in reads {
                self.catalog.add(read.operand, read.tensor.clone(), step_bytes);
                // SAFETY: a survey is kept only while its graph is computed, and ggml ends each name.
                let name = || unsafe { text((*(*read.node).src[read.slot]).name.as_ptr()) };
                self.names.entry(read.operand).or_insert_with(name);
            }
        }
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        self.release();
    }
}
