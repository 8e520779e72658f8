//! The simple and the extended query protocol, from the server's side.
//!
//! See "Message Flow" in the protocol chapter of the PostgreSQL manual.

use super::prepared::Prepared;
use super::{Context, Reply, Request, refusal};
use crate::login::Progress;
use crate::wire::{ErrorResponse, Message, Reader, WireError, encode};

/// Room for the longest value of a setting, with every character a doubled quote.
pub(super) const MESSAGE_BYTES_MAX: u32 = 32 << 10;
/// A call takes no further message once it has written this much.
pub(super) const TURN_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Session {
    prepared: Prepared,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Reading,
    /// After an error in a batch, until its Sync.
    Skipping,
    Waiting {
        portal: Vec<u8>,
        is_simple: bool,
    },
}

enum Fault {
    /// It ends the connection.
    Wire(WireError),
    Request(ErrorResponse),
}

impl From<WireError> for Fault {
    fn from(error: WireError) -> Self {
        Self::Wire(error)
    }
}

impl From<ErrorResponse> for Fault {
    fn from(error: ErrorResponse) -> Self {
        Self::Request(error)
    }
}

type Step = Result<Option<Request>, Fault>;

impl Session {
    /// Its statements are all that there is to it.
    pub(crate) fn can_move(&self) -> bool {
        matches!(self.state, State::Reading) && !self.prepared.has_portals()
    }

    pub(crate) fn into_record(self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.prepared.into_texts()
    }

    /// A statement that this version does not know is left out.
    pub(crate) fn restore(statements: &[(Vec<u8>, Vec<u8>)]) -> Self {
        let mut session = Self::default();
        statements.iter().for_each(|(name, text)| drop(session.prepared.parse(name, text)));
        session
    }

