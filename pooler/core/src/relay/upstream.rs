//! A server as the relay sees it, and putting messages of our own between those of its client.

use std::sync::Arc;

use super::ledger::{Ledger, Origin, Request, Room, Serial};
use super::{PinGauge, ServerSettings, ServerStatements};
use crate::marks::Marks;
use crate::sql::Dialect;
use crate::wire::encode;

/// A statement and a portal of our own, so that the client's unnamed ones live on.
pub(super) const OWN_NAME: &[u8] = b"pgshoal_own";
/// The value in force is kept on the server, where a command of this batch may have changed it unreported.
const BORROW_SETTING: &str = "SELECT pg_catalog.set_config('pgshoal.' OPERATOR(pg_catalog.||) $1, \
    pg_catalog.current_setting($1), true), pg_catalog.set_config($1, $2, true)";
const RETURN_SETTING: &str = "SELECT pg_catalog.set_config($1, \
    pg_catalog.current_setting('pgshoal.' OPERATOR(pg_catalog.||) $1), true)";
const RETAINED_INJECTED_BYTES: usize = 4096;

/// What has passed through a server since its worker last took note.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) queries: u32,
    pub(crate) transactions: u32,
    /// These three count named statements, where they follow their client.
    pub(crate) client_parses: u32,
    pub(crate) server_parses: u32,
    pub(crate) binds: u32,
    pub(crate) pin_refusals: u32,
}

/// What is known of the state of one backend.
#[derive(Debug)]
pub(crate) struct ServerSession {
    pub(crate) settings: ServerSettings,
    pub(crate) statements: ServerStatements,
    pub(crate) tally: Tally,
    /// Of its pool.
    pub(crate) pins: Arc<PinGauge>,
    /// For its present client.
    pub(super) skips_hints: bool,
    pub(super) ledger_room: Room,
    /// Messages of ours that are in the ledger and have not been handed on yet.
    injected: Vec<u8>,
}

impl ServerSession {
    pub(crate) fn new(settings: ServerSettings, statements: ServerStatements) -> Self {
        Self {
            settings,
            statements,
            tally: Tally::default(),
            pins: Arc::default(),
            skips_hints: false,
            ledger_room: Room::default(),
            injected: Vec::new(),
        }
    }

    /// For a text that only its present client will run.
    #[inline]
    pub(super) fn dialect(&self) -> Dialect {
        let mut dialect = self.settings.dialect();
        dialect.skips_hints = self.skips_hints;
        dialect
    }

    #[inline]
    pub(crate) fn has_injected(&self) -> bool {
        !self.injected.is_empty()
    }

    pub(crate) fn take_injected(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.injected);
        self.injected.shrink_to(RETAINED_INJECTED_BYTES);
    }

    /// Takes note of a CommandComplete, whoever ran the command. `is_followed` if a probe will tell what it has set.
    #[inline]
    pub(super) fn completed(&mut self, command: &[u8], is_followed: bool) {
        if !is_followed && matches!(command, b"SET" | b"RESET" | b"DISCARD ALL") {
            self.settings.doubt_unreported();
        }
        if drops_all_statements(command) {
            self.statements.clear();
        }
    }
}

#[inline]
pub(super) fn drops_all_statements(command: &[u8]) -> bool {
    matches!(command, b"DEALLOCATE ALL" | b"DISCARD ALL")
}

/// Each method writes a message and enters it in the ledger.
pub(super) struct Upstream<'a> {
    pub(super) ledger: &'a mut Ledger,
    pub(super) server: &'a mut ServerSession,
    pub(super) marks: &'a mut Marks,
}

impl Upstream<'_> {
    fn write(&mut self, origin: Origin, request: Request, encode: impl FnOnce(&mut Vec<u8>)) -> Serial {
        encode(&mut self.server.injected);
        self.ledger.push(request, origin, 0)
    }

    /// The parts, joined, are the text with its terminator and the parameter types.
    pub(super) fn parse(&mut self, origin: Origin, name: &[u8], definition: &[&[u8]]) -> Serial {
        self.write(origin, Request::Parse, |out| encode::parse(out, name, definition))
    }

    pub(super) fn describe(&mut self, name: &[u8]) -> Serial {
        self.write(Origin::Own, Request::Describe, |out| encode::describe_statement(out, name))
    }

    pub(super) fn close(&mut self, origin: Origin, name: &[u8]) -> Serial {
        self.write(origin, Request::Close, |out| encode::close_statement(out, name))
    }

    pub(super) fn sync(&mut self, origin: Origin) {
        self.write(origin, Request::Sync, encode::sync);
    }

    /// Runs `sql` once for each list of parameters, in the batch that is open.
    pub(super) fn run<'a, const N: usize>(
        &mut self,
        origin: Origin,
        sql: &str,
        calls: impl IntoIterator<Item = [&'a [u8]; N]>,
    ) {
        // An earlier run may have failed half way.
        self.close(origin, OWN_NAME);
        self.parse(origin, OWN_NAME, &[sql.as_bytes(), encode::NO_TYPES]);
        for parameters in calls {
            self.write(origin, Request::Bind, |out| {
                encode::bind(out, OWN_NAME, OWN_NAME, &parameters.map(Some))
            });
            self.write(origin, Request::Execute, |out| encode::execute(out, OWN_NAME));
            self.write(origin, Request::Close, |out| encode::close_portal(out, OWN_NAME));
        }
        self.close(origin, OWN_NAME);
    }

    /// Changes settings until [`Self::return_settings`], or until the transaction ends.
    pub(super) fn borrow_settings<'a>(
        &mut self,
        origin: Origin,
        settings: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        self.run(origin, BORROW_SETTING, settings.into_iter().map(<[_; 2]>::from));
    }

    pub(super) fn return_settings<'a>(&mut self, origin: Origin, names: impl IntoIterator<Item = &'a [u8]>) {
        self.run(origin, RETURN_SETTING, names.into_iter().map(|name| [name]));
    }

    /// Makes sure that all that is owed will come, although the client's next message is held back.
    pub(super) fn flush(&mut self) {
        if self.ledger.take_unflushed() {
            encode::flush(&mut self.server.injected);
        }
    }
}
