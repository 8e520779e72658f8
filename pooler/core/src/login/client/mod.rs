//! A client's way from its first byte to a proven identity.

mod challenge;
mod methods;
mod opening;

use std::mem;

use challenge::Challenge;
use methods::{Asked, Attempt};
use opening::Declined;

use super::authenticator::Authenticator;
use super::channel::{Channel, Peer, TlsStart};
use super::credentials::Learned;
use super::startup::Claim;
use super::task::{Answer, Inquiry, Task};
use super::{Progress, drive, violation};
use crate::config::{ProtocolVersion, Replication};
use crate::entropy::Entropy;
use crate::wire::ErrorResponse;

pub(crate) struct ClientLogin {
    pub(crate) channel: Channel,
    /// Set by the one StartupMessage, and never changed.
    claim: Option<Box<Claim>>,
    state: State,
    /// Why the login failed, where the client must not be told.
    pub(crate) cause: Option<String>,
}

#[derive(Debug)]
pub(crate) enum ClientOutcome {
    /// The process id and secret of a CancelRequest.
    Cancel(Vec<u8>),
    /// The hello of another node of the fleet.
    Link(Vec<u8>),
    TakeOver(crate::handover::Request),
    /// AuthenticationOk is left to the caller, to send with the greeting.
    Authenticated(Identity),
    /// It goes on with [`ClientLogin::handle_tls`].
    StartTls(TlsStart),
    /// It goes on with [`ClientLogin::handle_answer`], as after `Inquire`.
    Run(Task),
    Inquire(Box<Inquiry>),
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) version: ProtocolVersion,
    pub(crate) replication: Option<Replication>,
    /// Settings only, with lower-case names, each once.
    pub(crate) parameters: Vec<(String, Vec<u8>)>,
    pub(crate) learned: Learned,
}

/// What must come next. Nothing else is accepted.
enum State {
    ProxyHeader,
    Opening(Declined),
    Handshake(Declined),
    Answer(Box<Attempt>, Asked),
    Response(Box<Attempt>, Box<Challenge>),
    Over,
}

type Step = Result<Progress<ClientOutcome>, ErrorResponse>;
type Next = Result<Option<ClientOutcome>, ErrorResponse>;

/// What every step works with.
struct Context<'a> {
    auth: &'a Authenticator,
    entropy: &'a mut Entropy,
    out: &'a mut Vec<u8>,
}

impl ClientLogin {
    pub(crate) fn new(peer: Peer, auth: &Authenticator) -> Self {
        let state =
            if auth.is_proxy(peer) { State::ProxyHeader } else { State::Opening(Declined::default()) };
        Self { channel: Channel { peer, tls: None }, claim: None, state, cause: None }
    }

    /// The caller sends an error as FATAL, after `out`, and closes.
    pub(crate) fn handle_bytes(
        &mut self,
        input: &[u8],
        auth: &Authenticator,
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Step {
        let context = &mut Context { auth, entropy, out };
        // A step that does not put a state back ends the login, so no error leaves it open.
        drive(input, |input| match mem::replace(&mut self.state, State::Over) {
            State::ProxyHeader => self.read_proxy_header(input, context),
            State::Opening(declined) => self.open(declined, input, context),
            State::Response(attempt, challenge) => self.read_response(attempt, challenge, input, context),
            waiting @ (State::Handshake(_) | State::Answer(..)) => {
                self.state = waiting;
                Ok(Progress::INCOMPLETE)
            }
            State::Over => Err(violation("the login is already over")),
        })
    }

    pub(crate) fn handle_answer(
        &mut self,
        answer: Answer,
        auth: &Authenticator,
        entropy: &mut Entropy,
        out: &mut Vec<u8>,
    ) -> Next {
        match mem::replace(&mut self.state, State::Over) {
            State::Answer(attempt, asked) => {
                self.hear(attempt, asked, answer, &mut Context { auth, entropy, out })
            }
            _ => unreachable!("an answer follows a question"),
        }
    }

    /// It consumes no input for now.
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.state, State::Answer(..))
    }

    pub(crate) fn is_in_handshake(&self) -> bool {
        matches!(self.state, State::Handshake(_))
    }

    /// The database and user that the client named, proven or not.
    pub(crate) fn claimed(&self) -> Option<(&str, &str)> {
        self.claim.as_ref().map(|claim| (&*claim.database, &*claim.user))
    }
}
