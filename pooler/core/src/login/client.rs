//! A client's way from its first byte to a proven identity.

use std::mem;
use std::sync::Arc;

use super::account::{Account, Admitted};
use super::authenticator::{Authenticator, Demand};
use super::scram::{self, Challenger, ScramKeys};
use super::startup::{Claim, Packet, Startup};
use super::{Progress, drive, request, violation};
use crate::config::{ProtocolVersion, Replication};
use crate::entropy::Entropy;
use crate::wire::{ErrorResponse, Message, Reader, WireError, encode, sqlstate};

/// Without its terminator. Cloud tokens are long.
const MAX_PASSWORD_BYTES: u32 = 65_535;
/// Four times what PostgreSQL allows.
const MAX_SCRAM_MESSAGE_BYTES: u32 = 4096;

#[derive(Default)]
pub(crate) struct ClientLogin {
    /// Set by the one StartupMessage, and never changed.
    claim: Option<Box<Claim>>,
    state: State,
}

#[derive(Debug)]
pub(crate) enum ClientOutcome {
    /// The process id and secret of a CancelRequest.
    Cancel(Vec<u8>),
    /// AuthenticationOk is left to the caller, to send with the greeting.
    Authenticated(Identity),
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) version: ProtocolVersion,
    pub(crate) replication: Option<Replication>,
    /// Settings only, with lower-case names, each once.
    pub(crate) parameters: Vec<(String, Vec<u8>)>,
    pub(crate) scram_keys: Option<ScramKeys>,
}

enum State {
    Opening(Declined),
    Challenged(Box<Challenge>),
    Over,
}

impl Default for State {
    fn default() -> Self {
        Self::Opening(Declined::default())
    }
}

/// The encryption requests that were answered already.
#[derive(Default, Clone, Copy)]
struct Declined {
    ssl: bool,
    gss: bool,
}

struct Challenge {
    /// Handed out only on a right answer.
    identity: Identity,
    account: Arc<Account>,
    awaits: Awaits,
}

enum Awaits {
    Password,
    Md5 {
        salt: [u8; 4],
    },
    SaslInitial,
    /// The SASLInitialResponse named a mechanism but carried no data.
    ScramFirst,
    ScramFinal(Challenger),
}

enum Verdict {
    Pending(Awaits),
    Decided(Option<Admitted>),
}

type Step = Result<Progress<ClientOutcome>, ErrorResponse>;

