use std::fs;

use offramp_topo::{Discovery, ErrorKind, Part, Topology, Vendor};

use crate::common::{DRIVE, GPU, NIC, Tree};
use crate::{checked, label};

fn read(tree: &Tree) -> Topology {
    checked(Topology::open(tree.root()))
}

#[test]
fn each_class_follows_nvidia_smis_definition_in_any_order() {
    let mut devices = [
        (0, "00:01.0 01:00.0 02:01.0 04:00.0", "PIX"),
        (0, "00:01.0 01:00.0 02:00.0 03:00.1", "PIX"),
        (0, "00:01.0 01:00.0 02:02.0 05:00.0 06:00.0 07:00.0", "PXB"),
        (0, "00:02.0 08:00.0", "PHB"),
        (0, "00:03.0", "PHB"),
        (0, "00:0e.0 pci10000:e0 10000:e0:06.0 10000:e1:00.0", "PHB"),
        (0, "40:01.0 41:00.0", "NODE"),
        (0, "0001:00:01.0 0001:01:00.0 0001:02:00.0 0001:03:00.0", "NODE"),
        (1, "80:01.0 81:00.0", "SYS"),
        (-1, "c0:01.0 c1:00.0", "?"),
    ];
    let (mut random, mut first) = (fastrand::Rng::with_seed(3), None);
    for _ in 0..4 {
        random.shuffle(&mut devices);
        let tree = Tree::new(2, 2);
        devices.iter().for_each(|&(node, chain, _)| _ = tree.add(node, chain, NIC));
        tree.add(0, "00:01.0 01:00.0 02:00.0 03:00.0", GPU);
        let topology = read(&tree);
        for (_, chain, wanted) in devices {
            assert_eq!(
                label(&topology, "GPU0", chain.rsplit(' ').next().unwrap()),
                wanted,
                "{chain}"
            );
        }
        assert!(topology.nics().is_sorted_by_key(|nic| nic.location.address()));
        assert_eq!(*first.get_or_insert(topology.clone()), topology);
    }
}

#[test]
fn a_switch_directly_on_a_host_bridge_is_still_one_switch() {
    let tree = Tree::new(1, 2);
    tree.add(0, "00:01.0 01:00.0 02:00.0", GPU);
    tree.add(0, "00:01.0 01:01.0 03:00.0", GPU);
    assert_eq!(label(&read(&tree), "GPU0", "GPU1"), "PIX");
}

#[test]
fn devices_are_told_by_class_vendor_and_driver() {
    let tree = Tree::new(1, 2);
    let (console, audio, ethernet) =
        ((0x0300, 0x1a03, 0x2000), (0x0403, 0x10de, 0x22ba), (0x0200, 0x15b3, 0x101d));
    for (slot, ids) in
        [console, audio, ethernet, (0x1200, 0x1002, 0x74a1), (0x0200, 0x1d0f, 0xefa1)]
            .into_iter()
            .enumerate()
    {
        tree.add(0, &format!("00:0{slot}.0"), ids);
    }
    tree.add_verbs(&tree.add(0, "00:05.0", ethernet), "mlx5_0", 100);
    tree.add_verbs("sys/devices/virtual".as_ref(), "rxe0", 10);
    let drive = tree.add(0, "00:06.0", DRIVE);
    tree.write(drive.join("nvme/nvme0/model"), "Made Up 1TB    ");
    tree.write(drive.join("nvme/nvme0/nvme0c0n1/size"), "2048");
    tree.write(
        "proc/driver/nvidia/gpus/0000:09:00.0/information",
        "Model: \t NVIDIA L4\nGPU UUID: \t GPU-12ab",
    );
    tree.write("proc/driver/nvidia/gpus/0000:09:00.0/numa_status", "Node:      255");

    let topology = read(&tree);
    let [amd, nvidia] = topology.gpus() else { panic!("{topology:?}") };
    assert_eq!(
        (amd.vendor, amd.name.as_deref(), amd.ordinal),
        (Some(Vendor::Amd), Some("AMD Instinct MI300X"), None)
    );
    assert_eq!(
        (nvidia.name.as_deref(), nvidia.memory_node, nvidia.ordinal),
        (Some("NVIDIA L4"), Some(255), Some(0))
    );
    assert_eq!(topology.find("GPU-12ab"), Some(Part::Gpu(1)));
    let nics: Vec<_> =
        topology.nics().iter().map(|nic| (nic.name.as_deref(), nic.bits_per_second())).collect();
    assert_eq!(
        nics,
        [
            (None, None),
            (Some("mlx5_0"), Some(100_000_000_000)),
            (Some("rxe0"), Some(10_000_000_000))
        ]
    );
    let drive = &topology.drives()[0];
    assert_eq!((drive.model.as_deref(), drive.bytes), (Some("Made Up 1TB"), Some(1 << 20)));
    assert_eq!(topology.find("nvme0n1"), Some(Part::Drive(0)));
}

