//! What we can show a server for each method, or why we cannot.

use super::md5;
use super::scram::{KeySet, ScramKeys};
use crate::config::Secret;
use crate::wire::{ErrorResponse, sqlstate};

pub(super) struct Credentials {
    pub(super) user: String,
    pub(super) secret: Option<Secret>,
    pub(super) scram_keys: Option<ScramKeys>,
}

pub(super) enum ScramSource<'a> {
    Password(&'a str),
    PassThrough(&'a KeySet),
}

impl Credentials {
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

    pub(super) fn scram_keys(&self, salt: &[u8], iterations: u32) -> Result<KeySet, ErrorResponse> {
        match self.scram_source()? {
            ScramSource::Password(password) => Ok(KeySet::derive(password.as_bytes(), salt, iterations)),
            ScramSource::PassThrough(keys) => {
                if keys.verifier.salt != salt || keys.verifier.iterations != iterations {
                    let reason = "its verifier has another salt or iteration count than the configured one";
                    return Err(self.lacks("SCRAM authentication", reason));
                }
                Ok(keys.clone())
            }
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
