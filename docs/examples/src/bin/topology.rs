//! A new topology source: a fleet's inventory, turned into the topology's JSON.

use offramp_topo::{Part, Topology};
use serde_json::{Value, json};

/// Each device's kind, its name, and the PCIe switch above it.
const INVENTORY: [(&str, &str, usize); 4] =
    [("gpu", "H100", 0), ("gpu", "H100", 1), ("nic", "mlx5_0", 1), ("nic", "mlx5_1", 0)];
/// The NUMA node of each switch.
const SWITCHES: [u32; 2] = [0, 1];

fn devices(wanted: &str) -> Vec<Value> {
    let devices = INVENTORY.iter().filter(|(kind, ..)| *kind == wanted);
    // What the inventory does not know is left out, and reads as `None`.
    let describe = |&(_, name, switch): &(_, &str, usize)| json!({"name": name, "bridge": switch, "numa_node": SWITCHES[switch]});
    devices.map(describe).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Deserializing checks the references and the limits, as for any other source.
    let topology: Topology = serde_json::from_value(json!({
        "version": 1,
        "numa_nodes": [{"id": 0, "cpus": "0-47"}, {"id": 1, "cpus": "48-95"}],
        "bridges": SWITCHES.map(|node| json!({"kind": "switch", "numa_node": node})),
        "gpus": devices("gpu"),
        "nics": devices("nic"),
    }))?;

    assert_eq!(topology.link_type(Part::Gpu(0), Part::Nic(0)).to_string(), "SYS");
    assert_eq!(topology.link_type(Part::Gpu(0), Part::Nic(1)).to_string(), "PIX");
    let nic = topology.best_nic(Part::Gpu(0)).ok_or("GPU0 has no NIC")?;
    assert_eq!(topology.nics()[nic.value].name.as_deref(), Some("mlx5_1"));
    println!("GPU0 takes NIC{}: {}", nic.value, nic.reason);
    Ok(())
}
