//! Choosing the method and the account for a login, without showing which users exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::Sha256;

use super::account::{Account, DEFAULT_ITERATIONS, DEFAULT_SALT_BYTES};
use crate::config::{AuthType, ScramVerifier, Secret, Users};
use crate::entropy::Entropy;

/// One per node, shared by its workers, so that all of them show a name the same salt.
pub(crate) struct Authenticator {
    auth_type: AuthType,
    accounts: BTreeMap<String, Arc<Account>>,
    decoy: Appearance,
    salt_key: [u8; 32],
}

/// What a client must do to get in.
pub(super) enum Demand {
    Nothing,
    /// No password would help.
    Unlisted,
    Password(Arc<Account>),
    Md5(Arc<Account>),
    Scram(Arc<Account>),
}

/// What a stranger can tell of a secret, from its challenge or from the time that a check takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Appearance {
    Hash,
    Verifier { iterations: u32, salt_bytes: usize },
}

impl Authenticator {
    pub(crate) fn new(auth_type: AuthType, users: &Users, entropy: &mut Entropy) -> Self {
        let salt_key = entropy.bytes();
        let account = |user: &str, secret: &Secret| match secret {
            Secret::Plain(password) => {
                Account::plain(password.clone(), salt_for(user, &salt_key, DEFAULT_SALT_BYTES))
            }
            Secret::Md5(secret) => Account::md5(*secret, user),
            Secret::Scram(verifier) => Account::stored(verifier.clone()),
        };
        let accounts = users.iter().map(|(user, secret)| (user.clone(), account(user, secret).into()));
        Self { auth_type, accounts: accounts.collect(), decoy: commonest(auth_type, users), salt_key }
    }

    pub(super) fn demand(&self, user: &str) -> Demand {
        let listed = self.accounts.get(user).cloned();
        // The decoy is made for listed users too, so that both take the same time.
        let or_decoy = |account: Option<Arc<Account>>| account.unwrap_or(self.decoy_for(user));
        match self.auth_type {
            AuthType::Any => Demand::Nothing,
            AuthType::Trust => listed.map_or(Demand::Unlisted, |_| Demand::Nothing),
            AuthType::Plain => Demand::Password(or_decoy(listed)),
            AuthType::Md5 => match or_decoy(listed) {
                account if account.is_stored_verifier() => Demand::Scram(account),
                account => Demand::Md5(account),
            },
            AuthType::ScramSha256 => {
                Demand::Scram(or_decoy(listed.filter(|account| account.scram_challenge().is_some())))
            }
        }
    }

    fn decoy_for(&self, user: &str) -> Arc<Account> {
        let account = match self.decoy {
            Appearance::Hash => Account::md5([b'0'; 32], user),
            Appearance::Verifier { iterations, salt_bytes } => {
                let salt = salt_for(user, &self.salt_key, salt_bytes);
                Account::stored(ScramVerifier { iterations, salt, stored_key: [0; 32], server_key: [0; 32] })
            }
        };
        Arc::new(account.into_decoy())
    }
}

/// Decoys look like most real users, or else the odd ones would be the unknown ones.
fn commonest(auth_type: AuthType, users: &Users) -> Appearance {
    let default = Appearance::Verifier { iterations: DEFAULT_ITERATIONS, salt_bytes: DEFAULT_SALT_BYTES };
    let mut counts = BTreeMap::<Appearance, usize>::new();
    for secret in users.values() {
        let appearance = match (secret, auth_type) {
            (Secret::Scram(verifier), _) => {
                Appearance::Verifier { iterations: verifier.iterations, salt_bytes: verifier.salt.len() }
            }
            (Secret::Plain(_), AuthType::ScramSha256) => default,
            (Secret::Md5(_), AuthType::ScramSha256) => continue,
            _ => Appearance::Hash,
        };
        *counts.entry(appearance).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(default, |(appearance, _)| appearance)
}

/// Stable for a name, and unpredictable without the key. One round of PBKDF2 is an HMAC of any length.
fn salt_for(user: &str, key: &[u8; 32], salt_bytes: usize) -> Vec<u8> {
    let mut salt = vec![0; salt_bytes];
    pbkdf2::pbkdf2_hmac::<Sha256>(key, user.as_bytes(), 1, &mut salt);
    salt
}
