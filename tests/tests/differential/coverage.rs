//! Counts the interesting cases that were compared, so that the test cannot pass by missing them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use crate::conversation::Name;
use crate::conversation::Request::{self, *};
use crate::direct::{Action, Event};
use crate::session::Exchange;
use crate::{sql, state};

/// How often the standard seeds must meet each case.
const ENOUGH: usize = 5;

pub(crate) const CHANGE_OF_SERVER: &str = "a client's next row came from another server";
pub(crate) const ROWS: &str = "committed rows";
pub(crate) const WHOLE: &str = "conversations compared to their end";
pub(crate) const NOTIFICATIONS: &str = "notifications";
const QUEUED: &str = "requests that queued";
const SPLIT: &str = "requests cut into several writes";
const PIPELINED: &str = "several batches or Queries at once";
const NAMED_LATER: &str = "a named statement bound after another client's turn";
const UNNAMED_LATER: &str = "the unnamed statement bound after another client's turn";
const LITERAL_LATER: &str = "a literal bound after TimeZone or DateStyle changed";
const MIGRATED_LATER: &str = "a statement that outlived a migration";
const OVER_TIME: [&str; 11] = [
    NOTIFICATIONS,
    CHANGE_OF_SERVER,
    ROWS,
    WHOLE,
    QUEUED,
    SPLIT,
    PIPELINED,
    NAMED_LATER,
    UNNAMED_LATER,
    LITERAL_LATER,
    MIGRATED_LATER,
];

