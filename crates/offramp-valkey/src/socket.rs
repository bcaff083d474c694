//! A TCP socket that no server can keep waiting, by silence or by slowness.

use std::io::{self, IoSlice, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

pub(crate) struct Socket {
    stream: TcpStream,
    patience: Duration,
    /// What is left of the patience. Waiting spends it, and each byte earns a microsecond back.
    credit: Duration,
}

impl Socket {
    pub(crate) fn connect((host, port): (&str, u16), patience: Duration) -> io::Result<Self> {
        let addresses = match host.parse::<IpAddr>() {
            Ok(address) => vec![(address, port).into()],
            Err(_) => {
                let name = (host.to_owned(), port);
                resolve(move || name.to_socket_addrs().map(Vec::from_iter), patience)?
            }
        };
        let mut stream = Err(io::Error::other("its name has no address"));
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, patience));
        }
        let mut socket = Self { stream: stream?, patience, credit: patience };
        socket.stream.set_nodelay(true)?;
        socket.set_patience(patience).map(|()| socket)
    }

    /// Sets how long the server may be silent or take nothing, and how far it may fall behind 1 MB/s.
    pub(crate) fn set_patience(&mut self, patience: Duration) -> io::Result<()> {
        (self.patience, self.credit) = (patience, patience);
        self.stream.set_read_timeout(Some(patience))?;
        self.stream.set_write_timeout(Some(patience))
    }

    fn wait_for(
        &mut self,
        mut call: impl FnMut(&mut TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        while !self.credit.is_zero() {
            let (start, outcome) = (Instant::now(), call(&mut self.stream));
            let earned = Duration::from_micros(*outcome.as_ref().unwrap_or(&0) as u64);
            self.credit = (self.credit + earned).saturating_sub(start.elapsed()).min(self.patience);
            // Any signal interrupts a socket that has a timeout.
            if !outcome.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::Interrupted) {
                return outcome;
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

/// The system's resolver takes no timeout, so it gets a thread to be slow on, if one can be had.
fn resolve(
    look_up: impl Fn() -> io::Result<Vec<SocketAddr>> + Clone + Send + 'static,
    patience: Duration,
) -> io::Result<Vec<SocketAddr>> {
    let ((answer, addresses), on_thread) = (mpsc::channel(), look_up.clone());
    if spawn(move || _ = answer.send(on_thread())).is_err() {
        return look_up();
    }
    let late = |_| io::Error::other("its name was not resolved within the deadline");
    addresses.recv_timeout(patience).map_err(late)?
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait_for(|stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_for(|stream| stream.write(bytes))
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.wait_for(|stream| stream.write_vectored(pieces))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), crate::Error> {
    let started = thread::Builder::new().name("offramp-valkey".into()).spawn(work);
    started.map(drop).map_err(|cause| {
        crate::Error::new(crate::ErrorKind::Io, format!("cannot start a thread: {cause}"))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    #[test]
    fn a_resolver_that_hangs_is_left_behind() {
        let gate = Arc::new(Barrier::new(2));
        let held = gate.clone();
        let stuck = move || {
            held.wait();
            Ok(Vec::new())
        };
        let error = resolve(stuck, Duration::from_millis(20)).unwrap_err();
        assert!(error.to_string().contains("not resolved"), "{error}");
        gate.wait();
        let address = SocketAddr::from(([127, 0, 0, 1], 1));
        assert_eq!(resolve(move || Ok(vec![address]), Duration::from_secs(60)).unwrap(), [address]);
    }
}
