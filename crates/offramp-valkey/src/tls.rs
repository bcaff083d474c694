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
        let mut roots = RootCertStore::empty();
        match &self.roots {
            Some(pem) => certificates(pem)?.into_iter().try_for_each(|root| roots.add(root))?,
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
            Some((chain, key)) => config.with_client_auth_cert(
                certificates(chain)?,
                PrivateKeyDer::from_pem_slice(unmarked(key))?,
            )?,
            None => config.with_no_client_auth(),
        }))
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Box<dyn Error>> {
    let all = CertificateDer::pem_slice_iter(unmarked(pem)).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() { Err("there is no PEM certificate in them".into()) } else { Ok(all) }
}

fn unmarked(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
