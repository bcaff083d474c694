use offramp_topo::ErrorKind::{InvalidData, TooLarge, Unsupported};
use offramp_topo::{Part, Topology};

use crate::common::Tree;
use crate::{assert_damage_never_panics, assert_refused, checked, label};

const WITH_NICS: &str = "\
\tGPU0\tGPU1\tGPU2\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV12\tNV1\tPIX\tSYS\t0-23,48-71\t0\t\tN/A
GPU1\tNV12\t X \tSYS\tNODE\tSYS\t0-23,48-71\t0\t\tN/A
GPU2\tNV1\tSYS\t X \tSYS\tPXB\t24-47,72-95\t1\t\tN/A
NIC0\tPIX\tNODE\tSYS\t X \tSYS\t\t\t\t
NIC1\tSYS\tSYS\tPXB\tSYS\t X \t\t\t\t

Legend:

  X    = Self
  SYS  = Between NUMA nodes
  NV#  = That many NVLinks

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_bond_1
";

const GPUS_ALONE: &str = "\
\tGPU0\tGPU1\tGPU2\tCPU Affinity\tNUMA Affinity
GPU0\t X \tPHB\tNV1\t2-15,130-143\t0
GPU1\tPHB\t X \tNV18\t2-15,130-143\t0
GPU2\tNV1\tNV18\t X \t112-127\t1
";

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn expand_tabs(text: &str) -> String {
    let padded = |cell: &str| cell.to_owned() + &" ".repeat(8 - cell.len() % 8);
    each_line(text, |line| line.split('\t').map(padded).collect::<String>().trim_end().into())
}

#[test]
fn a_clean_table_gives_links_nodes_and_names() {
    let topology = checked(Topology::parse(WITH_NICS));
    let labels = [("GPU0", "GPU1"), ("GPU0", "GPU2"), ("GPU1", "mlx5_0"), ("GPU2", "mlx5_bond_1")];
    assert_eq!(labels.map(|(a, b)| label(&topology, a, b)), ["NV12", "NV1", "NODE", "PXB"]);
    assert_eq!(topology.numa_nodes()[1].cpus.as_ref().unwrap().to_string(), "24-47,72-95");
    assert_eq!(
        (topology.gpus()[2].location.numa_node, topology.nics()[1].location.numa_node),
        (Some(1), Some(1))
    );
    let with_drive = checked(Topology::parse("GPU0 X PXB\nNVMe0 PXB X"));
    assert_eq!(label(&with_drive, "GPU0", "DRIVE0"), "PXB");
}

#[test]
fn a_messy_paste_reads_as_the_clean_one() {
    for clean in [WITH_NICS, GPUS_ALONE] {
        let wanted = Topology::parse(clean).unwrap();
        let underlined = |escape| {
            clean.replacen("GPU0", &format!("{escape}[4mGPU0"), 1).replacen(
                '\n',
                &format!("{escape}[0m\n"),
                1,
            )
        };
        let mut pastes = vec![
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            clean.replace('\n', "\n\n"),
            clean.replace('\n', " "),
            clean.replace("SYS", "SOC"),
            clean.to_lowercase(),
            clean.trim().into(),
            format!("{clean:?}"),
            format!("<pre>{}</pre>", clean.trim()),
            clean.replace("NUMA Affinity", "NUMA"),
            format!(
                "Why is GPU0 x16 slow? <details>\n```\n[me@box ~]$ nvidia-smi topo -m\n{clean}```\nNode 1 has\n2 more."
            ),
            format!("\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tOK\tX\n\n{clean}\n{clean}"),
            each_line(clean, |line| format!("> {line}")),
            each_line(clean, |line| format!("2031-01-02T03:04:05Z [node7:0] {line}")),
            each_line(clean, |line| format!("| {} |", line.replace('\t', " | "))),
            clean
                .replace("\t X \t", "X")
                .replace("\tN", "N")
                .replace("\tSYS", "SYS")
                .replace("\tP", "P")
                .replace("\t2", "2"),
        ];
        pastes.extend(["\u{1b}", "^[", "\\x1b", "\u{fffd}", ""].map(underlined));
        pastes.extend(
            [" ", "    ", "\u{a0}\u{a0}", "\u{2003}", "\u{3000}", " \u{200b}", "\\t"]
                .map(|space| clean.replace('\t', space)),
        );
        for paste in pastes {
            assert_eq!(
                Topology::parse(&paste).map_err(|cause| cause.to_string()),
                Ok(wanted.clone()),
                "{paste}"
            );
        }
    }
}

