//! Against the stand-in for NVML. `cargo xtask matrix --require nvml-standin` runs each test in a
//! process of its own, with the machine of the same name.
#![cfg_attr(not(feature = "nvml"), allow(missing_docs))]
#![cfg(feature = "nvml")]

mod common;

use common::{GPU, Tree};
use offramp_topo::Part::{Fabric, Gpu, Numa};
use offramp_topo::{Discovery, Medium, Topology};

/// The first `gpus` of the stand-in's, each on a host bridge of its own.
fn sysfs(gpus: i32) -> Tree {
    let tree = Tree::new(2, 2);
    for gpu in 0..gpus {
        tree.add(gpu / 4, &format!("{gpu}0:01.0 {gpu}1:00.0"), GPU);
    }
    tree
}

fn with_nvml(tree: &Tree) -> Discovery {
    Discovery::under(tree.root()).with_nvml()
}

fn discover(gpus: i32) -> Topology {
    let topology = with_nvml(&sysfs(gpus)).run().unwrap();
    assert_eq!(Topology::parse(&serde_json::to_string(&topology).unwrap()).unwrap(), topology);
    topology
}

fn row(topology: &Topology, gpu: usize) -> String {
    let others = (0..topology.gpus().len()).filter(|&other| other != gpu);
    others
        .map(|other| topology.link_type(Gpu(gpu), Gpu(other)).to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn ordinals(topology: &Topology) -> Vec<Option<u32>> {
    topology.gpus().iter().map(|gpu| gpu.ordinal).collect()
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn cube_mesh() {
    // With none in sysfs, as in a sandbox, NVML alone gives the same.
    for topology in [discover(8), discover(0)] {
        assert_eq!(row(&topology, 0), "NV1 NV1 NV2 NV2 SYS SYS SYS");
        assert_eq!(row(&topology, 6), "SYS SYS NV2 SYS NV1 NV2 NV1");
        let gpu = &topology.gpus()[6];
        assert!(gpu.uuid.as_ref().unwrap().starts_with("GPU-6"));
        assert_eq!(
            (gpu.name.as_deref(), gpu.memory_bytes),
            (Some("Tesla V100-SXM2-32GB"), Some(32 << 30))
        );
        assert_eq!(
            (gpu.location.numa_node, gpu.peer_access.clone()),
            (Some(1), Some(vec![2, 4, 5, 7]))
        );
        assert_eq!(topology.host_bytes_per_second(Gpu(6)).unwrap() / 1_000_000_000, 31);
    }
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn nvswitch() {
    let topology = discover(8);
    assert_eq!(row(&topology, 0), "NV18 NV18 NV18 NV18 NV18 NV18 NV17");
    let path = topology.path(Gpu(0), Gpu(7)).unwrap();
    let narrowest = path.narrowest().unwrap();
    assert_eq!((narrowest.from, narrowest.bytes_per_second), (Some(Fabric), Some(425_000_000_000)));
    assert_eq!(topology.locality(0).unwrap().links.unwrap().link.len(), 7);
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn bridged_pair() {
    // The fourth GPU is the host's, and not the container's. The tree alone would say NODE.
    let topology = discover(4);
    assert_eq!(row(&topology, 0), "NV4 PHB NODE");
    assert_eq!(ordinals(&topology), [Some(0), Some(1), Some(2), None]);
    assert!(topology.gpus()[2].links.is_empty());

    let topology = with_nvml(&sysfs(4)).visible_gpus("GPU-10aa,0,3,2").run().unwrap();
    assert_eq!(ordinals(&topology), [Some(1), Some(0), None, None]);
    let peers = topology.locality(1).unwrap().links.unwrap().link;
    assert!(peers.len() == 1 && peers[0].device_id == 1);
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn mig() {
    let topology = discover(2);
    let sizes = |gpu: usize| {
        Vec::from_iter(topology.gpus()[gpu].mig_slices.iter().map(|slice| slice.memory_bytes))
    };
    assert_eq!((sizes(0), sizes(1)), (vec![], vec![Some(20 << 30), Some(10 << 30)]));
    let uuid = topology.gpus()[1].mig_slices[1].uuid.clone().unwrap();
    assert_eq!((topology.gpus().len(), topology.find(&uuid)), (2, Some(Gpu(1))));
    assert_eq!(ordinals(&with_nvml(&sysfs(2)).visible_gpus(uuid).run().unwrap()), [None, Some(0)]);
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn c2c() {
    let topology = discover(1);
    let [hop] = topology.path(Numa(0), Gpu(0)).unwrap().hops[..] else { panic!("not one hop") };
    assert_eq!((hop.medium, hop.bytes_per_second), (Medium::C2c, Some(450_000_000_000)));
    assert_eq!(topology.gpus()[0].memory_node, Some(2));
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn not_supported() {
    assert_eq!(Discovery::nvml_refusal(), None);
    assert_eq!(discover(2), Discovery::under(sysfs(2).root()).run().unwrap());
    let bare = discover(0);
    assert_eq!((row(&bare, 0), bare.gpus()[0].memory_bytes), ("?".into(), None));
}

#[test]
#[ignore = "needs the NVML stand-in"]
fn no_driver() {
    assert_eq!(Discovery::nvml_refusal().unwrap(), "NVIDIA driver is not loaded");
    assert_eq!(discover(2), Discovery::under(sysfs(2).root()).run().unwrap());
}
