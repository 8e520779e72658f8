//! Choosing the method and the account for a login, without showing which users exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::account::{Account, DEFAULT_SALT_BYTES};
use super::channel::{Channel, Peer};
use super::client::Identity;
use crate::config::{
    Attempt, AuthType, CONSOLE_DATABASE, ClientCert, Config, LdapOptions, Method, Rule, ScramVerifier,
    Secret, SslMode,
};
use crate::console::needs_no_password;
use crate::entropy::Entropy;
use crate::mutant::planted;
use crate::wire::{ErrorResponse, sqlstate};

/// One per node, shared by its workers, so that all of them show a name the same salt.
pub(crate) struct Authenticator {
    pub(crate) config: Arc<Config>,
    accounts: BTreeMap<String, Arc<Account>>,
    /// What most users of `auth_file` look like under SCRAM, and under the other methods.
    usual: [Option<Appearance>; 2],
    ldap: Option<Arc<LdapOptions>>,
    salt_key: [u8; 32],
}

/// What a stranger can tell of a secret, from its challenge or from the time that a check takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Appearance {
    Hash,
    Verifier { iterations: u32, salt_bytes: usize },
}

impl Appearance {
    pub(crate) fn of(secret: &Secret) -> Self {
        match secret {
            Secret::Scram(ScramVerifier { iterations, salt, .. }) => {
                Self::Verifier { iterations: *iterations, salt_bytes: salt.len() }
            }
            _ => Self::Hash,
        }
    }

    /// What PostgreSQL stores unless it is told otherwise.
    pub(crate) const DEFAULT: Self = Self::Verifier { iterations: 4096, salt_bytes: DEFAULT_SALT_BYTES };

    pub(crate) fn commonest(appearances: impl Iterator<Item = Self>) -> Option<Self> {
        let mut counts = BTreeMap::<Self, usize>::new();
        appearances.for_each(|appearance| *counts.entry(appearance).or_default() += 1);
        counts.into_iter().max_by_key(|&(_, count)| count).map(|(appearance, _)| appearance)
    }

    fn derived(config: &Config) -> Self {
        Self::Verifier { iterations: config.scram_iterations, salt_bytes: DEFAULT_SALT_BYTES }
    }
}

/// An error for the client, and its cause for the log.
type Refusal = (ErrorResponse, String);

impl Authenticator {
    pub(crate) fn new(config: Arc<Config>, entropy: &mut Entropy) -> Self {
        let salt_key = match config.auth_mock_secret.text() {
            "" => entropy.bytes(),
            secret => Sha256::digest(secret).into(),
        };
        Self::with_key(config, salt_key)
    }

    /// For new files. Salts stay as they were, or those that changed would be the made-up ones.
    pub(crate) fn successor(&self, config: Arc<Config>) -> Self {
        Self::with_key(config, self.salt_key)
    }

    fn with_key(config: Arc<Config>, salt_key: [u8; 32]) -> Self {
        let under_scram = config.users.values().filter_map(|secret| match secret {
            Secret::Plain(_) => Some(Appearance::derived(&config)),
            Secret::Md5(_) => None,
            Secret::Scram(_) => Some(Appearance::of(secret)),
        });
        let usual = [
            Appearance::commonest(under_scram),
            Appearance::commonest(config.users.values().map(Appearance::of)),
        ];
        let ldap = config.ldap_options().ok().map(Arc::new);
        let mut auth = Self { config, accounts: BTreeMap::new(), usual, ldap, salt_key };
        let users = auth.config.users.iter();
        auth.accounts =
            users.map(|(user, secret)| (user.clone(), Arc::new(auth.account_of(user, secret)))).collect();
        auth
    }

    fn account_of(&self, user: &str, secret: &Secret) -> Account {
        match secret {
            Secret::Plain(password) => Account::plain(
                password.clone(),
                self.salt_for(user, DEFAULT_SALT_BYTES),
                self.config.scram_iterations,
            ),
            Secret::Md5(secret) => Account::md5(*secret, user),
            Secret::Scram(verifier) => Account::stored(verifier.clone()),
        }
    }

    pub(super) fn account(&self, user: &str) -> Option<Arc<Account>> {
        self.accounts.get(user).cloned()
    }

    pub(super) fn looked_up(&self, user: &str, secret: &Secret) -> Arc<Account> {
        Arc::new(self.account_of(user, secret).vouched_for())
    }

    pub(super) fn is_proxy(&self, peer: Peer) -> bool {
        let networks = &self.config.proxy_protocol_networks;
        peer.address().is_some_and(|address| networks.iter().any(|network| network.contains(address)))
    }

