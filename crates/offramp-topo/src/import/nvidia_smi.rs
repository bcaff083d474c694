//! What the table of `nvidia-smi topo -m` says about a machine.

use super::check_count;
use super::matrix::{self, Matrix, Row, is_numbered};
use crate::error::line_of;
use crate::{
    Drive, Error, Gpu, GpuLink, IdSet, Location, Medium, Nic, P2PLinkType, Part, Topology, Vendor,
};

/// No GPU has more, so a row that adds up to more goes through NVSwitches.
const MAX_NVLINKS: u32 = 18;
const NONE: &str = "N/A";

pub(super) fn read(text: &str) -> Result<Topology, Error> {
    // Markdown, HTML, and the spaces that a log or a string has spelled out.
    let text = text.replace(['|', '<', '>', '`', '*', '"', '\''], " ");
    let text =
        ["\\t", "\\r", "\\n", "&nbsp;"].iter().fold(text, |text, space| text.replace(space, " "));
    // The two have the same offsets.
    let upper = text.to_ascii_uppercase();
    let matrices = matrix::find_all(&upper)?;
    let first = describe(&matrices[0], &text, &upper)?;
    for other in &matrices[1..] {
        if describe(other, &text, &upper)? != first {
            let line = line_of(&text, matrices[0].rows[0].name.start);
            let message =
                format_args!("this matrix differs from the one at line {line}: keep only one");
            return Err(Error::at(&text, other.rows[0].name.start, message));
        }
    }
    Ok(first)
}

fn describe(matrix: &Matrix, text: &str, upper: &str) -> Result<Topology, Error> {
    let mut topology = Topology::default();
    let legend = legend(&text[matrix.below.clone()]);
    let (mut parts, mut node_lists, mut fewest_values) = (Vec::new(), Vec::new(), None);
    for row in &matrix.rows {
        let (name, key) = (&text[row.name.clone()], &upper[row.name.clone()]);
        if key.starts_with("GPU") && is_numbered(key) {
            let values = affinities(&upper[row.tail.clone()], matrix.affinity_columns);
            let rest = text[row.tail.clone()].lines().next().unwrap_or_default().trim_end();
            let is_one_word = rest.starts_with(char::is_numeric) && !rest.contains(' ');
            if is_one_word && values.len() < matrix.affinity_columns {
                let message = format_args!(
                    "the CPUs and the NUMA node of {name} run together: keep the spaces"
                );
                return Err(Error::at(text, row.name.start, message));
            }
            let stops_short = row.tail.end == text.len()
                && !text[row.tail.clone()].contains('\n')
                && fewest_values.is_some_and(|fewest| values.len() < fewest)
                && values.last().is_none_or(|last| last != NONE);
            if stops_short {
                return Err(Error::at(
                    text,
                    row.name.start,
                    format_args!("the row of {name} is cut off"),
                ));
            }
            fewest_values = Some(values.len().min(fewest_values.unwrap_or(usize::MAX)));
            parts.push(Part::Gpu(topology.gpus.len()));
            let nodes =
                add_gpu(&mut topology, &values, matrix.affinity_columns).map_err(|cause| {
                    Error::new(
                        cause.kind(),
                        format_args!("line {}: {cause}", line_of(text, row.name.start)),
                    )
                })?;
            node_lists.push(nodes);
        } else if key.starts_with("NVME") {
            parts.push(Part::Drive(topology.drives.len()));
            topology.drives.push(Drive::default());
        } else {
            let listed =
                legend.iter().find(|entry| entry.0.eq_ignore_ascii_case(key)).map(|entry| entry.1);
            let name = if is_numbered(key) { listed } else { Some(name) };
            parts.push(Part::Nic(topology.nics.len()));
            topology.nics.push(Nic { name: name.map(str::to_owned), ..Nic::default() });
        }
    }
    add_links(&mut topology, &parts, &matrix.rows);
    place_between_nodes(&mut topology, &node_lists);
    place_nics(&mut topology);
    Ok(topology)
}

/// The entries like `NIC0: mlx5_0`.
fn legend(below: &str) -> Vec<(&str, &str)> {
    let entries = below.match_indices(':').filter_map(|(at, _)| {
        let key = below[..at].rsplit([' ', '\n', ':']).next()?;
        let is_nic = key.get(..3).is_some_and(|kind| kind.eq_ignore_ascii_case("NIC"));
        let mut words = below[at + 1..].split([' ', '\n', ':']);
        is_nic.then(|| Some((key, words.find(|word| !word.is_empty())?)))?
    });
    entries.take(super::MAX_DEVICES).collect()
}

