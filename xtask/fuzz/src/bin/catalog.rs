//! An overlay in our format or rigspark's, through to estimates.
#![no_main]

use offramp_catalog::{Catalog, PerfDataset, Workload};

const BASE: &str = include_str!("../../../../crates/offramp-catalog/tests/hardware-v1.json");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, mut catalog) = (String::from_utf8_lossy(input), Catalog::default());
    catalog.overlay(BASE).unwrap();
    if let Err(refusal) = catalog.overlay(&text) {
        assert!(!refusal.to_string().contains(char::is_control), "{refusal:?}");
        return assert!(catalog.to_json() == BASE && catalog.classes().is_empty());
    }
    let mut saved = Catalog::default();
    saved.overlay(&catalog.to_json()).unwrap();
    let counts = |of: &Catalog| {
        [of.families().len(), of.devices().len(), of.links().len(), of.measurements().len()]
    };
    assert_eq!(counts(&saved), counts(&catalog));
    if let Ok(classes) = PerfDataset::parse(&text) {
        let saved = PerfDataset::parse(&classes.to_json()).unwrap();
        assert_eq!(saved.classes().len(), classes.classes().len());
    }

    let listed = catalog.devices().iter().map(|device| device.name.as_str());
    assert!(listed.clone().all(|name| catalog.device(name).is_ok()));
    for name in listed.chain(["Apple M9", "NVIDIA X1", "cpu"]) {
        for backend in ["llamacpp", "vllm", "mlx"] {
            let work = Workload::new(backend, 1 << 30, 8);
            let Ok(speed) = catalog.estimate(name, Some(32 << 30), &work) else { continue };
            let band = [
                speed.low_tokens_per_second,
                speed.tokens_per_second,
                speed.high_tokens_per_second,
            ];
            assert!(band.iter().all(|end| (0.0..f64::INFINITY).contains(end)), "{speed:?}");
        }
    }
});
