//! `offramp serve`.

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use offramp::rdma::Server;

use crate::token::TokenSource;

#[derive(Args)]
pub(crate) struct Options {
    /// An RDMA device's address. Repeat it for each NIC to stripe over. Port 0 takes any free port
    #[arg(long, required = true, value_name = "IP:PORT", value_delimiter = ',')]
    listen: Vec<SocketAddr>,
    /// The most to lend in all, such as 64GiB
    #[arg(long, value_name = "SIZE")]
    bytes: ByteSize,
    /// The most to lend on one connection [default: all of it]
    #[arg(long, value_name = "SIZE")]
    quota: Option<ByteSize>,
    #[command(flatten)]
    token: TokenSource,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let builder = Server::builder(options.token.read()?, options.bytes.0)
        .quota_bytes(options.quota.unwrap_or(options.bytes).0);
    let usable = || offramp::usable_memory_bytes().unwrap_or(u64::MAX);
    ensure!(
        options.bytes.0 <= usable(),
        "cannot lend {}: this machine has {} to spare",
        options.bytes,
        ByteSize(usable())
    );
    let server = builder.limited_by(usable).log(|line| note!("{line}")).listen(&options.listen)?;
    let url = format!(
        "rdma://{}",
        server.addresses().iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    );
    match json {
        true => {
            writeln!(io::stdout(), "{}", serde_json::json!({"url": url, "bytes": options.bytes.0}))?
        }
        false => {
            writeln!(io::stdout(), "Lending up to {} at {url}, with no encryption.", options.bytes)?
        }
    }
    Err(server.wait().into())
}
