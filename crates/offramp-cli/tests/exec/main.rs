//! `offramp exec`, with a stand-in for its library and no llama.cpp.

mod doctor;
mod library;
mod options;
mod process;
mod programs;
mod rig;
mod suggestion;
