//! The protocol versions, ciphers and curves that one leg may agree on.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, SupportedProtocolVersion, WantsVerifier, WantsVersions};

use super::ciphers;

/// In our order of preference towards servers, where the first is tried without asking.
static CURVES: [(&[&str], &&dyn SupportedKxGroup); 4] = [
    (&["x25519"], &kx_group::X25519),
    (&["prime256v1", "secp256r1", "p-256"], &kx_group::SECP256R1),
    (&["secp384r1", "p-384"], &kx_group::SECP384R1),
    (&["x25519mlkem768"], &kx_group::X25519MLKEM768),
];

const OLD: u8 = 0b0011;
const V1_2: u8 = 0b0100;
const V1_3: u8 = 0b1000;

/// The settings, as they were written.
pub(super) struct Choices<'a> {
    pub(super) leg: &'static str,
    pub(super) protocols: &'a str,
    pub(super) ciphers: &'a str,
    pub(super) tls13_ciphers: &'a str,
    pub(super) curves: &'a str,
}

pub(super) struct Negotiable {
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
}

impl Choices<'_> {
    pub(super) fn resolve(&self, warnings: &mut Vec<String>) -> Result<Negotiable, String> {
        let leg = self.leg;
        let allowed = protocols(self.protocols).map_err(|reason| format!("{leg}_tls_protocols: {reason}"))?;
        if allowed & OLD != 0 {
            warnings.push(format!("{leg}_tls_protocols: tlsv1.0 and tlsv1.1 are not supported"));
        }
        let (mut versions, mut cipher_suites, mut complaints) = (Vec::new(), Vec::new(), Vec::new());
        for (bit, version, number, setting, selection) in [
            (V1_3, &TLS13, "1.3", "tls13_ciphers", ciphers::select_tls13(self.tls13_ciphers)),
            (V1_2, &TLS12, "1.2", "tls_ciphers", ciphers::select_tls12(self.ciphers)),
        ] {
            if allowed & bit == 0 {
                continue;
            }
            let left_out = selection.unsupported.join(", ");
            if selection.suites.is_empty() {
                let names = ciphers::names(version).join(", ");
                complaints.push(format!("{leg}_{setting} allows none of {names}, so TLS {number} is off"));
                continue;
            } else if !left_out.is_empty() {
                warnings
                    .push(format!("{leg}_{setting}: these are not supported and are left out: {left_out}"));
            }
            versions.push(version);
            cipher_suites.extend(selection.suites);
        }
        if versions.is_empty() {
            return Err(complaints.join("; "));
        }
        warnings.extend(complaints);
        let kx_groups =
            curves(self.curves, warnings).map_err(|reason| format!("{leg}_tls_ecdhcurve: {reason}"))?;
        let provider = Arc::new(CryptoProvider { cipher_suites, kx_groups, ..default_provider() });
        Ok(Negotiable { provider, versions })
    }
}

impl Negotiable {
    pub(super) fn begin<Side: ConfigSide>(
        &self,
        builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
    ) -> Result<ConfigBuilder<Side, WantsVerifier>, String> {
        builder(self.provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| error.to_string())
    }
}

/// Names with commas or colons between them. `!` takes one away, from all of them if it comes first.
fn protocols(text: &str) -> Result<u8, String> {
    let mut allowed = None;
    for word in text.split([',', ':']).map(str::trim).filter(|word| !word.is_empty()) {
        let bits = match word.trim_start_matches('!').to_ascii_lowercase().as_str() {
            "all" | "legacy" | "tlsv1" => OLD | V1_2 | V1_3,
            "secure" | "default" => V1_2 | V1_3,
            "tlsv1.0" => 0b0001,
            "tlsv1.1" => 0b0010,
            "tlsv1.2" => V1_2,
            "tlsv1.3" => V1_3,
            _ => return Err(format!("{word:?} is not tlsv1.2, tlsv1.3, secure or all")),
        };
        allowed = Some(match word.starts_with('!') {
            true => allowed.unwrap_or(OLD | V1_2 | V1_3) & !bits,
            false => allowed.unwrap_or(0) | bits,
        });
    }
    match allowed.unwrap_or(V1_2 | V1_3) {
        allowed if allowed & !OLD == 0 => {
            Err("it allows neither tlsv1.2 nor tlsv1.3, the two supported".into())
        }
        allowed => Ok(allowed),
    }
}

fn curves(text: &str, warnings: &mut Vec<String>) -> Result<Vec<&'static dyn SupportedKxGroup>, String> {
    let text = text.to_ascii_lowercase();
    if text == "none" {
        warnings.push("client_tls_ecdhcurve = none has no effect: every cipher needs a curve".to_owned());
    }
    if matches!(text.as_str(), "" | "auto" | "none") {
        return Ok(CURVES.iter().map(|(_, group)| **group).collect());
    }
    let find = |name: &str| match CURVES.iter().find(|(names, _)| names.contains(&name)) {
        Some((_, group)) => Ok(**group),
        None => Err(format!("{name:?} is not auto, {}", CURVES.map(|(names, _)| names[0]).join(", "))),
    };
    text.split([':', ',']).map(str::trim).map(find).collect()
}
