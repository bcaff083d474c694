//! One connection, whose values are read straight into the caller's buffers.
//!
//! The socket is ours because the `redis` crate's connection reads 8 KiB a call, copies each value
//! twice, and takes a reply of any size. That crate still packs commands and parses other replies.

use std::io::{self, BufRead, BufReader, Read, Take, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Parser, RedisResult, ServerError, Value};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::socket::Socket;

/// Above the largest KV block, and twice what a server takes by default.
const MAX_STRING_BYTES: u64 = (1 << 30) + 4096;
/// The largest of the other replies is a cluster's table of slots.
const MAX_OTHER_BYTES: u64 = 16 << 20;
/// `$`, a length and the end of the line.
const MAX_HEADER_BYTES: u64 = 32;

pub(crate) struct Connection {
    stream: BufReader<Stream>,
    pub(crate) opened_at: Instant,
}

pub(crate) enum Stream {
    Plain(Socket),
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
}

pub(crate) enum Reply<'a> {
    /// Still in the socket. What is not read of it is skipped.
    String(Take<&'a mut BufReader<Stream>>),
    Other(Value),
}

impl Connection {
    pub(crate) fn open(
        (host, port): (&str, u16),
        tls: Option<&Arc<ClientConfig>>,
        patience: Duration,
    ) -> io::Result<Self> {
        let socket = Socket::connect((host, port), patience)?;
        let stream = match tls {
            None => Stream::Plain(socket),
            Some(config) => {
                let name = host.to_owned().try_into().map_err(io::Error::other)?;
                let tls = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                Stream::Tls(Box::new(StreamOwned::new(tls, socket)))
            }
        };
        Ok(Self { stream: BufReader::new(stream), opened_at: Instant::now() })
    }

    pub(crate) fn set_patience(&mut self, patience: Duration) -> io::Result<()> {
        match self.stream.get_mut() {
            Stream::Plain(socket) => socket.set_patience(patience),
            Stream::Tls(tls) => tls.sock.set_patience(patience),
        }
    }

    pub(crate) fn send(&mut self, packed: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(packed)?;
        self.stream.get_mut().flush()
    }

    /// Hands the next reply to `take`, unless it is a refusal.
    pub(crate) fn receive<T>(
        &mut self,
        take: impl FnOnce(&mut Reply<'_>) -> io::Result<T>,
    ) -> RedisResult<Result<T, ServerError>> {
        if self.stream.fill_buf()?.first() != Some(&b'$') {
            return match self.parse()? {
                Value::ServerError(refusal) => Ok(Err(refusal)),
                other => Ok(Ok(take(&mut Reply::Other(other))?)),
            };
        }
        let Some(bytes) = self.string_length()? else {
            return Ok(Ok(take(&mut Reply::Other(Value::Nil))?));
        };
        let mut reply = Reply::String((&mut self.stream).take(bytes));
        let taken = take(&mut reply)?;
        if let Reply::String(rest) = &mut reply {
            io::copy(rest, &mut io::sink())?;
        }
        let mut end = [0; 2];
        self.stream.read_exact(&mut end)?;
        match &end {
            b"\r\n" => Ok(Ok(taken)),
            _ => Err(io::Error::other("a value is longer than it said").into()),
        }
    }

    /// The next reply, whole.
    pub(crate) fn parse(&mut self) -> RedisResult<Value> {
        let mut lines = Lines(&mut self.stream).take(MAX_OTHER_BYTES);
        Parser::new().parse_value(&mut lines).map_err(|cause| match lines.limit() {
            0 => io::Error::other("a reply is larger than the limit of 16 MiB").into(),
            _ => cause,
        })
    }

    /// `None` for a missing value.
    fn string_length(&mut self) -> io::Result<Option<u64>> {
        let mut header = String::new();
        (&mut self.stream).take(MAX_HEADER_BYTES).read_line(&mut header)?;
        match header[1..].strip_suffix("\r\n").and_then(|digits| digits.parse::<i64>().ok()) {
            Some(-1) => Ok(None),
            Some(bytes @ 0..) if bytes as u64 <= MAX_STRING_BYTES => Ok(Some(bytes as u64)),
            _ => {
                Err(io::Error::other("a value's length is malformed, or above the limit of 1 GiB"))
            }
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(tls) => tls.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.flush(),
            Self::Tls(tls) => tls.flush(),
        }
    }
}

/// Stops at the end of each line. Every reply ends one, so a parser takes nothing of the next.
struct Lines<R>(R);

impl<R: BufRead> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut lines = self.0.fill_buf()?.split_inclusive(|&byte| byte == b'\n');
        let count = lines.next().unwrap_or_default().read(buffer)?;
        self.0.consume(count);
        Ok(count)
    }
}
