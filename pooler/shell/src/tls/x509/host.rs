//! Whether a server's certificate is for the host that was dialled, by libpq's rules.

use std::net::IpAddr;

use x509_cert::ext::pkix::name::GeneralName;

use super::{Certificate, name};

const NAMES_SHOWN: usize = 5;
const MAX_HOST_BYTES: usize = 253;

impl Certificate {
    pub(in crate::tls) fn check_host(&self, host: &str) -> Result<(), String> {
        let address = host.parse::<IpAddr>().ok();
        let mut names = Vec::new();
        // The common name counts unless there is an alternative name of the host's own kind.
        let mut has_own_kind = false;
        for alternative in &self.extensions.alternative_names {
            match alternative {
                GeneralName::DnsName(name) => {
                    has_own_kind |= address.is_none();
                    names.push(name.to_string());
                }
                GeneralName::IpAddress(octets) => {
                    has_own_kind |= address.is_some();
                    let named = ip_address(octets.as_bytes());
                    if named.is_some() && named == address {
                        return Ok(());
                    }
                    names.extend(named.map(|named| named.to_string()));
                }
                _ => {}
            }
        }
        if !has_own_kind {
            names.extend(name::common_names(self.fields.subject()).next().flatten());
        }
        if names.iter().any(|name| name.contains('\0')) {
            return Err(self.fault("has a name with a NUL"));
        }
        // libpq would let `*.0.0.1` stand for an address, which no name constraint could forbid.
        if names.iter().any(|name| name.eq_ignore_ascii_case(host) || address.is_none() && covers(name, host))
        {
            return Ok(());
        }
        names.retain(|name| name.len() <= MAX_HOST_BYTES);
        names.truncate(NAMES_SHOWN);
        Err(self.fault(&format!("is for {names:?}, not for the host {host:?}")))
    }
}

/// A leading `*` stands for one whole label.
fn covers(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !domain.is_empty() && !label.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        _ => false,
    }
}

fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
        .ok()
}
