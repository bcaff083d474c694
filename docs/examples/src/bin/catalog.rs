//! A catalog overlay: a card that the catalog lacks, and then a measurement of it.

use offramp_catalog::{Catalog, Error, Match, Workload};

const CARD: &str = r#"{
  "version": 1,
  "devices": [
    {"name": "Prototype 9", "family": "nvidia-gddr", "bytes_per_second": 2e12, "memory_bytes": 51539607552}
  ]
}"#;

const MEASUREMENT: &str = r#"{
  "version": 1,
  "measurements": [
    {"device": "Prototype 9", "backend": "llamacpp", "weight_bytes": 4900000000, "layers": 32, "tokens_per_second": 200}
  ]
}"#;

fn main() -> Result<(), Error> {
    let mut catalog = Catalog::builtin();
    let llama_8b = Workload::new("llamacpp", 4_900_000_000, 32);
    assert!(catalog.estimate("Prototype 9", None, &llama_8b).is_err());

    // The card takes its family's efficiency.
    catalog.overlay(CARD)?;
    let fitted = catalog.estimate("prototype 9", None, &llama_8b)?;
    assert_eq!(fitted.matched_by, Match::Name);

    catalog.overlay(MEASUREMENT)?;
    let measured = catalog.estimate("Prototype 9", None, &llama_8b)?;
    assert_eq!(measured.matched_by, Match::Measurement);
    assert_eq!(measured.tokens_per_second.round(), 200.0);
    println!("{:.0} tokens/s from its family, and 200 once measured", fitted.tokens_per_second);
    Ok(())
}
