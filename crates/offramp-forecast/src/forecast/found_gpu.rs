use offramp_catalog::Catalog;
use offramp_topo::{Part, Topology, Vendor};

/// What a topology says of the GPU that will compute.
#[derive(Clone, Debug)]
pub(super) struct FoundGpu {
    name: Option<String>,
    vendor: Option<&'static str>,
    pci_id: Option<u16>,
    pub(super) memory_bytes: Option<u64>,
    /// The nominal rate of the narrowest link between it and the host.
    pub(super) link_bytes_per_second: Option<u64>,
}

impl FoundGpu {
    pub(super) fn new(topology: &Topology, index: usize) -> Self {
        let gpu = &topology.gpus()[index];
        FoundGpu {
            name: gpu.name.clone(),
            vendor: gpu.vendor.map(|made| if made == Vendor::Amd { "amd" } else { "nvidia" }),
            pci_id: gpu.location.pci.as_ref().and_then(|pci| pci.device_id),
            memory_bytes: gpu.memory_bytes,
            link_bytes_per_second: topology.host_bytes_per_second(Part::Gpu(index)),
        }
    }

    /// A name that the catalog can price, if need be by the GPU's capacity.
    pub(super) fn name(&self, catalog: &Catalog) -> Option<String> {
        let by_name = self.name.as_ref().and_then(|name| catalog.device(name).ok());
        let by_id = || catalog.device_by_pci_id(self.vendor?, self.pci_id?);
        by_name.or_else(by_id).map(|device| device.name.clone()).or_else(|| {
            self.memory_bytes?;
            let (name, vendor) = (self.name.as_deref().unwrap_or("GPU"), self.vendor?);
            let has_vendor = name.to_lowercase().starts_with(vendor);
            Some(if has_vendor { name.into() } else { format!("{} {name}", vendor.to_uppercase()) })
        })
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }
}
