//! Sends each command to the server that owns its key, and keeps one server's failure to its own keys.
//!
//! A single server is a cluster that never redirects. The routing is ours because a pipeline of the
//! `redis` crate's cluster client fails as a whole, and retries past any deadline.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use offramp_transfer::Error;
use parking_lot::{Mutex, RwLock};
use redis::{Cmd, RedisError, RedisResult, ServerError, Value};

use crate::connection::{Connection, Reply};
use crate::node::Node;
use crate::socket::spawn;

const SLOTS: usize = 16384;
/// A stale connection, a move and a migration in progress each cost one.
const MAX_ATTEMPTS: usize = 5;
/// How often a server that is down is tried, and the most often that the slots are asked for.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// After one server has used the deadline up, the others still get this part of it.
const GRACE_SHARE: u32 = 8;

pub(crate) struct Cluster {
    pub(crate) seed: Arc<Node>,
    routes: RwLock<Routes>,
    refreshed_at: Mutex<Option<Instant>>,
    deadline: Duration,
}

struct Routes {
    nodes: Vec<Arc<Node>>,
    /// Each slot's index in `nodes`.
    owners: Vec<usize>,
}

/// A command that has no outcome yet.
struct Pending {
    index: usize,
    slot: usize,
    /// The server that is importing the slot, and has the key.
    importer: Option<Arc<Node>>,
}

/// The commands that go to one server together.
struct Pipeline {
    node: Arc<Node>,
    commands: Vec<Pending>,
    /// Whether its connection had been idle, in which case the server may have closed it.
    is_reused: bool,
}

impl Cluster {
    pub(crate) fn new(seed: Node, deadline: Duration) -> Arc<Self> {
        let seed = Arc::new(seed);
        let routes = Routes { nodes: vec![seed.clone()], owners: vec![0; SLOTS] };
        Arc::new(Self { seed, routes: routes.into(), refreshed_at: Mutex::default(), deadline })
    }

    /// Runs `command(i)` on the server of `names[i]`, and hands each reply to `receive` as it comes.
    pub(crate) fn run<T>(
        self: &Arc<Self>,
        names: &[String],
        command: impl Fn(usize) -> Cmd,
        mut receive: impl FnMut(usize, &mut Reply<'_>) -> io::Result<T>,
    ) -> Vec<Result<T, Error>> {
        let start = Instant::now();
        let patience =
            || self.deadline.saturating_sub(start.elapsed()).max(self.deadline / GRACE_SHARE);
        let mut outcomes: Vec<_> = names.iter().map(|_| None).collect();
        let to_pending = |(index, name): (usize, &String)| Pending {
            index,
            slot: slot_of(name),
            importer: None,
        };
        let mut pending: Vec<_> = names.iter().enumerate().map(to_pending).collect();
        for _ in 0..MAX_ATTEMPTS {
            // Every server has its commands before any is waited for.
            let mut sent = Vec::new();
            for mut pipeline in self.route(std::mem::take(&mut pending)) {
                let outage = pipeline.node.outage.lock().clone();
                match outage {
                    Some(outage) => fail(pipeline.commands, &outage, &mut outcomes),
                    None => sent.push((pipeline.send(&command, patience()), pipeline)),
                }
            }
            for (connection, Pipeline { node, commands, is_reused }) in sent {
                let mut commands = commands.into_iter().peekable();
                let received = connection.and_then(|mut connection| {
                    connection.set_patience(patience())?;
                    while let Some(next) = commands.peek() {
                        if next.importer.is_some() {
                            connection.parse()?;
                        }
                        let (index, slot) = (next.index, next.slot);
                        match connection.receive(|reply| receive(index, reply))? {
                            Err(refusal) if is_out_of_service(&refusal) => {
                                return Err(refusal.into());
                            }
                            Err(refusal) => match self.redirect(&node, slot, refusal) {
                                Ok(importer) => pending.push(Pending { index, slot, importer }),
                                Err(error) => outcomes[index] = Some(Err(error)),
                            },
                            Ok(outcome) => outcomes[index] = Some(Ok(outcome)),
                        }
                        commands.next();
                    }
                    node.keep(connection);
                    Ok(())
                });
                let Err(cause) = received else { continue };
                node.close_idle();
                if is_reused && !cause.is_timeout() {
                    pending.extend(commands);
                } else {
                    fail(commands, &self.mark_down(&node, &cause), &mut outcomes);
                }
            }
            if pending.is_empty() || start.elapsed() > self.deadline {
                break;
            }
        }
        let unsettled = || Err(self.seed.error("its cluster's slots kept moving"));
        outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(unsettled)).collect()
    }

