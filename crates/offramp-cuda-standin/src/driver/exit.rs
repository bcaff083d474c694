//! The driver shuts down with the process. A call after that may crash a real one, and ends this one.

use std::ffi::c_int;
use std::sync::Once;
use std::time::Duration;
use std::{process, thread};

use super::{DRIVER, Driver};

// SAFETY: this is libc's signature.
unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

pub(crate) fn watch() {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = atexit(shut_down));
}

extern "C" fn shut_down() {
    // A forked child may have inherited the lock.
    let Some(mut driver) = DRIVER.try_lock_for(Duration::from_secs(1)) else { return };
    driver.has_shut_down = true;
    let time = Duration::from_micros(driver.controls.get("exit_micros"));
    drop(driver);
    thread::sleep(time);
}

impl Driver {
    pub(crate) fn abort_if_shut_down(&self, function: &str) {
        if self.has_shut_down {
            eprintln!("stand-in driver: {function}: the driver has shut down with the process");
            process::abort();
        }
    }
}
