//! Replication connections, and their stream in both directions.

use crate::postgres::error::{Error, Result};
use crate::postgres::session::{Context, Step};
use crate::postgres::sql::Parsed;
use crate::postgres::{Tag, grammar};
use crate::wire::{Message, Splitter};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::postgres) enum Role {
    #[default]
    Ordinary,
    PhysicalSender,
    /// It also runs SQL, but only from a Query.
    LogicalSender,
}

impl Role {
    /// `None` if the text is to be read as SQL.
    pub(super) fn own_command(self, sql: &str) -> Result<Option<Parsed>> {
        match (self, grammar::replication_command(sql)) {
            (Self::Ordinary, _) => Ok(None),
            (Self::PhysicalSender, None) => {
                Err(Error::new("0A000", "cannot execute SQL commands in WAL sender for physical replication"))
            }
            (_, command) => Ok(command),
        }
    }
}

pub(super) fn begin(tag: Option<Tag>, context: &mut Context<'_>) {
    context.outbox.message(b'W', |body| body.u8(0).u16(0));
    if let Some(tag) = tag {
        context.outbox.message(b'd', |body| body.bytes(tag.to_string().as_bytes()));
    }
    context.outbox.flush();
}

/// Takes one message. Returns `None` once the stream has ended in order.
pub(super) fn stream(inbox: &mut Splitter, context: &mut Context<'_>) -> Option<Step> {
    match inbox.next_message() {
        Ok(None) => Some(context.await_input()),
        Ok(Some(Message { kind: b'd', body: data })) => {
            context.outbox.message(b'd', |body| body.bytes(data));
            context.outbox.flush();
            Some(Step::Continue)
        }
        Ok(Some(Message { kind: b'c', .. })) => {
            context.outbox.empty(b'c');
            context.outbox.message(b'C', |body| body.string("START_STREAMING"));
            None
        }
        Ok(Some(Message { kind: b'X', .. })) | Err(_) => Some(Step::Exit),
        Ok(Some(_)) => {
            context.outbox.fatal(&Error::protocol("invalid standby message type"));
            Some(Step::Exit)
        }
    }
}
