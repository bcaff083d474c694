//! The running machine, or a copy of its files.

#[cfg(feature = "nvml")]
mod nvml;
mod sysfs;
mod visible;

use std::env;
use std::path::PathBuf;

use if_addrs::IfAddr;

use crate::{Error, ErrorKind, Nic, Subnet, Topology};

/// Where [`Topology`] is read from. A file that cannot be read leaves its value unknown.
#[derive(Clone, Debug)]
#[must_use]
pub struct Discovery {
    root: PathBuf,
    visible_gpus: Option<String>,
    #[cfg(feature = "nvml")]
    nvml: bool,
}

impl Discovery {
    /// This machine's sysfs, with the process's `CUDA_VISIBLE_DEVICES`.
    pub fn live() -> Self {
        let list =
            env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
        Self { visible_gpus: list, ..Self::under("/") }
    }

    /// A folder that stands for `/`, and holds `sys/` and perhaps `proc/`.
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            visible_gpus: None,
            #[cfg(feature = "nvml")]
            nvml: false,
        }
    }

    /// Sets the GPUs' [ordinals](crate::Gpu::ordinal) from a list in the form of `CUDA_VISIBLE_DEVICES`.
    pub fn visible_gpus(self, list: impl Into<String>) -> Self {
        Self { visible_gpus: Some(list.into()), ..self }
    }

    /// Adds what NVML knows, if `libnvidia-ml.so.1` loads. Waking the driver can take seconds.
    #[cfg(feature = "nvml")]
    pub fn with_nvml(self) -> Self {
        Self { nvml: true, ..self }
    }

    /// Why NVML does not load on this machine, if it does not.
    #[cfg(feature = "nvml")]
    pub fn nvml_refusal() -> Option<String> {
        nvml_wrapper::Nvml::init().err().map(|cause| cause.to_string())
    }

    /// Reads it. That never fails for the live machine. Another folder needs a `sys/`, and has the
    /// limits on devices of [`Topology::parse`].
    pub fn run(&self) -> Result<Topology, Error> {
        let is_live = self.root.as_os_str() == "/";
        if !is_live && !self.root.join("sys").is_dir() {
            let root = self.root.display();
            return Err(Error::new(
                ErrorKind::Io,
                format!("{root} has no sys/: name the folder that stands for /"),
            ));
        }
        let mut topology = sysfs::read(&self.root);
        if !is_live {
            topology.check_size()?;
        }
        if is_live && !topology.nics.is_empty() {
            add_subnets(&mut topology.nics);
        }
        topology.sort_devices();
        topology.number_gpus();
        #[cfg(feature = "nvml")]
        if self.nvml
            && let Ok(library) = nvml_wrapper::Nvml::init()
        {
            nvml::add(&mut topology, &library);
        }
        if let Some(list) = &self.visible_gpus {
            visible::apply(&mut topology.gpus, list);
        }
        Ok(topology.finish())
    }
}

/// sysfs does not have them.
fn add_subnets(nics: &mut [Nic]) {
    for interface in if_addrs::get_if_addrs().unwrap_or_default() {
        let prefix_bits = match &interface.addr {
            IfAddr::V4(own) => own.prefixlen,
            IfAddr::V6(own) => own.prefixlen,
        };
        for nic in nics.iter_mut().filter(|nic| nic.interfaces.contains(&interface.name)) {
            nic.subnets.push(Subnet { address: interface.ip(), prefix_bits });
        }
    }
}

impl Topology {
    /// This machine, from sysfs and, with the feature `nvml`, from NVML if it loads.
    pub fn discover() -> Self {
        let discovery = Discovery::live();
        #[cfg(feature = "nvml")]
        let discovery = discovery.with_nvml();
        discovery.run().unwrap_or_default()
    }
}
