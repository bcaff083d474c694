//! `offramp run`.

mod generate;
mod gguf;
mod options;
mod output;
mod phase;
mod prompt;
mod record;
mod report;
mod sampling;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use generate::Request;
use offramp::calibration::Profile;
use offramp::candle::Sampler;
use offramp::prefix_cache::PrefixCache;
use offramp::text::Tokenizer;
use offramp::{Budget, Model, Remote, Runtime};
pub(crate) use options::Options;
use output::Output;
use report::Report;

use crate::files::Inputs;
use crate::kv::Location;
use crate::progress::Progress;

const SYNTHETIC_SEED: u64 = 0;
const SYNTHETIC_PROMPT: [u32; 4] = [1, 2, 3, 4];
/// How long a server gets to free the weights. Any that are left expire.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(10);
/// The part of a compute thread's stack that is touched, and malloc's cache for it.
const THREAD_BYTES: u64 = 64 << 10;
/// For a remote tier's threads, connections and libraries.
const REMOTE_BYTES: u64 = 8 << 20;

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    gguf::refuse(options)?;
    let remote = options.tiers.remote.as_deref();
    let remote =
        remote.map(|url| Remote::from_url(url, || options.tiers.token.read())).transpose()?;
    let kv_cache = options.kv_cache.locate()?;
    let text = options.model.as_ref().map(|_| options.prompt.text()).transpose()?.flatten();
    let others = [options.prompt.file(), options.tiers.token.token_file.as_deref()];
    let mut inputs =
        Inputs::default().with(others.into_iter().flatten()).with(Profile::default_path());
    if let Some(folder) = kv_cache.as_ref().and_then(|place| place.folder()) {
        inputs = inputs.with_some(folder, |name| name.starts_with("kv-v"));
    }
    // Also before a download, which may be long.
    options.files.check(&inputs)?;
    let folder = options.model.as_deref().map(locate).transpose()?;
    let (model, budget) = match &folder {
        Some(folder) => (Model::open(folder)?, options.budget),
        None => {
            let model = Model::synthetic(SYNTHETIC_SEED)?;
            note!(
                "No model was named, so this one has {} of random weights.",
                ByteSize(model.footprint().weight_bytes)
            );
            (model, options.budget.or(options.memory.is_none().then_some(Budget::Percent(25.0))))
        }
    };
    let (description, max_tokens) = (model.config().description(), options.tokens as usize);
    let inputs = folder.as_deref().into_iter().fold(inputs, Inputs::with_model);
    options.files.check(&inputs.with(description.weight_files()))?;
    let tokenizer = folder.as_ref().filter(|_| text.is_some()).map(Tokenizer::open).transpose()?;
    let prompt = match text.as_deref().zip(tokenizer.as_ref()) {
        Some((text, tokenizer)) => options.prompt.encode(text, tokenizer)?,
        None if options.prompt.prompt_ids.is_empty() => SYNTHETIC_PROMPT.to_vec(),
        None => options.prompt.prompt_ids.clone(),
    };
    let fits = description.decoder()?.check_length(prompt.len() + max_tokens - 1);
    fits.with_context(|| {
        format!("the prompt has {} tokens, and --tokens is {max_tokens}", prompt.len())
    })?;
    let (sampling, notice) = options.sampling.resolve(description.generation())?;
    let seed =
        options.sampling.seed.unwrap_or_else(|| u64::from(RandomState::new().hash_one(()) as u32));
    let request = Request {
        sampler: Sampler::with_settings(sampling, seed, &prompt),
        prompt,
        max_tokens,
        stop_ids: if options.ignore_eos { &[] } else { model.config().stop_ids() },
        // A recording grows with every pass.
        recorded_parts: match (options.files.are_wanted(), options.memory) {
            (false, _) => 0,
            (true, Some(_)) => 1,
            (true, None) => usize::MAX,
        },
    };

    let context = description.longest_context().unwrap_or(u64::MAX);
    // A huge --tokens means "until it stops", which a default budget should not give half its room to.
    let is_open_ended = !options.ignore_eos && options.memory.is_none();
    let reply = if is_open_ended { context.min(max_tokens as u64) as usize } else { max_tokens };
    let mut builder =
        builder(options, &model, budget).sequence_tokens(request.prompt.len() + reply - 1);
    if let Some(client) = remote.clone() {
        builder = builder.remote(client, 0);
    }
    if let Some(ByteSize(bytes)) = options.memory {
        builder = builder.memory(bytes).leaving(later_bytes(options, &model, kv_cache.as_ref())?);
    }
    let runtime = builder.build()?;
    runtime.placement().on_node(|| crate::start_threads(options.threads))?;
    runtime.notes().iter().chain(&notice).for_each(|sentence| note!("{sentence}"));
    let kv_cache = kv_cache.map(|place| loading(&runtime, || place.load(&runtime, &model)));
    let (kv_cache, mut uncached) = (kv_cache.transpose()?, None);
    let decoder = match &kv_cache {
        Some(cache) => cache.decoder(),
        None => uncached.insert(loading(&runtime, || runtime.load(&model))?),
    };
    let warn = |what| {
        note!(
            "warning: the {what} goes past the model's context of {context} tokens, so the output may be poor"
        )
    };
    let prompt_fits = request.prompt.len() as u64 <= context;
    if !prompt_fits {
        warn("prompt");
    }
    let stream = tokenizer.as_ref().map(|tokenizer| tokenizer.stream(&request.prompt));
    let mut output = Output::new(stream, text.filter(|_| !options.prompt.is_chat()), !json);
    let generation = request.run(&runtime, decoder, kv_cache.as_ref(), |id| output.push(id));
    let reply = output.finish();
    let mut report = Report::new(generation?, &runtime, &model);
    report.text = reply?;
    if report.past_context && prompt_fits {
        warn("reply");
    }
    report.seed = sampling.temperature.filter(|&temperature| temperature > 0.0).map(|_| seed);
    let title =
        options.model.as_ref().map_or("A synthetic model".into(), |name| name.to_string_lossy());
    let (recording, block_bytes) = (runtime.recording(), runtime.block_bytes());
    // First, so that the files are made in the memory that this frees.
    drop((kv_cache, uncached, runtime));
    // A disk that has filled up since the check must not cost the result too.
    let written = options.files.write(recording, &title, &report);
    if let Some(Remote::Valkey(client)) = remote {
        client.wait_for_stores(PATIENCE_AT_EXIT);
    }

    if folder.is_none() && options.memory.is_some() {
        note!("The tokens are not checked, since a resident run is not kept within --memory.");
    } else if folder.is_none() {
        let resident = self::builder(options, &model, Some(Budget::Percent(100.0)));
        let runtime =
            block_bytes.into_iter().fold(resident, offramp::Builder::block_bytes).build()?;
        let decoder = loading(&runtime, || runtime.load(&model))?;
        let resident =
            Request { recorded_parts: 0, ..request }.run(&runtime, &decoder, None, |_| Ok(()))?;
        ensure!(
            resident.tokens == report.tokens,
            "the tokens differ from a resident run's, {:?}",
            resident.tokens
        );
        report.equals_resident_run = Some(true);
    }
    report.memory_bytes = options.memory.map(|size| size.as_u64());
    report.peak_resident_bytes = offramp::topo::host::peak_resident_bytes();
    match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => _ = write!(io::stderr(), "\n{report}"),
    }
    written
}

