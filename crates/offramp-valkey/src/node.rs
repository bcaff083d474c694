//! One server, and the connections to it.

use std::fmt::{self, Display};
use std::time::Duration;

use offramp_transfer::{Error, ErrorKind};
use parking_lot::Mutex;
use redis::{Connection, ConnectionAddr, ConnectionInfo, RedisError, RedisResult, Value};

/// Each concurrent call has a connection of its own, and this many are kept for later ones.
const MAX_IDLE_CONNECTIONS: usize = 16;

pub(crate) struct Node {
    info: ConnectionInfo,
    idle: Mutex<Vec<Connection>>,
    /// Why calls fail at once, until the server answers again.
    pub(crate) outage: Mutex<Option<Error>>,
}

impl Node {
    pub(crate) fn new(info: ConnectionInfo) -> Self {
        Self { info, idle: Mutex::default(), outage: Mutex::default() }
    }

    pub(crate) fn address(&self) -> (&str, u16) {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                (host, *port)
            }
            _ => unreachable!("the builder takes only TCP addresses"),
        }
    }

    /// Another server of the same cluster, with the same credentials.
    pub(crate) fn peer(&self, (new_host, new_port): (&str, u16)) -> Self {
        let mut address = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (new_host.into(), new_port);
        }
        Self::new(self.info.clone().set_addr(address))
    }

    pub(crate) fn take_idle(&self) -> Option<Connection> {
        self.idle.lock().pop()
    }

    /// Keeps a connection on which no reply is outstanding.
    pub(crate) fn keep(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }

    pub(crate) fn close_idle(&self) {
        self.idle.lock().clear();
    }

    pub(crate) fn connect(&self, patience: Duration) -> RedisResult<Connection> {
        redis::Client::open(self.info.clone())?.get_connection_with_timeout(patience)
    }

    /// Runs one command on a new connection. Any reply, an error too, shows that the server is up.
    pub(crate) fn ask(&self, command: &redis::Cmd, patience: Duration) -> RedisResult<Value> {
        let mut connection = self.connect(patience)?;
        connection.set_write_timeout(Some(patience))?;
        connection.set_read_timeout(Some(patience))?;
        connection.send_packed_command(&command.get_packed_command())?;
        let reply = connection.recv_response()?;
        self.keep(connection);
        Ok(reply)
    }

    /// An error that names this server. A server may echo what it was sent, the password included.
    pub(crate) fn error(&self, cause: impl Display) -> Error {
        let mut cause = cause.to_string();
        if let Some(password) = self.info.redis_settings().password().filter(|it| !it.is_empty()) {
            cause = cause.replace(password, "***");
        }
        Error::new(ErrorKind::Io, format!("the Valkey server at {self}: {cause}"))
    }

    pub(crate) fn failure(&self, cause: &RedisError) -> Error {
        match cause.kind() {
            _ if cause.is_timeout() => self.error("it did not answer within the deadline"),
            redis::ErrorKind::AuthenticationFailed => self.error("it refused the user or password"),
            _ => self.error(cause),
        }
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address() {
            (host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            (host, port) => write!(f, "{host}:{port}"),
        }
    }
}
