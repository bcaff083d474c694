//! `offramp catalog`, and the overlays that other commands take too.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use offramp::catalog::{Catalog, Figure, MAX_DOCUMENT_BYTES, PerfDataset};
use offramp_util::{duration, rate};
use serde_json::json;

#[derive(Args)]
pub(crate) struct Options {
    /// Show only what has this in its name, family or kind
    search: Vec<String>,
    /// Show where each figure comes from
    #[arg(long)]
    sources: bool,
    /// Print the built-in classes by capacity, in rigspark's JSON
    #[arg(long, conflicts_with_all = ["search", "sources", "catalog"])]
    rigspark: bool,
    #[command(flatten)]
    overlays: Overlays,
}

#[derive(Args)]
pub(crate) struct Overlays {
    /// Lay this file, in our format or rigspark's, over the built-in catalog [default: $OFFRAMP_CATALOG]
    #[arg(long, value_name = "FILE")]
    catalog: Vec<PathBuf>,
}

impl Overlays {
    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let default = std::env::var_os("OFFRAMP_CATALOG").map(PathBuf::from);
        let default = default.filter(|path| self.catalog.is_empty() && path != "");
        self.catalog.iter().cloned().chain(default)
    }

    pub(crate) fn load(&self) -> Result<Catalog> {
        let mut catalog = Catalog::builtin();
        for path in self.files() {
            let text = crate::files::read_text(&path, MAX_DOCUMENT_BYTES as u64)?;
            catalog.overlay(&text).with_context(|| path.display().to_string())?;
        }
        Ok(catalog)
    }
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    if options.rigspark {
        return Ok(io::stdout().write_all(PerfDataset::builtin().to_json().as_bytes())?);
    }
    let (catalog, search) = (options.overlays.load()?, options.search.join(" "));
    let found = catalog.search(&search);
    if found.devices().is_empty() && found.links().is_empty() && found.classes().is_empty() {
        // Its error suggests the nearest names.
        catalog.device(&search)?;
    }
    let document = json!({
        "families": found.families(),
        "devices": found.devices(),
        "links": found.links(),
        "classes": found.classes(),
        "measurements": found.measurements(),
    });
    let text = if json { format!("{document}\n") } else { tables(&found, options.sources)? };
    Ok(io::stdout().write_all(text.trim_start().as_bytes())?)
}

/// One table, whose rows may each have sources beneath them.
struct Table<'a> {
    text: &'a mut String,
    heading: Option<[&'static str; 5]>,
    with_sources: bool,
}

impl Table<'_> {
    fn row(&mut self, cells: [&str; 5], figures: &[(&str, Option<&Figure>)]) -> Result<()> {
        let line = |[a, b, c, d, e]: [&str; 5]| format!("{a:<23} {b:<12} {c:>12} {d:>12}  {e}");
        if let Some(heading) = self.heading.take() {
            writeln!(self.text, "\n{}", line(heading))?;
        }
        writeln!(self.text, "{}", line(cells).trim_end())?;
        for (name, figure) in figures.iter().filter(|_| self.with_sources) {
            if let Some(Figure { basis, source, .. }) = figure {
                writeln!(self.text, "    {name}, {basis}: {source}")?;
            }
        }
        Ok(())
    }
}

fn tables(found: &Catalog, with_sources: bool) -> Result<String> {
    let mut text = String::new();
    let mut table = Table { text: &mut text, heading: None, with_sources };
    let size = |bytes: f64| ByteSize(bytes as u64).to_string();

    table.heading = Some(["DEVICE", "FAMILY", "BANDWIDTH", "MEMORY", "HOST LINK"]);
    for device in found.devices() {
        let (bandwidth, memory) = (&device.bytes_per_second, device.memory_bytes.as_ref());
        let bytes = memory.map_or("".into(), |bytes| size(bytes.value));
        let note = device.note.as_ref().map(|note| format!("({note})"));
        let rest = Vec::from_iter(device.host_link.clone().into_iter().chain(note)).join(" ");
        let cells = [&*device.name, &device.family, &rate(bandwidth.value), &bytes, &rest];
        table.row(cells, &[("bandwidth", Some(bandwidth)), ("memory", memory)])?;
    }
    table.heading = Some(["FAMILY", "BACK END", "EFFICIENCY", "PER LAYER", "ERROR"]);
    for family in found.families() {
        for (backend, fit) in &family.backends {
            let efficiency = format!("{:.2}", fit.efficiency.value);
            let (layer, error) =
                (&fit.seconds_per_layer, format!("{:.0}%", 100.0 * fit.error.value));
            let figures =
                [("efficiency", &fit.efficiency), ("per layer", layer), ("error", &fit.error)];
            let cells = [&*family.id, backend, &efficiency, &duration(layer.value), &error];
            table.row(cells, &figures.map(|(name, figure)| (name, Some(figure))))?;
        }
    }
    table.heading = Some(["LINK", "KIND", "RATE", "LATENCY", "BASIS"]);
    for link in found.links() {
        let (sustained, latency) = (&link.bytes_per_second, link.latency_seconds.as_ref());
        let (kind, basis) = (link.kind.to_string(), sustained.basis.to_string());
        let time = latency.map_or("".into(), |seconds| duration(seconds.value));
        let cells = [&*link.name, &kind, &rate(sustained.value), &time, &basis];
        table.row(cells, &[("rate", Some(sustained)), ("latency", latency)])?;
    }
    table.heading = Some(["CLASS", "VENDOR", "BANDWIDTH", "EFFICIENCY", "LABEL"]);
    for class in found.classes() {
        let (bandwidth, share) =
            (rate(class.mem_bandwidth_gbps * 1e9), format!("{:.2}", class.efficiency));
        table.row([&class.id, &class.vendor, &bandwidth, &share, &class.label], &[])?;
        if with_sources {
            writeln!(
                table.text,
                "    {}\n    {}",
                class.sources.bandwidth, class.sources.efficiency
            )?;
        }
    }
    table.heading = Some(["MEASURED ON", "BACK END", "TOKENS/S", "WEIGHTS", "LAYERS"]);
    for made in found.measurements() {
        let (speed, layers) = (made.tokens_per_second.to_string(), made.layers.to_string());
        let weights = size(made.weight_bytes as f64);
        table.row([&made.device, &made.backend, &speed, &weights, &layers], &[])?;
    }
    Ok(text)
}

/// A size such as `24GiB` or `4900000000`, above zero.
pub(crate) fn size(text: &str) -> Result<u64> {
    let ByteSize(bytes) = text.trim().parse().ok().context("expected a size such as 24GiB")?;
    // The parser saturates.
    ensure!((1..u64::MAX).contains(&bytes), "the size is zero or overflows");
    Ok(bytes)
}

/// The same for a memory, where a small bare number is a unit forgotten.
pub(crate) fn memory_size(text: &str) -> Result<u64> {
    let bytes = size(text)?;
    ensure!(bytes >= 1 << 16, "that is only {bytes} bytes: give a unit, as in 64GiB");
    Ok(bytes)
}
