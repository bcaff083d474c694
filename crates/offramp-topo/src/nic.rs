use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::{Choice, Location};

/// An RDMA adapter: one with a verbs device, of PCI class `0x0207`, or an AWS EFA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Nic {
    /// Its verbs device, such as `mlx5_0`.
    pub name: Option<String>,
    /// Where it is. A software device is nowhere.
    #[serde(flatten)]
    pub location: Location,
    /// Its ports.
    #[serde(default)]
    pub ports: Vec<Port>,
    /// Its network interfaces, such as `ib0`.
    #[serde(default)]
    pub interfaces: Vec<String>,
    /// The addresses of those, which only live discovery knows.
    #[serde(default)]
    pub subnets: Vec<Subnet>,
}

/// An IP address of a [`Nic`], and the network that it reaches with no router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subnet {
    /// The NIC's own address.
    pub address: IpAddr,
    /// How many leading bits the network's addresses share.
    pub prefix_bits: u8,
}

/// A port of a [`Nic`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// Its number, from 1.
    pub number: u32,
    /// Whether it is up.
    pub active: Option<bool>,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: Option<String>,
    /// Its rate.
    pub bits_per_second: Option<u64>,
    /// The filled slots of its GID table.
    #[serde(default)]
    pub gids: Vec<Gid>,
}

/// One of a [`Port`]'s addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gid {
    /// Its slot in the table.
    pub index: u32,
    /// The address. RoCE maps an IPv4 address into it.
    pub address: Ipv6Addr,
    /// Whether it is RoCE v2, which routers can carry, and not InfiniBand or RoCE v1.
    pub roce_v2: Option<bool>,
    /// The network interface that it comes from.
    pub interface: Option<String>,
}

impl Nic {
    /// Whether every port is known to be down.
    pub fn is_down(&self) -> bool {
        !self.ports.is_empty() && self.ports.iter().all(|port| port.active == Some(false))
    }

    /// The rate of its fastest port that is not down.
    pub fn bits_per_second(&self) -> Option<u64> {
        self.usable_ports().filter_map(|port| port.bits_per_second).max()
    }

    /// The address that peers are likeliest to reach, among the ports that are not down: routable
    /// before link-local, RoCE v2 before v1, and IPv4 before IPv6.
    pub fn best_gid(&self) -> Option<Choice<&Gid>> {
        let gids =
            self.usable_ports().flat_map(|port| port.gids.iter().map(move |gid| (port, gid)));
        let (port, gid) = gids.min_by_key(|(port, gid)| {
            let kind = (!gid.is_routable(), gid.roce_v2 != Some(true), gid.ip().is_ipv6());
            (kind, port.number, gid.index)
        })?;
        let why = match (gid.is_routable(), gid.roce_v2) {
            (true, Some(true)) => "is a routable RoCE v2 address",
            _ if port.link_layer.as_deref() == Some("InfiniBand") => "is its InfiniBand address",
            _ => "is the best there is, with no routable RoCE v2 address",
        };
        let reason = format!("GID {} of port {}, {}, {why}", gid.index, port.number, gid.ip());
        Some(Choice::new(gid, reason))
    }

    fn usable_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| port.active != Some(false))
    }
}

impl Subnet {
    /// Whether `peer` is on this network.
    pub fn contains(&self, peer: IpAddr) -> bool {
        let shared = match (self.address, peer) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix_bits.into()
    }
}

impl Gid {
    /// The address, as IPv4 if it is one.
    pub fn ip(&self) -> IpAddr {
        self.address.to_canonical()
    }

    /// Whether it is more than link-local.
    pub fn is_routable(&self) -> bool {
        match self.ip() {
            IpAddr::V4(address) => !address.is_link_local(),
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        }
    }

    /// `None` for an empty slot, which has no interface id.
    pub(crate) fn parse(index: u32, text: &str) -> Option<Self> {
        let address: Ipv6Addr = text.trim().parse().ok()?;
        let gid = Self { index, address, roce_v2: None, interface: None };
        (address.segments()[4..] != [0; 4]).then_some(gid)
    }
}
