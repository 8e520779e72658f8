//! Certificates, judged as OpenSSL judges them for PostgreSQL and libpq.
//!
//! webpki holds to the rules of the public web, and refuses much that databases use: version 1, a name in the
//! CN only, a certificate that is its own authority. Parsing is x509-cert's, and signatures are AWS-LC's.

mod chain;
mod constraints;
mod host;
mod name;
mod signature;

pub(super) use chain::{Authorities, Purpose};
use pgshoal_core::CertificateNames;
pub(super) use signature::{ALGORITHMS, PublicKey, end_point_hash};
use x509_cert::certificate::{Raw, TbsCertificateInner};
use x509_cert::der::asn1::BitString;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
    SubjectKeyIdentifier,
};

use self::name::Name;
use self::signature::Signed;

const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");

/// These may be critical, and bind nobody who checks neither policies nor revocation. So it is in OpenSSL.
const HARMLESS: [ObjectIdentifier; 5] = [
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
];

#[derive(Debug)]
pub(super) struct Certificate {
    der: Vec<u8>,
    fields: TbsCertificateInner<Raw>,
    subject: Name,
    issuer: Name,
    extensions: Extensions,
}

#[derive(Debug, Default)]
struct Extensions {
    basic: Option<BasicConstraints>,
    usage: Option<KeyUsage>,
    extended_usage: Option<ExtendedKeyUsage>,
    netscape_type: Option<BitString>,
    alternative_names: Vec<GeneralName>,
    constraints: Option<NameConstraints>,
    key_id: Option<SubjectKeyIdentifier>,
    issuer_key_id: Option<AuthorityKeyIdentifier>,
    unknown_critical: Option<ObjectIdentifier>,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, String> {
        let parse = || {
            let signed = Signed::parse(der)?;
            let fields = TbsCertificateInner::<Raw>::from_der(signed.message)?;
            if fields.signature().to_der()? != signed.algorithm.to_der()? {
                return Err(der::Tag::Sequence.value_error().into());
            }
            let (subject, issuer) = (Name::new(fields.subject()), Name::new(fields.issuer()));
            let extensions = Extensions::parse(fields.extensions().map_or(&[], Vec::as_slice))?;
            Ok(Self { der: der.to_vec(), fields, subject, issuer, extensions })
        };
        parse().map_err(malformed)
    }

    /// With several common names there is none: which of them would the authority have vouched for?
    pub(super) fn names(&self) -> Result<CertificateNames, String> {
        let names: Option<Vec<_>> = name::common_names(self.fields.subject()).collect();
        let mut names =
            names.ok_or_else(|| self.fault("has a common name that is not text, or has a NUL"))?;
        let common_name = names.pop().filter(|_| names.is_empty());
        Ok(CertificateNames { common_name, subject: name::rfc2253(self.fields.subject()) })
    }

    fn fault(&self, what: &str) -> String {
        format!("the certificate \"{}\" {what}", name::brief(self.fields.subject()))
    }
}

impl Extensions {
    fn parse(list: &[x509_cert::ext::Extension]) -> der::Result<Self> {
        let mut found = Self::default();
        let mut seen = std::collections::BTreeSet::new();
        for extension in list {
            let (id, value) = (extension.extn_id, extension.extn_value.as_bytes());
            if !seen.insert(id) {
                return Err(der::Tag::ObjectIdentifier.value_error().into());
            }
            match id {
                BasicConstraints::OID => found.basic = Some(Decode::from_der(value)?),
                KeyUsage::OID => found.usage = Some(Decode::from_der(value)?),
                ExtendedKeyUsage::OID => found.extended_usage = Some(Decode::from_der(value)?),
                NETSCAPE_TYPE => found.netscape_type = Some(Decode::from_der(value)?),
                SubjectAltName::OID => found.alternative_names = Decode::from_der(value)?,
                NameConstraints::OID => found.constraints = Some(Decode::from_der(value)?),
                _ if extension.critical && !HARMLESS.contains(&id) => found.unknown_critical = Some(id),
                // These two only help to find an issuer.
                SubjectKeyIdentifier::OID => found.key_id = Decode::from_der(value).ok(),
                AuthorityKeyIdentifier::OID => found.issuer_key_id = Decode::from_der(value).ok(),
                _ => {}
            }
        }
        Ok(found)
    }
}

fn malformed(error: der::Error) -> String {
    format!("a certificate is malformed: {error}")
}
