//! What rustls asks during a handshake. Whatever the mode, the peer proves that it holds its certificate's key.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, PeerMisbehaved,
    SignatureScheme,
};

use super::x509::{ALGORITHMS, Authorities, Certificate, PublicKey, Purpose};

/// A longer list of authorities is not sent. The client then picks a certificate unaided.
const MAX_HINT_BYTES: usize = 8 * 1024;

#[derive(Debug)]
pub(super) struct CheckServer {
    /// `None` accepts any certificate.
    pub(super) authorities: Option<Authorities>,
    pub(super) checks_host: bool,
}

/// Asks for a certificate, and leaves its issuer to be judged after the handshake, when a refusal can say why.
#[derive(Debug)]
pub(super) struct AskClient {
    hints: Vec<DistinguishedName>,
}

impl AskClient {
    pub(super) fn new(authorities: &Authorities) -> Self {
        let hints: Vec<_> = authorities.subjects().map(DistinguishedName::from).collect();
        let fits = hints.iter().map(|hint| hint.as_ref().len() + 2).sum::<usize>() <= MAX_HINT_BYTES;
        Self { hints: if fits { hints } else { Vec::new() } }
    }
}

/// The two traits have these methods in common.
macro_rules! check_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12(message, certificate, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = PublicKey::of_certificate(certificate).map_err(refusal)?;
            rustls::crypto::verify_tls13_signature_with_raw_key(
                message,
                &key.der().into(),
                signed,
                &ALGORITHMS,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ServerCertVerifier for CheckServer {
    fn verify_server_cert(
        &self,
        first: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(authorities) = &self.authorities {
            let certificate = Certificate::parse(first).map_err(refusal)?;
            authorities.verify(&certificate, others, Purpose::Server, now).map_err(refusal)?;
            if self.checks_host {
                certificate.check_host(&host.to_str()).map_err(refusal)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    check_possession!();
}

impl ClientCertVerifier for AskClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        _first: &CertificateDer<'_>,
        _others: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_possession!();
}

/// rustls's own function refuses a version 1 certificate.
fn verify_tls12(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = PublicKey::of_certificate(certificate).map_err(refusal)?;
    let is_for_tls13 = |scheme| {
        matches!(scheme, SignatureScheme::ML_DSA_44 | SignatureScheme::ML_DSA_65 | SignatureScheme::ML_DSA_87)
    };
    let (_, algorithms) = (ALGORITHMS.mapping.iter())
        .find(|(scheme, _)| *scheme == signed.scheme && !is_for_tls13(*scheme))
        .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    match key.verify(algorithms.iter().copied(), message, signed.signature()) {
        Some(true) => Ok(HandshakeSignatureValid::assertion()),
        Some(false) | None => Err(CertificateError::BadSignature.into()),
    }
}

fn refusal(reason: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(io::Error::other(reason)))).into()
}
