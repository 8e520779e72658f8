//! An input as a list of operations.
//!
//! It opens with the bytes of a [`Setup`]. Each step is then three bytes: the operation, whom it concerns and
//! an argument. Some go on with text, up to [`TEXT_END`].

use crate::rig::{Setup, is_ambiguous};

/// A terminator survives insertions and deletions, which a length would not.
const TEXT_END: u8 = 0xfd;
const MAX_STEPS: usize = 400;

/// The ones in the middle concern a client or a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    /// A client connects to a worker and says nothing.
    Accept,
    /// A client connects to a worker and sends its StartupMessage.
    Join,
    /// A cancel for a client comes in on a worker.
    Cancel,
    Client(Act),
    Server(Act),
    Connected,
    ConnectFailed,
    /// Every connect succeeds and every login goes on.
    LogIn,
    /// The same, and every server answers all that it was asked.
    Serve,
    /// Stops or restarts the mail from one party to another.
    HoldMail,
    /// One letter gets through, held or not.
    PassLetter,
    Wait,
    ShutDown,
    /// A command reaches the node as a signal does.
    Command,
    /// The configuration changes, and is reloaded.
    Reload,
    /// The owner of the process connects to the console.
    JoinConsole,
    /// The console's newest client sends a command.
    Console,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Act {
    /// Says what the protocol wants next.
    Answer,
    /// The same, with text in the place of some of it.
    Garble,
    /// Says one of a list of valid things.
    Stock,
    /// Says something long.
    Flood,
    /// Says the text, with the argument as its tag and the right length. A tag of 0 is left out.
    Message,
    Raw,
    /// Only so many more of its bytes arrive, or with 0 all of them.
    Throttle,
    StopReading,
    ReadAgain,
    Eof,
    Reset,
}

impl Op {
    fn has_text(self) -> bool {
        let (Self::Client(act) | Self::Server(act)) = self else { return false };
        matches!(act, Act::Garble | Act::Message | Act::Raw)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Step<'a> {
    pub(crate) op: Op,
    /// Sockets are counted from the newest.
    pub(crate) who: u8,
    pub(crate) arg: u8,
    pub(crate) text: &'a [u8],
}

impl<'a> Step<'a> {
    pub(crate) const fn new(op: Op, who: u8, arg: u8) -> Self {
        Self { op, who, arg, text: &[] }
    }

    pub(crate) const fn of(op: Op) -> Self {
        Self::new(op, 0, 0)
    }

    pub(crate) const fn client(act: Act, arg: u8, text: &'a [u8]) -> Self {
        Self { op: Op::Client(act), who: 0, arg, text }
    }

    pub(crate) const fn server(act: Act, arg: u8, text: &'a [u8]) -> Self {
        Self { op: Op::Server(act), who: 0, arg, text }
    }
}

/// The operations that one target uses.
pub(crate) struct Language(pub(crate) &'static [Op]);

impl Language {
    pub(crate) fn decode<'a>(&self, input: &'a [u8]) -> Option<(Setup, Vec<Step<'a>>)> {
        let (&setup, mut rest) = input.split_first_chunk().filter(|_| !is_ambiguous(input))?;
        let mut steps = Vec::new();
        while let Some((&[op, who, arg], after)) = rest.split_first_chunk()
            && steps.len() < MAX_STEPS
        {
            let mut step = Step::new(self.0[usize::from(op) % self.0.len()], who, arg);
            rest = after;
            if step.op.has_text() {
                let mut parts = rest.splitn(2, |&byte| byte == TEXT_END);
                (step.text, rest) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            }
            steps.push(step);
        }
        Some((Setup::from_bytes(setup), steps))
    }

    pub(crate) fn encode(&self, setup: Setup, steps: &[Step<'_>]) -> Vec<u8> {
        let mut input = setup.to_bytes().to_vec();
        for step in steps {
            let op = self.0.iter().position(|&op| op == step.op).expect("the target has this operation");
            input.extend([op as u8, step.who, step.arg]);
            if step.op.has_text() {
                input.extend(step.text.iter().chain(&[TEXT_END]));
            }
        }
        input
    }
}