#[test]
fn a_paste_wrapped_at_any_width_reads_as_the_clean_one() {
    for clean in [WITH_NICS, GPUS_ALONE] {
        let wanted = Topology::parse(clean).unwrap();
        for (text, width) in (22..90)
            .flat_map(|width| [(expand_tabs(clean), width), (clean.replace('\t', " "), width)])
        {
            let hard = |line: &str| {
                let pieces = line.as_bytes().chunks(width);
                Vec::from_iter(pieces.map(|piece| String::from_utf8_lossy(piece).into_owned()))
            };
            let trimmed = |line: &str| {
                hard(line).iter().map(|piece| piece.trim_end()).collect::<Vec<_>>().join("\n")
            };
            for paste in [each_line(&text, |line| hard(line).join("\n")), each_line(&text, trimmed)]
            {
                assert_eq!(
                    Topology::parse(&paste).map_err(|cause| cause.to_string()),
                    Ok(wanted.clone()),
                    "{paste}"
                );
            }
        }
    }
}

#[test]
fn affinity_cells_may_be_empty_or_ranges() {
    for (tail, cpus, node, memory_node) in [
        ("\t0\t\tN/A", None, Some(0), None),
        ("\t\t\tN/A", None, None, None),
        ("3\t1\t\tN/A", Some("3"), Some(1), None),
        ("0-191\t0-1\t\tN/A", Some("0-191"), None, None),
        ("0-71\t0\t\t1", Some("0-71"), Some(0), Some(1)),
        ("0-71\t0,2-9\t\t2", Some("0-71"), Some(0), Some(2)),
        ("0-71\t0,3-9,11-17\t\t2", Some("0-71"), Some(0), Some(2)),
        ("72-143\t1,19-25\t\t18-25", Some("72-143"), Some(1), Some(18)),
        ("0-71\t0,2-17\t\tN/A", Some("0-71"), Some(0), None),
        ("0-71\t0-8\t\tN/A", Some("0-71"), Some(0), None),
        ("0-255\t0-15\t\tN/A", Some("0-255"), None, None),
        ("\t1,19-25,27-33\t\t18", None, Some(1), Some(18)),
        ("0,2,4,6,8,10,12,14,16\t\t\tN/A", Some("0,2,4,6,8,10,12,14,16"), None, None),
    ] {
        let text = format!("\tGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\nGPU0\t X \t{tail}\n");
        let topology = checked(Topology::parse(&text));
        let gpu = &topology.gpus()[0];
        let found = gpu.location.cpus.as_ref().map(ToString::to_string);
        assert_eq!(
            (found.as_deref(), gpu.location.numa_node, gpu.memory_node),
            (cpus, node, memory_node),
            "{tail}"
        );
    }
}

#[test]
fn lists_of_nodes_place_each_gpu_and_its_nic() {
    for ([first, second], nodes, cpus) in [
        (["0,3-9,11-17\t\t2", "1,19-25,27-33\t\t18"], [0, 1], Some("72-143")),
        (["0,2-17\t\tN/A", "1,18-33\t\tN/A"], [0, 1], Some("72-143")),
        (["0,2-17", "1,18-33"], [0, 1], Some("72-143")),
        // Each socket is cut into nodes, whose own CPUs the table does not give.
        (["0-3\t\tN/A", "4-7\t\tN/A"], [0, 4], None),
    ] {
        let topology = checked(Topology::parse(&format!(
            "GPU0 X NV18 SYS 0-71 {first}\nGPU1 NV18 X NODE 72-143 {second}\nNIC0 SYS NODE X\n"
        )));
        assert_eq!([0, 1].map(|gpu| topology.gpus()[gpu].location.numa_node), nodes.map(Some));
        assert_eq!([0, 1].map(|gpu| topology.best_node(Part::Gpu(gpu)).unwrap().value), nodes);
        assert_eq!(topology.nics()[0].location.numa_node, Some(nodes[1]));
        let own = topology.numa_node(nodes[1]).unwrap().cpus.as_ref().map(ToString::to_string);
        assert_eq!(own.as_deref(), cpus);
    }
}

