//! The process's weights, and the graphs that run on them one at a time.

use std::cell::Cell;
use std::process;
use std::time::Duration;

use offramp::transfer::SourceFile;
use offramp_ggml::{ErrorKind, Observer, Weights};
use offramp_sys::ggml::*;
use parking_lot::Mutex;

use crate::library::ggml;
use crate::limit::limit;
use crate::messages::{complain, guarded, refuse};
use crate::models::MODELS;
use crate::reporter;
use crate::settings::settings;
use crate::supplier::Budgeter;

/// At the program's end, a graph that still runs is not waited for any longer.
const PATIENCE: Duration = Duration::from_millis(100);

static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);

thread_local!(static HAS_ENGINE: Cell<bool> = const { Cell::new(false) });

struct Engine {
    weights: Weights,
    budgeter: Budgeter,
    process: u32,
    /// Why the latest graph failed. llama.cpp tries again, and the user needs to hear it once.
    failure: Option<String>,
}

/// `None` if this thread is inside a graph, where the program's callback or a back end has called.
fn with_engine<T>(work: impl FnOnce(&mut Engine) -> T) -> Option<T> {
    if HAS_ENGINE.replace(true) {
        return None;
    }
    let result = guarded(|| {
        let mut engine = ENGINE.lock();
        let engine = engine.get_or_insert_with(|| Engine {
            weights: Weights::new(ggml().clone(), reporter::meter()),
            budgeter: Budgeter::default(),
            process: process::id(),
            failure: None,
        });
        if std::mem::replace(&mut engine.process, process::id()) != process::id() {
            engine.weights.abandon_runtimes();
            std::mem::forget(std::mem::take(&mut engine.budgeter));
        }
        work(engine)
    });
    HAS_ENGINE.set(false);
    Some(result)
}

fn outside_a_graph<T>(work: impl FnOnce(&mut Engine) -> T) -> T {
    with_engine(work).unwrap_or_else(|| {
        refuse("an evaluation callback may not load, free or run a model: do that once its graph has ended")
    })
}

pub(crate) fn map(address: usize, file: SourceFile) {
    outside_a_graph(|engine| engine.weights.map(address, file));
}

pub(crate) fn unmap(address: usize) {
    outside_a_graph(|engine| engine.weights.unmap(address));
}

/// Frees the budget's memory until the next graph.
pub(crate) fn release() {
    with_engine(|engine| engine.weights.release());
}

pub(crate) fn forget_scheduler(sched: ggml_backend_sched_t) {
    with_engine(|engine| engine.weights.forget_scheduler(sched));
}

/// Makes room for `bytes` that the program is about to fill, at the cost of the weights, or ends it.
pub(crate) fn make_room_for(bytes: u64) {
    let Some(limit) = limit() else { return };
    // llama.cpp's `--check-tensors` has read them all.
    MODELS.lock().drop_touched_pages();
    if limit.check_room_for(bytes).is_err() {
        release();
        limit.check_room_for(bytes).unwrap_or_else(|cause| refuse(cause));
    }
}

/// Lets a remote tier go, if no graph is running.
pub(crate) fn shut_down() {
    let mut engine = ENGINE.try_lock_for(PATIENCE);
    let engine = engine.as_deref_mut().and_then(Option::as_mut);
    if let Some(engine) =
        engine.filter(|it| it.process == process::id() && settings().remote.is_some())
    {
        engine.weights.release();
        engine.budgeter.wait_for_remote();
    }
}

/// # Safety
///
/// As for [`Weights::compute`].
pub(crate) unsafe fn compute(
    graph: (ggml_backend_sched_t, *mut ggml_cgraph),
    observer: Option<Observer>,
) -> ggml_status {
    outside_a_graph(|engine| {
        engine.budgeter.weight_bytes = MODELS.lock().weight_bytes();
        let seal = |address| {
            if settings().is_strict {
                MODELS.lock().mapping_at(address).into_iter().for_each(|mapping| mapping.seal());
            }
        };
        // SAFETY: the caller's promise.
        let outcome =
            unsafe { engine.weights.compute(graph, observer, &mut engine.budgeter, seal) };
        MODELS.lock().drop_touched_pages();
        reporter::graph_has_run(engine.budgeter.weight_bytes);
        let failure = outcome.as_ref().err().map(|error| match error.kind() {
            ErrorKind::Io | ErrorKind::InvalidData => error.to_string(),
            _ => refuse(error),
        });
        if failure != engine.failure {
            failure.iter().for_each(complain);
        }
        engine.failure = failure;
        outcome.unwrap_or(GGML_STATUS_FAILED)
    })
}