    /// As `ClientLogin::handle_bytes`. An error is sent as FATAL. Each call answers a bounded amount, so that the
    /// caller can stop when its client does not read.
    pub(crate) fn handle_bytes(
        &mut self,
        input: &[u8],
        context: Context<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Progress<Request>, ErrorResponse> {
        let (mut consumed, enough) = (0, out.len() + TURN_BYTES);
        while out.len() < enough && !matches!(self.state, State::Waiting { .. }) {
            let Some(message) = Message::parse(&input[consumed..], MESSAGE_BYTES_MAX).map_err(refusal)?
            else {
                break;
            };
            consumed += message.wire_len();
            match self.read(message, context, out) {
                Ok(None) => {}
                Ok(outcome) => return Ok(Progress { consumed, outcome }),
                Err(Fault::Request(error)) => self.end(Err(error), matches!(message.tag, b'Q' | b'F'), out),
                Err(Fault::Wire(error)) => return Err(refusal(error)),
            }
        }
        Ok(Progress { consumed, outcome: None })
    }

    /// After any reply but a page, held input is presented again.
    pub(crate) fn handle_reply(&mut self, reply: Reply, context: Context<'_>, out: &mut Vec<u8>) {
        let State::Waiting { portal, is_simple } = &self.state else {
            unreachable!("a reply follows a request")
        };
        let answer = self.prepared.portal(portal).expect("nothing is closed while it waits");
        match answer.hear(reply, context.config, out) {
            Ok(false) => {}
            last => self.end(last.map(drop), *is_simple, out),
        }
    }

    fn read(&mut self, Message { tag, body }: Message<'_>, context: Context<'_>, out: &mut Vec<u8>) -> Step {
        let mut body = Reader::new(body);
        match tag {
            b'X' => return Ok(Some(Request::Terminate)),
            b'S' => self.end(Ok(()), true, out),
            // Nothing is held back for a Flush, and PostgreSQL too ignores the messages of COPY outside of one.
            b'H' | b'd' | b'c' | b'f' => {}
            b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' if matches!(self.state, State::Skipping) => {}
            b'Q' => {
                let text = body.c_string()?;
                body.finish()?;
                if self.prepared.bind_query(text)? {
                    self.prepared.portal(b"")?.layout.describe(out);
                }
                return self.execute(b"", None, context, out);
            }
            b'E' => {
                let (portal, row_limit) = (body.c_string()?, body.u32()?);
                body.finish()?;
                return self.execute(portal, Some(row_limit), context, out);
            }
            b'F' => return Err(refusal("the console has no functions").into()),
            b'P' => self.parse(body, out)?,
            b'B' => self.bind(body, out)?,
            b'D' | b'C' => self.describe_or_close(tag, body, out)?,
            _ => return Err(WireError::Unexpected(tag).into()),
        }
        Ok(None)
    }

    fn parse(&mut self, mut body: Reader<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (name, text) = (body.c_string()?, body.c_string()?);
        expect_no_parameters(&mut body)?;
        body.finish()?;
        self.prepared.parse(name, text)?;
        encode::message(out, b'1', |_| {});
        Ok(())
    }

    fn bind(&mut self, mut body: Reader<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (portal, statement) = (body.c_string()?, body.c_string()?);
        read_formats(&mut body)?;
        expect_no_parameters(&mut body)?;
        let binary = read_formats(&mut body)?;
        body.finish()?;
        self.prepared.bind(portal, statement, &binary)?;
        encode::message(out, b'2', |_| {});
        Ok(())
    }

    fn describe_or_close(&mut self, tag: u8, mut body: Reader<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (kind, name) = (body.u8()?, body.c_string()?);
        body.finish()?;
        match (tag, kind) {
            (b'D', b'S') => {
                let layout = self.prepared.layout_of_statement(name)?;
                encode::message(out, b't', |out| out.extend(0u16.to_be_bytes()));
                layout.describe(out);
            }
            (b'D', b'P') => self.prepared.portal(name)?.layout.describe(out),
            (_, b'S') => self.prepared.close_statement(name),
            (_, b'P') => self.prepared.close_portal(name),
            _ => return Err(WireError::Format.into()),
        }
        if tag == b'C' {
            encode::message(out, b'3', |_| {});
        }
        Ok(())
    }

    /// A simple query has no `row_limit`.
    fn execute(
        &mut self,
        portal: &[u8],
        row_limit: Option<u32>,
        context: Context<'_>,
        out: &mut Vec<u8>,
    ) -> Step {
        let request = self.prepared.portal(portal)?.execute(row_limit.unwrap_or(0), context, out)?;
        let is_simple = row_limit.is_none();
        match request {
            Some(_) => self.state = State::Waiting { portal: portal.into(), is_simple },
            None => self.end(Ok(()), is_simple, out),
        }
        Ok(request)
    }

    fn end(&mut self, outcome: Result<(), ErrorResponse>, ends_batch: bool, out: &mut Vec<u8>) {
        if let Err(error) = &outcome {
            error.encode_error(out);
        }
        self.state = if outcome.is_ok() || ends_batch { State::Reading } else { State::Skipping };
        if ends_batch {
            self.prepared.close_portals();
            encode::ready_and_idle(out);
        }
    }
}

fn read_u16(body: &mut Reader<'_>) -> Result<u16, WireError> {
    Ok(u16::from_be_bytes([body.u8()?, body.u8()?]))
}

fn expect_no_parameters(body: &mut Reader<'_>) -> Result<(), Fault> {
    match read_u16(body)? {
        0 => Ok(()),
        _ => Err(refusal("console commands take no parameters").into()),
    }
}

/// Whether each is binary.
fn read_formats(body: &mut Reader<'_>) -> Result<Vec<bool>, Fault> {
    (0..read_u16(body)?)
        .map(|_| match read_u16(body)? {
            code @ (0 | 1) => Ok(code == 1),
            code => Err(refusal(format_args!("unsupported format code: {code}")).into()),
        })
        .collect()
}