    fn route(&self, pending: Vec<Pending>) -> Vec<Pipeline> {
        let (routes, mut pipelines) = (self.routes.read(), Vec::<Pipeline>::new());
        for command in pending {
            let owner = &routes.nodes[routes.owners[command.slot]];
            let node = command.importer.as_ref().unwrap_or(owner).clone();
            match pipelines.iter_mut().find(|pipeline| Arc::ptr_eq(&pipeline.node, &node)) {
                Some(pipeline) => pipeline.commands.push(command),
                None => {
                    pipelines.push(Pipeline { node, commands: vec![command], is_reused: false })
                }
            }
        }
        pipelines
    }

    /// Follows `MOVED` for good, or returns the server that `ASK` names. Any other refusal is an error.
    fn redirect(
        self: &Arc<Self>,
        from: &Arc<Node>,
        slot: usize,
        refusal: ServerError,
    ) -> Result<Option<Arc<Node>>, Error> {
        let (code, details) = (refusal.code(), refusal.details().unwrap_or_default());
        if code == "CLUSTERDOWN" {
            // It knows no owner for this slot, but another server may.
            let from = from.clone();
            self.refresh_soon(move |peer| !Arc::ptr_eq(peer, &from));
        }
        let target = details.split_once(' ').filter(|_| ["MOVED", "ASK"].contains(&code));
        let address = target.and_then(|(_, address)| {
            let (host, port) = address.rsplit_once(':')?;
            Some((host, port.parse().ok()?))
        });
        let address = address.ok_or_else(|| from.error(format_args!("{code} {details}")))?;
        let mut routes = self.routes.write();
        let node = routes.find_or_add(from, address);
        if code == "ASK" {
            return Ok(Some(routes.nodes[node].clone()));
        }
        routes.owners[slot] = node;
        drop(routes);
        let from = from.clone();
        self.refresh_soon(move |peer| Arc::ptr_eq(peer, &from));
        Ok(None)
    }

    /// Has a thread learn the slots from a server that `suits`, unless one did lately.
    fn refresh_soon(self: &Arc<Self>, suits: impl Fn(&Arc<Node>) -> bool + Send + 'static) {
        let mut refreshed_at = self.refreshed_at.lock();
        if refreshed_at.is_none_or(|then| then.elapsed() > RETRY_INTERVAL) {
            *refreshed_at = Some(Instant::now());
            let cluster = self.clone();
            // Without the thread, the other slots are learned one redirection at a time.
            let _ = spawn(move || cluster.refresh_from_any(suits));
        }
    }

    /// Asks the servers that are up and that `suits`, until one answers.
    fn refresh_from_any(&self, suits: impl Fn(&Arc<Node>) -> bool) {
        let nodes = self.routes.read().nodes.clone();
        let mut informants =
            nodes.iter().filter(|peer| suits(peer) && peer.outage.lock().is_none());
        informants.any(|peer| self.refresh(peer));
    }

