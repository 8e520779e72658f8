//! Our way into a server, from the StartupMessage to the first ReadyForQuery.

use std::mem;

use super::channel::TlsFacts;
use super::credentials::{Credentials, ScramSource};
use super::scram::{self, Binding, ExpectedSignature, KeySet, Prover, ServerChallenge};
use super::startup::{CANCEL_KEY_BYTES, encode_startup};
use super::task::Task;
use super::{Progress, drive, md5, request, violation};
use crate::config::{ChannelBinding, ProtocolVersion, Purpose, Replication, Route};
use crate::entropy::Entropy;
use crate::mutant::planted;
use crate::wire::{ErrorResponse, Message, Reader, WireError, encode, sqlstate};

const MAX_BODY_BYTES: u32 = 64 * 1024;
/// PostgreSQL 18 reports 15.
const MAX_PARAMETER_MESSAGES: u32 = 256;
const MAX_NOTICES: u32 = 1000;
const MAX_BARE_ERROR_BYTES: usize = 1024;

pub(crate) struct ServerLogin {
    credentials: Credentials,
    state: State,
    notices: u32,
    parameter_messages: u32,
    has_taken_version: bool,
    was_asked_for_password: bool,
    /// The login is to show that a password is right, which it cannot unless the server asks for it.
    is_proof: bool,
    channel_binding: Option<Vec<u8>>,
    must_bind: bool,
}

#[derive(Debug)]
pub(crate) enum ServerOutcome {
    Welcome(ServerWelcome),
    /// It goes on with [`ServerLogin::handle_keys`].
    Run(Task),
}

#[derive(Debug, Default)]
pub(crate) struct ServerWelcome {
    /// The last value of each ParameterStatus, with names as the server spells them.
    pub(crate) parameters: Vec<(String, Vec<u8>)>,
    /// The body of BackendKeyData, which some proxies do not send.
    pub(crate) cancel_key: Option<Vec<u8>>,
}

/// What the server must send next.
enum State {
    Request,
    ScramFirst(Prover),
    /// Nothing, until our keys have been derived.
    Keys(ServerChallenge),
    ScramFinal(ExpectedSignature),
    AuthenticationOk,
    Welcome(ServerWelcome),
    Over,
}

impl ServerLogin {
    /// Appends the StartupMessage.
    pub(crate) fn start(
        route: &Route,
        version: ProtocolVersion,
        credentials: Credentials,
        (tls, binding): (Option<&TlsFacts>, ChannelBinding),
        out: &mut Vec<u8>,
    ) -> Self {
        let parameters = route.startup_parameters.iter().map(|(name, value)| (&**name, value.as_bytes()));
        let own = route.variant.parameters.iter().map(|(name, value)| (&**name, &value[..]));
        let replication = route.variant.replication.map(|kind| match kind {
            Replication::Physical => ("replication", &b"true"[..]),
            Replication::Logical => ("replication", &b"database"[..]),
        });
        // The names come last, where no parameter can override them.
        let names = [("user", route.user.as_bytes()), ("database", route.dbname.as_bytes())];
        encode_startup(version, parameters.chain(own).chain(replication).chain(names), out);
        Self {
            credentials,
            state: State::Request,
            notices: 0,
            parameter_messages: 0,
            has_taken_version: false,
            was_asked_for_password: false,
            is_proof: route.variant.purpose == Purpose::Proof,
            channel_binding: tls
                .and_then(|tls| tls.channel_binding.clone())
                .filter(|_| binding != ChannelBinding::Disable),
            must_bind: binding == ChannelBinding::Require,
        }
    }

    /// The server has negotiated or gone on to authentication, so no failure is due to the version.
    pub(crate) fn has_taken_version(&self) -> bool {
        self.has_taken_version
    }

    pub(crate) fn was_asked_for_password(&self) -> bool {
        self.was_asked_for_password
    }

    pub(crate) fn handle_keys(&mut self, keys: &KeySet, out: &mut Vec<u8>) {
        let State::Keys(challenge) = mem::replace(&mut self.state, State::Over) else {
            unreachable!("keys were asked for");
        };
        self.state = prove(challenge, keys, out);
    }

