//! `offramp topo`.

mod path;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use offramp::topo::{Choice, DeviceLocality, Part, Topology};
use serde::{Serialize, Serializer};

#[derive(Args)]
pub(crate) struct Options {
    /// Read another machine: `nvidia-smi topo -m` text, NCCL XML, hwloc XML, this command's JSON, a
    /// folder that holds sys/, or - for standard input
    #[arg(long, value_name = "FILE|FOLDER")]
    from: Option<PathBuf>,
    /// Also draw it in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Show only the links between two parts, such as GPU0 NIC1 or GPU0 NUMA1
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], action = clap::ArgAction::Set)]
    path: Vec<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    topology: &'a Topology,
    #[serde(serialize_with = "with_localities")]
    best: &'a Topology,
}

/// The choices for one GPU.
#[derive(Serialize)]
struct Best {
    gpu: Part,
    numa_node: Option<Choice<u32>>,
    nic: Option<Choice<usize>>,
    drive: Option<Choice<usize>>,
    locality: Option<DeviceLocality>,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    crate::files::Inputs::default().with(&options.from).check(&options.svg)?;
    let topology = &match &options.from {
        Some(path) if path.as_os_str() == "-" => Topology::read(io::stdin().lock())?,
        Some(path) => Topology::open(path)?,
        None => Topology::discover(),
    };
    crate::files::save(options.svg.as_deref(), || topology.to_svg())?;
    let text = match &options.path[..] {
        [from, to] => path::show(topology, from, to, json)?,
        _ if json => return Ok(print_json(topology)?),
        _ => {
            let choices = best(topology).map(|best| best.to_text()).collect();
            let mut sections = vec![topology.to_tree(), topology.to_matrix(), choices];
            if topology.devices().next().is_none() {
                sections.push("No GPU, RDMA adapter or NVMe drive was found.\n".into());
            }
            sections.retain(|section| !section.is_empty());
            sections.join("\n")
        }
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// It has an entry for every pair of GPUs, so it is written as it is made.
fn print_json(topology: &Topology) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    serde_json::to_writer_pretty(&mut output, &Report { topology, best: topology })?;
    output.write_all(b"\n")?;
    output.flush()
}

fn with_localities<S: Serializer>(topology: &&Topology, serializer: S) -> Result<S::Ok, S::Error> {
    let choices = best(topology).enumerate();
    serializer.collect_seq(choices.map(|(gpu, it)| Best { locality: topology.locality(gpu), ..it }))
}

/// Without the localities, which only the JSON shows.
fn best(topology: &Topology) -> impl Iterator<Item = Best> {
    (0..topology.gpus().len()).map(Part::Gpu).map(|gpu| Best {
        gpu,
        numa_node: topology.best_node(gpu),
        nic: topology.best_nic(gpu),
        drive: topology.best_drive(gpu),
        locality: None,
    })
}

impl Best {
    fn to_text(&self) -> String {
        let choices = [
            self.numa_node.as_ref().map(|node| (Part::Numa(node.value), &node.reason)),
            self.nic.as_ref().map(|nic| (Part::Nic(nic.value), &nic.reason)),
            self.drive.as_ref().map(|drive| (Part::Drive(drive.value), &drive.reason)),
        ];
        let line = |(part, reason)| format!("Best for {}: {part}, as {reason}\n", self.gpu);
        choices.into_iter().flatten().map(line).collect()
    }
}
