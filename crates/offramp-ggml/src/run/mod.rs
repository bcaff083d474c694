//! One graph's run, steered from ggml's evaluation callback.
//!
//! ggml asks the callback about each node in turn. When it says yes, ggml computes up to that node,
//! and calls again. Such a node is a stop. A node that reads whole weights gets their lease when it
//! is asked about, and gives it back at the stop. A node that reads pieces is blanked, so that ggml
//! computes only what comes before it, and at the stop it is computed here, piece by piece.

mod batch;
mod choice;
mod experts;
mod guess;
mod guesser;
mod input;
mod matrix;
mod patches;
mod product;
mod table;
mod transient;
mod upload;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::rc::Rc;
use std::time::Instant;

use batch::Batch;
use choice::Choice;
use guesser::Guesser;
use offramp_sched::{Lease, Routing, TensorId};
use offramp_sys::ggml::*;
use patches::Patches;
pub use upload::upload;

use crate::files::Files;
use crate::meter::Tally;
use crate::residence::{Pieces, Residence};
use crate::survey::Read;
use crate::{Error, ErrorKind, Ggml};

/// The program's own evaluation callback.
#[derive(Clone, Copy, Debug)]
pub struct Observer {
    /// What it would have given to `ggml_backend_sched_set_eval_callback`.
    pub callback: ggml_backend_sched_eval_callback,
    /// The callback's last argument.
    pub data: *mut c_void,
}

/// What runs keep from one graph to the next.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    pub(crate) batch: Batch,
    input_types: Vec<(ggml_type, Option<ggml_type>)>,
    guesser: Guesser,
}

/// A node that reads streamed weights.
struct Stop<'a> {
    node: *mut ggml_tensor,
    position: usize,
    backend: ggml_backend_t,
    /// With the slot of each among the node's sources.
    operands: Vec<(usize, &'a Pieces)>,
    /// Its experts, if an earlier node with the same choice has asked for them.
    asked: Option<(Rc<Choice>, Routing)>,
}

/// Why no more nodes are computed.
enum Halt {
    Failed(Error),
    /// A back end or the observer has ended the graph.
    Ended(ggml_status),
}

impl<Cause: Into<Error>> From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause.into())
    }
}

/// Its methods rely on what [`run`] is promised: the graph's nodes are live, and only this thread uses them.
struct Run<'a> {
    ggml: &'a Ggml,
    files: &'a Files,
    residence: &'a Residence,
    batch: &'a mut Batch,
    input_types: &'a mut Vec<(ggml_type, Option<ggml_type>)>,
    guesser: &'a mut Guesser,
    cpu: ggml_backend_t,
    /// The last one first.
    stops: Vec<Stop<'a>>,
    /// The stop that ggml is computing up to, with the lease of its whole weights.
    current: Option<(Stop<'a>, Option<Lease<'a>>)>,
    /// A node that has been computed with the one before it.
    done_early: *mut ggml_tensor,
    /// The next layer's ids, and the experts that each token is expected to choose.
    guess: Option<(*const ggml_tensor, Vec<Vec<i32>>)>,
    patches: Patches,
    observer: Option<Observer>,
    is_observed: bool,
    halt: Option<Halt>,
    tally: Tally,
}

