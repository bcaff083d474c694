//! What one part has found.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Outcome {
    pub(crate) passed: u64,
    /// Each check that failed, with the end of its output.
    pub(crate) failed: BTreeMap<String, String>,
    /// Each check that this host lacks something for, with what that is.
    pub(crate) not_run: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(crate) results: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Passed,
    Failed,
    NotRun,
}

impl Outcome {
    pub(crate) fn stopped(cause: &anyhow::Error) -> Self {
        Self { failed: [("start".into(), format!("{cause:#}"))].into(), ..Self::default() }
    }

    pub(crate) fn check(&mut self, name: impl Display, holds: bool, finding: impl Display) {
        match holds {
            true => self.passed += 1,
            false => _ = self.failed.insert(name.to_string(), finding.to_string()),
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed.extend(other.failed);
        self.not_run.extend(other.not_run);
    }

    pub(crate) fn status(&self) -> Status {
        match (self.failed.len(), self.passed) {
            (1.., _) => Status::Failed,
            (0, 0) => Status::NotRun,
            (0, 1..) => Status::Passed,
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut value = json!(self);
        value["status"] = json!(self.status());
        value
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failed, not_run, .. } = self;
        write!(f, "{passed} passed, {} failed, {} not run", failed.len(), not_run.len())?;
        for (word, checks) in [("failed", failed), ("not run", not_run)] {
            for (name, finding) in checks {
                // The status of the program that failed comes last, after the cause.
                let cause = finding
                    .lines()
                    .rfind(|line| !line.is_empty() && !line.starts_with("exit status"));
                write!(f, "\n  {word}: {name}: {}", cause.unwrap_or_default())?;
            }
        }
        Ok(())
    }
}
