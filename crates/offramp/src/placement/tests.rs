use std::{fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::{Value, json};

use super::*;
use crate::ErrorKind;

const GPU_ON_NODE_1: &str = "0000:81:00.0";

/// Two sockets, each with a GPU, a NIC and a drive. A third GPU has no node.
fn machine(change: impl FnOnce(&mut Value)) -> Topology {
    let on = |node: u32, function: u32, mut part: Value| {
        part["numa_node"] = node.into();
        part["pci"] = json!({"address": format!("0000:{}{function}:00.0", node * 8)});
        part
    };
    let nic = |node| {
        let subnets = json!([{"address": format!("192.0.2.{}", node + 1), "prefix_bits": 24}]);
        on(node, 2, json!({"name": format!("mlx5_{node}"), "subnets": subnets}))
    };
    let drive = |node| on(node, 3, json!({"block_devices": [format!("nvme{node}n1")]}));
    let mut document = json!({
        "version": 1,
        "numa_nodes": [{"id": 0, "cpus": "0-7"}, {"id": 1, "cpus": "8-15"}],
        "gpus": [on(0, 1, json!({})), on(1, 1, json!({})), {"pci": {"address": "0001:00:00.0"}}],
        "nics": [nic(0), nic(1)],
        "drives": [drive(0), drive(1)],
    });
    change(&mut document);
    serde_json::from_value(document).unwrap()
}

fn choose(request: Request, topology: &Topology) -> Result<Placement, Error> {
    let root = tempfile::tempdir().unwrap();
    let node = root.path().join("sys/devices/system/node/node1");
    fs::create_dir_all(&node).unwrap();
    fs::write(node.join("meminfo"), "Node 1 MemFree: 24 kB\nNode 1 Inactive(file): 1000 kB\n")
        .unwrap();
    request.choose_on(topology, root.path())
}

fn node(request: Request, topology: &Topology) -> Option<u32> {
    choose(request, topology).unwrap().numa_node().map(|node| node.value)
}

fn on_gpu() -> Request {
    Request { gpu: Some(GPU_ON_NODE_1.into()), ..Request::default() }
}

#[test]
fn memory_follows_the_gpu_unless_told_otherwise() {
    let topology = machine(|_| {});
    let placement = choose(on_gpu(), &topology).unwrap();
    assert_eq!(placement.numa_node(), Some(&Choice::new(1, "GPU1 is attached to it")));
    assert_eq!(placement.cpus.unwrap().to_string(), "8-15");
    for (text, wanted) in [("auto", Some(1)), ("0", Some(0)), ("None", None)] {
        assert_eq!(
            node(Request { numa_node: text.parse().unwrap(), ..on_gpu() }, &topology),
            wanted
        );
    }
    let refusal = choose(Request { numa_node: Pick::Given(4), ..on_gpu() }, &topology).unwrap_err();
    assert!(refusal.to_string().ends_with("node 4: it can use [0-1]"));
}

#[test]
fn cpus_have_a_node_only_if_they_are_confined_to_one() {
    assert_eq!(node(Request::default(), &machine(|_| {})), None);
    let confined = machine(|machine| machine["allowed_cpus"] = "9-10".into());
    assert_eq!(node(Request::default(), &confined), Some(1));
    let barred = machine(|machine| machine["allowed_nodes"] = "0".into());
    assert_eq!(node(on_gpu(), &barred), Some(0));
}

#[test]
fn an_unknown_or_full_node_gives_a_warning_and_a_working_pool() {
    let topology = machine(|_| {});
    assert_eq!(node(Request { host_bytes: 1 << 20, ..on_gpu() }, &topology), Some(1));
    let full = Request { host_bytes: 2 << 20, ..on_gpu() };
    let unplaced = Request { gpu: Some("0001:00:00.0".into()), ..on_gpu() };
    for (request, cause) in [(full.clone(), "has 1.0 MiB free"), (unplaced, "no known NUMA node")] {
        let placement = choose(request, &topology).unwrap();
        assert!(placement.numa_node().is_none() && placement.warning().unwrap().contains(cause));
        placement.pool().build().unwrap().allocate(4096).unwrap();
    }
    assert_eq!(
        choose(Request { numa_node: Pick::Given(1), ..full }, &topology).unwrap_err().kind(),
        ErrorKind::NoSpace
    );
}

#[test]
fn rdma_leaves_by_the_nearest_nic_that_is_on_the_servers_subnet() {
    let source = |nic: &str, server: &str| {
        let placement =
            choose(Request { nic: nic.parse().unwrap(), ..on_gpu() }, &machine(|_| {}))?;
        placement
            .source_for(server.parse().unwrap())
            .map(|own| own.map(|own| own.value.to_string()))
    };
    assert_eq!(source("auto", "192.0.2.9").unwrap().unwrap(), "192.0.2.2");
    assert_eq!(source("auto", "198.51.100.9").unwrap(), None);
    assert_eq!(source("none", "192.0.2.9").unwrap(), None);
    assert_eq!(source("mlx5_0", "198.51.100.9").unwrap().unwrap(), "192.0.2.1");
    assert!(source("mlx5_0", "2001:db8::1").unwrap_err().to_string().contains("no IP address"));
    assert!(source("eth0", "192.0.2.9").unwrap_err().to_string().ends_with("[mlx5_0, mlx5_1]"));
}

#[test]
fn tensors_spill_to_the_gpus_own_drive_if_that_is_nearer() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let (usual, near) = (root.join("usual"), root.join("near one"));
    for folder in [&usual, &near, &root.join("proc/self")] {
        fs::create_dir_all(folder).unwrap();
    }
    let mounts = "/dev/nvme0n1p2 ROOT/usual ext4 rw 0 0\n/dev/nvme1n1 ROOT/near\\040one xfs rw 0 0\n\
                  /dev/nvme1n10 ROOT xfs rw 0 0\n";
    fs::write(root.join("proc/self/mounts"), mounts.replace("ROOT", root.to_str().unwrap()))
        .unwrap();
    let topology = machine(|_| {});
    let nearer = |gpu| spill::nearer_than(Some(&usual), &topology, Part::Gpu(gpu), &root);
    assert_eq!((nearer(0), nearer(1).unwrap().value), (None, near));
    let given =
        choose(Request { spill_folder: Some(usual.clone()), ..on_gpu() }, &topology).unwrap();
    assert_eq!(given.spill_folder().unwrap().value, usual);
}

