#![doc = include_str!("../README.md")]
// A test program must keep the C library's own functions, so it has none of the hooks.
#![cfg_attr(test, allow(dead_code))]

mod addresses;
mod engine;
mod headers;
#[cfg(not(test))]
mod hooks;
mod library;
mod limit;
mod messages;
mod models;
mod own_memory;
mod reporter;
mod settings;
mod summary;
mod supplier;
