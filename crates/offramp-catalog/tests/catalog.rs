//! Lookup, estimates and overlays.

use offramp_catalog::{Catalog, ErrorKind, LinkKind, Match, Workload};
use serde_json::json;

const GOLDEN: &str = include_str!("hardware-v1.json");
const GIB: u64 = 1 << 30;

fn llama() -> Workload {
    Workload::new("llamacpp", 4_000_000_000, 32)
}

#[test]
fn every_name_finds_its_device_whatever_its_case_and_spacing() {
    let (catalog, rng) = (Catalog::builtin(), &mut fastrand::Rng::with_seed(0));
    for device in catalog.devices() {
        for name in device.aliases.iter().chain([&device.name]) {
            let typed = String::from_iter(name.chars().map(|letter| match letter {
                ' ' | '-' => ["", "  ", "_", "\u{a0}"][rng.usize(..4)].to_owned(),
                _ if rng.bool() => letter.to_lowercase().to_string(),
                _ => letter.to_uppercase().to_string(),
            }));
            assert_eq!(catalog.device(&typed).unwrap(), device, "{typed}");
        }
        let estimate = catalog.estimate(&device.name, None, &llama()).unwrap();
        assert!(estimate.low_tokens_per_second < estimate.tokens_per_second);
        assert!(estimate.tokens_per_second < estimate.high_tokens_per_second);
        assert!(estimate.high_tokens_per_second <= device.bytes_per_second.value / 4e9);
    }
    for (typed, name) in [("4090", "RTX 4090"), ("AMD Radeon RX 7900 XTX", "RX 7900 XTX")] {
        assert_eq!(catalog.device(typed).unwrap().name, name);
    }
    assert_eq!(catalog.device_by_pci_id("nvidia", 0x2684).unwrap().name, "RTX 4090");
    assert!(
        catalog.device_by_pci_id("amd", 0x2684).is_none() && catalog.device("RX 4090").is_err()
    );
}

#[test]
fn an_unknown_name_suggests_the_nearest() {
    let catalog = Catalog::builtin();
    for (typed, first) in [("RTX 4009", "RTX 4090"), ("h100", "H100 "), ("m3 max", "M3 Max 30c")] {
        let error = catalog.device(typed).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownName);
        assert!(error.to_string().contains(&format!("nearest are {first}")), "{error}");
    }
    assert!(catalog.device("").is_err());
    assert!(catalog.device("A100").unwrap_err().to_string().contains("more than one"));
    assert!(catalog.device(&"x".repeat(100_000)).unwrap_err().to_string().len() < 300);
    assert!(catalog.drive("PCIe 4.0 x4").unwrap_err().to_string().contains("NVMe PCIe 4.0"));
}

#[test]
fn the_built_in_catalog_is_valid_and_has_every_kind_of_link() {
    let (builtin, mut copy) = (Catalog::builtin(), Catalog::default());
    copy.overlay(&builtin.to_json()).unwrap();
    assert_eq!(copy.devices(), builtin.devices());
    for kind in [LinkKind::Pcie, LinkKind::NvLink, LinkKind::C2c, LinkKind::Nic, LinkKind::Drive] {
        assert!(builtin.links().iter().any(|link| link.kind == kind));
    }
    let found = builtin.search("h 100");
    assert_eq!((found.devices().len(), found.families().len(), found.links().len()), (3, 1, 0));
}

#[test]
fn our_format_is_written_back_the_same() {
    let mut catalog = Catalog::default();
    catalog.overlay(GOLDEN).unwrap();
    assert_eq!(catalog.to_json(), GOLDEN);
    // 1 GB at half of 100 GB/s, and 20 layers of a millisecond.
    let estimate = catalog.estimate("zed", None, &Workload::new("Ollama", 1_000_000_000, 20));
    assert!((estimate.unwrap().tokens_per_second - 25.0).abs() < 1e-9);
    let measured = catalog.estimate("zed", None, &Workload::new("vLLM", 2_000_000_000, 20));
    assert!((measured.unwrap().tokens_per_second - 40.25).abs() < 1e-9);
    let unknown = catalog.estimate("zed", None, &Workload::new("mlx", 1, 1));
    assert_eq!(unknown.unwrap_err().kind(), ErrorKind::UnknownBackend);
}

