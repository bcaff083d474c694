//! Discovery against `lstopo` on the same tree, and importing a machine with 16 GPUs.

#[path = "../../crates/offramp-topo/tests/common/mod.rs"]
mod sysfs;

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use offramp::topo::{Discovery, Topology};
use sysfs::{GPU, NIC, Tree};

fn lstopo(root: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new("lstopo-no-graphics");
    // sysfs alone, as for us. Its other sources would describe the host.
    command.env("HWLOC_FSROOT", root).env("HWLOC_COMPONENTS", "linux,stop");
    let output = command.args(arguments).output().expect("install hwloc-nox");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn as_hwloc_xml(root: &Path) -> String {
    lstopo(root, &["--of", "xml", "-"])
}

/// A real socket also has about a hundred functions of its own.
fn with_uncore(tree: Tree) -> Tree {
    for function in 0..200 {
        let (node, slot) = (function % 2, function / 2);
        let address = format!("{:02x}:{:02x}.{}", 0x7f + node * 0x80, slot / 8, slot % 8);
        tree.add(node, &address, (0x0880, 0x8086, 0x3450));
    }
    tree
}

fn discovery(criterion: &mut Criterion) {
    let server = with_uncore(Tree::server(56));
    for (name, root) in
        [("discover 8 GPUs", server.root()), ("discover this machine", Path::new("/"))]
    {
        let discover = || Discovery::under(root).run().unwrap();
        let (ours, theirs) = (discover(), Topology::parse(&as_hwloc_xml(root)).unwrap());
        assert!(
            ours.devices().eq(theirs.devices())
                && ours.numa_nodes().len() == theirs.numa_nodes().len()
        );

        let mut group = criterion.benchmark_group(name);
        group.bench_function("offramp", |bencher| bencher.iter(discover));
        group.bench_function("lstopo", |bencher| bencher.iter(|| as_hwloc_xml(root)));
        // To subtract, since ours runs in this process.
        group.bench_function("starting lstopo", |bencher| {
            bencher.iter(|| lstopo(root, &["--version"]))
        });
    }
}

fn import(criterion: &mut Criterion) {
    let tree = Tree::server(56);
    for switch in 0..4 {
        for (port, ids) in (5..).zip([GPU, GPU, NIC, NIC]) {
            let [bus, upstream, inside, below] =
                [0, 1, 2, 3 + port].map(|offset| switch * 0x40 + offset);
            let chain = format!(
                "{bus:02x}:01.0 {upstream:02x}:00.0 {inside:02x}:{port:02x}.0 {below:02x}:00.0"
            );
            tree.add(switch / 2, &chain, ids);
        }
    }
    let machine = Topology::open(tree.root()).unwrap();
    let mut group = criterion.benchmark_group("import 16 GPUs and 16 NICs, with all pairs");
    for (format, text) in [
        ("nvidia-smi", machine.to_matrix()),
        ("hwloc", as_hwloc_xml(tree.root())),
        ("json", serde_json::to_string_pretty(&machine).unwrap()),
    ] {
        let import = || {
            let topology = Topology::parse(black_box(&text)).unwrap();
            let pairs = topology.devices().flat_map(|a| topology.devices().map(move |b| (a, b)));
            pairs.for_each(|(a, b)| _ = black_box(topology.link_type(a, b)));
            topology
        };
        assert_eq!(import().gpus().len(), 16);
        group.bench_function(format, |bencher| bencher.iter(import));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1)).sample_size(20).nresamples(2000);
    targets = discovery, import
}
criterion_main!(benches);
