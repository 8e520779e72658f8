//! From the settings of each leg to what rustls wants.

use std::sync::Arc;

use aws_lc_rs::digest;
use pgshoal_core::config::{Config, SslMode};
use rustls::client::Resumption;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};

use super::ALPN;
use super::files::{Files, system_authorities};
use super::negotiable::{Choices, Negotiable};
use super::verifier::{AskClient, CheckServer};
use super::x509::{self, Authorities};

pub(super) struct ClientLeg {
    pub(super) files: Files,
    negotiable: Negotiable,
}

pub(super) struct ServerLeg {
    pub(super) files: Files,
    pub(super) checks_host: bool,
    negotiable: Negotiable,
}

pub(super) struct Acceptor {
    pub(super) config: Arc<ServerConfig>,
    pub(super) channel_binding: Option<Vec<u8>>,
    pub(super) authorities: Option<Authorities>,
}

impl ClientLeg {
    pub(super) fn new(config: &Config, warnings: &mut Vec<String>) -> Result<Option<Self>, String> {
        if config.client_tls_sslmode == SslMode::Disable {
            return Ok(None);
        }
        let files = Files {
            leg: "client",
            cert: config.client_tls_cert_file.clone(),
            key: config.client_tls_key_file.clone(),
            ca: config.client_tls_ca_file.clone(),
        };
        // With the system's authorities, anybody could buy a certificate that passes.
        if config.client_tls_sslmode >= SslMode::VerifyCa && files.ca.is_empty() {
            return Err("client_tls_sslmode verifies certificates, so client_tls_ca_file must be set".into());
        }
        match config.client_tls_dheparams.to_ascii_lowercase().as_str() {
            "" | "auto" | "none" => {}
            "legacy" => warnings.push("client_tls_dheparams has no effect: there are no DHE ciphers".into()),
            other => return Err(format!("client_tls_dheparams: {other:?} is not none, auto or legacy")),
        }
        let choices = Choices {
            leg: "client",
            protocols: &config.client_tls_protocols,
            ciphers: &config.client_tls_ciphers,
            tls13_ciphers: &config.client_tls13_ciphers,
            curves: &config.client_tls_ecdhcurve,
        };
        Ok(Some(Self { files, negotiable: choices.resolve(warnings)? }))
    }

    pub(super) fn read(&self, warnings: &mut Vec<String>) -> Result<Acceptor, String> {
        let identity = self.files.identity(&mut |_| ())?.ok_or(
            "client_tls_sslmode allows TLS, so client_tls_cert_file and client_tls_key_file must be set",
        )?;
        let channel_binding = x509::end_point_hash(&identity.cert[0]);
        let authorities = self.files.authorities(&mut |_| (), warnings)?;
        let builder = self.negotiable.begin(ServerConfig::builder_with_provider)?;
        let builder = match &authorities {
            Some(authorities) => builder.with_client_cert_verifier(Arc::new(AskClient::new(authorities))),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Acceptor { config: Arc::new(config), channel_binding, authorities })
    }
}

impl ServerLeg {
    pub(super) fn new(config: &Config, warnings: &mut Vec<String>) -> Result<Option<Self>, String> {
        let mode = config.server_tls_sslmode;
        if mode == SslMode::Disable {
            return Ok(None);
        }
        let ca = match (mode >= SslMode::VerifyCa, config.server_tls_ca_file.as_str()) {
            (true, "") => {
                let path = system_authorities().ok_or(
                    "server_tls_sslmode verifies certificates, and the system has no bundle of authorities: \
                     set server_tls_ca_file",
                )?;
                if mode == SslMode::VerifyCa {
                    warnings.push(format!(
                        "server_tls_ca_file is not set, so verify-ca accepts a certificate for any name from \
                         any authority in {path}: set it, or use verify-full"
                    ));
                }
                path
            }
            (true, path) => path.to_owned(),
            (false, path) => {
                if !path.is_empty() {
                    let text = "has no effect unless server_tls_sslmode is verify-ca or verify-full";
                    warnings.push(format!("server_tls_ca_file {text}"));
                }
                String::new()
            }
        };
        let (cert, key) = (config.server_tls_cert_file.clone(), config.server_tls_key_file.clone());
        let choices = Choices {
            leg: "server",
            protocols: &config.server_tls_protocols,
            ciphers: &config.server_tls_ciphers,
            tls13_ciphers: &config.server_tls13_ciphers,
            curves: "auto",
        };
        Ok(Some(Self {
            files: Files { leg: "server", cert, key, ca },
            checks_host: mode == SslMode::VerifyFull,
            negotiable: choices.resolve(warnings)?,
        }))
    }

    pub(super) fn read(
        &self,
        digest: &mut digest::Context,
        warnings: &mut Vec<String>,
    ) -> Result<ClientConfig, String> {
        let witness = &mut |bytes: &[u8]| digest.update(bytes);
        let verifier = CheckServer {
            authorities: self.files.authorities(witness, warnings)?,
            checks_host: self.checks_host,
        };
        let builder = self.negotiable.begin(ClientConfig::builder_with_provider)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.files.identity(witness)? {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}