#[test]
fn lookup_goes_by_measurement_then_name_then_capacity() {
    let mut catalog = Catalog::builtin();
    let matched = |catalog: &Catalog, name, gib| {
        catalog.estimate(name, Some(gib * GIB), &llama()).map(|found| found.matched_by).ok()
    };
    assert_eq!(matched(&catalog, "RTX 4090", 24), Some(Match::Name));
    for (name, gib) in [("NVIDIA X1", 24), ("NVIDIA X1", 288), ("Radeon X", 16), ("cpu", 64)] {
        assert_eq!(matched(&catalog, name, gib), Some(Match::Capacity));
    }
    assert_eq!(matched(&catalog, "X1", 24), None);

    let made = |weight_bytes: u64, speed| json!({"device": "4090", "backend": "llama.cpp", "weight_bytes": weight_bytes, "layers": 32, "tokens_per_second": speed});
    let measurements = [made(16_000_000_000, 10.0), made(4_000_000_000, 100.0)];
    catalog.overlay(&json!({"version": 1, "measurements": measurements}).to_string()).unwrap();
    let estimate = catalog.estimate("NVIDIA GeForce RTX 4090", None, &llama()).unwrap();
    assert!(
        estimate.matched_by == Match::Measurement
            && (estimate.tokens_per_second - 100.0).abs() < 1e-9
    );
    assert_eq!(matched(&catalog, "RTX 4080", 16), Some(Match::Name));

    catalog.overlay(include_str!("classes-v1.json")).unwrap();
    assert_eq!(catalog.estimate("Apple M9", Some(GIB << 5), &llama()).unwrap().device, "Large");
}

#[test]
fn an_overlay_replaces_by_name_or_changes_nothing() {
    let mut catalog = Catalog::builtin();
    let device =
        |name, family, rate| json!({"name": name, "family": family, "bytes_per_second": rate});
    let document = |devices: &[_]| json!({"version": 1, "devices": devices}).to_string();
    catalog.overlay(&document(&[device("rtx4000ada", "nvidia-gddr", 2e11)])).unwrap();
    let replaced = catalog.device("NVIDIA RTX 4000 Ada Generation").unwrap();
    assert!(replaced.bytes_per_second.value == 2e11 && replaced.memory_bytes.is_some());

    let before = catalog.to_json();
    for (text, cause) in [
        (document(&[device("New", "apple", 1e11), device("Bad", "arm", 1e11)]), "no family"),
        (document(&[device("New", "apple", 400.0)]), "\"New\": bytes_per_second is 400"),
        (document(&[device("M1", "apple", 1e11), device("m 1", "apple", 1e11)]), "also called"),
        (document(&[device("\u{1b}[2J", "apple", 1e11)]), "control character"),
        (GOLDEN.replace("\"host_link\": \"Bus\"", "\"host_link\": \"Buss\""), "nearest are Bus"),
        (GOLDEN.replace("\"version\": 1", "\"version\": 2"), "only version 1"),
        (GOLDEN.replace("pci_ids", "pci"), "unknown field"),
        ("{}".into(), "needs \"version\""),
        ("[".repeat(100_000), "line 1"),
    ] {
        let error = catalog.overlay(&text).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(catalog.to_json(), before);
}

#[test]
fn a_damaged_overlay_is_refused_or_gives_finite_estimates() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text = GOLDEN.as_bytes().to_vec();
        let digits = Vec::from_iter((0..text.len()).filter(|&at| text[at].is_ascii_digit()));
        text[digits[rng.usize(..digits.len())]] = b"0-9e."[rng.usize(..5)];
        let mut catalog = Catalog::default();
        if catalog.overlay(str::from_utf8(&text).unwrap()).is_ok() {
            for backend in ["llamacpp", "vllm"] {
                let estimate = catalog.estimate("Zed", None, &Workload::new(backend, GIB, 8));
                let high = estimate.unwrap().high_tokens_per_second;
                assert!(high > 0.0 && high.is_finite());
            }
        }
    }
}

#[test]
fn a_later_version_or_a_document_past_a_limit_is_refused_as_that() {
    let link = |aliases: usize| json!({"name": "a", "kind": "nic", "bytes_per_second": 1e9, "aliases": vec!["b"; aliases]});
    for (text, cause) in [
        (json!({"version": 2, "added": []}).to_string(), "only version 1"),
        (json!({"schemaVersion": 2, "added": []}).to_string(), "schemaVersion is 2"),
        (json!({"version": 1, "links": vec![link(0); 2001]}).to_string(), "more than 2000 entries"),
        (json!({"version": 1, "links": [link(33)]}).to_string(), "more than 32 aliases"),
        (" ".repeat((16 << 20) + 1), "limit of 16 MiB"),
        (json!({"version": 1, "\u{1b}[2J": 0}).to_string(), r"unknown field `\u{1b}[2J`"),
    ] {
        let error = Catalog::default().overlay(&text).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
