//! hwloc's matrices: latencies between NUMA nodes, and MB/s between GPUs, switches and CPUs.

use std::collections::HashMap;

use roxmltree::Node;

use super::is;
use crate::import::xml::{self, children, number};
use crate::{Error, GpuLink, Medium, Part, Topology};

const LATENCY: u32 = 4;
/// No GPU has more.
const MAX_NVLINKS: u64 = 18;

struct Matrix {
    indexes: Vec<u64>,
    values: Vec<u64>,
}

pub(super) fn add(topology: &mut Topology, root: Node) -> Result<(), Error> {
    let objects: HashMap<u64, Node> = root
        .descendants()
        .filter_map(|object| Some((number(object, "gp_index")?, object)))
        .collect();
    for element in root.children().filter(|child| child.tag_name().name().starts_with("distances2"))
    {
        let is_latency = number::<u32>(element, "kind").is_some_and(|kind| kind & LATENCY != 0);
        match (element.attribute("name"), element.attribute("type")) {
            (Some("NVLinkBandwidth"), _) => {
                add_links(topology, &Matrix::read(element)?, &objects, Medium::NvLink)
            }
            (Some("XGMIBandwidth"), _) => {
                add_links(topology, &Matrix::read(element)?, &objects, Medium::Xgmi)
            }
            (Some("NUMALatency") | None, Some("NUMANode")) if is_latency => {
                add_latencies(topology, &Matrix::read(element)?);
            }
            _ => {}
        }
    }
    if let Some(matrix) = version_1_latencies(root) {
        add_latencies(topology, &matrix);
    }
    Ok(())
}

impl Matrix {
    fn read(element: Node) -> Result<Self, Error> {
        // In a matrix of several types, an index is written `OSDev:332`.
        let list = |name| -> Option<Vec<u64>> {
            let words = children(element, name)
                .filter_map(|list| list.text())
                .flat_map(str::split_whitespace);
            words.map(|word| word.rsplit(':').next()?.parse().ok()).collect()
        };
        match list("indexes").zip(list("u64values")) {
            Some((indexes, values)) if indexes.len().checked_pow(2) == Some(values.len()) => {
                Ok(Self { indexes, values })
            }
            _ => Err(xml::error(element, "the distances are not a square matrix of numbers")),
        }
    }

    fn rows(&self) -> impl Iterator<Item = (u64, &[u64])> {
        self.indexes.iter().copied().zip(self.values.chunks(self.indexes.len().max(1)))
    }
}

/// They are relative to a base, and in the order of the nodes' objects.
fn version_1_latencies(root: Node) -> Option<Matrix> {
    let element = children(children(root, "object").next()?, "distances").next()?;
    let base: f64 = number(element, "latency_base")?;
    let nodes = root.descendants().filter(|object| is(*object, "NUMANode"));
    let indexes: Vec<u64> = nodes.map(|node| number(node, "os_index")).collect::<Option<_>>()?;
    let latency = |latency| Some((number::<f64>(latency, "value")? * base).round() as u64);
    let values: Vec<_> = children(element, "latency").map(latency).collect::<Option<_>>()?;
    (indexes.len().pow(2) == values.len()).then_some(Matrix { indexes, values })
}

fn add_latencies(topology: &mut Topology, matrix: &Matrix) {
    for (id, row) in matrix.rows() {
        if let Some(node) = topology.numa_nodes.iter_mut().find(|node| u64::from(node.id) == id) {
            let entry =
                |(&to, &value): (&u64, &u64)| Some((to.try_into().ok()?, value.try_into().ok()?));
            node.distances = matrix.indexes.iter().zip(row).filter_map(entry).collect();
        }
    }
}

fn add_links(
    topology: &mut Topology,
    matrix: &Matrix,
    objects: &HashMap<u64, Node>,
    medium: Medium,
) {
    let end = |index: &u64| {
        let object = *objects.get(index)?;
        let address =
            object.ancestors().find_map(|above| above.attribute("pci_busid")?.parse().ok());
        match address.and_then(|address| topology.gpu_at(address)) {
            Some(gpu) => Some(Some(Part::Gpu(gpu))),
            None if is(object, "PCIDev") || object.attribute("subtype") == Some("NVSwitch") => {
                Some(Some(Part::Fabric))
            }
            None => is(object, "Package").then_some(None),
        }
    };
    let ends: Vec<_> = matrix.indexes.iter().map(end).collect();
    let mut links = Vec::new();
    for (from, (_, row)) in ends.iter().zip(matrix.rows()) {
        let Some(Some(Part::Gpu(gpu))) = *from else { continue };
        let others = ends.iter().zip(row).filter(|&(to, &megabytes)| to != from && megabytes > 0);
        links.extend(others.filter_map(|(&to, &megabytes)| Some((gpu, to?, megabytes))));
    }
    let each = megabytes_per_link(&links, topology.gpus.len());
    for (gpu, to, megabytes) in links {
        let whole = medium == Medium::NvLink && megabytes % each == 0;
        let count = u32::try_from(megabytes / each).ok().filter(|_| whole);
        let bytes_per_second = megabytes.checked_mul(1_000_000);
        topology.gpus[gpu].links.push(GpuLink { medium, to, count, bytes_per_second });
    }
}

/// hwloc gives totals alone. It counts a link as 20, 25 or 50 GB/s, by its version and NVLink's.
fn megabytes_per_link(links: &[(usize, Option<Part>, u64)], gpus: usize) -> u64 {
    let mut totals = vec![0u64; gpus];
    links
        .iter()
        .for_each(|&(gpu, _, megabytes)| totals[gpu] = totals[gpu].saturating_add(megabytes));
    let busiest = totals.into_iter().max().unwrap_or(0);
    let fits =
        |each: &u64| busiest / each <= MAX_NVLINKS && links.iter().all(|link| link.2 % each == 0);
    [25_000, 50_000, 20_000].into_iter().find(fits).unwrap_or(25_000)
}
