//! One server, and the connections to it.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use offramp_transfer::{Error, ErrorKind};
use parking_lot::Mutex;
use redis::{Cmd, RedisConnectionInfo, RedisError, RedisResult, Value};
use rustls::ClientConfig;

use crate::connection::Connection;

/// Each concurrent call has a connection of its own, and this many are kept for later ones.
const MAX_IDLE_CONNECTIONS: usize = 16;
/// A name may move while its old server goes on answering, and only a new connection follows it.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    host: String,
    port: u16,
    login: RedisConnectionInfo,
    tls: Option<Arc<ClientConfig>>,
    idle: Mutex<Vec<Connection>>,
    /// Why calls fail at once, until the server answers again.
    pub(crate) outage: Mutex<Option<Error>>,
}

impl Node {
    pub(crate) fn new(
        (host, port): (&str, u16),
        login: RedisConnectionInfo,
        tls: Option<Arc<ClientConfig>>,
    ) -> Self {
        Self {
            host: host.into(),
            port,
            login,
            tls,
            idle: Mutex::default(),
            outage: Mutex::default(),
        }
    }

    pub(crate) fn address(&self) -> (&str, u16) {
        (&self.host, self.port)
    }

    /// Another server of the same cluster, with the same credentials.
    pub(crate) fn peer(&self, address: (&str, u16)) -> Self {
        Self::new(address, self.login.clone(), self.tls.clone())
    }

    pub(crate) fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| connection.opened_at.elapsed() < MAX_CONNECTION_AGE);
        idle.pop()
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
        let mut connection = Connection::open(self.address(), self.tls.as_ref(), patience)?;
        let mut ask = |command: &Cmd| {
            connection.send(&command.get_packed_command())?;
            connection.parse()
        };
        if let Some(password) = self.login.password()
            && let Value::ServerError(refusal) =
                ask(redis::cmd("AUTH").arg(self.login.username()).arg(password))?
        {
            return Err(refusal.into());
        }
        if self.login.db() != 0 {
            ask(redis::cmd("SELECT").arg(self.login.db()))?.extract_error()?;
        }
        Ok(connection)
    }

    /// Runs one command on a new connection. Any reply, an error too, shows that the server is up.
    pub(crate) fn ask(&self, command: &Cmd, patience: Duration) -> RedisResult<Value> {
        let mut connection = self.connect(patience)?;
        connection.send(&command.get_packed_command())?;
        let reply = connection.parse()?;
        self.keep(connection);
        Ok(reply)
    }

    /// An error that names this server. A server may echo what it was sent, the password included.
    pub(crate) fn error(&self, cause: impl Display) -> Error {
        let mut cause = cause.to_string();
        if let Some(password) = self.login.password().filter(|it| !it.is_empty()) {
            cause = cause.replace(password, "***");
        }
        Error::new(ErrorKind::Io, format!("the Valkey server at {self}: {cause}"))
    }

    pub(crate) fn failure(&self, cause: &RedisError) -> Error {
        match cause.code() {
            _ if cause.is_timeout() => self.error("it did not answer within the deadline"),
            Some("WRONGPASS") => self.error("it refused the user or password"),
            Some(code) => self.error(format_args!("{code} {}", cause.detail().unwrap_or_default())),
            None => self.error(cause),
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
