//! Keys and signatures. These look at little of a certificate, so an odd one serves where none is verified.

use std::sync::LazyLock;

use aws_lc_rs::digest;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_cert::der::asn1::{AnyRef, BitStringRef};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5912::{ID_RSASSA_PSS, ID_SHA_1};
use x509_cert::der::{self, Decode, Reader, SliceReader, Tag, Tagged};

use super::malformed;

pub(in crate::tls) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms);

/// The hash for channel binding, by the identifiers of signatures and, for RSA-PSS, of hashes.
/// RFC 5929 puts SHA-256 in the place of MD5 and SHA-1.
static HASHES: [(&digest::Algorithm, &[&str]); 8] = [
    (
        &digest::SHA256,
        &["1.2.840.113549.1.1.4", "1.2.840.113549.1.1.5", "1.2.840.10045.4.1", "1.3.14.3.2.26"],
    ),
    (&digest::SHA224, &["1.2.840.113549.1.1.14", "1.2.840.10045.4.3.1", "2.16.840.1.101.3.4.2.4"]),
    (&digest::SHA256, &["1.2.840.113549.1.1.11", "1.2.840.10045.4.3.2", "2.16.840.1.101.3.4.2.1"]),
    (&digest::SHA384, &["1.2.840.113549.1.1.12", "1.2.840.10045.4.3.3", "2.16.840.1.101.3.4.2.2"]),
    (&digest::SHA512, &["1.2.840.113549.1.1.13", "1.2.840.10045.4.3.4", "2.16.840.1.101.3.4.2.3"]),
    (&digest::SHA3_256, &["2.16.840.1.101.3.4.3.14", "2.16.840.1.101.3.4.3.10"]),
    (&digest::SHA3_384, &["2.16.840.1.101.3.4.3.15", "2.16.840.1.101.3.4.3.11"]),
    (&digest::SHA3_512, &["2.16.840.1.101.3.4.3.16", "2.16.840.1.101.3.4.3.12"]),
];

const FIRST_FIELD: u8 = 0xA0;

/// The three parts of a certificate, as the bytes that were signed and sent.
pub(super) struct Signed<'a> {
    pub(super) message: &'a [u8],
    pub(super) algorithm: AnyRef<'a>,
    signature: &'a [u8],
}

pub(in crate::tls) struct PublicKey<'a> {
    der: &'a [u8],
    algorithm: &'a [u8],
    key: &'a [u8],
}

impl<'a> Signed<'a> {
    pub(super) fn parse(der: &'a [u8]) -> der::Result<Self> {
        let [message, algorithm, signature] = elements(der)?[..] else { return Err(unexpected()) };
        Ok(Self { message, algorithm: AnyRef::from_der(algorithm)?, signature: bits(signature)? })
    }

    /// `None` if the algorithm is not supported, or not for such a key.
    pub(super) fn is_by(&self, key: &PublicKey<'_>) -> Option<bool> {
        let named =
            ALGORITHMS.all.iter().filter(|known| *known.signature_alg_id() == *self.algorithm.value());
        key.verify(named.copied(), self.message, self.signature)
    }

    fn hash_id(&self) -> der::Result<ObjectIdentifier> {
        let mut algorithm = SliceReader::new(self.algorithm.value())?;
        let id = algorithm.decode()?;
        if id != ID_RSASSA_PSS {
            return Ok(id);
        }
        match elements(algorithm.tlv_bytes()?)?.first() {
            Some(hash @ [FIRST_FIELD, ..]) => {
                let hash = elements(AnyRef::from_der(hash)?.value())?;
                Ok(ObjectIdentifier::from_der(hash.first().ok_or_else(unexpected)?)?)
            }
            _ => Ok(ID_SHA_1),
        }
    }
}

impl<'a> PublicKey<'a> {
    pub(in crate::tls) fn of_certificate(der: &'a [u8]) -> Result<Self, String> {
        let parse = || {
            let fields = elements(Signed::parse(der)?.message)?;
            // The version may be left out. Serial number, algorithm, issuer, validity and subject may not.
            let has_version = matches!(fields.first(), Some([FIRST_FIELD, ..]));
            let der = *fields.get(5 + usize::from(has_version)).ok_or_else(unexpected)?;
            let [algorithm, key] = elements(der)?[..] else { return Err(unexpected()) };
            Ok(Self { der, algorithm: AnyRef::from_der(algorithm)?.value(), key: bits(key)? })
        };
        parse().map_err(malformed)
    }

    /// As a SubjectPublicKeyInfo.
    pub(in crate::tls) fn der(&self) -> &'a [u8] {
        self.der
    }

    /// `None` if none of the algorithms is for this kind of key.
    pub(in crate::tls) fn verify(
        &self,
        mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
        message: &[u8],
        signature: &[u8],
    ) -> Option<bool> {
        let algorithm = algorithms.find(|algorithm| *algorithm.public_key_alg_id() == *self.algorithm)?;
        Some(algorithm.verify_signature(self.key, message, signature).is_ok())
    }
}

/// tls-server-end-point. A signature with no hash of its own, such as Ed25519, has none.
pub(in crate::tls) fn end_point_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    let id = Signed::parse(certificate).ok()?.hash_id().ok()?.to_string();
    let (hash, _) = HASHES.iter().find(|(_, ids)| ids.contains(&id.as_str()))?;
    Some(digest::digest(hash, certificate).as_ref().to_vec())
}

fn elements(sequence: &[u8]) -> der::Result<Vec<&[u8]>> {
    let sequence = AnyRef::from_der(sequence)?;
    sequence.tag().assert_eq(Tag::Sequence)?;
    let mut reader = SliceReader::new(sequence.value())?;
    let mut elements = Vec::new();
    while !reader.is_finished() {
        elements.push(reader.tlv_bytes()?);
    }
    Ok(elements)
}

fn bits(der: &[u8]) -> der::Result<&[u8]> {
    BitStringRef::from_der(der)?.as_bytes().ok_or_else(unexpected)
}

fn unexpected() -> der::Error {
    Tag::Sequence.value_error().into()
}
