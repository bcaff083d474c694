use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{P2PLinkType, Part, Topology};

/// TensorFlow's `DeviceLocality` message. It cannot say that a node is unknown, so it is for interchange only.
#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
pub struct DeviceLocality {
    /// One more than the NUMA node, or 0 for no locality. It is not a PCI bus.
    #[prost(int32, tag = "1")]
    pub bus_id: i32,
    /// The NUMA node.
    #[prost(int32, tag = "2")]
    pub numa_node: i32,
    /// The devices that it can reach.
    #[prost(message, optional, tag = "3")]
    pub links: Option<LocalLinks>,
}

/// TensorFlow's `LocalLinks` message.
#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
pub struct LocalLinks {
    /// One for each device.
    #[prost(message, repeated, tag = "1")]
    pub link: Vec<InterconnectLink>,
}

/// TensorFlow's `InterconnectLink` message.
#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
pub struct InterconnectLink {
    /// The other GPU's [ordinal](crate::Gpu::ordinal).
    #[prost(int32, tag = "1")]
    pub device_id: i32,
    /// `StreamExecutor` for peer access.
    #[prost(string, tag = "2")]
    pub r#type: String,
    /// 1 for peer access, however many NVLinks carry it.
    #[prost(int32, tag = "3")]
    pub strength: i32,
}

impl Topology {
    /// What TensorFlow would report for the GPU at this index. As there, an unknown node is node 0.
    ///
    /// Where NVML has not said which peers it can read, they are taken to be the visible GPUs that it
    /// reaches without crossing between NUMA nodes, or over NVLink or xGMI.
    pub fn locality(&self, gpu: usize) -> Option<DeviceLocality> {
        let this = self.gpus.get(gpu)?;
        let listed = this.peer_access.as_ref().map(BTreeSet::from_iter);
        let reaches = |peer: usize| match &listed {
            Some(peers) => peers.contains(&peer),
            None => {
                self.link_type(Part::Gpu(gpu), Part::Gpu(peer)) > P2PLinkType::P2PLinkCrossCPU
                    || this.link_to(Some(Part::Gpu(peer))).is_some()
            }
        };
        let peers = (0..self.gpus.len()).filter(|&peer| peer != gpu && reaches(peer));
        let mut link: Vec<_> = peers
            .filter_map(|peer| self.gpus[peer].ordinal?.try_into().ok())
            .map(|device_id| InterconnectLink {
                device_id,
                r#type: "StreamExecutor".into(),
                strength: 1,
            })
            .collect();
        link.sort_by_key(|link| link.device_id);
        let numa_node =
            this.location.numa_node.and_then(|node| node.try_into().ok()).unwrap_or(0i32);
        let links = Some(LocalLinks { link });
        Some(DeviceLocality { bus_id: numa_node.saturating_add(1), numa_node, links })
    }
}
