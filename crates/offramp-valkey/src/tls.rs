use std::error::Error;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// Each is PEM.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    /// In place of the system's.
    pub(crate) roots: Option<Vec<u8>>,
    /// Our own certificate and its key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Certificates {
    pub(crate) fn config(&self) -> Result<Arc<ClientConfig>, Box<dyn Error>> {
        let all = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        match &self.roots {
            Some(pem) => all(pem)?.into_iter().try_for_each(|root| roots.add(root))?,
            None => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds sooner than AWS-LC"
        )]
        let ring = || rustls::crypto::ring::default_provider().into();
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(Arc::new(match &self.identity {
            Some((chain, key)) => {
                config.with_client_auth_cert(all(chain)?, PrivateKeyDer::from_pem_slice(key)?)?
            }
            None => config.with_no_client_auth(),
        }))
    }
}