    /// An error is the server's own, with all its fields, or ours, and then says what is missing.
    pub(crate) fn handle_bytes(
        &mut self,
        input: &[u8],
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<Progress<ServerOutcome>, ErrorResponse> {
        drive(input, |input| self.step(input, entropy, out)).inspect_err(|_| self.state = State::Over)
    }

    fn step(
        &mut self,
        input: &[u8],
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<Progress<ServerOutcome>, ErrorResponse> {
        match (&self.state, input) {
            (State::Over, _) => return Err(violation("the login is already over")),
            (State::Request, [b'E', text @ ..]) if text.first().is_some_and(|&byte| byte != 0) => {
                return bare_error(text).map_or(Ok(Progress::INCOMPLETE), Err);
            }
            _ => {}
        }
        let Some(message) = Message::parse(input, MAX_BODY_BYTES).map_err(from_server)? else {
            return Ok(Progress::INCOMPLETE);
        };
        self.has_taken_version |= matches!(message.tag, b'v' | b'R');
        let mut outcome = None;
        self.state = match (mem::replace(&mut self.state, State::Over), message.tag) {
            (_, b'E') => return Err(ErrorResponse::parse(message.body)),
            (state, b'N') => count(&mut self.notices, MAX_NOTICES, "notices").map(|()| state)?,
            // We ask for no extension and take a key of any length, so whatever it offers will do. PgBouncer
            // 1.24 may say it twice.
            (State::Request, b'v') => {
                count(&mut self.notices, MAX_NOTICES, "notices").map(|()| State::Request)?
            }
            (state, b'R') => match self.authenticate(state, message.body, entropy, out)? {
                State::Keys(challenge) => {
                    match self.credentials.scram_source_for(&challenge.salt, challenge.iterations)? {
                        ScramSource::PassThrough(keys) => prove(challenge, keys, out),
                        ScramSource::Password(password) => {
                            let (password, salt) = (password.to_owned(), challenge.salt.clone());
                            outcome = Some(ServerOutcome::Run(Task::DeriveKeys {
                                password,
                                salt,
                                iterations: challenge.iterations,
                            }));
                            State::Keys(challenge)
                        }
                    }
                }
                state => state,
            },
            (State::Welcome(mut welcome), b'S') => {
                count(&mut self.parameter_messages, MAX_PARAMETER_MESSAGES, "parameters")?;
                welcome.record_parameter(message.body).map_err(from_server)?;
                State::Welcome(welcome)
            }
            (State::Welcome(welcome), b'K') if welcome.cancel_key.is_none() => {
                if !CANCEL_KEY_BYTES.contains(&message.body.len()) {
                    return Err(violation("the server sent a cancel key of invalid length"));
                }
                State::Welcome(ServerWelcome { cancel_key: Some(message.body.to_vec()), ..welcome })
            }
            (State::Welcome(welcome), b'Z') if message.body == b"I" => {
                outcome = Some(ServerOutcome::Welcome(welcome));
                State::Over
            }
            (_, tag) => return Err(from_server(WireError::Unexpected(tag))),
        };
        Ok(Progress { consumed: message.wire_len(), outcome })
    }

    fn authenticate(
        &mut self,
        state: State,
        body: &[u8],
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<State, ErrorResponse> {
        let mut reader = Reader::new(body);
        let code = reader.u32().map_err(from_server)?;
        self.was_asked_for_password |= code != request::OK;
        match (state, code, reader.rest()) {
            (State::Request, ..) if self.must_bind && code != request::SASL => Err(unbound()),
            (State::Request, request::OK, _) if self.is_proof && !planted!(ProveWithoutChallenge) => {
                let message = "the server asks for no password, so its login proves nothing";
                Err(ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message))
            }
            (State::Request | State::AuthenticationOk, request::OK, []) => {
                Ok(State::Welcome(ServerWelcome::default()))
            }
            (State::Request, _, data) => self.answer_request(code, data, entropy, out),
            (State::ScramFirst(prover), request::SASL_CONTINUE, data) => prover.read(data).map(State::Keys),
            (State::ScramFinal(signature), request::SASL_FINAL, data) => {
                signature.verify(data).map(|()| State::AuthenticationOk)
            }
            (State::ScramFirst(_) | State::Keys(_) | State::ScramFinal(_), request::OK, _) => {
                Err(violation("the server accepted the login before it proved that it knows the password"))
            }
            _ => Err(unexpected_request(code)),
        }
    }

    fn answer_request(
        &self,
        code: u32,
        data: &[u8],
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<State, ErrorResponse> {
        let password = match (code, data.len()) {
            (request::PLAIN, 0) => self.credentials.password()?.as_bytes().to_vec(),
            (request::MD5, 4) => md5::response(&self.credentials.md5_secret()?, data),
            (request::SASL, _) => return self.start_scram(data, entropy, out),
            (2, _) => return Err(unsupported_method("Kerberos")),
            (7, _) => return Err(unsupported_method("GSSAPI")),
            (9, _) => return Err(unsupported_method("SSPI")),
            _ => return Err(unexpected_request(code)),
        };
        encode::message(out, b'p', |out| encode::c_string(out, &password));
        Ok(State::AuthenticationOk)
    }

    fn start_scram(
        &self,
        mechanisms: &[u8],
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<State, ErrorResponse> {
        let mechanisms = mechanisms.strip_suffix(b"\0\0").ok_or_else(|| from_server(WireError::Format))?;
        let mechanisms = mechanisms.split(|&byte| byte == 0);
        let is_offered = |wanted| mechanisms.clone().any(|mechanism| mechanism == wanted);
        let (mechanism, binding) = match &self.channel_binding {
            Some(data) if is_offered(scram::BOUND_MECHANISM) => {
                (scram::BOUND_MECHANISM, Binding::Bound(data))
            }
            _ if self.must_bind => return Err(unbound()),
            Some(_) => (scram::MECHANISM, Binding::Possible),
            None => (scram::MECHANISM, Binding::Impossible),
        };
        if !is_offered(mechanism) {
            let offered = mechanisms.collect::<Vec<_>>().join(&b' ');
            return Err(unsupported_method(&format!("SASL ({})", offered.escape_ascii())));
        }
        // Say what is missing before the server starts an exchange that we cannot finish.
        self.credentials.scram_source()?;
        let (prover, first) = Prover::start("", scram::nonce(entropy), binding);
        encode::message(out, b'p', |out| {
            encode::c_string(out, mechanism);
            out.extend((first.len() as u32).to_be_bytes());
            out.extend(first);
        });
        Ok(State::ScramFirst(prover))
    }
}

fn prove(challenge: ServerChallenge, keys: &KeySet, out: &mut Vec<u8>) -> State {
    let (signature, reply) = challenge.answer(keys);
    encode::message(out, b'p', |out| out.extend(reply.as_bytes()));
    State::ScramFinal(signature)
}

fn unbound() -> ErrorResponse {
    let message = "the server offers no channel binding, which server_channel_binding requires";
    ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message)
}

impl ServerWelcome {
    fn record_parameter(&mut self, body: &[u8]) -> Result<(), WireError> {
        let mut reader = Reader::new(body);
        let name = str::from_utf8(reader.c_string()?).map_err(|_| WireError::Format)?;
        let value = reader.c_string()?;
        reader.finish()?;
        self.parameters.retain(|(earlier, _)| earlier != name);
        self.parameters.push((name.to_owned(), value.to_vec()));
        Ok(())
    }
}

/// A postmaster that cannot fork says so in the format of protocol 2: `E` and a string, with no length.
fn bare_error(text: &[u8]) -> Option<ErrorResponse> {
    let end = text.iter().take(MAX_BARE_ERROR_BYTES).position(|&byte| byte == 0);
    let text = text.get(..end.unwrap_or(MAX_BARE_ERROR_BYTES))?;
    Some(ErrorResponse::new(sqlstate::CONNECTION_FAILURE, String::from_utf8_lossy(text).trim_end()))
}

fn count(seen: &mut u32, limit: u32, what: &str) -> Result<(), ErrorResponse> {
    if *seen == limit {
        return Err(violation(format_args!("the server sent more than {limit} {what} during login")));
    }
    *seen += 1;
    Ok(())
}

fn from_server(error: WireError) -> ErrorResponse {
    violation(format_args!("{error} from the server during login"))
}

fn unexpected_request(code: u32) -> ErrorResponse {
    violation(format_args!("unexpected or malformed authentication request {code} from the server"))
}

fn unsupported_method(method: &str) -> ErrorResponse {
    let message = format!("the server asks for {method} authentication, which is not supported");
    ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, message)
}
