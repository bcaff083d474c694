//! What tests can set, inject and count.

use std::collections::HashMap;
use std::env;
use std::ffi::{CStr, c_char};
use std::time::Duration;

use fastrand::Rng;

use super::DRIVER;
use crate::status::{Code, Refusal, Status};

const DEFAULTS: [(&str, u64); 11] = [
    ("seed", 0),
    ("max_delay_micros", 200),
    // Added to the time of every copy.
    ("copy_micros", 0),
    // How long the process lives on after the driver has shut down.
    ("exit_micros", 0),
    ("version", 13000),
    ("devices", 2),
    ("memory_bytes", 4 << 30),
    ("max_registration_bytes", u64::MAX),
    ("peer_access", 1),
    ("dma_buf", 1),
    // Whether a device can use the host's address of registered memory. Under WSL 2 it cannot.
    ("host_pointers", 1),
];

pub(crate) struct Controls {
    settings: HashMap<&'static str, u64>,
    counts: HashMap<&'static str, u64>,
    /// For a function, how many more calls succeed, and the code of the one after them.
    failures: HashMap<String, (u64, Code)>,
    pub(crate) rng: Rng,
}

impl Default for Controls {
    fn default() -> Self {
        let mut controls = Self {
            settings: DEFAULTS.into(),
            counts: HashMap::new(),
            failures: HashMap::new(),
            rng: Rng::with_seed(0),
        };
        for pair in env::var("OFFRAMP_CUDA_STANDIN").unwrap_or_default().split_whitespace() {
            let set = pair
                .split_once('=')
                .and_then(|(name, text)| controls.set(name, text.parse().ok()?));
            set.unwrap_or_else(|| panic!("OFFRAMP_CUDA_STANDIN has no setting like {pair:?}"));
        }
        controls
    }
}

impl Controls {
    pub(crate) fn get(&self, name: &str) -> u64 {
        self.settings[name]
    }

    fn set(&mut self, name: &str, value: u64) -> Option<()> {
        *self.settings.get_mut(name)? = value;
        if name == "seed" {
            self.rng.seed(value);
        }
        Some(())
    }

    pub(crate) fn count(&mut self, name: &'static str, amount: u64) {
        *self.counts.entry(name).or_default() += amount;
    }

    /// Half of all work starts at once, so that a stream can also be early.
    pub(crate) fn delay(&mut self) -> Duration {
        let most = self.get("max_delay_micros");
        Duration::from_micros(self.rng.u64(..=most) * u64::from(self.rng.bool()))
    }

    pub(crate) fn injected_failure(&mut self, function: &str) -> Status {
        match self.failures.get_mut(function) {
            Some(&mut (0, code)) => {
                self.failures.remove(function);
                return Err(Refusal::Plain(code));
            }
            Some((spared, _)) => *spared -= 1,
            None => {}
        }
        Ok(())
    }
}

/// # Safety
///
/// `text` must be a C string that outlives the result.
pub(crate) unsafe fn text_at<'a>(text: *const c_char) -> &'a str {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn standin_reset() {
    DRIVER.lock().controls = Controls::default();
}

/// Says whether there is such a setting.
#[unsafe(no_mangle)]
unsafe extern "C" fn standin_set(name: *const c_char, value: u64) -> bool {
    // SAFETY: the caller passes a C string.
    DRIVER.lock().controls.set(unsafe { text_at(name) }, value).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standin_fail(function: *const c_char, spared_calls: u64, code: Code) {
    // SAFETY: the caller passes a C string.
    let function = unsafe { text_at(function) };
    DRIVER.lock().controls.failures.insert(function.into(), (spared_calls, code));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standin_count(name: *const c_char) -> u64 {
    let driver = DRIVER.lock();
    // SAFETY: the caller passes a C string.
    match unsafe { text_at(name) } {
        "allocated_bytes" => driver.allocations.values().map(|held| held.bytes).sum(),
        "registered_bytes" => driver.registrations.values().map(|held| held.bytes).sum(),
        name => driver.controls.counts.get(name).copied().unwrap_or(0),
    }
}
