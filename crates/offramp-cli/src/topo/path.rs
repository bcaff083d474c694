use anyhow::{Context, Result};
use offramp::topo::{Part, Topology};
use serde_json::json;

pub(super) fn show(topology: &Topology, from: &str, to: &str, json: bool) -> Result<String> {
    let find = |name| topology.find(name).with_context(|| format!("this machine has no {name:?}"));
    let (from, to) = (find(from)?, find(to)?);
    let path = topology.path(from, to).context("a path runs between devices or NUMA nodes")?;
    let (link, narrowest) = (topology.link_type(from, to).to_string(), path.narrowest());
    let sharing = narrowest.map(|hop| topology.sharing(hop));
    if json {
        let report =
            json!({"link": link, "hops": path.hops, "narrowest": narrowest, "sharing": sharing});
        return Ok(format!("{report:#}\n"));
    }
    let name = |end: Option<Part>| match end {
        Some(bridge @ Part::Bridge(_)) => {
            match topology.location(bridge).and_then(|location| location.address()) {
                Some(address) => format!("switch {address}"),
                None => "host bridge".into(),
            }
        }
        end => end.map_or("CPU".into(), |part| part.to_string()),
    };
    let mut text = format!("{from} to {to}: {link}\n");
    for hop in &path.hops {
        let rate = hop
            .bytes_per_second
            .map_or("rate unknown".into(), |rate| offramp_util::rate(rate as f64));
        text += &format!("  {} → {}: {}, {rate}", name(hop.from), name(hop.to), hop.medium);
        if let Some(users) = sharing.as_ref().filter(|_| narrowest == Some(hop)) {
            let users: Vec<_> = users.iter().map(Part::to_string).collect();
            text += &format!(", the narrowest, used by {}", users.join(" "));
        }
        text += "\n";
    }
    Ok(text)
}
