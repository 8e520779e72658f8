//! What is sent to the server when a client prepares, uses or closes a statement.

use std::sync::Arc;

use super::statement::{Definition, OVERHEAD_BYTES, Shape, Statement};
use super::{Change, Parse, Purpose, Statements, Treatment, Unsure};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::relay::Settings;
use crate::relay::incoming::{Incoming, Mention};
use crate::relay::ledger::{Origin, Request};
use crate::relay::upstream::Upstream;
use crate::sql::{Effect, Step};
use crate::wire::{ErrorResponse, encode};

/// Each look-up passes all unconfirmed changes.
const MAX_CHANGES: usize = 256;
/// No statement has this name, so describing it fails.
pub(in crate::relay) const REFUSED_NAME: &[u8] = b"pgshoal_refused";

impl Statements {
    /// Handles a Parse, Bind, Describe or Close of a statement.
    #[inline]
    pub(in crate::relay) fn treat(
        &mut self,
        message: &Incoming<'_>,
        mention: &Mention<'_>,
        upstream: &mut Upstream<'_>,
    ) -> Treatment {
        let name = mention.name;
        if name.is_empty() {
            return self.treat_unnamed(message, mention, upstream);
        }
        let change = self.change_to(name);
        if self.changes.len() >= MAX_CHANGES
            || change.is_some_and(|&(serial, _)| {
                !upstream.ledger.is_in_open_batch(serial) && !planted!(TrustUnconfirmedParse)
            })
        {
            upstream.marks.hit(Mark::StatementChangeAwaited);
            return Treatment::Wait;
        }
        match (message.header.tag, change) {
            (b'P', _) if self.definition(name).is_some() => self.refuse_duplicate(name, upstream),
            (b'P', _) => self.define(name, message, message.definition(mention), upstream),
            // The server answers a Close of a name that it does not know like any other.
            (b'C', _) => {
                self.changes.push_back((upstream.ledger.next_serial(), Change::Forget(name.into())));
                Treatment::Unchanged
            }
            (_, Some((_, Change::Parse(parse)))) => match parse.purpose {
                Purpose::Define { .. } => Treatment::Renamed(parse.server_name, mention.at.clone(), parse.id),
                Purpose::Fetch { .. } => Treatment::Wait,
            },
            (_, Some(_)) => self.pass_unknown(upstream),
            (_, None) => self.find(message.header.tag, mention, upstream),
        }
    }

    #[inline]
    fn find(&mut self, tag: u8, mention: &Mention<'_>, upstream: &mut Upstream<'_>) -> Treatment {
        let name = mention.name;
        let Some(prepared) = self.by_name.get_mut(name) else { return self.pass_unknown(upstream) };
        let (statement, reading) = (&mut prepared.statement, upstream.server.settings.reading());
        if !statement.is_used_under(reading) {
            let (definition, context) = (statement.definition.clone(), statement.context.clone());
            *statement = Statement::used_under(reading, definition, context, statement.shape.clone());
        }
        let found = match self.fetched.take() {
            None => upstream.server.statements.find(&mut prepared.statement, prepared.epoch),
            Some(Ok(server_name)) => Some(server_name),
            Some(Err(error)) => {
                let shape = prepared.statement.shape.clone();
                return self.refuse_fetched(tag, &error, shape.as_ref(), upstream);
            }
        };
        match found {
            Some(server_name) => Treatment::Renamed(server_name, mention.at.clone(), prepared.id),
            None => self.fetch(name, upstream),
        }
    }

    /// The server's own error is the right one, once it is sure to have no stand-in of that name.
    fn pass_unknown(&self, upstream: &mut Upstream<'_>) -> Treatment {
        let is_unsure = |(serial, change): &(_, Change)| {
            matches!(change, Change::CloseStandIn(_)) && !upstream.ledger.is_in_open_batch(*serial)
        };
        if self.changes.iter().any(is_unsure) { Treatment::Wait } else { Treatment::Unchanged }
    }

