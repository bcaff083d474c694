use std::collections::BTreeSet;

use offramp_topo::Part::{Drive, Gpu, Nic, Numa};
use offramp_topo::{Medium, P2PLinkType, PcieLink, Topology};

use crate::checked;
use crate::common::{GPU, NIC, Tree};

fn nics_of(topology: &Topology) -> Vec<usize> {
    (0..topology.gpus().len()).map(|gpu| topology.best_nic(Gpu(gpu)).unwrap().value).collect()
}

#[test]
fn a_path_has_its_links_the_narrowest_and_those_who_share_it() {
    let tree = Tree::server(2);
    tree.write("sys/bus/pci/devices/0000:01:00.0/current_link_width", "8");
    tree.write("sys/bus/pci/devices/0000:03:00.0/current_link_speed", "2.5 GT/s PCIe");
    let topology = checked(Topology::open(tree.root()));
    let (full, half) = (PcieLink::rate(4, 16), PcieLink::rate(4, 8));
    let rates = |a, b| {
        Vec::from_iter(topology.path(a, b).unwrap().hops.iter().map(|hop| hop.bytes_per_second))
    };

    // GPU0 is idle, which does not count against it.
    assert_eq!(rates(Gpu(0), Nic(0)), [full, full]);
    assert_eq!(rates(Numa(0), Gpu(0)), [half, full]);
    assert_eq!(rates(Gpu(0), Nic(7)), [full, half, None, full, full]);
    assert_eq!(
        (topology.host_bytes_per_second(Gpu(0)), topology.path(Gpu(0), Gpu(8))),
        (half, None)
    );

    let path = topology.path(Nic(7), Gpu(0)).unwrap();
    assert_eq!(
        topology.sharing(path.narrowest().unwrap()),
        [Gpu(0), Gpu(1), Nic(0), Nic(1), Drive(0)]
    );
    assert_eq!(topology.sharing(&path.hops[0]), [Nic(7)]);
    assert_eq!(
        (path.hops[2].medium, topology.sharing(&path.hops[2]).len()),
        (Medium::CpuInterconnect, 20)
    );
    // Among equals, the shared uplink is the one to worry about.
    let path = topology.path(Gpu(7), Numa(1)).unwrap();
    assert_eq!(topology.sharing(path.narrowest().unwrap()).len(), 5);
}

#[test]
fn each_gpu_gets_its_own_node_nic_and_drive() {
    let topology = checked(Topology::open(Tree::server(2).root()));
    assert_eq!(nics_of(&topology), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(
        topology.best_nic(Gpu(5)).unwrap().reason,
        "GPU5 and NIC5 are at most one PCIe switch apart (PIX)"
    );
    assert_eq!(
        (topology.best_node(Gpu(5)).unwrap().value, topology.best_drive(Gpu(5)).unwrap().value),
        (1, 2)
    );
    assert_eq!(topology.best_nic(Numa(1)).unwrap().value, 4);
}

#[test]
fn eight_gpus_on_eight_nics_get_one_each_however_they_are_spread() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..50 {
        let (mut xml, mut bus, mut max_paired) = (String::new(), 0, 0);
        for node in 0..2 {
            let mut switches = [[0; 2]; 3];
            (0..8).for_each(|device| switches[random.usize(..3)][device % 2] += 1);
            xml += &format!("<cpu numaid='{node}'>");
            for (number, [gpus, nics]) in switches.into_iter().enumerate() {
                max_paired += gpus.min(nics);
                xml += &format!("<pci busid='ffff:0{node}:0{number}.0'>");
                for class in [vec!["0x030200"; gpus], vec!["0x020700"; nics]].concat() {
                    bus += 1;
                    xml += &format!(
                        "<pci busid='{:04x}:{bus:02x}:00.0' class='{class}'/>",
                        random.u16(..9)
                    );
                }
                xml += "</pci>";
            }
            xml += "</cpu>";
        }
        let topology = Topology::parse(&format!("<system>{xml}</system>")).unwrap();
        let nics = nics_of(&topology);
        let classes: Vec<_> =
            (0..8).map(|gpu| topology.link_type(Gpu(gpu), Nic(nics[gpu]))).collect();
        assert_eq!(BTreeSet::from_iter(&nics).len(), 8);
        assert!(!classes.contains(&P2PLinkType::P2PLinkCrossCPU));
        assert_eq!(
            classes.iter().filter(|&&class| class == P2PLinkType::P2PLinkSingleSwitch).count(),
            max_paired
        );
    }
}

#[test]
fn a_thousand_devices_are_shared_out() {
    let switch = |number: usize| {
        let pci = |bus, class| format!("<pci busid='{number:04x}:0{bus}:00.0' class='{class}'");
        format!("{}>{}/>{}/></pci>", pci(0, "0x060400"), pci(1, "0x030200"), pci(2, "0x020700"))
    };
    let switches: String = (0..500).map(switch).collect();
    let topology = Topology::parse(&format!("<system><cpu numaid='0'>{switches}</cpu></system>"));
    assert!(nics_of(&topology.unwrap()).into_iter().eq(0..500));
}

#[test]
fn a_slow_down_or_far_nic_is_passed_over() {
    let tree = Tree::new(2, 2);
    tree.add(0, "00:01.0 01:00.0 02:00.0 03:00.0", GPU);
    tree.add(0, "00:02.0 06:00.0", GPU);
    tree.add_verbs(&tree.add(0, "00:01.0 01:00.0 02:01.0 04:00.0", NIC), "management", 25);
    let down = tree.add_verbs(&tree.add(0, "00:01.0 01:00.0 02:02.0 05:00.0", NIC), "down", 200);
    tree.write(down.join("state"), "1: DOWN");
    tree.add_verbs(&tree.add(1, "0001:00:01.0 0001:01:00.0", NIC), "far", 200);
    tree.add_verbs(&tree.add(0, "0002:00:01.0 0002:01:00.0", NIC), "near", 200);
    let topology = checked(Topology::open(tree.root()));
    assert_eq!(topology.find("near"), Some(Nic(3)));
    assert_eq!(nics_of(&topology), [3, 3]);
}

#[test]
fn link_types_keep_nvidias_numbers_and_counts_above_six() {
    let known =
        [P2PLinkType::P2PLinkUnknown, P2PLinkType::P2PLinkSameBoard, P2PLinkType::SixNVLINKLinks];
    assert_eq!(known.map(P2PLinkType::code), [0, 6, 12]);
    for count in 1..=36 {
        let link = P2PLinkType::nvlinks(count);
        assert_eq!((link.nvlink_count(), link.to_string()), (Some(count), format!("NV{count}")));
        assert!(link > P2PLinkType::nvlinks(count - 1) && link > P2PLinkType::P2PLinkSameBoard);
    }
}
