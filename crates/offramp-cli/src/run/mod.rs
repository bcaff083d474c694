//! `offramp run`.

mod generate;
mod options;
mod progress;
mod record;
mod report;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use generate::Request;
use offramp::candle::Sampler;
use offramp::rdma::Client;
use offramp::text::Tokenizer;
use offramp::{Budget, Model, Remote, Runtime};
pub(crate) use options::Options;
use report::Report;

const SYNTHETIC_SEED: u64 = 0;
const SYNTHETIC_PROMPT: [u32; 4] = [1, 2, 3, 4];
/// How long a server gets to free the weights. Any that are left expire.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(10);

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let remote = options.remote.as_deref().map(|url| remote(url, options)).transpose()?;
    let kv_cache = options.kv_cache.locate()?;
    let folder = options.model.as_deref().map(locate).transpose()?;
    options.files.refuse_to_overwrite(folder.clone())?;
    let (model, budget) = match &folder {
        Some(folder) => (Model::open(folder)?, options.budget),
        None => {
            let model = Model::synthetic(SYNTHETIC_SEED)?;
            note!(
                "No model was named, so this one has {} of random weights.",
                ByteSize(model.footprint().weight_bytes)
            );
            (model, options.budget.or(Some(Budget::Percent(25.0))))
        }
    };
    let tokenizer =
        folder.as_ref().filter(|_| options.prompt.is_some()).map(Tokenizer::open).transpose()?;
    let seed = options.seed.unwrap_or_else(|| u64::from(RandomState::new().hash_one(()) as u32));
    let request = Request {
        prompt: prompt_ids(options, tokenizer.as_ref())?,
        max_tokens: options.tokens as usize,
        stop_ids: if options.ignore_eos { &[] } else { model.config().stop_ids() },
        sampler: Sampler::new(options.temperature, seed),
    };

    let mut text = String::new();
    let mut stream = tokenizer.as_ref().map(|tokenizer| tokenizer.stream(&request.prompt));
    let mut echo = options.prompt.clone().filter(|_| !options.chat);
    let runtime = build_runtime(options, &model, budget, remote.clone())?;
    let threads =
        rayon::ThreadPoolBuilder::new().num_threads(options.threads.map_or(0, usize::from));
    runtime.placement().on_node(|| threads.build_global())?;
    runtime.notes().iter().for_each(|sentence| note!("{sentence}"));
    let kv_cache =
        kv_cache.map(|place| progress::showing(&runtime, || place.load(&runtime, &model)));
    let (kv_cache, mut uncached) = (kv_cache.transpose()?, None);
    let decoder = match &kv_cache {
        Some(cache) => cache.decoder(),
        None => uncached.insert(progress::load(&runtime, &model)?),
    };
    options.files.start(&runtime, request.prompt.len());
    let generation = request.run(&runtime, decoder, kv_cache.as_ref(), |id| {
        let piece = match &mut stream {
            Some(stream) => stream.push(id)?,
            None => format!("{}{id}", if text.is_empty() { "" } else { " " }),
        };
        text += &piece;
        if !json {
            write!(io::stdout(), "{}{piece}", echo.take().unwrap_or_default())?;
            io::stdout().flush()?;
        }
        Ok(())
    });
    if !json && !text.is_empty() {
        writeln!(io::stdout())?;
    }
    let mut report = Report::new(generation?, &runtime, &model);
    report.text = tokenizer.is_some().then_some(text);
    report.seed = (options.temperature > 0.0).then_some(seed);
    let title =
        options.model.as_ref().map_or("A synthetic model".into(), |name| name.to_string_lossy());
    options.files.write(&runtime, &title, &report.headlines())?;
    drop((kv_cache, uncached, runtime));
    if let Some(Remote::Valkey(client)) = remote {
        client.wait_for_stores(PATIENCE_AT_EXIT);
    }

    if folder.is_none() {
        let runtime = build_runtime(options, &model, Some(Budget::Percent(100.0)), None)?;
        let resident =
            request.run(&runtime, &progress::load(&runtime, &model)?, None, |_| Ok(()))?;
        ensure!(
            resident.tokens == report.tokens,
            "the tokens differ from a resident run's, {:?}",
            resident.tokens
        );
        report.equals_resident_run = Some(true);
    }
    match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => note!("\n{}", report.to_string().trim_end()),
    }
    Ok(())
}

fn remote(url: &str, options: &Options) -> Result<Remote> {
    let lowercase = url.trim().to_lowercase();
    // A mistyped URL with a password goes to the client whose messages leave it out.
    match lowercase.starts_with("redis") || lowercase.starts_with("valkey") || url.contains('@') {
        true => Ok(crate::kv::valkey_client(url)?.into()),
        false => Ok(Client::new(url, options.token.read()?)?.into()),
    }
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
    progress::download(&model.to_string_lossy())
}

fn prompt_ids(options: &Options, tokenizer: Option<&Tokenizer>) -> Result<Vec<u32>> {
    let ids = match options.prompt.as_deref().zip(tokenizer) {
        Some((message, tokenizer)) if options.chat => tokenizer.encode_chat(message)?,
        Some((text, tokenizer)) => tokenizer.encode(text)?,
        None if options.prompt_ids.is_empty() => SYNTHETIC_PROMPT.to_vec(),
        None => options.prompt_ids.clone(),
    };
    ensure!(!ids.is_empty(), "the prompt is empty");
    Ok(ids)
}

fn build_runtime(
    options: &Options,
    model: &Model,
    budget: Option<Budget>,
    remote: Option<Remote>,
) -> Result<Runtime> {
    let mut builder = Runtime::builder()
        .for_model(model)
        .device(options.device)
        .numa_node(options.numa_node.clone())
        .nic(options.nic.clone())
        .io_mode(options.io.into());
    builder = options.host_budget.into_iter().fold(builder, offramp::Builder::host_budget);
    if let Some(client) = remote {
        builder = builder.remote(client, 0);
    }
    Ok(budget.into_iter().fold(builder, offramp::Builder::budget).build()?)
}
