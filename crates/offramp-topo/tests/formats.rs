//! A stored topology with a value in every field, which no one source gives.

use offramp_topo::Topology;
use serde_json::Value;

const GOLDEN: &str = include_str!("every-field-v1.json");

#[test]
fn every_field_of_version_1_is_read_and_written_back() {
    let written = serde_json::to_value(Topology::parse(GOLDEN).unwrap()).unwrap();
    assert_eq!(written, serde_json::from_str::<Value>(GOLDEN).unwrap());
}

#[test]
fn fields_from_a_later_release_are_ignored() {
    let added = GOLDEN.replace("\"cpus\":", "\"added\": [1], \"cpus\":");
    let added = added.replace("\"gpus\":", "\"added\": {}, \"gpus\":");
    assert_eq!(Topology::parse(&added).unwrap(), Topology::parse(GOLDEN).unwrap());
}
