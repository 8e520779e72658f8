//! The intended differences that conversations keep clear of. Besides the rules below, they never use:
//!
//! - One name for a statement of the protocol and one of SQL, or `DEALLOCATE` inside a function.
//! - `set_config(name, NULL, ..)` of a startup parameter, or state that a function changes out of sight.
//! - The process id of a notification, or `pg_listening_channels()`.
//! - Literals such as `'now'`, which are read again whenever a statement is prepared on another server.
//! - Literals in a statement whose table is migrated: PostgreSQL then reads them again under the present settings.
//! - Telling a custom setting that is unset from one that is empty, as a used server never forgets the name.
//! - A column name outside ASCII, which looks like a new shape after `client_encoding` has changed.
//! - REPEATABLE READ, whose snapshot is taken early if a RESET or Describe comes before the first query.

use crate::conversation::{Name, Request};
use crate::sql;

/// The errors of a Parse that is answered without a server come at its first use.
pub(crate) const POOLER_SETTINGS: [(&str, &str); 1] = [("prepare_wait_timeout", "1h")];

/// Each server counts executions for itself before it turns to a generic plan, and the plan decides whether some
/// errors come at Bind or at Execute.
pub(crate) const SERVER_SETTINGS: [(&str, &str); 1] = [("plan_cache_mode", "force_generic_plan")];

/// Of two things that do not go together, each conversation has one.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    /// Or else it changes encodings. A listener is pinned if its encoding is not that of the pool's first one, and
    /// the schedule could not foresee that.
    pub(crate) listens: bool,
    /// Or else it makes plans invalid, after which PostgreSQL reads their literals again.
    pub(crate) has_literals: bool,
}

impl Scope {
    pub(crate) fn admits(self, text: &str) -> bool {
        let lower = text.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        let clashes = match self.has_literals {
            true => {
                text != sql::SHOW_SETTINGS
                    && has(&[
                        "search_path",
                        "set schema",
                        "scratch",
                        "pg_temp",
                        "discard plans",
                        "replication_role",
                    ])
            }
            false => sql::LITERALS.contains(&text),
        };
        !(clashes || self.listens && has(&["latin1"]))
    }
}

/// The rest of a Query runs under the server's default after a RESET, so it may only be what no setting affects.
pub(crate) fn may_share_a_query(earlier: &[String], next: &str) -> bool {
    let resets = |text: &String| {
        let text = text.to_lowercase();
        text.contains("reset ") || text.ends_with("default") || text.ends_with("zone local")
    };
    let is_unaffected = ["select 1", "rollback", "commit"].contains(&next)
        || ["set TimeZone", "reset ", "deallocate "].iter().any(|start| next.starts_with(start));
    // If the commit fails, the last statement has run and gets no tag to say so.
    let is_untold =
        next.to_lowercase().starts_with("deallocate") && earlier.iter().any(|text| text.contains("doomed"));
    (is_unaffected || !earlier.iter().any(resets)) && !is_untold
}

/// The literals of the unnamed statement are read under the settings of the moment when it moves to a server.
pub(crate) fn may_be_prepared(name: Name, text: &str) -> bool {
    !name.is_empty() || !sql::LITERALS.contains(&text)
}

/// The unnamed statement keeps its shape across a migration only if its client has asked what that is.
pub(crate) fn parse(name: Name, text: String, types: Vec<u32>) -> Vec<Request> {
    let describe = (name.is_empty() && text.contains("things")).then_some(Request::DescribeStatement(""));
    [Request::Parse(name, text, types)].into_iter().chain(describe).collect()
}

/// A malformed Query or unnamed Parse drops the unnamed statement, which PostgreSQL keeps.
pub(crate) fn malformed(tag: char, body: &'static [u8]) -> Vec<Request> {
    let (mistake, close) = (Request::Malformed(tag, body), Request::CloseStatement(""));
    match (tag, body) {
        ('Q', _) => vec![mistake, close],
        ('P', [] | [0, ..]) => vec![close, mistake],
        _ => vec![mistake],
    }
}

/// Whether a step that begins with `request` must not join a batch with an Execute, or a Bind or Describe, in it.
pub(crate) fn needs_a_sync_first(request: &Request, has_executed: bool, has_used: bool) -> bool {
    match request {
        // Settings are reported only at the end of a batch, so a later change could pass for an earlier one.
        Request::Parse(_, text, _) => has_executed && sql::LITERALS.contains(&text.as_str()),
        // If keeping the meaning of its literals took statements of ours, a Bind or Describe does not share its
        // implicit transaction, and so its portal and snapshot, with a Query behind it.
        Request::Query(text) => {
            has_used && ["begin", "isolation", "declare", "fetch"].iter().any(|word| text.contains(word))
        }
        _ => false,
    }
}

/// Makes a Query too long to be held whole. `DEALLOCATE name` works only in its first 16 KiB.
pub(crate) fn padded(text: &str) -> String {
    let padding = " ".repeat(20_000);
    if text.to_lowercase().contains("deallocate") { format!("{text}{padding}") } else { padding + text }
}
