//! How a source builds a topology: it adds parts in any order, sorts the devices, links them, and finishes.

use crate::{
    Bridge, BridgeKind, Gpu, GpuLink, Location, NumaNode, Part, PciAddress, PcieLink, Topology,
    Vendor,
};

impl Topology {
    pub(crate) fn node_mut(&mut self, id: u32) -> &mut NumaNode {
        let index =
            self.numa_nodes.binary_search_by_key(&id, |node| node.id).unwrap_or_else(|index| {
                self.numa_nodes.insert(index, NumaNode { id, ..NumaNode::default() });
                index
            });
        &mut self.numa_nodes[index]
    }

    pub(crate) fn add_bridge(&mut self, kind: BridgeKind, location: Location) -> usize {
        self.bridges.push(Bridge { kind, location, acs_redirects: None });
        self.bridges.len() - 1
    }

    /// The role of a PCI-to-PCI bridge follows from what is above it.
    pub(crate) fn kind_below(&self, above: Option<usize>) -> BridgeKind {
        match above.map(|index| self.bridges[index].kind) {
            None | Some(BridgeKind::Host) => BridgeKind::RootPort,
            Some(BridgeKind::Switch) => BridgeKind::SwitchPort,
            Some(BridgeKind::RootPort | BridgeKind::SwitchPort) => BridgeKind::Switch,
        }
    }

    /// Gives the devices their numbers, so it comes before anything refers to one.
    pub(crate) fn sort_devices(&mut self) {
        let order = |location: &Location| (location.pci.is_none(), location.address());
        self.gpus.sort_by_key(|gpu| order(&gpu.location));
        self.nics.sort_by_key(|nic| order(&nic.location));
        self.drives.sort_by_key(|drive| order(&drive.location));
    }

    /// The devices must have been sorted.
    pub(crate) fn gpu_at(&self, address: PciAddress) -> Option<usize> {
        let is_before = |gpu: &Gpu| gpu.location.address().is_some_and(|own| own < address);
        let index = self.gpus.partition_point(is_before);
        (self.gpus.get(index)?.location.address() == Some(address)).then_some(index)
    }

    /// CUDA counts NVIDIA's GPUs alone. Without any, it is the other vendor's runtime that counts.
    pub(crate) fn number_gpus(&mut self) {
        let any_nvidia = self.gpus.iter().any(|gpu| gpu.vendor == Some(Vendor::Nvidia));
        let counted =
            self.gpus.iter_mut().filter(|gpu| !any_nvidia || gpu.vendor != Some(Vendor::Amd));
        counted.zip(0..).for_each(|(gpu, ordinal)| gpu.ordinal = Some(ordinal));
    }

    pub(crate) fn finish(mut self) -> Self {
        self.drop_idle_bridges();
        self.mirror_gpu_links();
        self.rate_pcie_links();
        self
    }

    fn locations_mut(&mut self) -> impl Iterator<Item = &mut Location> {
        let bridges = self.bridges.iter_mut().map(|bridge| &mut bridge.location);
        bridges
            .chain(self.gpus.iter_mut().map(|gpu| &mut gpu.location))
            .chain(self.nics.iter_mut().map(|nic| &mut nic.location))
            .chain(self.drives.iter_mut().map(|drive| &mut drive.location))
    }

    fn drop_idle_bridges(&mut self) {
        let mut used = vec![false; self.bridges.len()];
        for index in self.devices().flat_map(|device| self.bridges_above(device)) {
            used[index] = true;
        }
        let kept: Vec<_> = (0..used.len()).filter(|&index| used[index]).collect();
        self.bridges = kept.iter().map(|&index| self.bridges[index].clone()).collect();
        for location in self.locations_mut() {
            location.bridge = location.bridge.and_then(|old| kept.binary_search(&old).ok());
        }
    }

    /// A source may list a link at one end only, or with more lanes up at one end.
    fn mirror_gpu_links(&mut self) {
        for (index, gpu) in self.gpus.iter_mut().enumerate() {
            gpu.bond_links();
            gpu.links.retain(|link| link.to != Some(Part::Gpu(index)) && link.count != Some(0));
        }
        let mut missing = vec![Vec::new(); self.gpus.len()];
        for index in 0..self.gpus.len() {
            for link in self.gpus[index].links.clone() {
                let Some(Part::Gpu(peer)) = link.to else { continue };
                let (gpu, to) = (&mut self.gpus[peer], Some(Part::Gpu(index)));
                match gpu.link_index(to).map(|back| &mut gpu.links[back]) {
                    Some(back) if back.count <= link.count => {}
                    Some(back) => *back = GpuLink { to, ..link },
                    None => missing[peer].push(GpuLink { to, ..link }),
                }
            }
        }
        for (gpu, missing) in self.gpus.iter_mut().zip(missing) {
            gpu.links.extend(missing);
            gpu.bond_links();
        }
    }

    /// A link that serves one GPU alone slows down when that is idle, so it is rated at the best
    /// generation of both its ends.
    fn rate_pcie_links(&mut self) {
        let mut devices_below = vec![(0, 0); self.bridges.len()];
        for device in self.devices() {
            for index in self.bridges_above(device) {
                devices_below[index].0 += usize::from(matches!(device, Part::Gpu(_)));
                devices_below[index].1 += 1;
            }
        }
        let link_of = |part| self.location(part)?.pci.as_ref().map(|pci| pci.link);
        let rate = |part: Part| {
            let link = link_of(part)?;
            let (idles, is_port) = match part {
                Part::Bridge(index) => {
                    (devices_below[index] == (1, 1), self.bridges[index].kind != BridgeKind::Switch)
                }
                _ => (matches!(part, Part::Gpu(_)), false),
            };
            let port = self.bridges_above(part).next().and_then(|up| link_of(Part::Bridge(up)));
            let both = link.max_generation.zip(port.and_then(|port| port.max_generation));
            let best = both.map(|(own, port)| own.min(port)).or(link.max_generation);
            let generation =
                if idles && !is_port { best.or(link.generation) } else { link.generation };
            PcieLink::rate(generation?, link.lanes?)
        };
        let parts = (0..self.bridges.len()).map(Part::Bridge).chain(self.devices());
        let rates: Vec<_> = parts.map(rate).collect();
        for (location, rate) in self.locations_mut().zip(rates) {
            if let Some(pci) = &mut location.pci {
                pci.link.bytes_per_second = pci.link.bytes_per_second.or(rate);
            }
        }
    }
}