#[test]
fn more_links_than_a_gpu_has_mean_a_fabric() {
    let mesh =
        |count: u32| "GPU0 X L L\nGPU1 L X L\nGPU2 L L X".replace('L', &format!("NV{count}"));
    for (count, through) in [(4, Part::Gpu(2)), (18, Part::Fabric)] {
        let topology = checked(Topology::parse(&mesh(count)));
        assert_eq!(label(&topology, "GPU0", "GPU2"), format!("NV{count}"));
        assert_eq!(topology.path(Part::Gpu(0), Part::Gpu(2)).unwrap().hops[0].to, Some(through));
    }
}

#[test]
fn a_broken_table_names_its_line() {
    let upto = |text: &'static str, end: &str| &text[..text.find(end).unwrap() + end.len()];
    let without = |row: &str| {
        each_line(WITH_NICS, |line| if line.starts_with(row) { String::new() } else { line.into() })
    };
    for (text, words) in [
        (upto(WITH_NICS, "NUMA ID").into(), "line 1: this header"),
        (upto(WITH_NICS, "X \tNV12").into(), "line 2: the matrix is cut off"),
        ("GPU0 GPU1 NIC0\nGPU0 X PIX\nGPU1 PIX X".into(), "line 2: the row stops after 2 cells"),
        (
            upto(WITH_NICS, "GPU2\tNV1\tSYS").into(),
            "line 4: GPU2 has 2 of the 5 cells of line 2, and is cut off",
        ),
        (upto(WITH_NICS, "NIC0\tPI").into(), "line 5: the matrix is cut off: row 4 is missing"),
        (upto(GPUS_ALONE, "\t112").into(), "line 4: the row of GPU2 is cut off"),
        (without("NIC1"), "line 5: the matrix is cut off"),
        (without("GPU1"), "line 4: GPU2 is row 2"),
        (
            WITH_NICS.replace("NIC0\tPIX", "NIC0\tPHB"),
            "line 5: NIC0 to GPU0 is PHB, but line 2 has GPU0 to NIC0 as PIX",
        ),
        (GPUS_ALONE.replace("X \tNV18", "X \tNV1"), "line 4: GPU2 to GPU1 is NV18, but line 3"),
        (
            WITH_NICS.replace("SYS\tNODE", "SYS\tWARP"),
            "line 3: GPU1 has 3 of the 5 cells of line 2, and goes on with WARP",
        ),
        (GPUS_ALONE.replace("127\t1", "127\t1.0"), "line 4: 1.0 is not a list"),
        (GPUS_ALONE.replace("112-127", "127-112"), "line 4: 127-112 is not a list"),
        (WITH_NICS.replace('\t', ""), "line 2: the CPUs and the NUMA node of GPU0 run together"),
        (format!("{GPUS_ALONE}{WITH_NICS}"), "line 6: this matrix differs from the one at line 2"),
    ] {
        assert_refused(&text, InvalidData, words);
    }
    assert_refused("No devices were found", Unsupported, "found no");
    assert_refused(&format!("GPU0 X{}", " SYS".repeat(2000)), TooLarge, "1024 devices");
    assert_damage_never_panics(WITH_NICS);
}

#[test]
fn our_own_matrix_reads_back() {
    let topology = Topology::open(Tree::server(2).root()).unwrap();
    let shown = topology.to_tree() + &topology.to_matrix();
    assert_eq!(checked(Topology::parse(&shown)).to_matrix(), topology.to_matrix());
}