impl ClientLogin {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// The caller sends an error as FATAL, after `out`, and closes.
    pub(crate) fn handle_bytes(
        &mut self,
        input: &[u8],
        auth: &Authenticator,
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Step {
        // A step that does not put a state back ends the login, so no error leaves it open.
        drive(input, |input| match mem::replace(&mut self.state, State::Over) {
            State::Opening(declined) => self.open(declined, input, auth, entropy, out),
            State::Challenged(challenge) => self.read_answer(challenge, input, entropy, out),
            State::Over => Err(violation("the login is already over")),
        })
    }

    /// The database and user that the client named, proven or not.
    pub(crate) fn claimed(&self) -> Option<(&str, &str)> {
        self.claim.as_ref().map(|claim| (&*claim.database, &*claim.user))
    }

    fn open(
        &mut self,
        mut declined: Declined,
        input: &[u8],
        auth: &Authenticator,
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Step {
        let Some((packet, consumed)) = Packet::parse(input)? else {
            self.state = State::Opening(declined);
            return Ok(Progress::INCOMPLETE);
        };
        let (name, was_declined) = match packet {
            Packet::SslRequest => ("SSL", &mut declined.ssl),
            Packet::GssEncRequest => ("GSSAPI encryption", &mut declined.gss),
            Packet::Cancel(key) => {
                return Ok(Progress { consumed, outcome: Some(ClientOutcome::Cancel(key.to_vec())) });
            }
            Packet::Startup(startup) => {
                let identity = self.start(&startup, auth, entropy, out)?;
                return Ok(Progress { consumed, outcome: identity.map(ClientOutcome::Authenticated) });
            }
        };
        if mem::replace(was_declined, true) {
            return Err(violation(format_args!("received a second {name} request")));
        }
        // Whoever sent these bytes did not wait to learn whether they would be encrypted.
        if input.len() > consumed {
            return Err(violation(format_args!("received unencrypted data after {name} request")));
        }
        out.push(b'N');
        self.state = State::Opening(declined);
        Ok(Progress { consumed, outcome: None })
    }

    fn start(
        &mut self,
        startup: &Startup<'_>,
        auth: &Authenticator,
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<Option<Identity>, ErrorResponse> {
        startup.negotiate(out);
        let claim = self.claim.insert(Box::new(startup.claim()?));
        let identity = Identity::unproven(claim, startup)?;

        let (account, awaits) = match auth.demand(&identity.user) {
            Demand::Nothing => return Ok(Some(identity)),
            Demand::Unlisted => {
                let message = format!("\"trust\" authentication failed for user \"{}\"", identity.user);
                return Err(ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, message));
            }
            Demand::Password(account) => {
                encode_request(out, request::PLAIN, b"");
                (account, Awaits::Password)
            }
            Demand::Md5(account) => {
                let salt = entropy.bytes();
                encode_request(out, request::MD5, &salt);
                (account, Awaits::Md5 { salt })
            }
            Demand::Scram(account) => {
                encode_request(out, request::SASL, &[scram::MECHANISM, b"\0\0"].concat());
                (account, Awaits::SaslInitial)
            }
        };
        self.state = State::Challenged(Box::new(Challenge { identity, account, awaits }));
        Ok(None)
    }

    fn read_answer(
        &mut self,
        challenge: Box<Challenge>,
        input: &[u8],
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Step {
        if let Some(tag) = input.first().filter(|&&tag| tag != b'p') {
            let tag = tag.escape_ascii();
            return Err(violation(format_args!("expected password response, got message type '{tag}'")));
        }
        let Some(message) = Message::parse(input, challenge.awaits.max_body_bytes()).map_err(malformed)?
        else {
            self.state = State::Challenged(challenge);
            return Ok(Progress::INCOMPLETE);
        };
        let Challenge { identity, account, awaits } = *challenge;
        let outcome = match awaits.judge(message.body, &identity.user, &account, entropy, out)? {
            Verdict::Pending(awaits) => {
                self.state = State::Challenged(Box::new(Challenge { identity, account, awaits }));
                None
            }
            Verdict::Decided(Some(Admitted { scram_keys })) => {
                Some(ClientOutcome::Authenticated(Identity { scram_keys, ..identity }))
            }
            Verdict::Decided(None) => {
                let message = format!("password authentication failed for user \"{}\"", identity.user);
                return Err(ErrorResponse::new(sqlstate::INVALID_PASSWORD, message));
            }
        };
        Ok(Progress { consumed: message.wire_len(), outcome })
    }
}

impl Identity {
    fn unproven(claim: &Claim, startup: &Startup<'_>) -> Result<Self, ErrorResponse> {
        Ok(Self {
            user: claim.user.clone(),
            database: claim.database.clone(),
            version: startup.version(),
            replication: startup.replication()?,
            parameters: startup.settings()?,
            scram_keys: None,
        })
    }
}

impl Awaits {
    fn max_body_bytes(&self) -> u32 {
        match self {
            Self::Password | Self::Md5 { .. } => MAX_PASSWORD_BYTES + 1,
            Self::SaslInitial | Self::ScramFirst | Self::ScramFinal(_) => MAX_SCRAM_MESSAGE_BYTES,
        }
    }

    fn judge(
        self,
        body: &[u8],
        user: &str,
        account: &Account,
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Result<Verdict, ErrorResponse> {
        let password = || parse_password(body).map_err(malformed);
        Ok(match self {
            Self::Password => Verdict::Decided(account.check_password(user, password()?)),
            Self::Md5 { salt } => Verdict::Decided(account.check_md5(user, salt, password()?)),
            Self::SaslInitial => match parse_sasl_initial(body).map_err(malformed)? {
                (scram::MECHANISM, Some(first)) => {
                    Self::ScramFirst.judge(first, user, account, entropy, out)?
                }
                (scram::MECHANISM, None) => {
                    encode_request(out, request::SASL_CONTINUE, b"");
                    Verdict::Pending(Self::ScramFirst)
                }
                _ => return Err(violation("client selected an invalid SASL authentication mechanism")),
            },
            Self::ScramFirst => {
                let Some((salt, iterations)) = account.scram_challenge() else {
                    return Ok(Verdict::Decided(None));
                };
                let (challenger, reply) = Challenger::start(body, salt, iterations, &scram::nonce(entropy))?;
                encode_request(out, request::SASL_CONTINUE, reply.as_bytes());
                Verdict::Pending(Self::ScramFinal(challenger))
            }
            Self::ScramFinal(challenger) => {
                Verdict::Decided(account.check_proof(&challenger.finish(body)?).map(|(admitted, reply)| {
                    encode_request(out, request::SASL_FINAL, reply.as_bytes());
                    admitted
                }))
            }
        })
    }
}

fn parse_password(body: &[u8]) -> Result<&[u8], WireError> {
    let mut reader = Reader::new(body);
    let password = reader.c_string()?;
    reader.finish().map(|()| password)
}

/// The mechanism, and its first message unless the length is -1.
fn parse_sasl_initial(body: &[u8]) -> Result<(&[u8], Option<&[u8]>), WireError> {
    let mut reader = Reader::new(body);
    let mechanism = reader.c_string()?;
    let data = match reader.u32()? {
        u32::MAX => None,
        length => Some(reader.bytes(length as usize)?),
    };
    reader.finish().map(|()| (mechanism, data))
}

fn encode_request(out: &mut Vec<u8>, code: u32, data: &[u8]) {
    encode::message(out, b'R', |out| {
        out.extend(code.to_be_bytes());
        out.extend_from_slice(data);
    });
}

fn malformed(error: WireError) -> ErrorResponse {
    violation(format_args!("{error} during login"))
}
