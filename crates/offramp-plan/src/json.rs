//! Traces, machines and timelines as JSON, in which tensors and tiers go by name.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::error::require;
use crate::trace::step_label;
use crate::{Access, Error, ErrorKind, Link, Machine, Move, Stay, Tensor, Timeline, Trace};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with \"version\", \"tensors\" and \"steps\"")]
struct TraceFile {
    version: Number,
    tensors: Vec<TensorEntry>,
    steps: Vec<StepEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a tensor")]
struct TensorEntry {
    name: String,
    bytes: Number,
    persistent: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a step")]
struct StepEntry {
    #[serde(default)]
    name: String,
    seconds: f64,
    reads: Vec<String>,
    writes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with \"version\", \"tiers\" and \"links\"")]
struct MachineFile {
    version: Number,
    tiers: Vec<TierEntry>,
    links: Vec<LinkEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a tier")]
struct TierEntry {
    name: String,
    bytes: Number,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a link")]
struct LinkEntry {
    from: String,
    to: String,
    bytes_per_second: f64,
    latency_seconds: f64,
}

#[derive(Serialize)]
struct TimelineFile<'a> {
    version: u64,
    steps: Vec<SpanEntry>,
    moves: Vec<MoveEntry<'a>>,
    stays: Vec<StayEntry<'a>>,
}

#[derive(Serialize)]
struct SpanEntry {
    start: f64,
    end: f64,
}

#[derive(Serialize)]
struct MoveEntry<'a> {
    tensor: &'a str,
    from: &'a str,
    to: &'a str,
    start: f64,
    end: f64,
}

#[derive(Serialize)]
struct StayEntry<'a> {
    tensor: &'a str,
    tier: &'a str,
    start: f64,
    end: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
}

impl Trace {
    /// Reads `{"version": 1, "tensors": [{"name", "bytes", "persistent"}], "steps": [{"name",
    /// "seconds", "reads", "writes"}]}`. A tensor that a step writes but does not read is
    /// overwritten whole.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let file: TraceFile = parse(text, "trace")?;
        let indices = index(file.tensors.iter().map(|tensor| &*tensor.name), "tensors")?;
        let mut trace = Self::default();
        for TensorEntry { name, bytes, persistent } in &file.tensors {
            let bytes = size(bytes, "tensor", name)?;
            trace.add_named_tensor(name, Tensor { bytes, persistent: *persistent, home: None });
        }
        for (number, step) in file.steps.into_iter().enumerate() {
            let reads = step.reads.iter().map(|name| (name, Access::Read));
            let mut listed = Vec::new();
            for (name, access) in
                reads.chain(step.writes.iter().map(|name| (name, Access::Overwrite)))
            {
                let tensor = indices.get(&**name).ok_or_else(|| {
                    invalid(format!(
                        "{} uses unknown tensor {name:?}",
                        step_label(number, &step.name)
                    ))
                })?;
                listed.push((*tensor, access));
            }
            listed.sort_unstable();
            let accesses = listed.chunk_by(|a, b| a.0 == b.0).map(|same| match same {
                [first, .., last] if first != last => (first.0, Access::Update),
                _ => same[0],
            });
            trace.add_named_step(step.name, step.seconds, accesses);
        }
        trace.validate_alone()?;
        Ok(trace)
    }

    /// What [`from_json`](Self::from_json) reads. A name that repeats gains a number. Homes are left
    /// out, because they belong to one machine.
    ///
    /// # Panics
    ///
    /// If a step uses a tensor that the trace lacks.
    pub fn to_json(&self) -> String {
        let names = self.distinct_names();
        let tensors = self.tensors.iter().zip(&names).map(|(tensor, name)| TensorEntry {
            name: name.clone(),
            bytes: tensor.bytes.into(),
            persistent: tensor.persistent,
        });
        let steps = self.steps.iter().enumerate().map(|(index, step)| {
            let those = |chosen: fn(Access) -> bool| {
                let accesses = step.accesses.iter().filter(|(_, access)| chosen(*access));
                accesses.map(|&(tensor, _)| names[tensor].clone()).collect()
            };
            let (name, seconds) = (self.step_name(index).into(), step.seconds);
            StepEntry { name, seconds, reads: those(Access::reads), writes: those(Access::writes) }
        });
        write(&TraceFile {
            version: VERSION.into(),
            tensors: tensors.collect(),
            steps: steps.collect(),
        })
    }

    fn distinct_names(&self) -> Vec<String> {
        distinct((0..self.tensors.len()).map(|index| self.tensor_name(index)))
    }
}

