//! Where the `openssl` command can answer the same question, it is asked too.

mod chains;
mod names;
mod relays;
mod settings;
mod streams;

use pgshoal_core::config::{Config, SslMode};
use pgshoal_tests::Certificate as Issued;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::x509::Certificate;

const RSA: &str = "-algorithm RSA";
const ED25519: &str = "-algorithm ED25519";

fn der(issued: &Issued) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(issued.cert_file()).unwrap()
}

fn parsed(issued: &Issued) -> Certificate {
    Certificate::parse(&der(issued)).unwrap()
}

/// The certificate with some of its bytes replaced, which `openssl` would not write.
fn altered(issued: &Issued, from: &[u8], to: &[u8]) -> Certificate {
    let mut der = der(issued).to_vec();
    let at = der.windows(from.len()).rposition(|window| window == from).unwrap();
    der[at..at + from.len()].copy_from_slice(to);
    Certificate::parse(&der).unwrap()
}

fn text(path: std::path::PathBuf) -> String {
    path.into_os_string().into_string().unwrap()
}

fn serving(issued: &Issued) -> Config {
    Config {
        client_tls_sslmode: SslMode::Allow,
        client_tls_cert_file: text(issued.cert_file()),
        client_tls_key_file: text(issued.key_file()),
        ..Config::default()
    }
}

#[track_caller]
fn assert_fault<T>(result: Result<T, String>, expected: &str) {
    let fault = result.err().unwrap_or_else(|| panic!("accepted, where {expected:?} was expected"));
    assert!(fault.contains(expected), "{fault:?} lacks {expected:?}");
}