/// The lists after a GPU's cells. They go on over the next lines as long as those hold nothing else.
fn affinities(tail: &str, columns: usize) -> Vec<String> {
    let is_value = |word: &&str| word.chars().all(|letter| "0123456789,-N/A".contains(letter));
    let is_whole = |word: &str| word == NONE || word.parse::<IdSet>().is_ok();
    let continues =
        |line: &&str| !line.is_empty() && line.split_whitespace().all(|word| is_value(&word));
    let mut lines = tail.split('\n');
    let lines: Vec<_> =
        lines.next().into_iter().chain(lines.take(64).take_while(continues)).collect();
    // A number that is no list is kept, so that it is refused and not lost.
    let is_meant = |word: &&str| is_value(word) || word.starts_with(char::is_numeric);
    let words = |line| str::split_whitespace(line).take_while(is_meant).take(64);
    let mut surplus = lines.iter().flat_map(|line| words(line)).count().saturating_sub(columns);
    let (mut values, mut at_edge): (Vec<String>, _) = (Vec::new(), false);
    for line in lines {
        for (index, word) in words(line).enumerate() {
            let wrapped = at_edge && index == 0 && !line.starts_with(' ');
            let are_lists = |last: &str| last != NONE && word != NONE;
            match values.last_mut() {
                Some(last)
                    if wrapped
                        && (!is_whole(last)
                            || !is_whole(word)
                            || surplus > 0 && are_lists(last)) =>
                {
                    *last += word;
                    surplus = surplus.saturating_sub(1);
                }
                _ => values.push(word.into()),
            }
        }
        at_edge = !line.ends_with(' ');
    }
    // `0N/A` is two values.
    let spaced = values.join(" ").replace(NONE, " N/A ");
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// An empty cell leaves no trace, so the values that are there are told by their form. It returns
/// the GPU's NUMA affinity.
fn add_gpu(topology: &mut Topology, values: &[String], columns: usize) -> Result<IdSet, Error> {
    let list = |value: &String| (value != NONE).then(|| value.parse::<IdSet>()).transpose();
    let lists: Vec<_> = values.iter().map(list).collect::<Result<_, _>>()?;
    let are_nodes = |list: &IdSet| {
        let first_is_apart = list.iter().next().is_some_and(|first| !list.contains(first + 1));
        list.len() == 1 || first_is_apart && list.has_gpu_nodes() && !is_every_other(list)
    };
    let no_cpus = lists.len() < columns && lists.iter().take(1).flatten().any(are_nodes);
    if lists.len() > columns {
        let message =
            format_args!("the row has {} values for {columns} affinity columns", lists.len());
        return Err(Error::malformed(message));
    }
    let mut lists = no_cpus.then_some(None).into_iter().chain(lists);
    let [cpus, nodes, memory_nodes] = [(); 3].map(|()| lists.next().flatten());
    let (nodes, memory_nodes) = (nodes.unwrap_or_default(), memory_nodes.unwrap_or_default());
    check_count(nodes.len().max(memory_nodes.len()), "NUMA nodes")?;
    // With C2C, the list goes on from the CPU's node to those of GPU memory, whether or not it
    // includes the GPU's own.
    let is_one_cpu = nodes.len() == 1 || !memory_nodes.is_empty() || nodes.has_gpu_nodes();
    let numa_node = nodes.iter().next().filter(|_| is_one_cpu);
    match numa_node {
        Some(id) => {
            let node = topology.node_mut(id);
            node.cpus = node.cpus.take().or(cpus.clone());
        }
        None => nodes.iter().for_each(|id| _ = topology.node_mut(id)),
    }
    let memory_node = memory_nodes.iter().next().filter(|&id| Some(id) != numa_node);
    if let Some(id) = memory_node {
        topology.node_mut(id).cpus = Some(IdSet::default());
    }
    let location = Location { numa_node, cpus, ..Location::default() };
    topology.gpus.push(Gpu {
        vendor: Some(Vendor::Nvidia),
        memory_node,
        location,
        ..Gpu::default()
    });
    topology.check_size().map(|()| nodes)
}

/// Some machines number their CPUs across the sockets in turn.
fn is_every_other(list: &IdSet) -> bool {
    list.iter().all(|id| !list.contains(id + 1))
}

/// A GPU that is as near to several nodes of CPUs is given the first, unless they are all that
/// the machine has. Then the table says nothing of where it is.
fn place_between_nodes(topology: &mut Topology, node_lists: &[IdSet]) {
    let highest = topology.cpu_nodes().last().map_or(0, |node| node.id as usize);
    for (gpu, nodes) in topology.gpus.iter_mut().zip(node_lists) {
        let first = nodes.iter().next().filter(|_| nodes.len() <= highest);
        gpu.location.numa_node = gpu.location.numa_node.or(first);
    }
}

fn add_links(topology: &mut Topology, parts: &[Part], rows: &[Row]) {
    for (&from, row) in parts.iter().zip(rows) {
        for (&to, cell) in parts.iter().zip(&row.cells) {
            let Some(link) = cell.link else { continue };
            match (from, to, link.nvlink_count()) {
                (Part::Gpu(gpu), Part::Gpu(_), Some(count)) => {
                    topology.gpus[gpu].links.push(GpuLink::bond(
                        Medium::NvLink,
                        Some(to),
                        count,
                        None,
                    ));
                }
                _ if from < to => _ = topology.reported.insert((from, to), link),
                _ => {}
            }
        }
    }
    let peers = topology.gpus.len() - 1;
    let Some(count) = topology.gpus[0].links.first().and_then(|link| link.count) else { return };
    let alike = |gpu: &Gpu| {
        gpu.links.len() == peers && gpu.links.iter().all(|link| link.count == Some(count))
    };
    if count * peers as u32 > MAX_NVLINKS && topology.gpus.iter().all(alike) {
        let uplink = GpuLink::bond(Medium::NvLink, Some(Part::Fabric), count, None);
        topology.gpus.iter_mut().for_each(|gpu| gpu.links = vec![uplink]);
    }
}

/// The table gives a NIC no node. It is on that of its nearest GPUs, if they agree.
fn place_nics(topology: &mut Topology) {
    for nic in 0..topology.nics.len() {
        let class = |gpu| topology.link_type(Part::Gpu(gpu), Part::Nic(nic));
        let nearest = (0..topology.gpus.len()).map(class).max();
        let nearest = nearest.filter(|&class| class > P2PLinkType::P2PLinkCrossCPU);
        let gpus = topology.gpus.iter().enumerate().filter(|&(gpu, _)| Some(class(gpu)) == nearest);
        let nodes = gpus.map(|(_, gpu)| gpu.location.numa_node);
        topology.nics[nic].location.numa_node = nodes.reduce(|a, b| a.filter(|_| a == b)).flatten();
    }
}