impl Machine {
    /// Reads `{"version": 1, "tiers": [{"name", "bytes"}], "links": [{"from", "to",
    /// "bytes_per_second", "latency_seconds"}]}`.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let file: MachineFile = parse(text, "machine")?;
        let indices = index(file.tiers.iter().map(|tier| &*tier.name), "tiers")?;
        let mut machine = Self::default();
        for TierEntry { name, bytes } in &file.tiers {
            machine.add_tier(name, size(bytes, "tier", name)?);
        }
        for (number, link) in file.links.iter().enumerate() {
            let tier = |name: &str| {
                let unknown = || invalid(format!("link {number} joins unknown tier {name:?}"));
                indices.get(name).copied().ok_or_else(unknown)
            };
            let (from, to) = (tier(&link.from)?, tier(&link.to)?);
            machine.add_link(Link::new(from, to, link.bytes_per_second, link.latency_seconds));
        }
        machine.validate()?;
        Ok(machine)
    }

    /// What [`from_json`](Self::from_json) reads. A name that repeats gains a number.
    ///
    /// # Panics
    ///
    /// If a link joins a tier that the machine lacks.
    pub fn to_json(&self) -> String {
        let names = self.distinct_names();
        let tiers = self.tiers.iter().zip(&names);
        let tiers =
            tiers.map(|(tier, name)| TierEntry { name: name.clone(), bytes: tier.bytes.into() });
        let links = self.links.iter().map(|link| LinkEntry {
            from: names[link.from].clone(),
            to: names[link.to].clone(),
            bytes_per_second: link.bytes_per_second.min(f64::MAX),
            latency_seconds: link.latency_seconds,
        });
        write(&MachineFile {
            version: VERSION.into(),
            tiers: tiers.collect(),
            links: links.collect(),
        })
    }

    fn distinct_names(&self) -> Vec<String> {
        distinct(self.tiers.iter().map(|tier| tier.name.as_str().into()))
    }
}

impl Timeline {
    /// Writes `{"version": 1, "steps": [{"start", "end"}], "moves": [{"tensor", "from", "to",
    /// "start", "end"}], "stays": [{"tensor", "tier", "start", "end", "offset"}]}`.
    ///
    /// # Panics
    ///
    /// If it refers to a tensor or a tier that `trace` or `machine` lacks.
    pub fn to_json(&self, trace: &Trace, machine: &Machine) -> String {
        let (tensors, tiers) = (trace.distinct_names(), machine.distinct_names());
        let steps = self.steps.iter().map(|span| SpanEntry { start: span.start, end: span.end });
        let moves = self.moves.iter().map(|&Move { tensor, from, to, start, end }| MoveEntry {
            tensor: &tensors[tensor],
            from: &tiers[from],
            to: &tiers[to],
            start,
            end,
        });
        let stays = self.stays.iter().map(|&Stay { tensor, tier, start, end, offset }| StayEntry {
            tensor: &tensors[tensor],
            tier: &tiers[tier],
            start,
            end,
            offset,
        });
        let (steps, moves, stays) = (steps.collect(), moves.collect(), stays.collect());
        write(&TimelineFile { version: VERSION, steps, moves, stays })
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidData, message)
}

fn parse<T: DeserializeOwned>(text: &str, what: &str) -> Result<T, Error> {
    /// Read first, because another version's entries may not parse.
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Header {
        version: Value,
    }
    let text = text.trim_start_matches('\u{feff}');
    let malformed = |cause| invalid(format!("not a {what}: {cause}"));
    let Header { version } = serde_json::from_str(text).map_err(malformed)?;
    require!(
        version.as_f64() == Some(VERSION as f64),
        InvalidData,
        "the {what} has version {version}, and only version {VERSION} is known"
    );
    serde_json::from_str(text).map_err(malformed)
}

fn write(file: &impl Serialize) -> String {
    serde_json::to_string(file).expect("structs of strings and numbers always serialise") + "\n"
}

fn index<'a>(
    names: impl Iterator<Item = &'a str>,
    what: &str,
) -> Result<HashMap<&'a str, usize>, Error> {
    let mut indices = HashMap::new();
    for (index, name) in names.enumerate() {
        require!(!name.is_empty(), InvalidData, "entry {index} of the {what} has no name");
        let first = indices.insert(name, index).is_none();
        require!(first, InvalidData, "two {what} are named {name:?}");
    }
    Ok(indices)
}

/// Scripts often write a size as a float, such as `4e10`.
fn size(number: &Number, what: &str, name: &str) -> Result<u64, Error> {
    let whole = |bytes: &f64| bytes.fract() == 0.0 && (0.0..u64::MAX as f64).contains(bytes);
    number.as_u64().or_else(|| number.as_f64().filter(whole).map(|bytes| bytes as u64)).ok_or_else(
        || {
            invalid(format!(
                "{what} {name:?} has {number} bytes, which is negative, not whole or overflows"
            ))
        },
    )
}

fn distinct<'a>(names: impl Iterator<Item = Cow<'a, str>>) -> Vec<String> {
    let mut taken = HashSet::new();
    let names = names.enumerate().map(|(index, name)| {
        let mut name = name.into_owned();
        while name.is_empty() || !taken.insert(name.clone()) {
            name = format!("{name}#{index}");
        }
        name
    });
    names.collect()
}
