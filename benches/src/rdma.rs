//! The `rdma` benchmark: 1 MiB transfers between two ends on this machine, ours and perftest's.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use offramp::rdma::{Client, RdmaEngine, Server, Token};
use offramp::transfer::{Engine, HostStore, Job, Space};
use serde_json::Value;

use crate::samples::{Figure, Samples};

const ROUNDS: u16 = 7;
const BYTES: u64 = 1 << 20;
const TRANSFERS: usize = 48;
/// Both sides keep this many in flight.
const DEPTH: usize = 8;
const FIGURES: [Figure; 2] = [
    ("write_vs_perftest", "write, MB/s", "ib_write_bw, MB/s"),
    ("read_vs_perftest", "read, MB/s", "ib_read_bw, MB/s"),
];

pub(crate) fn run() -> Result<Value> {
    let addresses = env::var("OFFRAMP_RDMA_ADDRESSES").context("OFFRAMP_RDMA_ADDRESSES")?;
    let (address, token) =
        (addresses.split(',').next().unwrap_or_default().parse()?, Token::new("benchmark")?);
    let room = DEPTH as u64 * BYTES;
    let server = Server::builder(token.clone(), room).listen(&[SocketAddr::new(address, 0)])?;
    let (store, engine) =
        Client::new(&format!("rdma://{}", server.addresses()[0]), token)?.connect(room)?;
    let (remote, host, mut samples) =
        (Space::new(store), Space::new(HostStore::new(room)?), Samples::default());
    for round in 0..ROUNDS {
        samples.add(FIGURES[0].1, ours(&engine, &host, &remote)?);
        samples.add(FIGURES[0].2, perftest("ib_write_bw", address, 18600 + 2 * round)?);
        samples.add(FIGURES[1].1, ours(&engine, &remote, &host)?);
        samples.add(FIGURES[1].2, perftest("ib_read_bw", address, 18601 + 2 * round)?);
    }
    Ok(samples.results(&FIGURES))
}

fn ours(engine: &RdmaEngine, from: &Space, to: &Space) -> Result<f64> {
    let (source, mut tickets, start) =
        (Arc::new(from.allocate(BYTES)?), VecDeque::new(), Instant::now());
    for _ in 0..TRANSFERS {
        let oldest = if tickets.len() == DEPTH { tickets.pop_front() } else { None };
        let target = oldest.map_or_else(
            || to.allocate(BYTES),
            |ticket: offramp::transfer::Ticket| ticket.wait().into_result(),
        )?;
        let (job, ticket) = Job::new(source.clone(), target)?;
        engine.submit(vec![job]);
        tickets.push_back(ticket);
    }
    tickets.into_iter().try_for_each(|ticket| ticket.wait().into_result().map(drop))?;
    Ok(TRANSFERS as f64 * BYTES as f64 / start.elapsed().as_secs_f64() / 1e6)
}

fn perftest(program: &str, address: IpAddr, port: u16) -> Result<f64> {
    let command = || {
        let mut command = Command::new(program);
        command.args(format!("--rdma_cm --CPU-freq --report_gbits --size={BYTES} --iters={TRANSFERS} --tx-depth={DEPTH} --port={port}").split(' '));
        command
    };
    let mut server = command()
        .stdout(Stdio::null())
        .spawn()
        .with_context(|| format!("{program}, from the perftest package"))?;
    // Its client does not wait for its server to listen.
    let attempts = (0..10).map(|_| {
        thread::sleep(Duration::from_millis(700));
        command().arg(address.to_string()).output()
    });
    let output = attempts.flatten().find(|output| output.status.success());
    let _ = server.kill().and_then(|()| server.wait());
    let Some(output) = output else { bail!("{program} did not run") };
    // The columns are bytes, iterations, peak and mean Gb/s, and millions of messages a second.
    let report = String::from_utf8_lossy(&output.stdout);
    let row = report
        .lines()
        .find_map(|line| line.trim().strip_prefix(&format!("{BYTES} ")))
        .context("perftest printed no result")?;
    Ok(row.split_whitespace().nth(3).context("perftest printed no rate")?.parse::<f64>()?
        * BYTES as f64)
}
