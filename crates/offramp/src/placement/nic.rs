use std::net::IpAddr;

use offramp_topo::{Choice, Nic, Part, Topology};

use super::{ASKED_FOR, Pick};
use crate::{Error, ErrorKind};

#[derive(Clone, Debug)]
pub(super) struct Chosen {
    nic: Nic,
    reason: String,
    given: bool,
}

pub(super) fn choose(
    pick: &Pick<String>,
    topology: &Topology,
    near: Option<Part>,
) -> Result<Option<Chosen>, Error> {
    let chosen =
        |index: usize, reason, given| Chosen { nic: topology.nics()[index].clone(), reason, given };
    match pick {
        Pick::Off => Ok(None),
        Pick::Auto => {
            let best = near.and_then(|near| topology.best_nic(near));
            // A software device is no nearer than any other.
            let placed = best.filter(|best| topology.nics()[best.value].location.pci.is_some());
            Ok(placed.map(|best| chosen(best.value, best.reason, false)))
        }
        Pick::Given(name) => match topology.find(name) {
            Some(Part::Nic(index)) => Ok(Some(chosen(index, ASKED_FOR.into(), true))),
            _ => {
                let names: Vec<_> =
                    topology.nics().iter().filter_map(|nic| nic.name.as_deref()).collect();
                let message = format!(
                    "there is no RDMA adapter {name:?}: this machine has [{}]",
                    names.join(", ")
                );
                Err(Error::new(ErrorKind::InvalidRequest, message))
            }
        },
    }
}

impl Chosen {
    pub(super) fn source_for(&self, server: IpAddr) -> Result<Option<Choice<IpAddr>>, Error> {
        let name = self.nic.name.as_deref().unwrap_or("the NIC");
        let family =
            self.nic.subnets.iter().filter(|own| own.address.is_ipv4() == server.is_ipv4());
        let best_gid = self.nic.best_gid().map(|gid| gid.value.ip());
        match family.max_by_key(|own| (own.contains(server), Some(own.address) == best_gid)) {
            Some(own) if self.given || own.contains(server) => {
                Ok(Some(Choice::new(own.address, format!("it is on {name}: {}", self.reason))))
            }
            None if self.given => Err(Error::new(
                ErrorKind::Remote,
                format!("{name} has no IP address that can reach {server}"),
            )),
            _ => Ok(None),
        }
    }
}
