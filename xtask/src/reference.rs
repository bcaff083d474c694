//! Has transformers answer freshly generated cases, and holds Offramp to those answers.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::Args;
use offramp_testing::process::complete;

use crate::cargo::cargo;
use crate::python::interpreter;

const OUTPUT: &str = "target/reference";
/// Each generator, and the file that its test reads.
const GENERATORS: [(&str, &str); 3] = [
    ("crates/offramp/tests/reference/folders.py", "folders.json"),
    ("crates/offramp-model/tests/reference/templates.py", "templates.json"),
    ("crates/offramp-model/tests/reference/tokenizer_folders.py", "tokenizers.json"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// How many cases of each kind to generate
    #[arg(long, default_value_t = 1000, value_name = "N")]
    count: u32,
    /// The same seed gives the same cases
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u32,
}

pub(crate) fn run(Options { count, seed }: &Options) -> Result<()> {
    fs::create_dir_all(OUTPUT)?;
    let (python, output) = (interpreter()?, Path::new(OUTPUT).canonicalize()?);
    for (script, file) in GENERATORS {
        let options = [format!("--seed={seed}"), format!("--count={count}")];
        complete(Command::new(&python).arg(script).args(options).arg(output.join(file)))?;
    }
    let mut tests = cargo("test --workspace --test folders --test text -- --nocapture");
    complete(tests.env("OFFRAMP_REFERENCE_DIR", output))
}
