//! Checking what a client sends against what is known of one user's password.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::scram::{KeySet, Proof, ScramKeys};
use super::{encode_request, md5, request};
use crate::config::ScramVerifier;
use crate::mutant::planted;

/// PostgreSQL's default, for the verifiers that we derive.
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
        iterations: u32,
        derived: OnceLock<ScramVerifier>,
    },
    Md5([u8; 32]),
    Stored {
        verifier: ScramVerifier,
        is_of_empty_password: OnceLock<bool>,
    },
}

/// The client knows the password.
#[derive(Clone)]
pub(crate) struct Admitted {
    scram_keys: Option<ScramKeys>,
    server_final: Option<String>,
}

impl Admitted {
    /// Shows a SCRAM client that we know the password too. Returns the keys that its login has revealed.
    pub(super) fn announce(self, out: &mut Vec<u8>) -> Option<ScramKeys> {
        if let Some(server_final) = self.server_final {
            encode_request(out, request::SASL_FINAL, server_final.as_bytes());
        }
        self.scram_keys
    }
}

pub(super) enum Evidence {
    Password(Vec<u8>),
    Md5 { salt: [u8; 4], response: Vec<u8> },
    Proof(Proof),
}

/// What a client has shown, and the account that it is held against.
pub(crate) struct Check {
    pub(super) account: Arc<Account>,
    pub(super) user: String,
    pub(super) evidence: Evidence,
}

impl Check {
    /// Whether it takes too long for a worker.
    pub(super) fn derives_keys(&self) -> bool {
        match (&self.evidence, &self.account.credential) {
            (Evidence::Password(_), Credential::Stored { .. }) => true,
            (Evidence::Proof(_), Credential::Plain { derived, .. }) => derived.get().is_none(),
            // Only a right proof goes on to that, so a wrong one takes no longer than an unknown user's.
            (Evidence::Proof(proof), Credential::Stored { verifier, is_of_empty_password }) => {
                is_of_empty_password.get().is_none() && proof.verify(verifier).is_some()
            }
            _ => false,
        }
    }

    pub(super) fn run(self) -> Option<Admitted> {
        match &self.evidence {
            Evidence::Password(given) => self.account.check_password(&self.user, given),
            Evidence::Md5 { salt, response } => self.account.check_md5(&self.user, *salt, response),
            Evidence::Proof(proof) => self.account.check_proof(proof),
        }
    }
}

impl Account {
    pub(super) fn plain(password: String, salt: Vec<u8>, iterations: u32) -> Self {
        let is_decoy = password.is_empty();
        Self {
            credential: Credential::Plain { password, salt, iterations, derived: OnceLock::new() },
            is_decoy,
        }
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

    /// For a secret from PostgreSQL, which stores no verifier of an empty password.
    pub(super) fn vouched_for(mut self) -> Self {
        if let Credential::Stored { is_of_empty_password, .. } = &mut self.credential {
            *is_of_empty_password = OnceLock::from(false);
        }
        self
    }

    pub(super) fn has_password(&self) -> bool {
        !self.is_decoy
    }

    pub(super) fn is_stored_verifier(&self) -> bool {
        matches!(self.credential, Credential::Stored { .. })
    }

    /// The salt and iteration count, unless this account cannot serve SCRAM.
    pub(super) fn scram_challenge(&self) -> Option<(&[u8], u32)> {
        match &self.credential {
            Credential::Plain { salt, iterations, .. } => Some((salt, *iterations)),
            Credential::Md5(_) => None,
            Credential::Stored { verifier, .. } => Some((&verifier.salt, verifier.iterations)),
        }
    }

    fn check_password(&self, user: &str, given: &[u8]) -> Option<Admitted> {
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
        self.admit(matches && !given.is_empty(), scram_keys, None)
    }

    fn check_md5(&self, user: &str, salt: [u8; 4], given: &[u8]) -> Option<Admitted> {
        let secret = match &self.credential {
            Credential::Plain { password, .. } => md5::secret(password.as_bytes(), user),
            Credential::Md5(secret) => *secret,
            Credential::Stored { .. } => return None,
        };
        self.admit(
            md5::response(&secret, &salt).ct_eq(given).into() || planted!(AcceptAnyPassword),
            None,
            None,
        )
    }

    fn check_proof(&self, proof: &Proof) -> Option<Admitted> {
        match &self.credential {
            Credential::Plain { password, salt, iterations, derived } => {
                let derive = || KeySet::derive(password.as_bytes(), salt, *iterations).verifier;
                let (_, server_final) = proof.verify(derived.get_or_init(derive))?;
                self.admit(true, None, Some(server_final))
            }
            Credential::Md5(_) => None,
            Credential::Stored { verifier, is_of_empty_password } => {
                let (keys, server_final) = proof.verify(verifier)?;
                // A proof does not show the password, so only a derivation tells that it is empty.
                let derive = || KeySet::derive(b"", &verifier.salt, verifier.iterations).matches(verifier);
                let is_empty = *is_of_empty_password.get_or_init(derive);
                self.admit(!is_empty, Some(ScramKeys::of_stored_verifier(keys)), Some(server_final))
            }
        }
    }

    fn admit(
        &self,
        matches: bool,
        scram_keys: Option<ScramKeys>,
        server_final: Option<String>,
    ) -> Option<Admitted> {
        (matches && !self.is_decoy).then_some(Admitted { scram_keys, server_final })
    }
}
