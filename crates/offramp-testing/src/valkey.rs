//! Real servers on loopback, for tests and benchmarks. Everything here panics on failure.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use crate::servers::{PATIENCE, signal};
pub use crate::servers::{free_port, wait_until};

const SLOTS: usize = 16384;

/// Finds `valkey-NAME` or `redis-NAME`, in `$OFFRAMP_VALKEY_BIN` or else on the path.
pub fn program(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("OFFRAMP_VALKEY_BIN").or(env::var_os("PATH"))?;
    let in_folder =
        |folder: PathBuf| ["valkey", "redis"].map(|it| folder.join(format!("{it}-{name}")));
    env::split_paths(&folders).flat_map(in_folder).find(|path| path.is_file())
}

/// A server that keeps nothing on disk, and is killed when this is dropped.
#[derive(Debug)]
pub struct Server {
    process: Child,
    command: Command,
    port: u16,
    folder: TempDir,
}

impl Server {
    /// Starts one with these further command-line `options`.
    pub fn start(options: &[&str]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().expect("a temporary folder"));
        let mut command = Command::new(program("server").expect("valkey-server or redis-server"));
        command.args(["--bind", "127.0.0.1", "--save", "", "--logfile", "log", "--port"]);
        command.arg(port.to_string()).args(options).current_dir(&folder).stdin(Stdio::null());
        let process = command.spawn().expect("a server");
        let mut server = Self { process, command, port, folder };
        server.wait_until_up();
        server
    }

    /// Starts a cluster of three masters, which goes on serving when one of them is down.
    pub fn cluster() -> [Self; 3] {
        let buses = [(); 3].map(|()| free_port().to_string());
        let servers = buses.each_ref().map(|bus| {
            let options = "--cluster-enabled yes --cluster-require-full-coverage no --cluster-port";
            Self::start(&options.split(' ').chain([bus.as_str()]).collect::<Vec<_>>())
        });
        for (index, server) in servers.iter().enumerate() {
            let (first, last) = (index * SLOTS / 3, (index + 1) * SLOTS / 3 - 1);
            server.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            // Servers that meet with equal epochs raise them at a time of their own choosing.
            server.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            for (peer, bus) in servers.iter().zip(&buses).take(index) {
                server.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", peer.port));
            }
        }
        let is_ready = |server: &Self| {
            let info: String = server.ask("CLUSTER INFO");
            info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
        };
        wait_until(|| servers.iter().all(is_ready));
        servers
    }

    /// The latest change of its cluster that it has heard of.
    pub fn epoch(&self) -> u64 {
        self.ask::<redis::InfoDict>("CLUSTER INFO").get("cluster_current_epoch").expect("an epoch")
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs one command, given as words with a space between them.
    pub fn ask<T: redis::FromRedisValue>(&self, words: &str) -> T {
        let mut command = redis::Cmd::new();
        words.split(' ').for_each(|word| _ = command.arg(word));
        let reply = self.connect().and_then(|mut connection| command.query(&mut connection));
        reply.unwrap_or_else(|cause| panic!("{words}: {cause}"))
    }

    /// Sends it a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        signal(&self.process, name);
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it, and starts it again, empty, on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().expect("a server");
        self.wait_until_up();
    }

    fn connect(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)
    }

    fn wait_until_up(&mut self) {
        wait_until(|| {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            assert!(matches!(self.process.try_wait(), Ok(None)), "the server has exited: {log}");
            // Its own log shows that the port is this server's.
            let own = format!("{}:M", self.process.id());
            log.lines().any(|line| line.starts_with(&own) && line.contains("eady to accept"))
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