    /// Learns every slot's owner from `informant`, and says whether it knew any.
    fn refresh(&self, informant: &Node) -> bool {
        let reply = informant.ask(redis::cmd("CLUSTER").arg("SLOTS"), self.deadline);
        let Ok(Value::Array(ranges)) = reply else { return false };
        // A server that has left its cluster lists nothing.
        let is_informed = !ranges.is_empty();
        let mut routes = self.routes.write();
        for range in ranges {
            if let Some([Value::Int(first), Value::Int(last), Value::Array(master), ..]) =
                range.as_sequence()
                && let [host, Value::Int(port), ..] = master.as_slice()
                && let Ok(port) = u16::try_from(*port)
            {
                let host: String = redis::from_redis_value_ref(host).unwrap_or_default();
                let node = routes.find_or_add(informant, (&host, port));
                let slots = routes.owners.get_mut(*first as usize..=*last as usize);
                slots.unwrap_or_default().fill(node);
            }
        }
        is_informed
    }

    /// Makes calls to `node` fail at once, while a thread waits for it or its successor.
    fn mark_down(self: &Arc<Self>, node: &Arc<Node>, cause: &RedisError) -> Error {
        let (error, mut outage) = (node.failure(cause), node.outage.lock());
        if outage.is_none() {
            let (cluster, node) = (Arc::downgrade(self), node.clone());
            *outage = spawn(move || revive(&cluster, &node)).ok().map(|()| error.clone());
        }
        error
    }
}

/// Whether a server that answers cannot serve, as after a failover. It is then treated as one that
/// hung up, since a new connection may reach its successor by the same name.
fn is_out_of_service(refusal: &ServerError) -> bool {
    match refusal.code() {
        "READONLY" | "MASTERDOWN" | "LOADING" | "NOREPLICAS" | "REDIRECT" => true,
        // One slot without an owner says nothing of the server's other slots.
        "CLUSTERDOWN" => refusal.details().is_none_or(|details| !details.contains("not served")),
        _ => false,
    }
}

fn revive(cluster: &Weak<Cluster>, node: &Arc<Node>) {
    loop {
        thread::sleep(RETRY_INTERVAL);
        let Some(cluster) = cluster.upgrade() else { return };
        // A replica may have taken its slots over.
        cluster.refresh_from_any(|_| true);
        let routes = cluster.routes.read();
        let has_slots = routes.owners.iter().any(|&owner| Arc::ptr_eq(&routes.nodes[owner], node));
        drop(routes);
        if !has_slots || node.ask(&redis::cmd("PING"), cluster.deadline).is_ok() {
            *node.outage.lock() = None;
            return;
        }
    }
}

impl Routes {
    /// The index of the server that `informant` calls `host`, which is its own if that is empty.
    fn find_or_add(&mut self, informant: &Node, (host, port): (&str, u16)) -> usize {
        let address = (if host.is_empty() { informant.address().0 } else { host }, port);
        self.nodes.iter().position(|node| node.address() == address).unwrap_or_else(|| {
            self.nodes.push(Arc::new(informant.peer(address)));
            self.nodes.len() - 1
        })
    }
}

impl Pipeline {
    fn send(
        &mut self,
        command: impl Fn(usize) -> Cmd,
        patience: Duration,
    ) -> RedisResult<Connection> {
        let idle = self.node.take_idle();
        self.is_reused = idle.is_some();
        let mut connection = idle.map_or_else(|| self.node.connect(patience), Ok)?;
        let mut packed = Vec::new();
        for pending in &self.commands {
            if pending.importer.is_some() {
                redis::cmd("ASKING").write_packed_command(&mut packed);
            }
            command(pending.index).write_packed_command(&mut packed);
        }
        connection.set_patience(patience)?;
        connection.send(&packed)?;
        Ok(connection)
    }
}

fn fail<T>(
    commands: impl IntoIterator<Item = Pending>,
    error: &Error,
    outcomes: &mut [Option<Result<T, Error>>],
) {
    commands.into_iter().for_each(|command| outcomes[command.index] = Some(Err(error.clone())));
}

/// Our names have no hash tag, so the whole name counts.
fn slot_of(name: &str) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(name.as_bytes())) % SLOTS
}
