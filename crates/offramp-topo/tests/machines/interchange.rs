use offramp_topo::ErrorKind::{InvalidData, Unsupported};
use offramp_topo::{DeviceLocality, Topology};
use prost::Message;
use serde_json::{Value, json};

use crate::xml::NCCL;
use crate::{assert_damage_never_panics, assert_refused, checked};

const GOLDEN: &str = include_str!("topology-v1.json");

#[test]
fn version_1_of_the_json_stays_as_it_is() {
    let topology = Topology::parse(NCCL).unwrap();
    assert_eq!(Topology::parse(GOLDEN).unwrap(), topology);
    assert_eq!(
        serde_json::to_value(&topology).unwrap(),
        serde_json::from_str::<Value>(GOLDEN).unwrap()
    );
    let paste = format!("\u{feff}$ echo ${{PWD}}; offramp topo --json\n```json\n{GOLDEN}```")
        .replace('\n', "\r\n");
    assert_eq!(Topology::parse(&paste).unwrap(), topology);
}

#[test]
fn json_that_contradicts_itself_is_refused() {
    for (pointer, value, kind, words) in [
        ("/version", json!(2), Unsupported, "version 2"),
        ("/bridges/0/bridge", json!(1), InvalidData, "BRIDGE0 is below bridge 1"),
        ("/gpus/0/bridge", json!(9), InvalidData, "GPU0 is below bridge 9"),
        ("/gpus/0/links/0/to", json!("GPU1"), InvalidData, "no such link back"),
        (
            "/gpus/0/links",
            json!(vec![json!({"medium": "c2c"}); 4]),
            InvalidData,
            "more links or peers",
        ),
        ("/gpus/1/peer_access", json!([0, 0, 0]), InvalidData, "more links or peers"),
        ("/numa_nodes/1/cpus", json!("\u{1b}[2J"), InvalidData, r"\u{1b}[2J is not a list"),
        ("/numa_nodes/1/id", json!(0), InvalidData, "node 0 is listed twice"),
        ("/numa_nodes/1/cpus", json!("all"), InvalidData, "all is not a list"),
        ("/links/GPU0-NIC0", json!("SYS"), InvalidData, "the rest of the file makes it PIX"),
    ] {
        let mut document: Value = serde_json::from_str(GOLDEN).unwrap();
        *document.pointer_mut(pointer).unwrap() = value;
        assert_refused(&document.to_string(), kind, words);
    }
    assert_damage_never_panics(&GOLDEN.replace(": ", ":            "));
}

#[test]
fn names_stay_text() {
    let name = json!("<script>&\u{1b}[2J <system> {\"").to_string();
    let topology = checked(Topology::parse(&GOLDEN.replace("\"mlx5_0\"", &name)));
    assert!(topology.to_svg().contains("&lt;script&gt;&amp;"));
    assert!(!(topology.to_tree() + &topology.to_matrix()).contains('\u{1b}'));
}

/// The bytes are what TensorFlow's own `device_attributes_pb2.DeviceLocality` writes for these values.
#[test]
fn locality_is_tensorflows_byte_for_byte() {
    let topology = Topology::parse(
        "GPU0 X NV4 PIX SYS 8-15 1\nGPU1 NV4 X NODE SYS 8-15 1\nGPU2 PIX NODE X SYS 8-15 1\nGPU3 SYS SYS SYS X 0-15 0-1\n",
    )
    .unwrap();
    for (gpu, wanted) in [
        (
            1,
            "080210011a2a0a12120e53747265616d4578656375746f7218010a140802120e53747265616d4578656375746f721801",
        ),
        (3, "08011a00"),
    ] {
        let locality = topology.locality(gpu).unwrap();
        let bytes = locality.encode_to_vec();
        assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), wanted);
        assert_eq!(DeviceLocality::decode(&bytes[..]).unwrap(), locality);
    }
    let link = |id: u32| json!({"device_id": id, "type": "StreamExecutor", "strength": 1});
    let wanted = json!({"bus_id": 2, "numa_node": 1, "links": {"link": [link(0), link(2)]}});
    assert_eq!(serde_json::to_value(topology.locality(1)).unwrap(), wanted);
}
