//! In the emulated guest: two NUMA nodes, two drives behind a switch on the first, and one on the second.

use std::process::Command;

use offramp_topo::{BridgeKind, Part, Topology};

use crate::{checked, label};

/// What both sources have to agree on, a line for each part. lstopo leaves software NICs out.
fn shape(topology: &Topology) -> Vec<String> {
    let nodes = topology.numa_nodes().iter().map(|node| format!("{node:?}"));
    let drives = topology.drives().iter().enumerate().map(|(index, drive)| {
        let above =
            topology.bridges_above(Part::Drive(index)).map(|index| &topology.bridges()[index]);
        let above: Vec<_> = above.map(|bridge| (bridge.kind, bridge.location.address())).collect();
        let links: Vec<_> = (0..index)
            .map(|other| topology.link_type(Part::Drive(index), Part::Drive(other)))
            .collect();
        let location = &drive.location;
        format!(
            "{:?}",
            (
                location.address(),
                location.numa_node,
                &drive.block_devices,
                drive.bytes,
                above,
                links
            )
        )
    });
    nodes.chain(drives).collect()
}

#[test]
#[ignore = "needs the guest"]
fn discovery_finds_both_nodes_and_the_switch_and_agrees_with_lstopo() {
    let live = checked(Ok(Topology::discover()));
    assert_eq!((live.numa_nodes().len(), live.numa_nodes()[0].distances[&1]), (2, 21));
    assert_eq!(live.bridges().iter().filter(|bridge| bridge.kind == BridgeKind::Switch).count(), 1);
    assert_eq!(
        [label(&live, "DRIVE0", "DRIVE1"), label(&live, "DRIVE0", "DRIVE2")],
        ["PIX", "SYS"]
    );
    assert_eq!(live.best_drive(Part::Numa(1)).unwrap().value, 2);
    // Other tests in the same guest add devices.
    let [rxe, _] = ["rxe0", "rxe1"]
        .map(|name| live.nics().iter().find(|nic| nic.name.as_deref() == Some(name)).expect(name));
    assert_eq!(rxe.best_gid().unwrap().value.ip().to_string(), "192.0.2.1");
    assert!(rxe.subnets.iter().any(|own| own.contains([192, 0, 2, 9].into())));

    let lstopo =
        Command::new("lstopo-no-graphics").args(["--whole-io", "--of", "xml", "-"]).output();
    let theirs = checked(Topology::read(&lstopo.expect("install hwloc-nox").stdout[..]));
    assert_eq!(shape(&live), shape(&theirs));
}
