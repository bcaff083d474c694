use offramp_topo::ErrorKind::{InvalidData, TooLarge, Unsupported};
use offramp_topo::Part::{Gpu, Numa};
use offramp_topo::{Medium, Topology};

use crate::{assert_damage_never_panics, assert_refused, checked, label};

pub(crate) const NCCL: &str = r#"<!-- A <system version="0"> in a comment is not the root. -->
<system version="1">
  <cpu numaid="1" affinity="000000f0">
    <pci busid="0000:81:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="" link_width="0">
      <gpu sm="90"><nvlink target="fffffff:ffff:ff" count="16" tclass="0x068000"/><c2c bw="45000" count="10"/></gpu>
    </pci>
    <nic><net name="eth0" speed="10000" port="0" guid="0x0"/></nic>
  </cpu>
  <cpu numaid="0" affinity="0000000f">
    <pci busid="0000:01:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:03:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu sm="90">
          <nvlink target="0000:f1:00.0" count="9" tclass="0x068000"/>
          <nvlink target="0000:f2:00.0" count="9" tclass="0x068000"/>
          <nvlink target="0000:03:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:77:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:04:00.0" class="0x020000">
        <nic><net name="mlx5_0" speed="200000" port="1" guid="0x1234560003abcdef"/></nic>
      </pci>
      <pci busid="0000:05:00.0" class="0x060400"><pci busid="0000:07:00.0" class="0x020700"/></pci>
    </pci>
    <pci busid="0000:41:00.0" class="0x020000" vendor="0x1d0f" device="0xefa1"/>
  </cpu>
</system>
"#;

/// Two sockets: a switch with a GPU and a NIC on the first, and a GPU and a drive on the second.
fn hwloc(version: u32, megabytes_per_link: u32, links: u32) -> String {
    let object = |kind: &str, attributes: &str, inside: &str| {
        format!("<object type='{kind}' {attributes}>{inside}</object>\n")
    };
    let pci = |kind, address: &str, ids: &str, inside: &str| {
        object(
            kind,
            &format!(
                "pci_busid='0000:{address}' pci_type='{ids} [0000:0000] a1' pci_link_speed='15.753846'"
            ),
            inside,
        )
    };
    let bridge = |address, inside: &str| pci("Bridge", address, "0604 [10b5:9781]", inside);
    let gpu = |address, index: u32| {
        let inside = "<info name='GPUModel' value='Made &lt;Up&gt;'/><info name='CUDAGlobalMemorySize' value='1024KiB'/>";
        pci(
            "PCIDev",
            address,
            "0302 [10de:1db8]",
            &object("OSDev", &format!("gp_index='{index}' osdev_type='12'"), inside),
        )
    };
    let verbs = format!("name='mlx5_0' osdev_type='{}'", if version < 3 { 3 } else { 48 });
    let port = "<info name='Port1State' value='4'/><info name='Port1GID0' value='fe80::7'/>";
    let nic = pci("PCIDev", "04:00.0", "0200 [15b3:1017]", &object("OSDev", &verbs, port));
    let switch =
        bridge("01:00.0", &(bridge("02:00.0", &gpu("03:00.0", 70)) + &bridge("02:01.0", &nic)));
    let drive = pci(
        "PCIDev",
        "80:02.0",
        "0108 [144d:a80a]",
        &object("OSDev", "name='nvme0n1' osdev_type='0'", ""),
    );
    let socket = |node: u32, devices: &str| {
        let sets =
            format!("os_index='{node}' cpuset='{:#x}' nodeset='{:#x}'", 3 << (2 * node), 1 << node);
        let (memory, host) =
            (format!("{sets} local_memory='4096'"), object("Bridge", "bridge_type='0-1'", devices));
        match version {
            1 => object("NUMANode", &memory, &object("Socket", &sets, &host)),
            _ => object("Package", &sets, &(object("NUMANode", &memory, "") + &host)),
        }
    };
    let sockets =
        socket(0, &bridge("00:01.0", &switch)) + &socket(1, &(gpu("80:01.0", 71) + &drive));
    let machine =
        |inside: &str| object("Machine", "cpuset='0xf' nodeset='0x3' allowed_cpuset='0x7'", inside);
    if version == 1 {
        let latencies = ["1.0", "2.1", "2.1", "1.0"]
            .map(|value| format!("<latency value='{value}'/>"))
            .concat();
        return format!(
            "<topology>{}</topology>",
            machine(&format!("<distances latency_base='10.0'>{latencies}</distances>{sockets}"))
        );
    }
    let total = megabytes_per_link * links;
    format!(
        "<?xml version='1.0'?>\n<!DOCTYPE topology SYSTEM 'hwloc2.dtd'>\n<topology version='{version}.0'>{}\
         <distances2 type='NUMANode' kind='5' name='NUMALatency'><indexes>0 1</indexes><u64values>10 21 21 10</u64values></distances2>\
         <distances2hetero name='NVLinkBandwidth'><indexes>OSDev:70 OSDev:71</indexes>\
         <u64values>1000000 {total} </u64values><u64values>{total} 1000000</u64values></distances2hetero></topology>",
        machine(&sockets)
    )
}

