//! What we can show a server for each method, or why we cannot.

use super::md5;
use super::scram::{KeySet, ScramKeys};
use crate::config::Secret;
use crate::handover::records;
use crate::wire::{ErrorResponse, sqlstate};

/// What logins have shown of a user's password. A pool keeps the latest of each, for all its workers.
#[derive(Debug, Clone, Default)]
pub(crate) struct Learned {
    /// A password that the server itself has taken. It comes before the configured one.
    pub(crate) proven: Option<Secret>,
    /// From `auth_query`, LDAP or PAM. It counts where none is configured.
    pub(crate) secret: Option<Secret>,
    pub(crate) scram_keys: Option<ScramKeys>,
    /// The login was checked against a stored secret, which may be newer than the password that was proven.
    pub(crate) is_by_stored_secret: bool,
}

impl Learned {
    pub(crate) fn record(&self) -> records::Learned {
        let [proven, secret] = [&self.proven, &self.secret].map(|secret| secret.clone().map(Into::into));
        let scram_keys = self.scram_keys.as_ref().map(ScramKeys::record);
        records::Learned { proven, secret, scram_keys, is_by_stored_secret: self.is_by_stored_secret }
    }

    pub(crate) fn restore(record: records::Learned) -> Self {
        let [proven, secret] = [record.proven, record.secret].map(|secret| secret.map(Into::into));
        let scram_keys = record.scram_keys.map(ScramKeys::restore);
        Self { proven, secret, scram_keys, is_by_stored_secret: record.is_by_stored_secret }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.proven.is_none()
            && self.secret.is_none()
            && self.scram_keys.is_none()
            && !self.is_by_stored_secret
    }

    pub(crate) fn update(&mut self, newer: Self) {
        self.proven = newer.proven.or(self.proven.take().filter(|_| !newer.is_by_stored_secret));
        self.secret = newer.secret.or(self.secret.take());
        self.scram_keys = newer.scram_keys.or(self.scram_keys.take());
    }
}

pub(crate) struct Credentials {
    user: String,
    secret: Option<Secret>,
    scram_keys: Option<ScramKeys>,
}

pub(super) enum ScramSource<'a> {
    Password(&'a str),
    PassThrough(&'a KeySet),
}

impl Credentials {
    /// `fetched` is from `password_file` or `password_command`.
    pub(crate) fn choose(
        user: &str,
        fetched: Option<&Secret>,
        configured: Option<&Secret>,
        learned: &Learned,
    ) -> Self {
        let secret = fetched.or(learned.proven.as_ref()).or(configured).or(learned.secret.as_ref());
        Self { user: user.to_owned(), secret: secret.cloned(), scram_keys: learned.scram_keys.clone() }
    }

    pub(super) fn password(&self) -> Result<&str, ErrorResponse> {
        match &self.secret {
            Some(Secret::Plain(password)) if !password.is_empty() => Ok(password),
            _ => Err(self.cannot_serve("a plain password")),
        }
    }

    pub(super) fn md5_secret(&self) -> Result<[u8; 32], ErrorResponse> {
        match (&self.secret, self.password()) {
            (Some(Secret::Md5(secret)), _) => Ok(*secret),
            (_, Ok(password)) => Ok(md5::secret(password.as_bytes(), &self.user)),
            _ => Err(self.cannot_serve("md5 authentication")),
        }
    }

    pub(super) fn scram_source(&self) -> Result<ScramSource<'_>, ErrorResponse> {
        let method = "SCRAM authentication";
        let Some(Secret::Scram(verifier)) = &self.secret else {
            return self.password().map(ScramSource::Password).map_err(|_| self.cannot_serve(method));
        };
        let keys = self.scram_keys.as_ref().and_then(|keys| keys.for_verifier(verifier));
        let reason = "only a SCRAM verifier is configured, and no client has logged in with it yet";
        keys.map(ScramSource::PassThrough).ok_or_else(|| self.lacks(method, reason))
    }

    /// What can answer a server whose verifier has this salt and iteration count.
    pub(super) fn scram_source_for(
        &self,
        salt: &[u8],
        iterations: u32,
    ) -> Result<ScramSource<'_>, ErrorResponse> {
        match self.scram_source()? {
            ScramSource::PassThrough(keys)
                if keys.verifier.salt != salt || keys.verifier.iterations != iterations =>
            {
                let reason = "its verifier has another salt or iteration count than the configured one";
                Err(self.lacks("SCRAM authentication", reason))
            }
            source => Ok(source),
        }
    }

    fn cannot_serve(&self, method: &str) -> ErrorResponse {
        let reason = match &self.secret {
            None | Some(Secret::Plain(_)) => "no password is configured",
            Some(Secret::Md5(_)) => "only an md5 hash is configured",
            Some(Secret::Scram(_)) => "only a SCRAM verifier is configured",
        };
        self.lacks(method, reason)
    }

    fn lacks(&self, method: &str, reason: &str) -> ErrorResponse {
        let message = format!("the server asks for {method} for user \"{}\", but {reason}", self.user);
        ErrorResponse::new(sqlstate::INVALID_PASSWORD, message)
    }
}