    /// What a client must do to get in. `None` if nothing at all.
    pub(super) fn rule_for(&self, channel: &Channel, identity: &Identity) -> Result<Option<Rule>, Refusal> {
        let is_for_console = identity.database == CONSOLE_DATABASE;
        if is_for_console && needs_no_password(&identity.user, channel.peer.is_owner(&self.config)) {
            return Ok(None);
        }
        self.check_encryption(channel)?;
        let plainly =
            |method| Rule { method, map: None, client_cert: None, by_subject: false, at: "auth_type".into() };
        let rule = match self.config.auth_type {
            AuthType::Any => return Ok(None),
            AuthType::Trust => plainly(Method::Trust),
            AuthType::Plain => plainly(Method::Password),
            AuthType::Md5 => plainly(Method::Md5),
            AuthType::ScramSha256 => plainly(Method::Scram),
            AuthType::Cert => Rule { client_cert: Some(ClientCert::VerifyFull), ..plainly(Method::Cert) },
            AuthType::Ldap => plainly(self.ldap.clone().map_or(Method::Reject, Method::Ldap)),
            AuthType::Pam => plainly(Method::Pam { service: None }),
            AuthType::Passthrough => plainly(Method::Passthrough),
            AuthType::Hba => {
                let attempt = Attempt {
                    address: channel.peer.address(),
                    is_tls: channel.tls.is_some(),
                    database: &identity.database,
                    user: &identity.user,
                    // Or a line for `replication` would open the console, whatever the lines for it say.
                    replication: identity.replication.filter(|_| !is_for_console),
                };
                let missing = || (by_hba("no pg_hba.conf entry", channel, identity), "auth_hba_file".into());
                self.config.hba.find(&attempt).ok_or_else(missing)?.clone()
            }
        };
        match rule.method {
            Method::Reject => Err((by_hba("pg_hba.conf rejects connection", channel, identity), rule.at)),
            Method::Passthrough if channel.tls.is_none() => {
                Err(lack_of_tls("passthrough asks for the password itself"))
            }
            // The console has no server, so only the one behind `auth_dbname` could take a password.
            Method::Passthrough
                if is_for_console
                    && (self.config.auth_dbname.is_empty() || self.accounts.contains_key(&identity.user)) =>
            {
                Ok(Some(Rule { method: Method::Password, ..rule }))
            }
            _ => Ok(Some(rule)),
        }
    }

    /// A Unix socket has no TLS, and needs none.
    fn check_encryption(&self, channel: &Channel) -> Result<(), Refusal> {
        match self.config.client_tls_sslmode {
            _ if channel.peer.address().is_none() || planted!(IgnoreSslMode) => Ok(()),
            SslMode::Disable | SslMode::Allow | SslMode::Prefer => Ok(()),
            _ if channel.tls.is_none() => Err(lack_of_tls("client_tls_sslmode")),
            SslMode::Require => Ok(()),
            SslMode::VerifyCa | SslMode::VerifyFull => {
                channel.certificate().map(drop).map_err(|cause| (Self::lack_of_certificate(), cause.into()))
            }
        }
    }

    pub(super) fn lack_of_certificate() -> ErrorResponse {
        ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, "connection requires a valid client certificate")
    }

    /// An account that can play `method` to its end. Decoys look like most real users, or else the odd ones would
    /// be the unknown ones. `usual` is what `auth_query` finds, and `user` decides the salt.
    pub(super) fn or_decoy(
        &self,
        account: Option<Arc<Account>>,
        user: &str,
        method: &Method,
        usual: Option<Appearance>,
    ) -> Arc<Account> {
        let is_scram = *method == Method::Scram;
        let usual = usual
            .or(self.usual[usize::from(!is_scram)])
            .filter(|&usual| !is_scram || usual != Appearance::Hash);
        // The decoy is made for known users too, so that both take the same time.
        let decoy = match usual.unwrap_or(Appearance::derived(&self.config)) {
            Appearance::Hash => Account::md5([b'0'; 32], user),
            Appearance::Verifier { iterations, salt_bytes } => {
                let salt = self.salt_for(user, salt_bytes);
                Account::stored(ScramVerifier { iterations, salt, stored_key: [0; 32], server_key: [0; 32] })
            }
        };
        let fits = |account: &Arc<Account>| {
            account.has_password() && (!is_scram || account.scram_challenge().is_some())
        };
        account.filter(fits).unwrap_or(Arc::new(decoy.into_decoy()))
    }

    /// Stable for a name, and unpredictable without the key. One round of PBKDF2 is an HMAC of any length.
    fn salt_for(&self, user: &str, salt_bytes: usize) -> Vec<u8> {
        let mut salt = vec![0; salt_bytes];
        pbkdf2::pbkdf2_hmac::<Sha256>(&self.salt_key, user.as_bytes(), 1, &mut salt);
        salt
    }
}

fn lack_of_tls(cause: &str) -> Refusal {
    (ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, "SSL required"), cause.into())
}

/// In PostgreSQL's words, which tools look for.
fn by_hba(verdict: &str, channel: &Channel, Identity { user, database, .. }: &Identity) -> ErrorResponse {
    let host = channel.peer.address().map_or("[local]".into(), |address| address.to_string());
    let encryption = if channel.tls.is_some() { "SSL encryption" } else { "no encryption" };
    let message =
        format!("{verdict} for host \"{host}\", user \"{user}\", database \"{database}\", {encryption}");
    ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, message)
}

impl std::fmt::Debug for Authenticator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<authenticator>")
    }
}
