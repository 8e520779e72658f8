//! The intended differences that are recognised in the replies.

use std::collections::BTreeMap;

use pgshoal_tests::{Message, Reply};

use crate::conversation::Request;
use crate::direct::Talk;
use crate::notifications::Inbox;
use crate::session::Exchange;

pub(crate) enum Verdict {
    Same,
    Intended { name: &'static str, diverges: bool },
    Wrong,
}

struct Allowed {
    name: &'static str,
    /// The sessions are in different states afterwards, so the rest of the conversation is not compared.
    diverges: bool,
    explains: fn(&Exchange, &Reply) -> bool,
}

const ALLOWED: [Allowed; 10] = [
    Allowed { name: "allowed: no description ahead of an error", diverges: false, explains: error_alone },
    Allowed { name: "allowed: no portal after a failed Bind", diverges: true, explains: no_empty_portal },
    Allowed { name: "allowed: 25001 after a Bind or Describe", diverges: true, explains: not_alone_in_batch },
    Allowed {
        name: "allowed: 25001 after a Describe or RESET",
        diverges: true,
        explains: isolation_too_late,
    },
    Allowed { name: "allowed: the other of two errors", diverges: false, explains: other_error_first },
    Allowed { name: "allowed: 25P02 comes from a Parse", diverges: false, explains: place_of_25p02 },
    Allowed { name: "allowed: a long name is cut in errors", diverges: false, explains: long_name },
    Allowed { name: "allowed: order of ParameterStatus", diverges: false, explains: parameter_order },
    Allowed { name: "allowed: our 0A000 has no file or line", diverges: false, explains: own_error },
    Allowed {
        name: "allowed: an error for a Describe without rows",
        diverges: true,
        explains: describe_without_rows,
    },
];

pub(crate) fn judge(direct: &Exchange, pooled: &Reply) -> Verdict {
    if direct.reply == *pooled {
        return Verdict::Same;
    }
    match ALLOWED.iter().find(|allowed| (allowed.explains)(direct, pooled)) {
        Some(&Allowed { name, diverges, .. }) => Verdict::Intended { name, diverges },
        None => Verdict::Wrong,
    }
}

/// The pooler adds three parameters of its own.
pub(crate) fn greetings_agree(direct: &Reply, pooled: &Reply) -> bool {
    let is_own = |message: &Message| message.tag == b'S' && message.body.starts_with(b"pgbouncer.");
    let (own, rest): (Vec<_>, Vec<_>) = pooled.0.iter().cloned().partition(is_own);
    matches!(own.len(), 0 | 3) && with_parameters_sorted(direct) == with_parameters_sorted(&Reply(rest))
}

fn parameter_order(direct: &Exchange, pooled: &Reply) -> bool {
    with_parameters_sorted(&direct.reply) == with_parameters_sorted(pooled)
}

fn own_error(direct: &Exchange, pooled: &Reply) -> bool {
    fails_with(&direct.reply, "0A000") && without_fields(&direct.reply, b"FL") == *pooled
}

/// In a failed transaction it is our Parse, ahead of the client's message, that the server refuses.
fn place_of_25p02(direct: &Exchange, pooled: &Reply) -> bool {
    fails_with(pooled, "25P02") && without_fields(&direct.reply, b"LR") == without_fields(pooled, b"LR")
}

/// A statement is known by the 63 bytes of its name that count.
fn long_name(direct: &Exchange, pooled: &Reply) -> bool {
    let Request::Bind { statement, .. } = direct.request else { return false };
    let text = |reply: &Reply| reply.error().map(|error| error.message);
    let cut = |text: String| text.replace(statement, &statement[..statement.len().min(63)]);
    text(&direct.reply).map(cut) == text(pooled)
        && without_fields(&direct.reply, b"M") == without_fields(pooled, b"M")
}

/// A Bind has bad values or a portal in use, and its statement cannot run. PostgreSQL sees those first, but we must
/// prepare the statement before the server sees them.
fn other_error_first(direct: &Exchange, pooled: &Reply) -> bool {
    let bad_values = ["08P01", "22003", "22P02", "42P03"].iter().any(|code| fails_with(&direct.reply, code));
    direct.request.tag() == b'B'
        && bad_values
        && (fails_with(pooled, "0A000") || cannot_be_prepared(direct, pooled))
}

/// PostgreSQL describes a statement without rows from memory, even if it cannot run. We must prepare it first.
fn describe_without_rows(direct: &Exchange, pooled: &Reply) -> bool {
    direct.reply.tags() == "tn" && cannot_be_prepared(direct, pooled)
}

/// PostgreSQL describes the parameters before it finds that the statement no longer fits its table.
fn error_alone(direct: &Exchange, pooled: &Reply) -> bool {
    direct.reply.tags() == "tE" && direct.reply.0[1..] == pooled.0 && cannot_be_prepared(direct, pooled)
}

/// Restoring startup values, or preparing a query again, takes a snapshot. Then the isolation level is fixed.
fn isolation_too_late(direct: &Exchange, pooled: &Reply) -> bool {
    direct.before.has_described_or_reset
        && pooled.error().is_some_and(|error| error.message.contains("ISOLATION LEVEL must be"))
}

/// The statements that keep the meaning of literals stand in the way of a VACUUM or DISCARD ALL later in the batch.
fn not_alone_in_batch(direct: &Exchange, pooled: &Reply) -> bool {
    let is_refused = pooled.tagged(b'E').any(|error| error.field('R') == "PreventInTransactionBlock");
    is_refused
        && direct.request.tag() == b'E'
        && direct.reply.tags() == "C"
        && direct.before.uses_in_batch > 1
}

/// A Bind that fails leaves an empty portal in its failed transaction, unless it never reached the server.
fn no_empty_portal(direct: &Exchange, pooled: &Reply) -> bool {
    matches!(direct.request, Request::Execute(..) | Request::DescribePortal(_))
        && direct.before.has_failed_bind
        && ["I", "n"].contains(&direct.reply.tags().as_str())
        && (fails_with(pooled, "34000") || fails_with(pooled, "25P02"))
}

fn cannot_be_prepared(direct: &Exchange, pooled: &Reply) -> bool {
    let is_migrated = ["42P01", "42703", "42804", "42883"].iter().any(|code| fails_with(pooled, code));
    is_migrated || (direct.before.status == 'E' && fails_with(pooled, "25P02"))
}

/// After a DISCARD ALL in an open batch, changed settings are reported at once and not only before ReadyForQuery.
/// This puts those reports where PostgreSQL has them.
#[derive(Default)]
pub(crate) struct EarlyReports {
    told: BTreeMap<String, Message>,
    early: Option<BTreeMap<String, Message>>,
}

impl EarlyReports {
    pub(crate) fn remember(&mut self, direct: &Reply) {
        self.told.extend(direct.tagged(b'S').map(by_name));
    }

