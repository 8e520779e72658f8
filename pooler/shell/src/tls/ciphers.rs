//! OpenSSL's cipher strings, read as ciphers(1) describes them, over the ciphers that rustls has.

use std::sync::LazyLock;

use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::aws_lc_rs::cipher_suite as suite;
use rustls::{SupportedCipherSuite, SupportedProtocolVersion, Tls12CipherSuite};

struct Cipher {
    /// OpenSSL's.
    name: &'static str,
    suite: &'static SupportedCipherSuite,
}

/// In OpenSSL's order.
static TLS12_CIPHERS: [Cipher; 6] = [
    Cipher { name: "ECDHE-ECDSA-AES256-GCM-SHA384", suite: &suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 },
    Cipher { name: "ECDHE-RSA-AES256-GCM-SHA384", suite: &suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 },
    Cipher {
        name: "ECDHE-ECDSA-CHACHA20-POLY1305",
        suite: &suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    },
    Cipher {
        name: "ECDHE-RSA-CHACHA20-POLY1305",
        suite: &suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    },
    Cipher { name: "ECDHE-ECDSA-AES128-GCM-SHA256", suite: &suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 },
    Cipher { name: "ECDHE-RSA-AES128-GCM-SHA256", suite: &suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 },
];

static TLS13_CIPHERS: [Cipher; 3] = [
    Cipher { name: "TLS_AES_256_GCM_SHA384", suite: &suite::TLS13_AES_256_GCM_SHA384 },
    Cipher { name: "TLS_CHACHA20_POLY1305_SHA256", suite: &suite::TLS13_CHACHA20_POLY1305_SHA256 },
    Cipher { name: "TLS_AES_128_GCM_SHA256", suite: &suite::TLS13_AES_128_GCM_SHA256 },
];

/// TLS 1.2 cannot change keys, and rustls would end a connection after 2^24 records of AES-GCM: an hour or two
/// for a busy one. That figure assumes full records, and ours are mostly tiny. OpenSSL has no limit at all.
const MAX_TLS12_RECORDS: u64 = 1 << 40;

static LASTING: LazyLock<Vec<Tls12CipherSuite>> = LazyLock::new(|| {
    let lasting = |cipher: &Cipher| {
        let SupportedCipherSuite::Tls12(suite) = *cipher.suite else { return None };
        let common = CipherSuiteCommon { confidentiality_limit: MAX_TLS12_RECORDS, ..suite.common };
        Some(Tls12CipherSuite { common, ..*suite })
    };
    TLS12_CIPHERS.iter().filter_map(lasting).collect()
});

/// PgBouncer's own words, each of which covers all of ours.
const SHORTCUTS: [&str; 6] = ["", "default", "secure", "fast", "normal", "all"];

pub(super) struct Selection {
    pub(super) suites: Vec<SupportedCipherSuite>,
    /// What was asked for and cannot be had.
    pub(super) unsupported: Vec<String>,
}

impl Cipher {
    /// `RSA` alone is the key exchange, and `SHA256` a MAC, so neither means any of ours.
    fn answers_to(&self, word: &str) -> bool {
        let part = match word {
            "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" | "ECDH" | "ECDHE" | "EECDH" | "kECDHE" | "kEECDH" => "",
            "ECDSA" | "aECDSA" => "ECDSA",
            "aRSA" => "RSA",
            "AESGCM" | "FIPS" => "GCM",
            "AES" | "AES128" | "AES256" | "CHACHA20" => word,
            _ => return word == self.name || self.suite.suite().as_str() == Some(word),
        };
        self.name.contains(part)
    }

    fn is_strongest(&self) -> bool {
        !self.name.contains("AES128")
    }
}

pub(super) fn select_tls12(text: &str) -> Selection {
    let text = if is_shortcut(text) { "ALL" } else { text };
    // A cipher that `-` takes out keeps a place, for a later word to bring it back. After `!` it has none.
    let mut places: Vec<(&Cipher, bool)> = TLS12_CIPHERS.iter().map(|cipher| (cipher, false)).collect();
    let mut unsupported = Vec::new();
    for item in words(text) {
        let (operator, terms) = item.split_at(usize::from(item.starts_with(['!', '-', '+'])));
        let matches = |cipher: &Cipher| terms.split('+').all(|word| cipher.answers_to(word));
        match (operator, terms) {
            ("", "@STRENGTH") => places.sort_by_key(|(cipher, _)| !cipher.is_strongest()),
            ("", "@SECLEVEL=0" | "@SECLEVEL=1" | "@SECLEVEL=2") => {}
            ("!", _) => places.retain(|(cipher, _)| !matches(cipher)),
            ("+", _) => places.sort_by_key(|&(cipher, is_on)| is_on && matches(cipher)),
            ("-", _) => {
                places.sort_by_key(|&(cipher, is_on)| !(is_on && matches(cipher)));
                places.iter_mut().for_each(|(cipher, is_on)| *is_on &= !matches(cipher));
            }
            _ if TLS12_CIPHERS.iter().any(matches) => {
                places.sort_by_key(|&(cipher, is_on)| !is_on && matches(cipher));
                places.iter_mut().for_each(|(cipher, is_on)| *is_on |= matches(cipher));
            }
            _ => unsupported.push(item.to_owned()),
        }
    }
    let lasting =
        |cipher: &Cipher| LASTING.iter().map(SupportedCipherSuite::Tls12).find(|own| own == cipher.suite);
    let suites =
        places.iter().filter(|(_, is_on)| *is_on).filter_map(|(cipher, _)| lasting(cipher)).collect();
    Selection { suites, unsupported }
}

pub(super) fn select_tls13(text: &str) -> Selection {
    let mut selection = Selection { suites: Vec::new(), unsupported: Vec::new() };
    if is_shortcut(text) {
        selection.suites.extend(TLS13_CIPHERS.iter().map(|cipher| *cipher.suite));
        return selection;
    }
    for word in words(text) {
        match TLS13_CIPHERS.iter().find(|cipher| cipher.name.eq_ignore_ascii_case(word)) {
            Some(cipher) if selection.suites.contains(cipher.suite) => {}
            Some(cipher) => selection.suites.push(*cipher.suite),
            None => selection.unsupported.push(word.to_owned()),
        }
    }
    selection
}

pub(super) fn name(suite: SupportedCipherSuite) -> &'static str {
    all().find(|cipher| *cipher.suite == suite).map_or("unknown", |cipher| cipher.name)
}

pub(super) fn names(version: &SupportedProtocolVersion) -> Vec<&'static str> {
    all().filter(|cipher| cipher.suite.version() == version).map(|cipher| cipher.name).collect()
}

fn all() -> impl Iterator<Item = &'static Cipher> {
    TLS13_CIPHERS.iter().chain(&TLS12_CIPHERS)
}

fn is_shortcut(text: &str) -> bool {
    SHORTCUTS.iter().any(|shortcut| shortcut.eq_ignore_ascii_case(text.trim()))
}

/// `@` begins a word even with nothing before it, as in `DEFAULT@SECLEVEL=2`.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let items = text.split([':', ',', ';', ' ']);
    items
        .flat_map(|item| <[_; 2]>::from(item.split_at(item.find('@').unwrap_or(0))))
        .filter(|word| !word.is_empty())
}