#[test]
fn nodes_may_be_sparse_and_have_no_cpus() {
    let tree = Tree::new(1, 4);
    tree.write("sys/devices/system/node/node0/distance", "10 80");
    for (name, text) in
        [("cpulist", ""), ("distance", "80 10"), ("meminfo", "Node 252 MemTotal: 0 kB")]
    {
        tree.write(format!("sys/devices/system/node/node252/{name}"), text);
    }
    let topology = read(&tree);
    let [near, far] = topology.numa_nodes() else { panic!("{topology:?}") };
    assert_eq!(
        (near.distances[&252], near.memory_bytes, near.is_cpuless()),
        (80, Some(64 << 30), false)
    );
    assert_eq!((far.id, far.memory_bytes, far.is_cpuless()), (252, Some(0), true));
    assert_eq!(topology.best_node(Part::Numa(252)).unwrap().value, 0);
}

#[test]
fn a_file_that_cannot_be_read_is_unknown() {
    let tree = Tree::new(2, 2);
    let gpu = tree.root().join(tree.add(-1, "00:01.0 01:00.0", GPU));
    fs::remove_file(gpu.join("current_link_width")).unwrap();
    fs::create_dir(gpu.join("current_link_width")).unwrap();
    fs::write(gpu.join("max_link_speed"), b"\xff\xfe").unwrap();
    tree.write(gpu.join("current_link_speed"), "Unknown");
    tree.write(gpu.join("max_link_width"), "255");
    tree.write("sys/devices/system/node/node1/meminfo", "");
    let topology = read(&tree);
    let location = &topology.gpus()[0].location;
    assert_eq!(
        (location.numa_node, location.pci.as_ref().unwrap().link),
        (None, Default::default())
    );
    assert_eq!(
        (topology.numa_nodes()[1].memory_bytes, topology.best_node(Part::Gpu(0))),
        (None, None)
    );
    assert_eq!(Topology::open(tree.root().join("sys")).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_copy_without_the_lists_of_links_reads_the_same() {
    let tree = Tree::server(2);
    let whole = read(&tree);
    for list in ["sys/bus", "sys/class"] {
        fs::remove_dir_all(tree.root().join(list)).unwrap();
    }
    assert_eq!(read(&tree), whole);
}

#[test]
fn a_cpuset_comes_from_the_status_or_else_the_cgroup() {
    let tree = Tree::new(2, 4);
    tree.add(1, "80:01.0", GPU);
    tree.write("proc/self/cpuset", "/job");
    tree.write("sys/fs/cgroup/job/cpuset.mems.effective", "0");
    let choice = read(&tree).best_node(Part::Gpu(0)).unwrap();
    assert!(choice.value == 0 && choice.reason.ends_with("node 1 is outside the cpuset"));
    tree.write(
        "proc/self/status",
        "Cpus_allowed:\t30\nCpus_allowed_list:\t4-5\nMems_allowed_list:\t0-1",
    );
    let topology = read(&tree);
    assert_eq!(topology.allowed_cpus().unwrap().to_string(), "4-5");
    assert_eq!(topology.best_node(Part::Gpu(0)).unwrap().value, 1);
}

#[test]
fn visible_devices_filter_and_reorder_as_in_cuda() {
    let tree = Tree::new(1, 2);
    for (slot, uuid) in ["GPU-aa01", "GPU-aa02", "GPU-bb03"].iter().enumerate() {
        tree.add(0, &format!("00:0{slot}.0"), GPU);
        tree.write(
            format!("proc/driver/nvidia/gpus/0000:00:0{slot}.0/information"),
            &format!("GPU UUID: {uuid}"),
        );
    }
    for (list, wanted) in [
        ("2, 0", "1-0"),
        ("GPU-bb,GPU-aa02", "-10"),
        ("1,-1,0", "-0-"),
        ("0,GPU-aa,2", "0--"),
        ("MIG-GPU-aa02/1/0", "-0-"),
        ("0,1,0", "---"),
        ("", "---"),
    ] {
        let topology = checked(Discovery::under(tree.root()).visible_gpus(list).run());
        let ordinals =
            topology.gpus().iter().map(|gpu| gpu.ordinal.map_or("-".into(), |n| n.to_string()));
        assert_eq!(ordinals.collect::<String>(), wanted, "{list}");
    }
}

#[test]
fn the_routable_roce_v2_gid_wins_in_any_order() {
    // From best to worst, then two empty slots.
    let table = [
        ("::ffff:10.0.0.7", "RoCE v2"),
        ("fd00::7", "RoCE v2"),
        ("::ffff:10.0.0.7", "IB/RoCE v1"),
        ("fe80::7", "RoCE v2"),
        ("fe80::7", "IB/RoCE v1"),
        ("::", ""),
        ("fe80::", ""),
    ];
    let mut random = fastrand::Rng::with_seed(5);
    for best in [0, 0, 0, 1, 1, 2, 3, 4] {
        let (tree, mut slots) = (Tree::new(1, 2), table[best..].to_vec());
        let port = tree.add_verbs(&tree.add(0, "00:01.0", NIC), "mlx5_0", 100);
        tree.write(port.join("link_layer"), "Ethernet");
        random.shuffle(&mut slots);
        for (index, (gid, kind)) in slots.iter().enumerate() {
            tree.write(port.join(format!("gids/{index}")), gid);
            tree.write(port.join(format!("gid_attrs/types/{index}")), kind);
        }
        let topology = read(&tree);
        let choice = topology.nics()[0].best_gid().unwrap();
        assert_eq!(
            (slots[choice.value.index as usize], topology.nics()[0].ports[0].gids.len()),
            (table[best], 5 - best)
        );
        assert_eq!(choice.reason.ends_with("is a routable RoCE v2 address"), best < 2);
    }
}

#[test]
fn acs_is_on_off_or_unknown() {
    let tree = Tree::new(1, 2);
    // After another capability, with redirection on and off; absent; in a list that loops; unreadable.
    let lists: [&[u32]; 5] = [
        &[0x1081_0001, 0, 0x0001_000d, 0x001d_005f],
        &[0x0001_000d, 0x0001_005f],
        &[0],
        &[0x1001_0001],
        &[],
    ];
    for (port, list) in lists.iter().enumerate() {
        let gpu = tree.add(0, &format!("00:01.0 01:00.0 02:0{port}.0 1{port}:00.0"), GPU);
        let words = [0; 64].iter().chain(*list).flat_map(|word| word.to_le_bytes());
        fs::write(tree.root().join(gpu).with_file_name("config"), words.collect::<Vec<_>>())
            .unwrap();
    }
    let topology = read(&tree);
    let states = topology
        .gpus()
        .iter()
        .map(|gpu| topology.bridges()[gpu.location.bridge.unwrap()].acs_redirects);
    assert_eq!(states.collect::<Vec<_>>(), [Some(true), Some(false), Some(false), None, None]);
}

#[test]
fn a_folder_with_too_many_devices_is_refused() {
    let tree = Tree::new(1, 2);
    for domain in 0..1025 {
        tree.write(format!("sys/bus/pci/devices/{domain:04x}:00:00.0/class"), "0x010802");
    }
    let refusal = Topology::open(tree.root()).unwrap_err();
    assert!(refusal.to_string().ends_with("the limit of 1024 devices"), "{refusal}");
}

#[test]
fn only_the_start_of_a_huge_attribute_is_read() {
    let tree = Tree::new(1, 2);
    let path = tree.root().join("sys/devices/system/node/node0/meminfo");
    fs::File::options().write(true).open(path).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(read(&tree).numa_nodes()[0].memory_bytes, Some(64 << 30));
}