/// Computes `graph`, and leaves its nodes as they were.
///
/// # Safety
///
/// As for [`Weights::compute`](crate::Weights::compute). `reads` must be the graph's, and all in `residence`.
pub(crate) unsafe fn run(
    (ggml, files, residence): (&Ggml, &Files, &Residence),
    Kept { batch, input_types, guesser }: &mut Kept,
    (sched, graph): (ggml_backend_sched_t, *mut ggml_cgraph),
    reads: &[Read],
    observer: Option<Observer>,
) -> (Result<ggml_status, Error>, Tally) {
    let (api, _pass) = (&ggml.api, residence.runtime.pass());
    // SAFETY: the caller's promise. ggml requires the last back end to be the CPU. `run` stays in
    // place and is reached only through `pointer` while ggml has that. The held weights outlive it.
    unsafe {
        let backends = api.ggml_backend_sched_get_n_backends(sched);
        let cpu = api.ggml_backend_sched_get_backend(sched, backends - 1);
        let (mut stops, mut patches) = (Vec::<Stop<'_>>::new(), Patches::default());
        for &Read { node, position, slot, backend, operand, .. } in reads.iter().rev() {
            if let Some(bytes) = residence.held(&operand.extent()) {
                patches.point(node, slot, bytes);
                continue;
            }
            let pieces = residence.pieces(&operand).expect("an operand is held or streamed");
            match stops.last_mut().filter(|stop| stop.node == node) {
                Some(stop) => stop.operands.insert(0, (slot, pieces)),
                None => stops.push(Stop {
                    node,
                    position,
                    backend,
                    operands: vec![(slot, pieces)],
                    asked: None,
                }),
            }
        }
        // An upload to another back end may fail, after which its nodes have to be blanked.
        let steers = !stops.is_empty() || observer.is_some() || backends > 1;
        let (current, done_early, guess, is_observed, halt, tally) = Default::default();
        let mut run = Run {
            ggml,
            files,
            residence,
            batch,
            cpu,
            stops,
            current,
            done_early,
            guess,
            input_types,
            guesser,
            patches,
            observer,
            is_observed,
            halt,
            tally,
        };
        let pointer = &raw mut run;
        api.ggml_backend_sched_set_eval_callback(sched, steers.then_some(steer), pointer.cast());
        let status =
            upload::during(pointer, || api.ggml_backend_sched_graph_compute_async(sched, graph));
        api.ggml_backend_sched_set_eval_callback(sched, None, ptr::null_mut());
        let outcome = match run.halt.take() {
            Some(Halt::Failed(error)) => Err(error),
            Some(Halt::Ended(status)) => Ok(status),
            None if status == GGML_STATUS_SUCCESS && !run.stops.is_empty() => Err(Error::new(
                ErrorKind::Unsupported,
                "this ggml computes nodes in an order that Offramp does not know: use another version of llama.cpp, or update Offramp",
            )),
            None => Ok(status),
        };
        (outcome, run.tally)
    }
}

/// # Safety
///
/// `run` must be the [`Run`] whose graph has `node`, with no reference to it alive.
unsafe extern "C-unwind" fn steer(
    node: *mut ggml_tensor,
    is_asking: bool,
    run: *mut c_void,
) -> bool {
    let run = run.cast::<Run<'_>>();
    // SAFETY: the caller's promise. No reference to the run is alive while the observer has its turn.
    unsafe {
        let observe = || {
            let Observer { callback, data } = (*run).observer.filter(|_| (*run).halt.is_none())?;
            Some(callback?(node, is_asking, data))
        };
        if is_asking {
            let is_observed = observe() == Some(true);
            (*run).is_observed = is_observed;
            (*run).attempt(|run| run.approach(node));
            (*run).blank_if_halted(node);
            return (*run).current.is_some() || is_observed;
        }
        (*run).attempt(Run::finish_stop);
        if (*run).is_observed && observe() == Some(false) {
            (*run).halt = Some(Halt::Ended(GGML_STATUS_SUCCESS));
        }
        if let Some((stop, Some(_lease))) = (*run).current.take() {
            stop.operands.iter().for_each(|_| (*run).patches.undo_last_pointing());
        }
        true
    }
}

impl<'a> Run<'a> {
    /// Does `work` unless the graph has halted, and halts it if that fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Halt>) {
        if self.halt.is_none() {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(self)));
            let panicked = |_| {
                Err(Error::new(ErrorKind::Fault, "Offramp has a fault, which is shown above")
                    .into())
            };
            if let Err(halt) = outcome.unwrap_or_else(panicked) {
                self.batch.discard();
                self.halt = Some(halt);
            }
        }
    }

    /// Makes `node` the current stop, if it is the next.
    fn approach(&mut self, node: *mut ggml_tensor) -> Result<(), Halt> {
        if node == self.done_early {
            // SAFETY: see `Run`.
            unsafe { self.patches.blank(node, self.ggml.ops.none) };
        }
        let Some(stop) = self.stops.pop_if(|stop| stop.node == node) else { return Ok(()) };
        let whole =
            |pieces: &Pieces| if let Pieces::Whole(tensor) = *pieces { Some(tensor) } else { None };
        let mut tensors: Vec<TensorId> = Vec::new();
        for tensor in stop.operands.iter().filter_map(|(_, pieces)| whole(pieces)) {
            tensors.extend(Some(tensor).filter(|tensor| !tensors.contains(tensor)));
        }
        if tensors.is_empty() {
            // SAFETY: see `Run`.
            unsafe { self.patches.blank(node, self.ggml.ops.none) };
            self.current = Some((stop, None));
            return Ok(());
        }
        let lease = self.step(&tensors)?;
        for &(slot, pieces) in &stop.operands {
            let position = tensors.iter().position(|&tensor| Some(tensor) == whole(pieces));
            let bytes = lease.bytes(position.expect("only whole operands share a node"));
            // SAFETY: see `Run`. The lease is kept until the node has been computed.
            unsafe { self.patches.point(node, slot, bytes) };
        }
        self.current = Some((stop, Some(lease)));
        Ok(())
    }

    /// Once the graph has halted, a node's inputs may be anything. The CPU would trust them as
    /// indices, and a NaN among the keys and values would spoil later requests. A GPU's other nodes
    /// go on, since llama.cpp reads its routers' choices between two of them.
    fn blank_if_halted(&mut self, node: *mut ggml_tensor) {
        let api = &self.ggml.api;
        // SAFETY: see `Run`.
        unsafe {
            let buffer = (*node).buffer;
            if self.halt.is_some()
                && !buffer.is_null()
                && (api.ggml_backend_buffer_is_host(buffer)
                    || api.ggml_backend_buffer_get_usage(buffer)
                        != GGML_BACKEND_BUFFER_USAGE_COMPUTE)
            {
                self.patches.blank(node, self.ggml.ops.none);
            }
        }
    }

    /// Computes the current stop, if it was blanked for that.
    fn finish_stop(&mut self) -> Result<(), Halt> {
        let Some((stop, _)) = self.current.take_if(|(_, lease)| lease.is_none()) else {
            return Ok(());
        };
        self.patches.undo_last_blanking();
        // SAFETY: see `Run`. The survey has found the node to be of the kind that its pieces are for,
        // and ggml has computed its other sources.
        unsafe {
            let node = *stop.node;
            match stop.operands[0].1 {
                Pieces::Matrix(blocks) => self.multiply(&node, stop.backend, blocks),
                Pieces::Experts { .. } => self.mix(stop),
                Pieces::Table(rows) => self.look_up(&node, rows),
                Pieces::Whole(_) => unreachable!("a whole operand has a lease"),
            }
        }
    }

    /// Leases `tensors` as the pass's next step.
    fn step(&mut self, tensors: &[TensorId]) -> Result<Lease<'a>, Error> {
        let runtime = &self.residence.runtime;
        Ok(self.waiting(|| runtime.acquire(tensors.iter().map(|tensor| tensor.read())))?)
    }

    /// Counts the time that `wait` takes as a stall.
    fn waiting<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = wait();
        self.tally.totals.stall_seconds += began.elapsed().as_secs_f64();
        result
    }
}

fn is_empty(tensor: &ggml_tensor) -> bool {
    tensor.ne.contains(&0)
}

fn out_of_range(what: &str, index: i32, count: u64) -> Halt {
    Error::new(ErrorKind::InvalidData, format!("the graph asks for {what} {index} of {count}"))
        .into()
}
