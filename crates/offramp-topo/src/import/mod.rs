//! Descriptions of other machines, told apart by their content.

mod hwloc;
mod matrix;
mod nccl;
mod nvidia_smi;
mod paste;
mod xml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Discovery, Error, ErrorKind, Topology, json};

const MAX_BYTES: usize = 32 << 20;
/// Of devices, and of NUMA nodes. Every pair of devices has a link.
const MAX_DEVICES: usize = 1024;
const MAX_BRIDGES: usize = 4096;

impl Topology {
    /// Reads `nvidia-smi topo -m` text, NCCL or RCCL XML, hwloc XML of version 1 to 3, or this crate's
    /// JSON. Prompts, code fences and other text around it are ignored.
    ///
    /// It refuses more than 32 MiB, 64 levels of nesting, 4096 bridges, 1024 devices or 1024 NUMA nodes.
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_BYTES {
            let message = format_args!("the input is over the limit of {} MiB", MAX_BYTES >> 20);
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if let Some(document) = paste::json_in(text) {
            return json::parse(&document);
        }
        let text = paste::clean(text);
        let mut topology = match xml::root_in(&text, &["system", "topology"])? {
            Some(source) => match xml::parse(&source)?.root_element() {
                root if root.has_tag_name("system") => nccl::read(root)?,
                root => hwloc::read(root)?,
            },
            None => nvidia_smi::read(&text)?,
        };
        topology.number_gpus();
        Ok(topology.finish())
    }

    /// [Parses](Self::parse) a file, or reads a folder that stands for `/` and holds `sys/`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.is_dir() {
            return Discovery::under(path).run();
        }
        let file = File::open(path).map_err(|cause| Error::new(ErrorKind::Io, cause));
        file.and_then(Self::read)
            .map_err(|cause| Error::new(cause.kind(), format_args!("{}: {cause}", path.display())))
    }

    /// [Parses](Self::parse) all that `reader` gives.
    pub fn read(reader: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|cause| Error::new(ErrorKind::Io, cause))?;
        Self::parse(&String::from_utf8_lossy(&bytes))
    }

    pub(crate) fn check_size(&self) -> Result<(), Error> {
        if self.bridges.len() > MAX_BRIDGES {
            let message = format_args!("the input is over the limit of {MAX_BRIDGES} bridges");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        check_count(self.gpus.len() + self.nics.len() + self.drives.len(), "devices")?;
        check_count(self.numa_nodes.len(), "NUMA nodes")
    }
}

fn check_count(count: usize, what: &str) -> Result<(), Error> {
    let message = format_args!("the input is over the limit of {MAX_DEVICES} {what}");
    if count <= MAX_DEVICES { Ok(()) } else { Err(Error::new(ErrorKind::TooLarge, message)) }
}
