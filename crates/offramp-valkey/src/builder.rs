use std::fmt::{self, Debug};
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};

use crate::cluster::Cluster;
use crate::node::Node;
use crate::tls::Certificates;
use crate::{Client, Error};

const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);
const LONGEST_EXPIRY: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Sets up a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    url: String,
    password: Option<String>,
    certificates: Certificates,
    deadline: Duration,
    expiry: Duration,
}

impl Builder {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            url: url.trim().into(),
            password: None,
            certificates: Certificates::default(),
            deadline: Duration::from_secs(2),
            expiry: Duration::from_secs(24 * 3600),
        }
    }

    /// Sets the password, unless the URL has one.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Trusts the certificates in `pem` in place of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.roots = Some(pem.into());
        self
    }

    /// Shows this certificate to a server that asks for one.
    pub fn identity(mut self, certificate_pem: Vec<u8>, key_pem: Vec<u8>) -> Self {
        self.certificates.identity = Some((certificate_pem, key_pem));
        self
    }

    /// Sets how long a server may keep a call waiting before it counts as down: 2 s unless set,
    /// and at most an hour. Every megabyte that it moves meanwhile gives it a second back.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { deadline: timeout, ..self }
    }

    /// Sets how long the server keeps a value after its latest use: a day unless set, and at most
    /// ten years.
    pub fn expiry(self, expiry: Duration) -> Self {
        Self { expiry, ..self }
    }

    /// Checks the settings. It does not connect, so the server may come up later.
    pub fn build(self) -> Result<Client, Error> {
        let least = Duration::from_millis(1);
        if !(least..=LONGEST_DEADLINE).contains(&self.deadline) {
            return Err(Error::setting("the timeout must be between 1 ms and an hour"));
        }
        if !(least..=LONGEST_EXPIRY).contains(&self.expiry) {
            return Err(Error::setting("the expiry must be between 1 ms and ten years"));
        }
        let cluster = Cluster::new(self.seed()?, self.deadline);
        Ok(Client {
            cluster,
            expiry_milliseconds: self.expiry.as_millis() as u64,
            stores: Default::default(),
        })
    }

    fn seed(&self) -> Result<Node, Error> {
        // No message quotes the URL, since a malformed one may have its password anywhere.
        let malformed = || {
            Error::setting(
                "a Valkey URL looks like redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS, \
                 with any / ? # or % in the password percent-encoded",
            )
        };
        let url = redis::parse_redis_url(&self.url).ok_or_else(malformed)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(malformed());
        }
        let info = url.into_connection_info().map_err(|_| malformed())?;
        let mut settings = info.redis_settings().clone();
        if let Some(password) = self.password.as_ref().filter(|_| settings.password().is_none()) {
            settings = settings.set_password(password);
        }
        let unusable = |cause| Error::setting(format!("unusable TLS certificates: {cause}"));
        let Certificates { roots, identity } = &self.certificates;
        match info.addr() {
            ConnectionAddr::TcpTls { host, port, .. } => {
                let tls = self.certificates.config().map_err(unusable)?;
                Ok(Node::new((host, *port), settings, Some(tls)))
            }
            ConnectionAddr::Tcp(host, port) if roots.is_none() && identity.is_none() => {
                Ok(Node::new((host, *port), settings, None))
            }
            ConnectionAddr::Tcp(..) => Err(Error::setting("certificates need a rediss:// URL")),
            _ => Err(malformed()),
        }
    }
}

impl Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("timeout", &self.deadline)
            .field("expiry", &self.expiry)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Starts on a client of `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for TLS.
    /// `valkey://` and `valkeys://` mean the same. For a cluster, name any of its servers.
    pub fn builder(url: &str) -> Builder {
        Builder::new(url)
    }
}