#[test]
fn nccl_folds_a_switch_into_one_element() {
    let topology = checked(Topology::parse(NCCL));
    assert_eq!((topology.gpus().len(), topology.nics().len()), (2, 3));
    assert_eq!(
        ["mlx5_0", "NIC1", "NIC2", "GPU1"].map(|other| label(&topology, "GPU0", other)),
        ["PIX", "PXB", "NODE", "NV16"]
    );
    assert_eq!(
        (label(&topology, "GPU1", "NIC0"), topology.gpus()[0].links.len()),
        ("SYS".into(), 1)
    );
    assert_eq!(topology.gpus()[1].name.as_deref(), Some("NVIDIA H100 80GB HBM3"));
    assert_eq!(topology.path(Gpu(1), Numa(1)).unwrap().hops[0].medium, Medium::C2c);
    assert_eq!(topology.gpus()[1].location.pci.as_ref().unwrap().link, Default::default());
}

#[test]
fn every_version_of_hwloc_gives_the_same_machine() {
    for version in 1..=3 {
        let topology = checked(Topology::parse(&hwloc(version, 25_000, 2)));
        assert_eq!(
            [("GPU0", "mlx5_0"), ("GPU1", "mlx5_0"), ("GPU1", "nvme0n1")]
                .map(|(a, b)| label(&topology, a, b)),
            ["PIX", "SYS", "PHB"]
        );
        assert_eq!(label(&topology, "GPU0", "GPU1"), if version == 1 { "SYS" } else { "NV2" });
        let (node, gpu) = (&topology.numa_nodes()[1], &topology.gpus()[1]);
        assert_eq!(
            (node.distances[&0], node.cpus.as_ref().unwrap().to_string()),
            (21, "2-3".into())
        );
        assert_eq!(
            (gpu.location.numa_node, gpu.memory_bytes, gpu.name.as_deref()),
            (Some(1), Some(1 << 20), Some("Made <Up>"))
        );
        assert_eq!(topology.host_bytes_per_second(Gpu(0)), Some(15_753_846_000));
        assert_eq!(
            (topology.nics()[0].ports[0].active, topology.allowed_cpus().unwrap().len()),
            (Some(true), 3)
        );
    }
}

#[test]
fn memory_that_spans_the_sockets_is_no_devices_node() {
    let shared =
        "<object type='NUMANode' os_index='2' cpuset='0xf' nodeset='0x4'/><object type='Package'";
    let text = hwloc(2, 25_000, 2)
        .replacen("<object type='Package'", shared, 1)
        .replace("nodeset='0x2'", "nodeset='0x6'");
    let topology = checked(Topology::parse(&text));
    assert_eq!((topology.numa_nodes().len(), topology.gpus()[1].location.numa_node), (3, Some(1)));
}

#[test]
fn hwlocs_totals_are_divided_into_links() {
    for (each, links) in [(20_000, 2), (25_000, 18), (50_000, 12), (50_000, 18)] {
        assert_eq!(
            label(&Topology::parse(&hwloc(2, each, links)).unwrap(), "GPU0", "GPU1"),
            format!("NV{links}")
        );
    }
}

#[test]
fn pasted_xml_reads_as_the_file() {
    for clean in [NCCL, &hwloc(3, 25_000, 2)] {
        let paste = format!(
            "\u{feff}My <b>system</b>'s dump:\n```xml\n$ cat topo.xml\n{clean}\n```\n</details>"
        );
        let paste = paste.replace('\n', "\r\n").replace(' ', "\u{a0}");
        assert_eq!(Topology::parse(&paste).unwrap(), Topology::parse(clean).unwrap());
        assert_damage_never_panics(clean);
    }
}

#[test]
fn bad_or_huge_xml_is_refused() {
    assert_refused(&NCCL[..NCCL.find("<nic>").unwrap()], InvalidData, "line 6: the XML is cut off");
    assert_refused(&NCCL.replacen("</gpu>", "</nic>", 1), InvalidData, "line 5: bad XML");
    assert_refused(
        &NCCL.replace("0000:41:00.0", "41"),
        InvalidData,
        "line 24: 41 is not a PCI address",
    );
    assert_refused(&hwloc(2, 1, 1).replace("21 21", "21"), InvalidData, "not a square matrix");
    assert_refused(&hwloc(4, 1, 1), Unsupported, "version 4.0");
    assert_refused(
        "<!DOCTYPE x [<!ENTITY a 'b'>]><system><cpu numaid='&a;'/></system>",
        InvalidData,
        "entity",
    );

    assert_refused(&format!("<system>{}", "<pci a='/>'>".repeat(50_000)), TooLarge, "64 levels");
    let attributes: String = (0..100).map(|number| format!(" a{number}=''")).collect();
    assert_refused(&format!("<system{attributes}/>"), TooLarge, "64 attributes");
    let gpu = "<pci busid='0:0:0.0' class='0x030200'/>";
    assert_refused(
        &format!("<system><cpu>{gpu}{gpu}</cpu></system>"),
        InvalidData,
        "two GPUs have",
    );
    let gpus = gpu.repeat(1025);
    assert_refused(&format!("<system><cpu>{gpus}</cpu></system>"), TooLarge, "1024 devices");
    let bridges = "<object type='Bridge'/>".repeat(4097);
    assert_refused(
        &format!("<topology><object>{bridges}</object></topology>"),
        TooLarge,
        "4096 bridges",
    );
    assert_refused(&" ".repeat((32 << 20) + 1), TooLarge, "32 MiB");
}

#[test]
fn a_link_speed_that_no_pcie_has_is_unknown() {
    for (speed, wanted) in
        [("0.25", Some(250_000_000)), ("1e9", None), ("inf", None), ("1e-12", None)]
    {
        let topology = checked(Topology::parse(&hwloc(2, 25_000, 2).replace("15.753846", speed)));
        assert_eq!(topology.host_bytes_per_second(Gpu(0)), wanted, "{speed}");
    }
}
