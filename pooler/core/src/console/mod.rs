//! The admin console: the conversation with one of its clients.

mod command;

pub use command::Command;

use crate::census::{Census, Listing, SocketRow};
use crate::config::Config;
use crate::login::Progress;
use crate::wire::ErrorResponse;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rank {
    Admin,
    Stats,
}

/// Who is at the console, under which configuration.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) config: &'a Config,
    /// `None` if a reload has taken the user off both lists.
    pub(crate) rank: Option<Rank>,
}

/// What a session cannot do by itself. It consumes no input until it has had the reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Census,
    /// Answered by any number of pages, and then by `Done`.
    Listing(Listing),
    Command(Command),
    Terminate,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Census(Box<Census>),
    Page(Vec<SocketRow>),
    Done {
        warnings: Vec<String>,
    },
    /// It may answer any request.
    Failed(ErrorResponse),
}

#[derive(Default)]
pub(crate) struct Session {}

/// `is_owner` if the client came over the Unix socket with the uid of the process.
pub(crate) fn rank_of(_config: &Config, _user: &str, _is_owner: bool) -> Option<Rank> {
    None
}

/// The ParameterStatus messages of the greeting.
pub(crate) fn encode_parameters(_out: &mut Vec<u8>) {}

impl Session {
    /// As `ClientLogin::handle_bytes`. An error is sent as FATAL. Each call answers a bounded amount, so that the
    /// caller can stop when its client does not read.
    pub(crate) fn handle_bytes(
        &mut self,
        _input: &[u8],
        _context: Context<'_>,
        _out: &mut Vec<u8>,
    ) -> Result<Progress<Request>, ErrorResponse> {
        Ok(Progress { consumed: 0, outcome: None })
    }

    /// After any reply but a page, held input is presented again.
    pub(crate) fn handle_reply(&mut self, _reply: Reply, _context: Context<'_>, _out: &mut Vec<u8>) {}
}
