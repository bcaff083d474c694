//! The stored form, version 1.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::topology::MAX_DEPTH;
use crate::{
    Bridge, Drive, Error, ErrorKind, Gpu, IdSet, Nic, NumaNode, P2PLinkType, Part, Topology,
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Document<'a, Links> {
    version: u32,
    numa_nodes: Cow<'a, [NumaNode]>,
    allowed_cpus: Option<IdSet>,
    allowed_nodes: Option<IdSet>,
    #[serde(default)]
    bridges: Cow<'a, [Bridge]>,
    gpus: Cow<'a, [Gpu]>,
    nics: Cow<'a, [Nic]>,
    #[serde(default)]
    drives: Cow<'a, [Drive]>,
    #[serde(default)]
    reported_links: BTreeMap<Pair, P2PLinkType>,
    /// For readers: it follows from the rest.
    links: Option<Links>,
}

/// `GPU0-NIC1`, with the lower part first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pair(Part, Part);

impl std::fmt::Display for Pair {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.0, self.1)
    }
}

impl std::str::FromStr for Pair {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let not_a_pair =
            || Error::malformed(format_args!("{text:.40} is not a pair like GPU0-NIC1"));
        let (a, b) = text.split_once('-').ok_or_else(not_a_pair)?;
        let (a, b): (Part, Part) = (a.parse()?, b.parse()?);
        Ok(Self(a.min(b), a.max(b)))
    }
}

serde_as_text!(Pair);

struct Labels<'a>(&'a Topology);

impl Serialize for Labels<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = self.0.gpus_and_nics();
        let later = |(at, &a): (usize, &Part)| parts[at + 1..].iter().map(move |&b| Pair(a, b));
        let pairs = parts.iter().enumerate().flat_map(later);
        serializer
            .collect_map(pairs.map(|pair| (pair, self.0.link_type(pair.0, pair.1).to_string())))
    }
}

impl Serialize for Topology {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let document = Document {
            version: VERSION,
            numa_nodes: Cow::Borrowed(&self.numa_nodes),
            allowed_cpus: self.allowed_cpus.clone(),
            allowed_nodes: self.allowed_nodes.clone(),
            bridges: Cow::Borrowed(&self.bridges),
            gpus: Cow::Borrowed(&self.gpus),
            nics: Cow::Borrowed(&self.nics),
            drives: Cow::Borrowed(&self.drives),
            reported_links: self
                .reported
                .iter()
                .map(|(&(a, b), &class)| (Pair(a, b), class))
                .collect(),
            links: Some(Labels(self)),
        };
        document.serialize(serializer)
    }
}

type Read = Document<'static, BTreeMap<Pair, String>>;

impl<'de> Deserialize<'de> for Topology {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Read::deserialize(deserializer)?.into_topology().map_err(de::Error::custom)
    }
}

/// Reads the document that `text` starts with, and ignores what follows it.
pub(crate) fn parse(text: &str) -> Result<Topology, Error> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    let reader = || serde_json::Deserializer::from_str(text);
    let malformed = |cause| Error::malformed(format_args!("bad topology JSON: {cause}"));
    check_version(Head::deserialize(&mut reader()).map_err(malformed)?.version)?;
    Read::deserialize(&mut reader()).map_err(malformed)?.into_topology()
}

fn check_version(version: u32) -> Result<(), Error> {
    let message = format_args!("the JSON is of version {version}, and this build reads {VERSION}");
    if version == VERSION { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, message)) }
}

impl Read {
    fn into_topology(self) -> Result<Topology, Error> {
        check_version(self.version)?;
        let mut topology = Topology {
            numa_nodes: self.numa_nodes.into_owned(),
            bridges: self.bridges.into_owned(),
            gpus: self.gpus.into_owned(),
            nics: self.nics.into_owned(),
            drives: self.drives.into_owned(),
            allowed_cpus: self.allowed_cpus,
            allowed_nodes: self.allowed_nodes,
            reported: self
                .reported_links
                .into_iter()
                .map(|(Pair(a, b), class)| ((a, b), class))
                .collect(),
            memo: Default::default(),
        };
        topology.numa_nodes.sort_by_key(|node| node.id);
        topology.gpus.iter_mut().for_each(|gpu| gpu.links.sort_by_key(|link| link.to));
        topology.check_size()?;
        topology.check_references()?;
        for (pair, label) in self.links.unwrap_or_default() {
            let derived = topology.link_type(pair.0, pair.1).to_string();
            if !derived.eq_ignore_ascii_case(label.trim()) {
                return Err(Error::malformed(format_args!(
                    "\"links\" has {pair} as {label:.40}, but the rest of the file makes it {derived}: \
                     correct it, or remove \"links\""
                )));
            }
        }
        Ok(topology)
    }
}

impl Topology {
    /// What the queries take for granted.
    fn check_references(&self) -> Result<(), Error> {
        let bad = |message: String| Err(Error::malformed(message));
        if let Some(twins) = self.numa_nodes.windows(2).find(|nodes| nodes[0].id == nodes[1].id) {
            return bad(format!("NUMA node {} is listed twice", twins[0].id));
        }
        for part in (0..self.bridges.len()).map(Part::Bridge).chain(self.devices()) {
            let end = if let Part::Bridge(index) = part { index } else { self.bridges.len() };
            if let Some(above) = self
                .location(part)
                .and_then(|location| location.bridge)
                .filter(|&above| above >= end)
            {
                return bad(format!(
                    "{part} is below bridge {above}, which is not listed before it"
                ));
            }
            if self.bridges_above(part).nth(MAX_DEPTH).is_some() {
                let message = format_args!("{part} is below more than {MAX_DEPTH} bridges");
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
        }
        // Beside its peers, a GPU has a CPU and a fabric.
        let is_crowded = |gpu: &Gpu| {
            gpu.links.len() > self.gpus.len() + 1
                || gpu.peer_access.as_ref().is_some_and(|peers| peers.len() > self.gpus.len())
        };
        if let Some(index) = self.gpus.iter().position(is_crowded) {
            return bad(format!("GPU{index} lists more links or peers than the machine has"));
        }
        for (index, gpu) in self.gpus.iter().enumerate() {
            for link in &gpu.links {
                let mutual = match link.to {
                    Some(Part::Gpu(peer)) => self.gpus.get(peer).is_some_and(|peer| {
                        peer.link_to(Some(Part::Gpu(index)))
                            .is_some_and(|back| back.count == link.count)
                    }),
                    to => matches!(to, None | Some(Part::Fabric)),
                };
                if let (false, Some(to)) = (mutual, link.to) {
                    return bad(format!(
                        "GPU{index} has a link to {to}, which has no such link back"
                    ));
                }
            }
        }
        Ok(())
    }
}
