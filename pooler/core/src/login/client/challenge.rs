//! Asking a client for its password, or for proof of it.

use std::sync::Arc;

use super::Context;
use crate::config::Method;
use crate::login::account::{Account, Check, Evidence};
use crate::login::channel::Channel;
use crate::login::scram::{self, Binding, Challenger};
use crate::login::{encode_request, request, violation};
use crate::wire::{ErrorResponse, Message, Reader, WireError};

/// Without its terminator. Cloud tokens are long.
const MAX_PASSWORD_BYTES: u32 = 65_535;
/// Four times what PostgreSQL allows.
const MAX_SCRAM_MESSAGE_BYTES: u32 = 4096;

/// The message that the client must send next.
pub(super) enum Challenge {
    /// For LDAP, PAM or the server to judge.
    PasswordForOthers,
    Password(Arc<Account>),
    Md5(Arc<Account>, [u8; 4]),
    SaslInitial(Arc<Account>),
    /// The SASLInitialResponse named a mechanism but carried no data.
    ScramFirst {
        account: Arc<Account>,
        is_bound: bool,
    },
    ScramFinal(Arc<Account>, Challenger),
}

pub(super) enum Verdict {
    Pending(Challenge),
    Check(Check),
    ForOthers(Vec<u8>),
}

impl Challenge {
    pub(super) fn for_others(out: &mut Vec<u8>) -> Self {
        encode_request(out, request::PLAIN, b"");
        Self::PasswordForOthers
    }

    pub(super) fn for_account(
        method: &Method,
        account: Arc<Account>,
        channel: &Channel,
        context: &mut Context<'_>,
    ) -> Self {
        match method {
            Method::Password => {
                encode_request(context.out, request::PLAIN, b"");
                Self::Password(account)
            }
            Method::Md5 if !account.is_stored_verifier() => {
                let salt = context.entropy.bytes();
                encode_request(context.out, request::MD5, &salt);
                Self::Md5(account, salt)
            }
            _ => {
                let mechanisms = [scram::BOUND_MECHANISM, scram::MECHANISM, b"\0"];
                let offered = &mechanisms[usize::from(channel.binding().is_none())..];
                encode_request(context.out, request::SASL, &offered.join(&0));
                Self::SaslInitial(account)
            }
        }
    }

    /// The response at the start of `input`, or `None` if it is not all there yet.
    pub(super) fn frame<'a>(&self, input: &'a [u8]) -> Result<Option<Message<'a>>, ErrorResponse> {
        if let Some(tag) = input.first().filter(|&&tag| tag != b'p') {
            let tag = tag.escape_ascii();
            return Err(violation(format_args!("expected password response, got message type '{tag}'")));
        }
        let max_body_bytes = match self {
            Self::PasswordForOthers | Self::Password(_) | Self::Md5(..) => MAX_PASSWORD_BYTES + 1,
            Self::SaslInitial(_) | Self::ScramFirst { .. } | Self::ScramFinal(..) => MAX_SCRAM_MESSAGE_BYTES,
        };
        Message::parse(input, max_body_bytes).map_err(malformed)
    }

    pub(super) fn judge(
        self,
        body: &[u8],
        user: &str,
        channel: &Channel,
        context: &mut Context<'_>,
    ) -> Result<Verdict, ErrorResponse> {
        let password = || parse_password(body).map(<[u8]>::to_vec).map_err(malformed);
        let check = |account, evidence| Verdict::Check(Check { account, user: user.to_owned(), evidence });
        Ok(match self {
            Self::PasswordForOthers => Verdict::ForOthers(password()?),
            Self::Password(account) => check(account, Evidence::Password(password()?)),
            Self::Md5(account, salt) => check(account, Evidence::Md5 { salt, response: password()? }),
            Self::SaslInitial(account) => {
                let (mechanism, first) = parse_sasl_initial(body).map_err(malformed)?;
                let is_bound = mechanism == scram::BOUND_MECHANISM && channel.binding().is_some();
                if !is_bound && mechanism != scram::MECHANISM {
                    return Err(violation("client selected an invalid SASL authentication mechanism"));
                }
                let next = Self::ScramFirst { account, is_bound };
                if let Some(first) = first {
                    return next.judge(first, user, channel, context);
                }
                encode_request(context.out, request::SASL_CONTINUE, b"");
                Verdict::Pending(next)
            }
            Self::ScramFirst { account, is_bound } => {
                let binding = match channel.binding() {
                    Some(data) if is_bound => Binding::Bound(data),
                    Some(_) => Binding::Possible,
                    None => Binding::Impossible,
                };
                let (salt, iterations) =
                    account.scram_challenge().expect("SCRAM is offered only where it can be served");
                let nonce = scram::nonce(context.entropy);
                let (challenger, reply) = Challenger::start(body, binding, salt, iterations, &nonce)?;
                encode_request(context.out, request::SASL_CONTINUE, reply.as_bytes());
                Verdict::Pending(Self::ScramFinal(account, challenger))
            }
            Self::ScramFinal(account, challenger) => {
                check(account, Evidence::Proof(challenger.finish(body)?))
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

fn malformed(error: WireError) -> ErrorResponse {
    violation(format_args!("{error} during login"))
}
