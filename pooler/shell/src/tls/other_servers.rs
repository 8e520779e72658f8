//! TLS to servers other than PostgreSQL.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;

use super::verifier::CheckServer;
use super::x509::{Authorities, Certificate};

/// Verifies as `verify-full` would.
pub(crate) fn verifying_client(trusted: Vec<CertificateDer<'_>>) -> Result<Arc<ClientConfig>, String> {
    let authorities =
        Authorities::new(trusted.iter().filter_map(|der| Certificate::parse(der).ok()).collect())?;
    let verifier = Arc::new(CheckServer { authorities: Some(authorities), checks_host: true });
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
}
