use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use offramp_transfer::{Error, Key, KeyedStore};
use parking_lot::{Condvar, Mutex};
use redis::{Cmd, Value};

use crate::cluster::Cluster;
use crate::connection::Reply;
use crate::value;

/// A server, or the cluster that it belongs to. Clones share their connections.
///
/// A call is one pipeline to each server that it needs, and concurrent calls use separate
/// connections. A server that fails or misses the deadline is down: calls for its keys then fail
/// at once, while a thread waits for it to return or for a replica to take over.
///
/// It displays as the server's address.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) expiry_milliseconds: u64,
    /// How many of its stores have not freed their values yet, and a signal for each that does.
    pub(crate) stores: Arc<(Mutex<usize>, Condvar)>,
}

impl Client {
    /// Waits up to `timeout` until each of its stores has been dropped and has freed its values.
    ///
    /// Transfers in flight keep a store alive, so a process that is about to exit calls this.
    pub fn wait_for_stores(&self, timeout: Duration) {
        let (count, freed) = &*self.stores;
        freed.wait_while_for(&mut count.lock(), |count| *count > 0, timeout);
    }

    /// Drops the values of `keys`. Any that cannot be reached are left to expire.
    pub(crate) fn remove(&self, keys: &[Key]) {
        let names: Vec<_> = keys.iter().map(value::name_of).collect();
        self.cluster.run(&names, |index| command("UNLINK", &names[index]), |_, _| Ok(()));
    }
}

impl KeyedStore for Client {
    fn contains(&self, keys: &[Key]) -> Vec<Result<bool, Error>> {
        let names: Vec<_> = keys.iter().map(value::name_of).collect();
        let renew = |index: usize| {
            let mut renew = command("PEXPIRE", &names[index]);
            renew.arg(self.expiry_milliseconds);
            renew
        };
        self.cluster.run(&names, renew, |_, reply| Ok(matches!(reply, Reply::Other(Value::Int(1)))))
    }

    fn get(&self, entries: &mut [(Key, &mut [u8])]) -> Vec<Result<bool, Error>> {
        let names: Vec<_> = entries.iter().map(|(key, _)| value::name_of(key)).collect();
        let get = |index: usize| {
            let mut get = command("GETEX", &names[index]);
            get.arg("PX").arg(self.expiry_milliseconds);
            get
        };
        let mut damaged = Vec::new();
        let outcomes = self.cluster.run(&names, get, |index, reply| {
            let (Reply::String(sealed), (key, target)) = (reply, &mut entries[index]) else {
                return Ok(false);
            };
            let is_intact = value::unseal(key, sealed, target)?;
            damaged.extend((!is_intact).then_some(*key));
            Ok(is_intact)
        });
        self.remove(&damaged);
        outcomes
    }

    fn put(&self, entries: &[(Key, &[u8])]) -> Vec<Result<(), Error>> {
        let names: Vec<_> = entries.iter().map(|(key, _)| value::name_of(key)).collect();
        let set = |index: usize| {
            let (mut set, (key, bytes)) = (command("SET", &names[index]), &entries[index]);
            set.arg(value::seal(key, bytes)).arg("PX").arg(self.expiry_milliseconds);
            set
        };
        self.cluster.run(&names, set, |_, _| Ok(()))
    }
}

fn command(verb: &str, name: &str) -> Cmd {
    let mut command = redis::cmd(verb);
    command.arg(name);
    command
}

impl Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.cluster.seed, f)
    }
}

impl Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({self})")
    }
}