/// Shows `runtime` filling while `load` runs, if a thread can be had for that.
fn loading<T>(runtime: &Runtime, load: impl FnOnce() -> T) -> T {
    let (mut progress, (running, ended)) =
        (Progress::of_bytes("Loading".into()), mpsc::channel::<()>());
    let show = move || {
        while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
            let moved = runtime.stats().links.iter().map(|link| link.bytes).sum();
            progress.set(moved, runtime.budget_bytes());
        }
    };
    thread::scope(|scope| {
        _ = thread::Builder::new().spawn_scoped(scope, show);
        let loaded = load();
        drop(running);
        loaded
    })
}

fn locate(model: &Path) -> Result<PathBuf> {
    if model.is_dir() {
        return Ok(model.to_owned());
    }
    if model.exists() {
        bail!(
            "{} is a file: name the folder that holds config.json and the weights",
            model.display()
        );
    }
    crate::hub::download(&model.to_string_lossy())
}

/// What this command takes after the runtime is built, beyond what the runtime counts.
fn later_bytes(options: &Options, model: &Model, kv_cache: Option<&Location>) -> Result<u64> {
    let cache = kv_cache.map(|place| {
        let files = place.folder().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let stored = files.flat_map(|file| file.metadata()).map(|file| 512 * file.blocks());
        PrefixCache::memory_bytes(model, stored.sum())
    });
    let threads = u64::from(options.threads.unwrap_or(0)) * THREAD_BYTES;
    let remote = if options.tiers.remote.is_some() { REMOTE_BYTES } else { 0 };
    Ok(cache.transpose()?.unwrap_or(0) + threads + remote)
}

fn builder(options: &Options, model: &Model, budget: Option<Budget>) -> offramp::Builder {
    let mut builder = Runtime::builder()
        .for_model(model)
        .device(options.device)
        .numa_node(options.tiers.numa_node.clone())
        .nic(options.tiers.nic.clone())
        .io_mode(options.tiers.io.into());
    builder = options.host_budget.into_iter().fold(builder, offramp::Builder::host_budget);
    budget.into_iter().fold(builder, offramp::Builder::budget)
}
