//! Certificate, key and authority files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::x509::{Authorities, Certificate, PublicKey};

const MAX_FILE_BYTES: u64 = 4 << 20;

const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Is shown the content of each file that is read.
type Witness<'a> = &'a mut dyn FnMut(&[u8]);

/// An empty path is one that is not set.
pub(super) struct Files {
    /// The first word of the settings' names.
    pub(super) leg: &'static str,
    pub(super) cert: String,
    pub(super) key: String,
    pub(super) ca: String,
}

impl Files {
    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        [&self.cert, &self.key, &self.ca].into_iter().filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    pub(super) fn identity(&self, witness: Witness<'_>) -> Result<Option<CertifiedKey>, String> {
        let leg = self.leg;
        match (self.cert.is_empty(), self.key.is_empty()) {
            (true, true) => return Ok(None),
            (false, false) => {}
            _ => return Err(format!("{leg}_tls_cert_file and {leg}_tls_key_file must both be set")),
        }
        let in_cert = |reason| format!("{leg}_tls_cert_file {}: {reason}", self.cert);
        let in_key = |reason| format!("{leg}_tls_key_file {}: {reason}", self.key);
        let chain = read(&self.cert, witness).and_then(|bytes| certificates(&bytes)).map_err(in_cert)?;
        let key = read(&self.key, witness).and_then(private_key).map_err(in_key)?;
        let key = any_supported_type(&key).map_err(|_| {
            in_key(
                "the key is not RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519".into(),
            )
        })?;
        let public = PublicKey::of_certificate(&chain[0]).map_err(in_cert)?;
        if key.public_key().is_none_or(|own| *own != *public.der()) {
            return Err(in_key(format!("it is not the key of the first certificate in {}", self.cert)));
        }
        Ok(Some(CertifiedKey::new(chain, key)))
    }

    pub(super) fn authorities(
        &self,
        witness: Witness<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Authorities>, String> {
        let in_file = |reason| format!("{}_tls_ca_file {}: {reason}", self.leg, self.ca);
        if self.ca.is_empty() {
            return Ok(None);
        }
        let mut remarks = Vec::new();
        let authorities = read(&self.ca, witness)
            .and_then(|bytes| parse_authorities(&bytes, &mut remarks))
            .map_err(in_file)?;
        warnings.extend(remarks.into_iter().map(in_file));
        Ok(Some(authorities))
    }
}

/// The bundle that OpenSSL would trust.
pub(super) fn system_authorities() -> Option<String> {
    let named = std::env::var("SSL_CERT_FILE").ok().filter(|path| !path.is_empty());
    named.or_else(|| SYSTEM_BUNDLES.into_iter().find(|path| Path::new(path).exists()).map(str::to_owned))
}

fn parse_authorities(bytes: &[u8], warnings: &mut Vec<String>) -> Result<Authorities, String> {
    if contains(bytes, "BEGIN X509 CRL") {
        warnings.push("revocation lists are not checked".to_owned());
    }
    // One odd certificate must not make a whole bundle useless.
    let mut usable = Vec::new();
    for (index, der) in certificates(bytes)?.iter().enumerate() {
        match Certificate::parse(der) {
            Ok(certificate) => usable.push(certificate),
            Err(reason) => warnings.push(format!("number {} is left out: {reason}", index + 1)),
        }
    }
    Authorities::new(usable)
}

fn read(path: &str, witness: Witness<'_>) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let length = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    witness(&bytes);
    match length.map_err(|error| error.to_string())? as u64 {
        0..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(format!("it is larger than {} MB", MAX_FILE_BYTES >> 20)),
    }
}

fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(bytes).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err("it holds no certificate in PEM format".to_owned()),
        found => found.map_err(|error| broken_pem(&error)),
    }
}

fn private_key(bytes: Vec<u8>) -> Result<PrivateKeyDer<'static>, String> {
    if contains(&bytes, "BEGIN ENCRYPTED PRIVATE KEY") || contains(&bytes, "Proc-Type: 4,ENCRYPTED") {
        return Err("the key is encrypted; `openssl pkey` writes it without its passphrase".to_owned());
    }
    match PrivateKeyDer::from_pem_slice(&bytes) {
        // libpq takes DER as well.
        Err(pem::Error::NoItemsFound) => {
            PrivateKeyDer::try_from(bytes).map_err(|_| "it holds no private key".to_owned())
        }
        key => key.map_err(|error| broken_pem(&error)),
    }
}

/// The error's own text may quote the file, and so a key.
fn broken_pem(error: &pem::Error) -> String {
    match error {
        pem::Error::MissingSectionEnd { .. } => "a PEM section has no END line",
        _ => "it is not valid PEM",
    }
    .to_owned()
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
