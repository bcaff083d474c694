//! `offramp topo` against `nvidia-smi`.

use std::fmt::Debug;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use offramp_testing::process::until;
use offramp_topo::{Part, PciAddress, Topology};
use serde_json::json;

use crate::outcome::Outcome;
use crate::program;

const QUERY: [&str; 2] =
    ["--query-gpu=pci.bus_id,memory.total,name", "--format=csv,noheader,nounits"];

pub(crate) fn run(folder: &Path, deadline: Instant) -> Result<Outcome> {
    let print = |program: &Path, arguments: &[&str]| {
        program::run(until(deadline, program).args(arguments))?.into_output()
    };
    let ours = print(&folder.join("python/bin/offramp"), &["topo", "--json"])?;
    let listing = print("nvidia-smi".as_ref(), &QUERY)?;
    // Some sandboxes have no matrix, and the listing can be compared without it.
    let matrix = print("nvidia-smi".as_ref(), &["topo", "-m"]);
    let theirs = matrix.as_ref().ok().map(|text| Topology::parse(text));
    let mut outcome = Outcome::default();
    match (&matrix, &theirs) {
        (Err(cause), _) => _ = outcome.not_run.insert("matrix".into(), cause.to_string()),
        (_, Some(Err(cause))) => outcome.check("matrix", false, cause),
        _ => {}
    }
    outcome.add(compare(&Topology::parse(&ours)?, &listing, theirs.and_then(Result::ok).as_ref())?);
    outcome.results = json!({"gpus": listing, "matrix": matrix.ok(), "offramp": serde_json::from_str::<serde_json::Value>(&ours)?});
    Ok(outcome)
}

/// A container's sysfs may show more GPUs than its driver does, so they are matched by address.
fn compare(ours: &Topology, listing: &str, matrix: Option<&Topology>) -> Result<Outcome> {
    let (mut outcome, mut matched) = (Outcome::default(), Vec::new());
    for (number, line) in listing.lines().enumerate() {
        let [address, mebibytes, name] = Vec::from_iter(line.splitn(3, ", "))[..] else {
            bail!("nvidia-smi printed {line:?}");
        };
        let address: PciAddress =
            address.parse().with_context(|| format!("nvidia-smi printed {line:?}"))?;
        let index = ours.gpus().iter().position(|gpu| gpu.location.address() == Some(address));
        outcome.check(format!("GPU{number}"), index.is_some(), format!("{address} is missing"));
        let Some((index, gpu)) = index.map(|index| (index, &ours.gpus()[index])) else { continue };
        same(&mut outcome, format!("GPU{number} name"), gpu.name.as_deref(), Some(name));
        let memory = gpu.memory_bytes.map(|bytes| bytes >> 20);
        same(&mut outcome, format!("GPU{number} MiB"), memory, mebibytes.parse().ok());
        let Some((matrix, theirs)) = matrix.and_then(|it| Some((it, it.gpus().get(number)?)))
        else {
            continue;
        };
        same(
            &mut outcome,
            format!("GPU{number} NUMA node"),
            gpu.location.numa_node,
            theirs.location.numa_node,
        );
        for &(other_number, other) in &matched {
            let link = ours.link_type(Part::Gpu(index), Part::Gpu(other));
            let wanted = matrix.link_type(Part::Gpu(number), Part::Gpu(other_number));
            same(
                &mut outcome,
                format!("GPU{other_number} to GPU{number}"),
                Some(link),
                Some(wanted),
            );
        }
        matched.push((number, index));
    }
    Ok(outcome)
}

/// What nvidia-smi does not know is not compared.
fn same<T: Debug + PartialEq>(
    outcome: &mut Outcome,
    name: String,
    ours: Option<T>,
    theirs: Option<T>,
) {
    if theirs.is_some() {
        outcome.check(name, ours == theirs, format!("{ours:?}, and nvidia-smi has {theirs:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_is_named() {
        let gpu = |bus| json!({"name": "A", "memory_bytes": 1 << 30, "pci": {"address": format!("0000:{bus}:00.0")}});
        let ours =
            json!({"version": 1, "numa_nodes": [], "nics": [], "gpus": [gpu("01"), gpu("02")]});
        let ours = Topology::parse(&ours.to_string()).unwrap();
        let listing =
            "00000000:01:00.0, 1024, A\n00000000:02:00.0, 2048, B\n00000000:03:00.0, [N/A], A";
        let matrix = Topology::parse("\tGPU0\tGPU1\nGPU0\t X \tNV2\nGPU1\tNV2\t X \n").unwrap();
        let outcome = compare(&ours, listing, Some(&matrix)).unwrap();
        let wanted = ["GPU0 to GPU1", "GPU1 MiB", "GPU1 name", "GPU2"];
        assert_eq!(Vec::from_iter(outcome.failed.keys()), wanted);
    }
}