    /// A client's Parse always reaches a server, so that it fails, and infers its types, as it would there.
    fn define(
        &mut self,
        name: &[u8],
        message: &Incoming<'_>,
        definition: &[u8],
        upstream: &mut Upstream<'_>,
    ) -> Treatment {
        if let Err(error) = self.admit_whole(message) {
            // A Close that is on its way may make room, and so may a Parse that fails.
            if !self.changes.is_empty() {
                return Treatment::Wait;
            }
            upstream.marks.hit(Mark::StatementTooLarge);
            return self.refuse(&error, upstream);
        }
        if !self.has_room_in_flight(definition.len() + OVERHEAD_BYTES, upstream) {
            return Treatment::Wait;
        }
        let server = &mut *upstream.server;
        let definition = Definition::new(definition, server.settings.dialect(), &self.charge.allowance);
        let predecessor = server.statements.remove(definition.key(server.settings.context()));
        self.named_bytes += definition.weight();
        self.has_steps |= !definition.steps.is_empty();
        let id = self.new_id();
        self.parse(name, id, definition, None, Purpose::Define { predecessor }, upstream);
        Treatment::Replaced
    }

    pub(super) fn admit_whole(&self, parse: &Incoming<'_>) -> Result<(), ErrorResponse> {
        match (parse.is_whole(), self.collecting) {
            (true, 1..) => Ok(()),
            (true, 0) => self.admit(parse.body.len()),
            // There was no room when it began.
            (false, _) => self.admit(parse.header.body_len as usize).and(Err(super::too_long())),
        }
    }

    /// Parses a statement on this server too, while the message that needs it waits to hear its shape.
    #[cold]
    fn fetch(&mut self, name: &[u8], upstream: &mut Upstream<'_>) -> Treatment {
        let prepared = &self.by_name[name];
        let (id, statement) = (prepared.id, prepared.statement.clone());
        let has_literals = statement.definition.has_literals;
        // Only what is still running can tell which settings are in force.
        if (has_literals && upstream.ledger.is_owed())
            || !self.has_room_in_flight(statement.definition.weight(), upstream)
        {
            return Treatment::Wait;
        }
        upstream.marks.hit(Mark::StatementFetched);
        let settings = &upstream.server.settings;
        let original = &statement.context;
        // The settings in force are nearer to those of a provisional statement than its context is, unless the
        // batch's only SETs have come since its Parse.
        let precedes_set = |unsure: &Unsure| unsure.key == statement.key && !unsure.is_behind_set;
        let is_context_best = !statement.is_provisional
            || (self.batch.has_run_set && self.batch.unsure.iter().any(precedes_set));
        let borrowed = match has_literals && is_context_best {
            true => settings.literal_settings_of(original, self.batch.has_run_commands),
            false => Settings::default(),
        };
        let context = has_literals.then(|| settings.context().with_literal_settings_of(original));
        upstream.server.statements.remove(statement.key);

        let is_wrapped = borrowed.iter().next().is_some() && !planted!(ReadLiteralsAgain);
        if is_wrapped {
            upstream.marks.hit(Mark::LiteralsReadAsAtParse);
            upstream.borrow_settings(Origin::Own, borrowed.iter());
        }
        let (definition, shape) = (statement.definition.clone(), statement.shape.as_ref());
        self.parse(name, id, definition, shape, Purpose::Fetch { context }, upstream);
        if is_wrapped {
            upstream.return_settings(Origin::Own, borrowed.iter().map(|(name, _)| name));
        }
        Treatment::Wait
    }

    fn parses_in_flight(&self) -> impl Iterator<Item = &Parse> {
        self.changes.iter().filter_map(|(_, change)| match change {
            Change::Parse(parse) => Some(&**parse),
            _ => None,
        })
    }

    /// What the server has not confirmed cannot be evicted, and an eviction in an earlier batch may be skipped.
    fn has_room_in_flight(&self, weight: usize, upstream: &Upstream<'_>) -> bool {
        let allowance = &upstream.server.statements.allowance;
        let bytes: usize = self.parses_in_flight().map(|parse| parse.definition.weight()).sum();
        let is_unsure = |(serial, change): &(_, Change)| {
            matches!(change, Change::CloseDead(_)) && !upstream.ledger.is_in_open_batch(*serial)
        };
        !self.changes.iter().any(is_unsure)
            && self.parses_in_flight().count() < allowance.server_statements()
            && (bytes == 0 || bytes + weight <= allowance.server_bytes())
    }

