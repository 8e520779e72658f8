//! Finding a way from a peer's certificate to a trusted root, and checking all that is on it.

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_cert::Version;
use x509_cert::der::Encode;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};

use super::signature::{PublicKey, Signed};
use super::{Certificate, constraints, malformed, name};

/// Certificates that a peer may send behind its own.
const MAX_INTERMEDIATES: usize = 10;
/// Issuers tried for one peer. This bounds the length of a chain too.
const MAX_STEPS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::tls) enum Purpose {
    Client,
    Server,
}

/// A CA file. Its self-signed certificates are the roots, and the others may serve as links.
#[derive(Debug)]
pub(in crate::tls) struct Authorities(Vec<Certificate>);

struct Search<'a> {
    trusted: &'a [Certificate],
    sent: &'a [Certificate],
    purpose: Purpose,
    now: UnixTime,
    steps_left: usize,
}

impl Authorities {
    pub(in crate::tls) fn new(certificates: Vec<Certificate>) -> Result<Self, String> {
        if !certificates.iter().any(Certificate::is_root) {
            return Err("no root is trusted: every chain must end in a self-signed certificate".into());
        }
        Ok(Self(certificates))
    }

    pub(in crate::tls) fn subjects(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().filter_map(|certificate| certificate.fields.subject().to_der().ok())
    }

    pub(in crate::tls) fn verify(
        &self,
        leaf: &Certificate,
        others: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<(), String> {
        if others.len() > MAX_INTERMEDIATES {
            return Err(leaf.fault(&format!("comes with more than {MAX_INTERMEDIATES} others")));
        }
        let sent: Vec<_> = others.iter().filter_map(|der| Certificate::parse(der).ok()).collect();
        let mut search = Search { trusted: &self.0, sent: &sent, purpose, now, steps_left: MAX_STEPS };
        search.extend(&mut vec![leaf])
    }
}

impl<'a> Search<'a> {
    /// Tries each possible issuer of the last of `chain`: an authority may have been renewed or cross-signed.
    fn extend(&mut self, chain: &mut Vec<&'a Certificate>) -> Result<(), String> {
        let last = chain[chain.len() - 1];
        if last.is_root() && self.trusted.iter().any(|trusted| trusted.der == last.der) {
            return self.check(chain);
        }
        let mut first_fault = None;
        for issuer in self.trusted.iter().chain(self.sent) {
            if !last.may_be_from(issuer) || chain.iter().any(|link| link.der == issuer.der) {
                continue;
            }
            self.steps_left =
                self.steps_left.checked_sub(1).ok_or_else(|| chain[0].fault("has too tangled a chain"))?;
            chain.push(issuer);
            let found = self.extend(chain);
            chain.pop();
            match found {
                Ok(()) => return Ok(()),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        Err(first_fault.unwrap_or_else(|| match last.is_root() {
            true => last.fault("is self-signed, and not in the CA file"),
            false => last.fault(&format!(
                "is from \"{}\", which is not in the CA file",
                name::brief(last.fields.issuer())
            )),
        }))
    }

    /// The leaf is first and the root last. They may be the same.
    fn check(&self, chain: &[&Certificate]) -> Result<(), String> {
        // From the root down, so that no work is done with a key or a name that a stranger made up.
        chain.windows(2).rev().try_for_each(|pair| pair[0].check_signature(pair[1]))?;
        for (depth, certificate) in chain.iter().enumerate() {
            certificate.check_validity(self.now)?;
            if let Some(id) = certificate.extensions.unknown_critical {
                return Err(certificate.fault(&format!("has the unknown critical extension {id}")));
            }
            if !certificate.serves(self.purpose, depth == 0) {
                let whose = if self.purpose == Purpose::Client { "clients" } else { "servers" };
                return Err(certificate.fault(&format!("has a key usage that is not for TLS {whose}")));
            }
            if depth > 0 {
                certificate.check_authority_over(&chain[..depth], depth + 1 == chain.len())?;
            }
        }
        Ok(())
    }
}

impl Certificate {
    fn is_root(&self) -> bool {
        self.may_be_from(self)
    }

    fn may_be_from(&self, issuer: &Self) -> bool {
        let wanted = self.extensions.issuer_key_id.as_ref().and_then(|id| id.key_identifier.as_ref());
        self.issuer == issuer.subject
            && wanted.zip(issuer.extensions.key_id.as_ref()).is_none_or(|(wanted, own)| *wanted == own.0)
    }

    fn check_signature(&self, issuer: &Self) -> Result<(), String> {
        match Signed::parse(&self.der).map_err(malformed)?.is_by(&PublicKey::of_certificate(&issuer.der)?) {
            Some(true) => Ok(()),
            Some(false) => Err(self.fault("has a wrong signature, or one by an RSA key of under 2048 bits")),
            None => Err(self.fault(&format!(
                "is signed by an algorithm that is weak, not supported or not its issuer's ({})",
                self.fields.signature().oid
            ))),
        }
    }

    fn check_validity(&self, now: UnixTime) -> Result<(), String> {
        let validity = self.fields.validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(self.fault(&format!("is not valid before {}", validity.not_before)));
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(self.fault(&format!("expired at {}", validity.not_after)));
        }
        Ok(())
    }

    /// An extension that is absent forbids nothing. The extended key usage binds authorities too.
    fn serves(&self, purpose: Purpose, is_leaf: bool) -> bool {
        let (id, netscape_bit) = match purpose {
            Purpose::Client => (ID_KP_CLIENT_AUTH, 0x80),
            Purpose::Server => (ID_KP_SERVER_AUTH, 0x40),
        };
        let extensions = &self.extensions;
        let has_usage = extensions.usage.is_none_or(|usage| {
            usage.digital_signature()
                || usage.key_agreement()
                || purpose == Purpose::Server && usage.key_encipherment()
        });
        let has_type = extensions
            .netscape_type
            .as_ref()
            .is_none_or(|bits| bits.raw_bytes().first().is_some_and(|bits| bits & netscape_bit != 0));
        extensions.extended_usage.as_ref().is_none_or(|usages| usages.0.contains(&id))
            && (!is_leaf || has_usage && has_type)
    }

    fn check_authority_over(&self, below: &[&Self], is_root: bool) -> Result<(), String> {
        let extensions = &self.extensions;
        let is_authority = match &extensions.basic {
            Some(basic) => basic.ca,
            None => is_root && (self.fields.version() == Version::V1 || extensions.usage.is_some()),
        };
        if !is_authority || extensions.usage.is_some_and(|usage| !usage.key_cert_sign()) {
            return Err(self.fault("is not that of an authority, and may not sign others"));
        }
        // An authority's certificate for its own new key does not count.
        let links = || below[1..].iter().filter(|link| link.subject != link.issuer);
        let longest = extensions.basic.as_ref().and_then(|basic| basic.path_len_constraint);
        if longest.is_some_and(|longest| links().count() > longest.into()) {
            return Err(self.fault("has more authorities below it than its path length allows"));
        }
        let Some(limits) = &extensions.constraints else { return Ok(()) };
        let mut bound = [(&below[0], true)].into_iter().chain(links().map(|link| (link, false)));
        match bound.find(|(certificate, is_leaf)| !constraints::allow(limits, certificate, *is_leaf)) {
            Some((certificate, _)) => {
                Err(certificate.fault("has a name outside its authority's name constraints"))
            }
            None => Ok(()),
        }
    }
}
