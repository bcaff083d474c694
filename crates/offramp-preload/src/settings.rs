//! The options of `offramp exec`, from the variables that it sets.

use std::env;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use offramp::transfer::IoMode;
use offramp::{Budget, Pick};

use crate::messages::{print, refuse};

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) budget: Option<Budget>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) is_strict: bool,
    pub(crate) is_quiet: bool,
    pub(crate) stats: Option<PathBuf>,
    pub(crate) report: Option<PathBuf>,
    pub(crate) chrome_trace: Option<PathBuf>,
    pub(crate) routing: Option<PathBuf>,
    pub(crate) io_mode: IoMode,
    pub(crate) numa_node: Pick<u32>,
    pub(crate) nic: Pick<String>,
    pub(crate) remote: Option<String>,
}

pub(crate) fn settings() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
        budget: parsed("BUDGET"),
        memory_bytes: parsed("MEMORY"),
        is_strict: variable("STRICT").is_some(),
        is_quiet: variable("QUIET").is_some(),
        stats: variable("STATS"),
        report: variable("REPORT"),
        chrome_trace: variable("CHROME_TRACE"),
        routing: variable("SAVE_ROUTING"),
        io_mode: match parsed::<String>("IO").as_deref() {
            Some("threads") => IoMode::Threads,
            Some("buffered") => IoMode::Buffered,
            _ => IoMode::IoUring,
        },
        numa_node: parsed("NUMA_NODE").unwrap_or_default(),
        nic: parsed("NIC").unwrap_or_default(),
        remote: parsed("REMOTE"),
    });
    &SETTINGS
}

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(format!("OFFRAMP_EXEC_{name}")).map(PathBuf::from)
}

fn parsed<T: FromStr>(name: &str) -> Option<T> {
    let parsed = variable(name)?.to_str().and_then(|text| text.parse().ok());
    Some(parsed.unwrap_or_else(|| {
        refuse(format_args!("OFFRAMP_EXEC_{name} is not valid: let `offramp exec` set it"))
    }))
}

impl Settings {
    /// Whether the user has asked for something that only a model under Offramp can give.
    pub(crate) fn asks_for_offloading(&self) -> bool {
        let files = [&self.report, &self.chrome_trace, &self.routing];
        self.budget.is_some()
            || self.memory_bytes.is_some()
            || self.is_strict
            || files.iter().any(|it| it.is_some())
    }
}

/// Prints `line`, unless the user has asked for errors only.
pub(crate) fn note(line: impl Display) {
    if !settings().is_quiet {
        print([line]);
    }
}
