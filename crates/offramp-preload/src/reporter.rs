//! The thread that writes the user's files while the program runs, and the closing table.
//!
//! llama.cpp may end from a signal handler, where nothing can be formatted or allocated. So the end
//! only wakes this thread, and waits for it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use offramp::report::{Report, speed_against_budget};
use offramp_ggml::Meter;

use crate::messages::{complain, guarded, note, print};
use crate::settings::settings;
use crate::summary::Summary;

/// Enough for a warm-up, a prompt and then the steady state.
const RECORDED_GRAPHS: usize = 8;
const INTERVAL: Duration = Duration::from_secs(1);

static THREAD: OnceLock<Option<Thread>> = OnceLock::new();
/// The process that has the thread. Its children do not.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The process that has mapped a model.
static LOADER: AtomicU32 = AtomicU32::new(0);
static WEIGHT_BYTES: AtomicU64 = AtomicU64::new(0);
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

pub(crate) fn meter() -> Meter {
    static METER: LazyLock<Meter> = LazyLock::new(|| {
        let meter = Meter::default();
        if wants_a_timeline() {
            meter.record(RECORDED_GRAPHS);
        }
        if settings().routing.is_some() {
            meter.save_routing();
        }
        meter
    });
    METER.clone()
}

fn wants_a_timeline() -> bool {
    settings().report.is_some() || settings().chrome_trace.is_some()
}

pub(crate) fn model_is_mapped() {
    LOADER.store(process::id(), SeqCst);
}

/// A program such as `llama-quantize` reads its model by itself.
pub(crate) fn say_if_nothing_ran() {
    if LOADER.load(SeqCst) == process::id() && THREAD.get().is_none() {
        note("the program computed nothing with its model, so no budget applied to it");
    }
}

pub(crate) fn graph_has_run(weight_bytes: u64) {
    WEIGHT_BYTES.fetch_max(weight_bytes, SeqCst);
    HAS_NEWS.store(true, SeqCst);
    THREAD.get_or_init(|| {
        let spawned =
            thread::Builder::new().name("offramp-report".into()).spawn(|| guarded(report));
        let spawned = spawned
            .inspect_err(|cause| complain(format_args!("nothing can be reported: {cause}")))
            .ok()?;
        OWNER.store(process::id(), SeqCst);
        Some(spawned.thread().clone())
    });
}

/// Has the last reports written, and waits for up to `patience`. A signal handler may call it.
/// Says whether this process has run a graph.
pub(crate) fn finish(patience: Duration) -> bool {
    let Some(Some(thread)) = THREAD.get().filter(|_| OWNER.load(SeqCst) == process::id()) else {
        return false;
    };
    IS_ENDING.store(true, SeqCst);
    thread.unpark();
    let began = Instant::now();
    while !HAS_ENDED.load(SeqCst) && began.elapsed() < patience {
        thread::sleep(Duration::from_millis(1));
    }
    true
}

fn report() {
    let mut files = Files::default();
    while !IS_ENDING.load(SeqCst) {
        thread::park_timeout(INTERVAL);
        if HAS_NEWS.swap(false, SeqCst) {
            files.write(false);
        }
    }
    files.write(true);
    if !settings().is_quiet {
        print(summary().table(&meter().forecasts()));
    }
    HAS_ENDED.store(true, SeqCst);
}

fn summary() -> Summary {
    Summary { weight_bytes: WEIGHT_BYTES.load(SeqCst), reading: meter().reading() }
}

#[derive(Default)]
struct Files {
    routing: Option<File>,
    has_timeline: bool,
    /// The latest, so that a full disk is reported once.
    failure: Option<String>,
}

impl Files {
    fn write(&mut self, is_last: bool) {
        let outcomes = [write_stats(is_last), self.write_routing(), self.write_timeline(is_last)];
        let failure = outcomes.into_iter().find_map(Result::err).map(|cause| format!("{cause:#}"));
        if failure.is_some() && failure != self.failure {
            failure.iter().for_each(complain);
            self.failure = failure;
        }
    }

    fn write_routing(&mut self) -> Result<()> {
        writing(settings().routing.as_deref(), |path| {
            let file = self.routing.take().map_or_else(|| File::create(path), Ok)?;
            self.routing.insert(file).write_all(meter().take_routing().as_bytes())
        })
    }

    /// It is written as soon as it is whole, so that it can be looked at while a server runs.
    fn write_timeline(&mut self, is_last: bool) -> Result<()> {
        if !wants_a_timeline() || self.has_timeline && !is_last {
            return Ok(());
        }
        let summary = summary();
        let graphs = summary.reading.streaming.as_ref().map_or(0, |stats| stats.passes);
        if !is_last && graphs < RECORDED_GRAPHS as u64 {
            return Ok(());
        }
        self.has_timeline = true;
        let Some(recording) = meter().recording() else {
            is_last.then(|| note("no weights were streamed, so there is no timeline to write"));
            return Ok(());
        };
        let title = std::env::args_os().next().unwrap_or_default();
        let report = Report::of_recording(title.to_string_lossy(), &recording)?;
        writing(settings().chrome_trace.as_deref(), |path| fs::write(path, report.chrome_trace()))?;
        writing(settings().report.as_deref(), |path| {
            let page = match recording.has_routings() {
                true => report,
                false => report.speed_curve(
                    "graphs/s",
                    speed_against_budget(&recording.trace, &recording.machine),
                ),
            };
            fs::write(
                path,
                summary
                    .rows()
                    .into_iter()
                    .fold(page, |page, (name, value)| page.fact(name, value))
                    .html(),
            )
        })
    }
}

/// A regular file is kept current. It is overwritten in one call, so that a reader never finds it empty.
fn write_stats(is_last: bool) -> Result<()> {
    writing(settings().stats.as_deref().filter(|path| is_last || path.is_file()), |path| {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        let old_len = file.metadata()?.len() as usize;
        let mut text = summary().json().to_string().into_bytes();
        text.resize(text.len().max(old_len.saturating_sub(1)), b' ');
        text.push(b'\n');
        file.write_all(&text)
    })
}

fn writing(path: Option<&Path>, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    path.map_or(Ok(()), |path| {
        write(path).with_context(|| format!("cannot write {}", path.display()))
    })
}
