//! `offramp topo` and `offramp doctor`, on made-up machines and on this one.

#[path = "../../offramp-topo/tests/common/mod.rs"]
mod sysfs;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sysfs::{GPU, Tree};

fn offramp(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(words.split(' '));
    command
}

#[track_caller]
fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn document(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json"))).unwrap()
}

/// A line for each finding that is not `ok`. Each has to have a remedy.
#[track_caller]
fn troubles(command: &mut Command) -> Vec<String> {
    let report = document(command);
    let findings =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] != "ok");
    let line = |finding: &Value| {
        assert!(finding["remedy"].is_string());
        ["status", "check", "message"].map(|key| finding[key].as_str().unwrap()).join(" ")
    };
    findings.map(line).collect()
}

fn healthy() -> Tree {
    let tree = Tree::server(2);
    for function in fs::read_dir(tree.root().join("sys/bus/pci/devices")).unwrap() {
        fs::write(function.unwrap().path().join("config"), [0; 4096]).unwrap();
    }
    tree.write("proc/meminfo", "MemAvailable: 1048576 kB");
    tree.write(
        "proc/self/limits",
        "Max locked memory         unlimited            unlimited            bytes",
    );
    tree.write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
    tree
}

#[test]
fn topo_shows_a_folder_and_reads_its_own_output_back() {
    let tree = Tree::server(2);
    let (picture, saved) = (tree.root().join("machine.svg"), tree.root().join("saved"));
    let report = document(offramp("topo --from").arg(tree.root()).arg("--svg").arg(&picture));
    assert_eq!(
        (&report["links"]["GPU0-NIC0"], &report["links"]["NIC0-NIC2"]),
        (&json!("PIX"), &json!("NODE"))
    );
    assert_eq!(
        (report["links"].as_object().unwrap().len(), &report["gpus"][7]["numa_node"]),
        (120, &json!(1))
    );
    assert_eq!(report["best"][7]["nic"]["value"], 7);
    assert!(fs::read_to_string(picture).unwrap().contains("GPU7"));

    fs::write(&saved, report.to_string()).unwrap();
    assert_eq!(document(offramp("topo --from -").stdin(fs::File::open(&saved).unwrap())), report);
    let shown = text(offramp("topo --from").arg(&saved));
    assert!(shown.contains("└─ DRIVE3") && shown.contains("Best for GPU7: NIC7"), "{shown}");
    fs::write(&saved, shown).unwrap();
    assert_eq!(document(offramp("topo --from").arg(&saved))["links"], report["links"]);

    let path = text(offramp("topo --path gpu0 mlx5_7 --from").arg(tree.root()));
    assert!(
        path.starts_with("GPU0 to NIC7: SYS")
            && path.contains("used by GPU0 GPU1 NIC0 NIC1 DRIVE0"),
        "{path}"
    );
}

#[test]
fn topo_shows_this_machine_and_names_what_it_cannot_read() {
    assert!(!document(&mut offramp("topo"))["numa_nodes"].as_array().unwrap().is_empty());
    for (words, cause) in [
        ("topo --from Cargo.toml", "Cargo.toml: found no"),
        ("doctor --from src", "src has no sys/"),
        ("topo --path GPU999 NUMA0", "no \"GPU999\""),
    ] {
        let output = offramp(words).output().unwrap();
        assert!(output.status.code() == Some(1) && output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{words}");
    }
}

#[test]
fn doctor_names_each_fault_and_nothing_else() {
    let tree = healthy();
    let examine = || troubles(offramp("doctor --from").arg(tree.root()));
    assert_eq!(examine(), [""; 0]);
    let acs = [&[0; 0x100][..], &[0x0d, 0, 1, 0, 0x5f, 0, 0x1d, 0]].concat();
    let acs = String::from_utf8(acs).unwrap();
    tree.write("proc/self/cgroup", "0::/job");
    for (file, fault, wanted) in [
        (
            "03:00.0/current_link_width",
            "4",
            "warning pcie the link of GPU0 at 0000:03:00.0 is downgraded to Gen4 x4",
        ),
        ("03:00.0/current_link_speed", "2.5 GT/s", "unknown pcie the link of GPU0"),
        ("05:00.0/current_link_speed", "8.0 GT/s", "warning pcie the link of NIC0"),
        ("01:00.0/current_link_width", "8", "warning pcie the link of the switch"),
        (
            "02:00.0/max_link_speed",
            "8.0 GT/s",
            "warning pcie GPU0 at 0000:03:00.0 can do Gen4 x16, but",
        ),
        ("02:00.0/config", &acs, "warning acs ACS on 0000:02:00.0"),
        ("02:00.0/config", "", "unknown acs"),
        (
            "05:00.0/iommu_group/type",
            "DMA-FQ",
            "warning iommu an IOMMU translates the DMA of NIC0,",
        ),
        ("83:00.0/numa_node", "-1", "warning numa no NUMA affinity is known for GPU4,"),
        ("05:00.0/infiniband/mlx5_0/ports/1/link_layer", "Ethernet", "warning nic NIC0"),
        (
            "/proc/self/status",
            "Cpus_allowed_list: 0",
            "warning numa this process may not use the CPUs or the memory next to GPU4,",
        ),
        (
            "/proc/self/limits",
            "Max locked memory 65536 65536 bytes",
            "error memlock the locked-memory limit is 64.0 KiB",
        ),
        (
            "/sys/fs/cgroup/job/memory.max",
            "1048576",
            "warning cgroup 1.0 MiB is free under the limit of cgroup /job",
        ),
        (
            "/sys/kernel/mm/transparent_hugepage/enabled",
            "always madvise [never]",
            "warning huge_pages",
        ),
    ] {
        let file = tree.root().join(
            file.strip_prefix('/').map_or(format!("sys/bus/pci/devices/0000:{file}"), Into::into),
        );
        let before = fs::read(&file);
        tree.write(&file, fault);
        let found = examine();
        assert!(found.len() == 1 && found[0].starts_with(wanted), "{wanted}: {found:?}");
        match before {
            Ok(bytes) => fs::write(file, bytes).unwrap(),
            Err(_) if file.ends_with("type") => fs::remove_dir_all(file.parent().unwrap()).unwrap(),
            Err(_) => fs::remove_file(file).unwrap(),
        }
    }
}

#[test]
fn doctor_calls_what_it_cannot_read_unknown() {
    let tree = Tree::new(1, 2);
    tree.add(-1, "00:01.0", GPU);
    let found = troubles(offramp("doctor --from").arg(tree.root()));
    assert!(found.len() == 3 && found.iter().all(|line| line.starts_with("unknown")), "{found:?}");
}

#[test]
fn doctor_tries_the_spill_folder() {
    let spill = |folder: &Path| {
        let found = troubles(offramp("doctor --spill-folder").arg(folder));
        found.into_iter().find(|line| line.starts_with("error spill"))
    };
    assert_eq!(spill(env!("CARGO_TARGET_TMPDIR").as_ref()), None);
    assert!(spill("/dev/shm".as_ref()).unwrap().contains("is on tmpfs"));
    assert!(spill("/no/such/folder".as_ref()).unwrap().contains("/no/such/folder"));
    let advice = offramp("doctor --spill-folder /no/such/folder").output().unwrap().stdout;
    assert!(String::from_utf8(advice).unwrap().contains("name a writable folder"));
    assert!(text(&mut offramp("doctor")).contains(" io_uring "));
}