    pub(crate) fn postpone(&mut self, direct: &Exchange, mut pooled: Reply) -> Reply {
        if let Some(early) = &mut self.early {
            early.extend(pooled.tagged(b'S').map(by_name));
            pooled.0.retain(|message| message.tag != b'S');
        }
        if let Some(early) = self.early.take_if(|_| pooled.status().is_some()) {
            let changed = early.into_iter().filter(|(name, report)| self.told.get(name) != Some(report));
            let ready = pooled.0.len() - 1;
            pooled.0.splice(ready..ready, changed.map(|(_, report)| report));
        }
        if direct.request.tag() == b'E' && direct.reply.tagged(b'C').any(|tag| tag.body == b"DISCARD ALL\0") {
            self.early.get_or_insert_default();
        }
        self.remember(&direct.reply);
        pooled
    }
}

/// Tells which of PostgreSQL's notifications need not come through pgshoal.
#[derive(Default)]
pub(crate) struct Listener {
    /// Since it was last idle.
    has_listened: bool,
}

impl Listener {
    /// The first `known` of the talk's notifications are in the inbox already.
    pub(crate) fn expect(&mut self, talk: &Talk, known: usize, inbox: &mut Inbox) {
        self.has_listened &= !talk.begins_idle;
        let leaves = |it: &Exchange| it.completes("UNLISTEN") || it.completes("DISCARD ALL");
        for (index, exchange) in talk.exchanges.iter().enumerate() {
            // An UNLISTEN that is pipelined behind them may overtake them.
            let is_overtaken = talk.exchanges[index..].iter().any(leaves);
            if leaves(exchange) {
                inbox.excuse();
            }
            // One who listens already also hears what is older than the commit of a further LISTEN.
            self.has_listened |= exchange.completes("LISTEN");
            for notification in &exchange.notifications[if index == 0 { known } else { 0 }..] {
                inbox.expect(notification, !is_overtaken && (notification.is_own || !self.has_listened));
            }
            self.has_listened &= exchange.reply.status() != Some('I');
        }
    }
}

fn by_name(report: &Message) -> (String, Message) {
    (report.strings().remove(0), report.clone())
}

fn fails_with(reply: &Reply, code: &str) -> bool {
    reply.error().is_some_and(|error| error.code == code)
}

fn with_parameters_sorted(reply: &Reply) -> Reply {
    let mut sorted = reply.clone();
    for run in sorted.0.chunk_by_mut(|first, second| first.tag == b'S' && second.tag == b'S') {
        run.sort_by(|first, second| first.body.cmp(&second.body));
    }
    sorted
}

fn without_fields(reply: &Reply, kinds: &[u8]) -> Reply {
    let strip = |message: &Message| {
        let fields = message.body.split_inclusive(|&byte| byte == 0);
        let kept = fields.filter(|field| message.tag != b'E' || !kinds.contains(&field[0]));
        Message { tag: message.tag, body: kept.flatten().copied().collect() }
    };
    Reply(reply.0.iter().map(strip).collect())
}
