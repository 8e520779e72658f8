//! The choices among the TLS settings, and those that must fit together. The shell reads the rest.

use super::access::Problem;
use super::kind::Choice;
use super::settings::Config;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) const SSL_MODE: Choice<SslMode> = Choice {
    options: &[
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ],
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Negotiation {
    Postgres,
    Direct,
}

pub(super) const NEGOTIATION: Choice<Negotiation> =
    Choice { options: &[("postgres", Negotiation::Postgres), ("direct", Negotiation::Direct)] };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

pub(super) const CHANNEL_BINDING: Choice<ChannelBinding> = Choice {
    options: &[
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ],
};

impl Config {
    /// Returns a warning if TLS was only allowed and cannot be offered.
    pub(super) fn check_tls(&mut self) -> Result<Option<Problem>, Problem> {
        if self.server_tls_negotiation == Negotiation::Direct && self.server_tls_sslmode < SslMode::Require {
            return Err((
                "server_tls_negotiation",
                "direct needs server_tls_sslmode = require or stricter".into(),
            ));
        }
        let lacks_certificate = self.client_tls_cert_file.is_empty() && self.client_tls_key_file.is_empty();
        let problem = |text: &str| ("client_tls_sslmode", text.to_owned());
        match self.client_tls_sslmode {
            SslMode::Allow | SslMode::Prefer if lacks_certificate => {
                self.client_tls_sslmode = SslMode::Disable;
                Ok(Some(problem("no TLS is offered without client_tls_cert_file and client_tls_key_file")))
            }
            SslMode::Disable => Ok(None),
            _ if lacks_certificate => Err(problem("needs client_tls_cert_file and client_tls_key_file")),
            SslMode::VerifyCa | SslMode::VerifyFull if self.client_tls_ca_file.is_empty() => {
                Err(problem("needs client_tls_ca_file to verify clients"))
            }
            _ => Ok(None),
        }
    }
}