#[test]
fn threads_started_on_the_node_stay_there_and_the_caller_does_not() {
    let before = sched_getaffinity(None).unwrap();
    let last = (0..CpuSet::MAX_CPU).rfind(|&cpu| before.is_set(cpu)).unwrap();
    let placement =
        Placement { cpus: Some(IdSet::from_iter([last as u32, 5000])), ..Placement::default() };
    let started = placement.on_node(|| thread::spawn(|| sched_getaffinity(None).unwrap()));
    let theirs = started.join().unwrap();
    assert!(theirs.count() == 1 && theirs.is_set(last));
    assert!(sched_getaffinity(None).unwrap() == before);
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "needs the guest"]
    fn a_runtime_keeps_its_memory_and_io_threads_on_the_node() {
        let builder = crate::Runtime::builder().budget("8MiB".parse().unwrap());
        let _runtime = builder.numa_node(Pick::Given(1)).spill_folder("/dev/shm").build().unwrap();

        let maps = fs::read_to_string("/proc/self/numa_maps").unwrap();
        let bound: Vec<_> = maps.lines().filter(|line| line.contains(" bind:1 ")).collect();
        assert!(bound.len() == 1 && bound[0].contains(" N1=2048 "), "{maps}");

        let topology = Topology::discover();
        let cpus =
            format!("Cpus_allowed_list:\t{}\n", topology.numa_nodes()[1].cpus.as_ref().unwrap());
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let confined = tasks.filter(|task| {
            fs::read_to_string(task.as_ref().unwrap().path().join("status"))
                .unwrap()
                .contains(&cpus)
        });
        assert!(confined.count() > 0 && sched_getaffinity(None).unwrap().count() > 1);
    }
}