type Case = (&'static str, fn(&Exchange) -> bool);

const CASES: &[Case] = &[
    ("a failing Parse", |it| fails(it, b'P', "42601")),
    ("a duplicate name", |it| fails(it, b'P', "42P05")),
    ("a long name", |it| {
        matches!(it.request, Bind { statement, .. } if statement.len() > 63) && has(it, b'2')
    }),
    ("declared types", |it| matches!(&it.request, Parse(_, _, types) if !types.is_empty()) && has(it, b'1')),
    ("a large Parse", |it| matches!(&it.request, Parse(_, text, _) if text.len() > 16_384) && has(it, b'1')),
    ("Bind of an unknown name", |it| fails(it, b'B', "26000")),
    ("Describe of an unknown name", |it| fails(it, b'D', "26000")),
    ("Bind of a changed shape", |it| fails(it, b'B', "0A000")),
    ("Describe of a changed shape", |it| fails(it, b'D', "0A000")),
    ("Bind of a dropped table", |it| fails(it, b'B', "42P01")),
    ("a value too large for its parameter", |it| fails(it, b'B', "22003")),
    ("Bind in a failed transaction", |it| fails(it, b'B', "25P02")),
    ("an error at Sync", |it| fails(it, b'S', "P0001")),
    ("a skipped Parse", |it| it.is_skipped && it.request.tag() == b'P'),
    ("a skipped Close", |it| it.is_skipped && it.request.tag() == b'C'),
    ("a skipped Query", |it| it.is_skipped && it.request.tag() == b'Q'),
    ("a suspended portal", |it| has(it, b's')),
    ("a rollback to a savepoint", |it| completes(it, b'Q', "ROLLBACK") && it.reply.status() == Some('T')),
    ("DEALLOCATE in a Query", |it| completes(it, b'Q', "DEALLOCATE")),
    ("DEALLOCATE by Execute", |it| completes(it, b'E', "DEALLOCATE")),
    ("DEALLOCATE of an unknown name", |it| fails(it, b'Q', "26000")),
    ("DEALLOCATE ALL", |it| completes(it, b'Q', "DEALLOCATE ALL")),
    ("DISCARD ALL in a Query", |it| completes(it, b'Q', "DISCARD ALL")),
    ("DISCARD ALL by Execute", |it| completes(it, b'E', "DISCARD ALL")),
    ("a RESET that changes a setting", |it| completes(it, b'Q', "RESET") && has(it, b'S')),
    ("RESET in a transaction", |it| completes(it, b'Q', "RESET") && it.before.status == 'T'),
    ("RESET by Execute", |it| completes(it, b'E', "RESET")),
    ("COPY in a Query", |it| completes(it, b'Q', "COPY 1")),
    ("COPY by Execute", |it| completes(it, b'E', "COPY 1")),
    ("a failing COPY", |it| has(it, b'G') && has(it, b'E')),
    ("COPY out", |it| has(it, b'H')),
    ("a function call", |it| has(it, b'V')),
    ("a malformed message", |it| matches!(it.request, Malformed(..)) && has(it, b'E')),
];

/// These count only where servers are shared.
const STATE_CASES: &[Case] = &[
    ("SET ROLE", |it| runs(it, "set role visitor")),
    ("RESET ROLE", |it| runs(it, "reset role")),
    ("SET SESSION AUTHORIZATION", |it| runs(it, "set session authorization visitor")),
    ("SET SESSION CHARACTERISTICS", |it| runs(it, "set session characteristics")),
    ("SET of a custom setting by Execute", |it| runs(it, "set app.") && it.request.tag() == b'E'),
    ("SET behind another statement", |it| runs(it, "; set app.")),
    ("set_config with a bound name", |it| runs(it, state::BOUND_NAME)),
    ("set_config with a bound value", |it| runs(it, state::BOUND_VALUE)),
    ("set_config with a computed name", |it| runs(it, state::COMPUTED_NAME)),
    ("a SET that is rolled back", |it| is_undone(it, "SET", false)),
    ("a SET that is rolled back to a savepoint", |it| is_undone(it, "SET", true)),
    ("a later look at a custom setting", |it| sees(it, sql::SHOW_SETTINGS, "Ann")),
    ("a later look at a built-in setting", |it| sees(it, sql::SHOW_SETTINGS, "77min")),
    ("a later look at a characteristic", |it| sees(it, sql::SHOW_SETTINGS, "read uncommitted")),
    ("a later look at a role", |it| sees(it, sql::SHOW_SETTINGS, "visitor")),
    ("a later look at a privileged setting from a plain role", |it| {
        sees(it, sql::SHOW_SETTINGS, "local") && sees(it, sql::SHOW_SETTINGS, "visitor")
    }),
    ("LISTEN in a Query", |it| completes(it, b'Q', "LISTEN")),
    ("LISTEN by Execute", |it| completes(it, b'E', "LISTEN")),
    ("UNLISTEN", |it| it.completes("UNLISTEN")),
    ("a LISTEN that is rolled back", |it| is_undone(it, "LISTEN", false)),
    ("a LISTEN that is rolled back to a savepoint", |it| is_undone(it, "LISTEN", true)),
    ("a notification from the transaction of a LISTEN", |it| {
        it.completes("LISTEN") && it.notifications.iter().any(|notification| notification.is_own)
    }),
    ("a notification from another client", |it| it.notifications.iter().any(|it| !it.is_own)),
    ("an advisory lock that another client has", |it| sees(it, "select pg_try_advisory_", "f")),
    ("a later unlock", |it| sees(it, "select pg_advisory_unlock", "t")),
    ("a later look at a temporary table", |it| sees(it, state::READ_TEMPORARY, "")),
    ("a later FETCH from a held cursor", |it| sees(it, "fetch 2 from held", "")),
    ("a later EXECUTE", |it| sees(it, "execute q", "")),
    ("a later look at a library", |it| sees(it, sql::SHOW_SETTINGS, "loaded text")),
    ("an advisory lock in another client's way", |it| gives_up(it, 0)),
    ("a temporary object in another client's way", |it| gives_up(it, 1)),
    ("a held cursor in another client's way", |it| gives_up(it, 2)),
    ("SQL PREPARE in another client's way", |it| gives_up(it, 3)),
];

fn runs(exchange: &Exchange, words: &str) -> bool {
    exchange.text.contains(words) && has(exchange, b'C') && !has(exchange, b'E')
}

/// In the same Query.
fn is_undone(exchange: &Exchange, command: &str, is_partial: bool) -> bool {
    let mut tags = exchange.reply.tagged(b'C').map(|tag| tag.strings().remove(0));
    tags.any(|tag| tag == command)
        && tags.any(|tag| tag == "ROLLBACK")
        && is_partial == exchange.text.contains("rollback to")
}

/// At the start of a transaction. An empty `value` stands for any.
fn sees(exchange: &Exchange, text: &str, value: &str) -> bool {
    exchange.before.status == 'I'
        && exchange.text.starts_with(text)
        && exchange.reply.rows().concat().iter().any(|seen| value.is_empty() || seen == value)
}

fn gives_up(exchange: &Exchange, kind: usize) -> bool {
    exchange.text == state::SHOW_PINS && exchange.reply.rows()[0][kind] == "t"
}

fn has(exchange: &Exchange, tag: u8) -> bool {
    exchange.reply.tagged(tag).next().is_some()
}

fn fails(exchange: &Exchange, request: u8, code: &str) -> bool {
    exchange.reply.tagged(b'E').any(|error| exchange.request.tag() == request && error.field('C') == code)
}

fn completes(exchange: &Exchange, request: u8, command: &str) -> bool {
    exchange.completes(command) && exchange.request.tag() == request
}

#[derive(Default)]
pub(crate) struct Counts {
    cases: BTreeMap<&'static str, usize>,
    /// For each client's statement: its text, and which of the cases that take time its next Bind would be.
    statements: HashMap<(usize, Name), (String, Vec<&'static str>)>,
}

impl Counts {
    pub(crate) fn add(&mut self, case: &'static str, count: usize) {
        *self.cases.entry(case).or_default() += count;
    }

    pub(crate) fn get(&self, case: &str) -> usize {
        self.cases.get(case).copied().unwrap_or_default()
    }

    pub(crate) fn shortfalls(&self) -> Vec<&'static str> {
        let required = CASES.iter().chain(STATE_CASES).map(|case| case.0).chain(OVER_TIME);
        required.filter(|case| self.get(case) < ENOUGH).collect()
    }

    pub(crate) fn note(&mut self, event: &Event, is_shared: bool) {
        let Action::Talk(talk) = &event.action else { return };
        self.add(QUEUED, usize::from(talk.queues));
        self.add(SPLIT, usize::from(!talk.cuts.is_empty()));
        self.add(PIPELINED, usize::from(talk.exchanges.iter().filter(|it| has(it, b'Z')).count() > 1));
        for exchange in &talk.exchanges {
            self.add("requests", 1);
            let cases = CASES.iter().chain(if is_shared { STATE_CASES } else { &[] });
            cases.filter(|(_, applies)| applies(exchange)).for_each(|(case, _)| self.add(case, 1));
            self.follow_statements(event.client, exchange);
        }
        self.mark(NAMED_LATER, |client, name, _| client != event.client && !name.is_empty());
        self.mark(UNNAMED_LATER, |client, name, _| client != event.client && name.is_empty());
    }

    fn follow_statements(&mut self, sender: usize, exchange: &Exchange) {
        match &exchange.request {
            Request::Parse(name, text, _) if has(exchange, b'1') => {
                self.statements.insert((sender, name), (text.clone(), Vec::new()));
            }
            Request::Bind { statement, .. } if has(exchange, b'2') => {
                let marks =
                    self.statements.get_mut(&(sender, *statement)).map(|it| std::mem::take(&mut it.1));
                marks.into_iter().flatten().for_each(|case| self.add(case, 1));
            }
            _ if completes(exchange, b'Q', "CALL") => {
                self.mark(MIGRATED_LATER, |_, _, text| text.contains("things"))
            }
            _ => {}
        }
        if exchange.reply.tagged(b'S').any(|it| ["TimeZone", "DateStyle"].contains(&it.strings()[0].as_str()))
        {
            self.mark(LITERAL_LATER, |client, _, text| client == sender && text.contains("timestamptz '"));
        }
    }

    fn mark(&mut self, case: &'static str, applies: impl Fn(usize, Name, &str) -> bool) {
        for (&(client, name), (text, marks)) in &mut self.statements {
            if !marks.contains(&case) && applies(client, name, text) {
                marks.push(case);
            }
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases.iter().try_for_each(|(case, count)| writeln!(f, "{count:>9}  {case}"))
    }
}
