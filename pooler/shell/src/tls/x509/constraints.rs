//! Name constraints: the names for which an authority may vouch.

use std::mem::discriminant;

use x509_cert::der::asn1::Ia5String;
use x509_cert::ext::pkix::NameConstraints;
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::GeneralName;

use super::Certificate;
use super::name::{self, Name};

/// Names times constraints.
const MAX_COMPARISONS: usize = 1 << 16;

/// Whatever cannot be judged is refused.
pub(super) fn allow(constraints: &NameConstraints, certificate: &Certificate, is_leaf: bool) -> bool {
    let [permitted, excluded] = [&constraints.permitted_subtrees, &constraints.excluded_subtrees]
        .map(|list| list.as_deref().unwrap_or(&[]));
    let is_allowed = |name| {
        let (permitted, excluded) = (judge(permitted, name)?, judge(excluded, name)?);
        Some((permitted.is_empty() || permitted.contains(&true)) && !excluded.contains(&true))
    };
    let Some(names) = names(certificate, is_leaf) else { return false };
    names.len() * (permitted.len() + excluded.len()) <= MAX_COMPARISONS
        && names.iter().all(|name| is_allowed(name) == Some(true))
}

fn names(certificate: &Certificate, is_leaf: bool) -> Option<Vec<GeneralName>> {
    let subject = certificate.fields.subject();
    let mut names = certificate.extensions.alternative_names.clone();
    if is_leaf && !names.iter().any(|name| matches!(name, GeneralName::DnsName(_))) {
        for common_name in name::common_names(subject) {
            let common_name = common_name?;
            if looks_like_a_host(&common_name) {
                names.push(GeneralName::DnsName(Ia5String::new(&common_name).ok()?));
            }
        }
    }
    for email in name::emails(subject) {
        names.push(GeneralName::Rfc822Name(Ia5String::new(&email?).ok()?));
    }
    names.extend((!subject.is_empty()).then(|| GeneralName::DirectoryName(subject.clone())));
    Some(names)
}

/// A wildcard counts too, since the check of the host honours one in a common name.
fn looks_like_a_host(name: &str) -> bool {
    name.contains('.') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*-._".contains(&byte))
}

/// For each subtree of the name's kind, whether the name is in it.
fn judge(subtrees: &[GeneralSubtree], name: &GeneralName) -> Option<Vec<bool>> {
    let same_kind = subtrees.iter().filter(|subtree| match (&subtree.base, name) {
        (GeneralName::OtherName(base), GeneralName::OtherName(name)) => base.type_id == name.type_id,
        (base, name) => discriminant(base) == discriminant(name),
    });
    same_kind
        .map(|subtree| {
            is_within(name, &subtree.base).filter(|_| subtree.minimum == 0 && subtree.maximum.is_none())
        })
        .collect()
}

fn is_within(name: &GeneralName, base: &GeneralName) -> Option<bool> {
    Some(match (name, base) {
        (GeneralName::DirectoryName(name), GeneralName::DirectoryName(base)) => {
            Name::new(name).is_under(&Name::new(base))
        }
        (GeneralName::DnsName(name), GeneralName::DnsName(base)) => {
            let (name, base) = (name.as_str(), base.as_str());
            base.is_empty() || is_host_within(name, base) || is_host_within(name, &format!(".{base}"))
        }
        (GeneralName::Rfc822Name(name), GeneralName::Rfc822Name(base)) => {
            let (mailbox, host) = name.as_str().rsplit_once('@')?;
            match base.as_str().rsplit_once('@') {
                Some((only, base)) => (only.is_empty() || only == mailbox) && host.eq_ignore_ascii_case(base),
                None => is_host_within(host, base.as_str()),
            }
        }
        (GeneralName::UniformResourceIdentifier(name), GeneralName::UniformResourceIdentifier(base)) => {
            let authority = name.as_str().split_once("://")?.1.split(['/', '?', '#']).next()?;
            let host = authority.rsplit('@').next()?.split(':').next().filter(|host| !host.is_empty())?;
            is_host_within(host, base.as_str())
        }
        (GeneralName::IpAddress(address), GeneralName::IpAddress(base)) => {
            let (address, base) = (address.as_bytes(), base.as_bytes());
            if !matches!((address.len(), base.len()), (4 | 16, 8 | 32)) {
                return None;
            }
            let (network, mask) = base.split_at(base.len() / 2);
            address.len() == network.len()
                && address
                    .iter()
                    .zip(network)
                    .zip(mask)
                    .all(|((own, network), mask)| (own ^ network) & mask == 0)
        }
        _ => return None,
    })
}

/// A base with a leading dot means the hosts under it, and any other means that one host.
fn is_host_within(host: &str, base: &str) -> bool {
    let (host, base) = (host.to_ascii_lowercase(), base.to_ascii_lowercase());
    if base.starts_with('.') { host.ends_with(&base) } else { host == base }
}