    fn parse(
        &mut self,
        name: &[u8],
        id: u32,
        definition: Arc<Definition>,
        shape: Option<&Shape>,
        purpose: Purpose,
        upstream: &mut Upstream<'_>,
    ) {
        let coming = self.parses_in_flight().map(|parse| &parse.definition).chain([&definition]);
        let (count, bytes) = coming.fold((0, 0), |(count, bytes), next| (count + 1, bytes + next.weight()));
        upstream.server.statements.make_room(count, bytes, upstream.marks);
        while let Some(dead) = upstream.server.statements.dead.pop() {
            self.changes.push_back((upstream.close(Origin::Own, &dead.spelled()), Change::CloseDead(dead)));
        }

        let server_name = upstream.server.statements.new_name();
        upstream.server.tally.server_parses += 1;
        let origin = if matches!(purpose, Purpose::Define { .. }) { Origin::Client } else { Origin::Own };
        let serial = match shape.filter(|_| !planted!(InferTypesAgain)) {
            Some(shape) => {
                upstream.parse(origin, &server_name.spelled(), &shape.pin_types(&definition.bytes))
            }
            None => upstream.parse(origin, &server_name.spelled(), &[&definition.bytes]),
        };
        upstream.describe(&server_name.spelled());
        let (name, epoch, shape) = (name.into(), self.charge.allowance.epoch(), Shape::default());
        let parse = Parse { name, id, server_name, definition, purpose, epoch, is_parsed: false, shape };
        self.changes.push_back((serial, Change::Parse(Box::new(parse))));
    }

    /// Fails a request on the server too, which then skips and aborts as its client expects.
    #[cold]
    pub(in crate::relay) fn refuse(
        &mut self,
        error: &ErrorResponse,
        upstream: &mut Upstream<'_>,
    ) -> Treatment {
        self.refuse_fetched(0, error, None, upstream)
    }

    /// PostgreSQL describes the parameters of a statement before it finds it outdated.
    #[cold]
    pub(super) fn refuse_fetched(
        &mut self,
        tag: u8,
        error: &ErrorResponse,
        shape: Option<&Shape>,
        upstream: &mut Upstream<'_>,
    ) -> Treatment {
        let mut replies = Vec::new();
        if let (b'D', Some(shape)) = (tag, shape) {
            encode::message(&mut replies, b't', |out| out.extend_from_slice(&shape.parameters));
        }
        error.encode_error(&mut replies);
        self.changes.push_back((upstream.describe(REFUSED_NAME), Change::Refuse(replies)));
        Treatment::Replaced
    }

    /// The server finds the duplicate by itself, after any error that comes first.
    fn refuse_duplicate(&mut self, name: &[u8], upstream: &mut Upstream<'_>) -> Treatment {
        stand_in(Origin::Own, name, upstream);
        Treatment::Unchanged
    }

    /// Gives each `DEALLOCATE name` of the next request something to drop, if the client has that statement.
    /// Returns false if the request must wait.
    pub(in crate::relay) fn prepare_for(
        &self,
        request: Request,
        steps: &[Step],
        upstream: &mut Upstream<'_>,
    ) -> bool {
        let mut names = steps.iter().filter_map(|step| match &step.effect {
            Effect::Deallocate(name) => Some(name),
            _ => None,
        });
        if !self.changes.is_empty() {
            return names.next().is_none();
        }
        let mut names = names.filter(|&name| self.by_name.contains_key(name)).peekable();
        if names.peek().is_some() {
            before(request, upstream, |origin, upstream| {
                names.for_each(|name| stand_in(origin, name, upstream))
            });
        }
        true
    }

    /// A stand-in lasts for one request.
    #[cold]
    pub(in crate::relay) fn close_stand_ins(&mut self, request: Request, upstream: &mut Upstream<'_>) {
        before(request, upstream, |origin, upstream| {
            for name in std::mem::take(&mut upstream.server.statements.stand_ins) {
                self.changes.push_back((upstream.close(origin, &name), Change::CloseStandIn(name)));
            }
        });
    }
}

fn stand_in(origin: Origin, name: &[u8], upstream: &mut Upstream<'_>) {
    upstream.marks.hit(Mark::StandInPrepared);
    upstream.close(origin, name);
    upstream.parse(origin, name, &[encode::NO_TYPES]);
    upstream.server.statements.stand_ins.push(name.into());
    // The next client's encoding may have no way to spell it.
    if !name.is_ascii() {
        upstream.ledger.taint();
    }
}

/// A Query outside a batch has no Sync behind it, so a failure of ours would make the server skip for good.
fn before(request: Request, upstream: &mut Upstream<'_>, write: impl FnOnce(Origin, &mut Upstream<'_>)) {
    if request.owes_ready() && !upstream.ledger.has_open_batch() {
        write(Origin::Aside, upstream);
        upstream.sync(Origin::Aside);
    } else {
        write(Origin::Own, upstream);
    }
}
