//! Classes of hardware by capacity, in rigspark's JSON.

mod rules;

use std::collections::BTreeMap;

pub(crate) use rules::{KINDS, VENDORS};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::error::require;
use crate::json::{self, number};

/// A catalog in rigspark's format, valid by rigspark's rules.
#[derive(Clone, Debug, PartialEq)]
pub struct PerfDataset(Document);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    schema_version: u8,
    generated_at: String,
    classes: Vec<PerfClass>,
}

/// The hardware of one vendor and kind whose memory is within a range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PerfClass {
    /// Lower-case letters, digits and hyphens.
    pub id: String,
    /// Its name for people.
    pub label: String,
    /// `apple`, `nvidia`, `amd`, `intel` or `none`.
    pub vendor: String,
    /// `discrete`, `unified` or `cpu`.
    pub kind: String,
    /// Its memory's bandwidth, in decimal gigabytes a second.
    #[serde(rename = "memBandwidthGBps", serialize_with = "number")]
    pub mem_bandwidth_gbps: f64,
    /// The share of that bandwidth at which decoding reads weights.
    #[serde(serialize_with = "number")]
    pub efficiency: f64,
    /// The same for each back end that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efficiency_by_backend: Option<BTreeMap<String, f64>>,
    /// The least memory in the class.
    #[serde(serialize_with = "number")]
    pub min_bytes: f64,
    /// The least memory above it.
    #[serde(serialize_with = "number")]
    pub max_bytes: f64,
    /// Where its figures come from.
    pub sources: PerfSources,
}

/// Where a [`PerfClass`]'s figures come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PerfSources {
    /// The bandwidth's source.
    pub bandwidth: String,
    /// The efficiency's source.
    pub efficiency: String,
    /// A source for each of [`PerfClass::efficiency_by_backend`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efficiency_by_backend: Option<BTreeMap<String, BackendSource>>,
}

/// Where one back end's efficiency comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackendSource {
    /// The efficiency, again.
    #[serde(serialize_with = "number")]
    pub value: f64,
    /// `session-verified` or `spec-grade`.
    pub trust_tier: String,
    /// The size of the model that it holds for.
    #[serde(serialize_with = "number")]
    pub basis_bytes_per_token: f64,
    /// Where to read more.
    pub url: String,
}

impl PerfDataset {
    /// The built-in classes by capacity, which rigspark can load.
    pub fn builtin() -> Self {
        Self::parse(include_str!("../../generated/classes.json")).expect("codegen validates it")
    }

    /// Validates `classes`. `generated_at` is an RFC 3339 time that ends in `Z`.
    pub fn new(generated_at: impl Into<String>, classes: Vec<PerfClass>) -> Result<Self, Error> {
        rules::accept(Document { schema_version: 1, generated_at: generated_at.into(), classes })
            .map(Self)
    }

    /// Reads and validates up to 16 MiB of JSON, and strips terminal escapes from its free text.
    pub fn parse(text: &str) -> Result<Self, Error> {
        /// Read first, because another version's fields may not parse.
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "a catalog")]
        struct Head {
            schema_version: u8,
        }
        let Head { schema_version } = json::parse(text)?;
        require!(schema_version == 1, "schemaVersion is {schema_version}, and only 1 is supported");
        let document = json::parse(text)?;
        require!(!has_null(&json::parse(text)?), "a field is null: leave it out instead");
        rules::accept(document).map(Self)
    }

    /// The JSON that [`parse`](Self::parse) and rigspark read.
    pub fn to_json(&self) -> String {
        json::write(&self.0)
    }

    /// When it was made.
    pub fn generated_at(&self) -> &str {
        &self.0.generated_at
    }

    /// Its classes, in order.
    pub fn classes(&self) -> &[PerfClass] {
        &self.0.classes
    }

    /// The class of this vendor and kind whose range has `memory_bytes`.
    pub fn class_for(&self, vendor: &str, kind: &str, memory_bytes: u64) -> Option<&PerfClass> {
        self.classes().iter().find(|class| {
            (class.vendor.as_str(), class.kind.as_str()) == (vendor, kind)
                && class.covers(memory_bytes)
        })
    }
}

impl PerfClass {
    /// The back end's own efficiency. Only `ollama` and `llamacpp` fall back on the class's.
    pub fn efficiency_for(&self, backend: &str) -> Option<f64> {
        let own = self.efficiency_by_backend.as_ref().and_then(|by_name| by_name.get(backend));
        own.copied().or(["ollama", "llamacpp"].contains(&backend).then_some(self.efficiency))
    }

    pub(crate) fn covers(&self, memory_bytes: u64) -> bool {
        (self.min_bytes..self.max_bytes).contains(&(memory_bytes as f64))
    }
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(values) => values.iter().any(has_null),
        Value::Object(fields) => fields.values().any(has_null),
        other => other.is_null(),
    }
}
