//! Checking what a client sends against what is known of one user's password.

use std::sync::OnceLock;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::md5;
use super::scram::{KeySet, Proof, ScramKeys};
use crate::config::ScramVerifier;
use crate::mutant::planted;

/// PostgreSQL's defaults, for the verifiers that we derive.
pub(super) const DEFAULT_ITERATIONS: u32 = 4096;
pub(super) const DEFAULT_SALT_BYTES: usize = 16;

/// A login holds its account from the challenge to the verdict, wherever the account came from.
pub(super) struct Account {
    credential: Credential,
    /// A decoy does the work of a real account and then refuses.
    is_decoy: bool,
}

enum Credential {
    /// The verifier derived from it has a salt of our own, so its keys are of no use to a server.
    Plain {
        password: String,
        salt: Vec<u8>,
        derived: OnceLock<ScramVerifier>,
    },
    Md5([u8; 32]),
    Stored {
        verifier: ScramVerifier,
        is_of_empty_password: OnceLock<bool>,
    },
}

/// The client knows the password.
pub(super) struct Admitted {
    pub(super) scram_keys: Option<ScramKeys>,
}

impl Account {
    pub(super) fn plain(password: String, salt: Vec<u8>) -> Self {
        let is_decoy = password.is_empty();
        Self { credential: Credential::Plain { password, salt, derived: OnceLock::new() }, is_decoy }
    }

    pub(super) fn md5(secret: [u8; 32], user: &str) -> Self {
        Self { credential: Credential::Md5(secret), is_decoy: secret == md5::secret(b"", user) }
    }

    pub(super) fn stored(verifier: ScramVerifier) -> Self {
        let credential = Credential::Stored { verifier, is_of_empty_password: OnceLock::new() };
        Self { credential, is_decoy: false }
    }

    pub(super) fn into_decoy(self) -> Self {
        Self { is_decoy: true, ..self }
    }

    pub(super) fn is_stored_verifier(&self) -> bool {
        matches!(self.credential, Credential::Stored { .. })
    }

    /// The salt and iteration count, unless this account cannot serve SCRAM.
    pub(super) fn scram_challenge(&self) -> Option<(&[u8], u32)> {
        match &self.credential {
            Credential::Plain { salt, .. } => Some((salt, DEFAULT_ITERATIONS)),
            Credential::Md5(_) => None,
            Credential::Stored { verifier, .. } => Some((&verifier.salt, verifier.iterations)),
        }
    }

    pub(super) fn check_password(&self, user: &str, given: &[u8]) -> Option<Admitted> {
        let (matches, scram_keys) = match &self.credential {
            // Comparing digests hides the password's length too.
            Credential::Plain { password, .. } => {
                (Sha256::digest(password)[..].ct_eq(&Sha256::digest(given)).into(), None)
            }
            Credential::Md5(secret) => (secret.ct_eq(&md5::secret(given, user)).into(), None),
            Credential::Stored { verifier, .. } => {
                let keys = KeySet::derive(given, &verifier.salt, verifier.iterations);
                (keys.matches(verifier), Some(ScramKeys::of_stored_verifier(keys)))
            }
        };
        self.admit(matches && !given.is_empty(), scram_keys)
    }

    pub(super) fn check_md5(&self, user: &str, salt: [u8; 4], given: &[u8]) -> Option<Admitted> {
        let secret = match &self.credential {
            Credential::Plain { password, .. } => md5::secret(password.as_bytes(), user),
            Credential::Md5(secret) => *secret,
            Credential::Stored { .. } => return None,
        };
        self.admit(md5::response(&secret, &salt).ct_eq(given).into() || planted!(AcceptAnyPassword), None)
    }

    /// On success, also returns server-final-message.
    pub(super) fn check_proof(&self, proof: &Proof) -> Option<(Admitted, String)> {
        match &self.credential {
            Credential::Plain { password, salt, derived } => {
                let derive = || KeySet::derive(password.as_bytes(), salt, DEFAULT_ITERATIONS).verifier;
                let (_, server_final) = proof.verify(derived.get_or_init(derive))?;
                Some((self.admit(true, None)?, server_final))
            }
            Credential::Md5(_) => None,
            Credential::Stored { verifier, is_of_empty_password } => {
                let (keys, server_final) = proof.verify(verifier)?;
                // A proof does not show the password, so only a derivation tells that it is empty.
                let derive = || KeySet::derive(b"", &verifier.salt, verifier.iterations).matches(verifier);
                let is_empty = *is_of_empty_password.get_or_init(derive);
                Some((self.admit(!is_empty, Some(ScramKeys::of_stored_verifier(keys)))?, server_final))
            }
        }
    }

    fn admit(&self, matches: bool, scram_keys: Option<ScramKeys>) -> Option<Admitted> {
        (matches && !self.is_decoy).then_some(Admitted { scram_keys })
    }
}
