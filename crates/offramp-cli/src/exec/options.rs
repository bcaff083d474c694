use std::ffi::OsString;

use bytesize::ByteSize;
use clap::{Args, ValueHint};
use offramp::Budget;

use super::outputs::Outputs;
use crate::tiers::{TierOptions, parse_size};

#[derive(Args)]
pub(crate) struct Options {
    /// The program and its arguments. Its standard input and output, signals and exit status are its own
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
    /// Memory for weights: a size such as 6GiB, or a share of the model such as 25% [default: from free memory]
    #[arg(long, value_name = "SIZE|N%")]
    pub(super) budget: Option<Budget>,
    /// The most that the whole process has resident, such as 12GiB. Weights get what the program's own buffers leave
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(super) memory: Option<ByteSize>,
    /// Make the mapped weights unreadable, so that any use outside the budget ends the program
    #[arg(long)]
    pub(super) strict: bool,
    /// Leave out the line at the start and the closing table
    #[arg(long)]
    pub(super) quiet: bool,
    #[command(flatten)]
    pub(super) outputs: Outputs,
    #[command(flatten)]
    pub(super) tiers: TierOptions,
}
